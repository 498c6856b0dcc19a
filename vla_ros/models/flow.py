"""Flow matching: from noise to actions by Euler steps through an action expert."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn import functional

from vla_ros.models.attention import KeyValueCache, Rotation
from vla_ros.models.kernels import Linear
from vla_ros.models.transformer import Decoder, DecoderSpec
from vla_ros.models.weights import Weights


def time_embeddings(times: Tensor, width: int, min_period: float, max_period: float) -> Tensor:
    """Embed flow times [...] as [..., width]: first the sines, then the cosines.

    The angles are float64, since the shortest periods lose their phase in float32.
    """
    fractions = torch.linspace(0, 1, width // 2, dtype=torch.float64)
    periods = min_period * (max_period / min_period) ** fractions
    angles = times.double()[..., None] * (2 * math.pi / periods)
    return torch.cat([angles.sin(), angles.cos()], dim=-1).float()


class ActionExpert(ABC):
    """The network that `denoise` integrates: a decoder between two projections of the actions.

    `root` holds the projections' tensors. A subclass also takes the decoder's, `stack`, and the
    embedded times of all flow steps, `time_emb` [steps, batch or 1, width].
    """

    leading_tokens = 0
    """The first step puts this many tokens before the actions, and leaves them in the cache."""

    def __init__(self, root: Weights, decoder: Decoder, action_width: int) -> None:
        self._decoder = decoder
        self._action_in = root.float32_linear("action_in_proj", action_width, decoder.width)
        self._action_out = root.float32_linear("action_out_proj", decoder.width, action_width)

    @abstractmethod
    def velocity(
        self, x: Tensor, state: Tensor, step: int, rotation: Rotation, cache: KeyValueCache
    ) -> Tensor:
        """Return the velocity of the noisy actions `x`; both are [batch, rows, action width]."""


class TimeMlp:
    """Mixes action tokens with a flow step's time. Its tensors' names start with `name`.

    The time's half of the first layer is precomputed for every step.
    """

    def __init__(self, root: Weights, name: str, time_emb: Tensor, width: int) -> None:
        first = root.float32_linear(f"{name}_in", 2 * width, width)
        action_half, time_half = first.weight.chunk(2, dim=1)
        self._action_half = action_half.contiguous()
        self._time_terms = Linear(time_half, first.bias)(root.to_device(time_emb)).unsqueeze(2)
        self._second = root.float32_linear(f"{name}_out", width, width)

    def __call__(self, tokens: Tensor, step: int) -> Tensor:
        mixed = functional.linear(tokens, self._action_half) + self._time_terms[step]
        return self._second(functional.silu(mixed))


class StateTokenExpert(ActionExpert):
    """The action expert of pi0 and InternVLA-A1: a state token, then action tokens mixed with time.

    `time_mlp` is the name of its `TimeMlp`.
    """

    leading_tokens = 1

    def __init__(
        self,
        root: Weights,
        stack: Weights,
        spec: DecoderSpec,
        time_emb: Tensor,
        *,
        state_width: int,
        action_width: int,
        time_mlp: str,
    ) -> None:
        super().__init__(root, Decoder(stack, spec), action_width)
        self._state_in = root.float32_linear("state_proj", state_width, self._decoder.width)
        self._mix_time = TimeMlp(root, time_mlp, time_emb, self._decoder.width)

    def velocity(
        self, x: Tensor, state: Tensor, step: int, rotation: Rotation, cache: KeyValueCache
    ) -> Tensor:
        tokens, keep = self._mix_time(self._action_in(x), step), 0
        if step == 0:  # the state does not attend to the actions, so it runs once per chunk
            tokens, keep = torch.cat([self._state_in(state).unsqueeze(1), tokens], dim=1), 1
        return self._action_out(self._decoder(tokens, rotation, cache, rows=x.shape[1], keep=keep))


class AdaptiveExpert(ActionExpert):
    """The action expert of pi0.5: no state token, and time enters through adaptive RMSNorm."""

    def __init__(
        self, root: Weights, stack: Weights, spec: DecoderSpec, time_emb: Tensor, action_width: int
    ) -> None:
        conditions, width = root.to_device(time_emb), time_emb.shape[-1]
        for name in ("time_mlp_in", "time_mlp_out"):
            conditions = functional.silu(root.float32_linear(name, width, width)(conditions))
        super().__init__(root, Decoder(stack, spec, conditions=conditions), action_width)

    def velocity(
        self, x: Tensor, state: Tensor, step: int, rotation: Rotation, cache: KeyValueCache
    ) -> Tensor:
        tokens = self._action_in(x)
        return self._action_out(self._decoder(tokens, rotation, cache, step=step, keep=0))


def denoise(
    expert: ActionExpert,
    times: list[float],
    frequencies: Tensor,
    kv: Tensor,
    key_mask: Tensor | None,
    first_position: Tensor,
    state: Tensor,
    noise: Tensor,
    target: Tensor,
    gain: Tensor,
) -> Tensor:
    """Integrate from `noise` at t = 1 to normalized actions at t = 0, both [batch, rows, width].

    `kv` and `key_mask` describe the prefix, as in `KeyValueCache`. `first_position` [batch] is the
    RoPE position of the expert's first token, and `state` is [batch, state width].

    For real-time chunking, `gain` [steps, rows, 1] steers each step's estimate of the result toward
    `target`. Where it is zero, the result is bit-identical to no guidance.
    """
    leading, tokens = expert.leading_tokens, expert.leading_tokens + noise.shape[1]
    positions = first_position[:, None] + torch.arange(tokens, device=noise.device)
    angles = positions[..., None] * frequencies
    cache = KeyValueCache(kv, key_mask, reserve=tokens)
    first, later = Rotation.by(angles), Rotation.by(angles[:, leading:])
    x = noise
    for step, time in enumerate(times):
        v = expert.velocity(x, state, step, later if step else first, cache)
        v = torch.addcmul(v, gain[step], x.sub(v, alpha=time) - target)
        x = x.sub(v, alpha=1 / len(times))
    return x
