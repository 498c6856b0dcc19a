"""Flow matching: from noise to actions by Euler steps through an action expert."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from vla_ros.models.attention import KeyValueCache, Rotation
from vla_ros.models.transformer import Decoder, DecoderSpec
from vla_ros.models.weights import Weights


def time_codes(times: Tensor, width: int, min_period: float, max_period: float) -> Tensor:
    """Sines and then cosines, [..., width]. The fast channels need float64."""
    fractions = torch.linspace(0, 1, width // 2, dtype=torch.float64)
    periods = min_period * (max_period / min_period) ** fractions
    angles = times.double()[..., None] * (2 * math.pi / periods)
    return torch.cat([angles.sin(), angles.cos()], dim=-1).float()


def sample(
    velocity: Callable[[Tensor, int], Tensor],
    times: list[float],
    noise: Tensor,
    target: Tensor,
    pull: Tensor,
) -> Tensor:
    """Integrate from t = 1 to 0.

    `pull` [steps, rows, 1] draws each step's estimate of the result toward `target`, which is
    real-time chunking. Where it is zero, it changes no bit.
    """
    x = noise
    for step, time in enumerate(times):
        v = velocity(x, step)
        v = v - pull[step] * (target - (x - time * v))
        x = x - v / len(times)
    return x


class StateTokenExpert:
    """The expert of pi0 and InternVLA-A1: a state token, then action tokens mixed with time.

    `codes` is [steps, batch or 1, width]. `time_mlp` is the stem of that MLP's names.
    """

    leading_tokens = 1

    def __init__(
        self,
        head: Weights,
        stack: Weights,
        spec: DecoderSpec,
        codes: Tensor,
        *,
        state_width: int,
        action_width: int,
        time_mlp: str,
    ) -> None:
        self._stack = Decoder(stack, spec)
        width = self._stack.width
        self._state_in = head.exact_linear("state_proj", state_width, width)
        self._action_in = head.exact_linear("action_in_proj", action_width, width)
        mix = head.exact_linear(f"{time_mlp}_in", 2 * width, width)
        action_half, time_half = mix.weight.chunk(2, dim=1)
        self._mix_action = action_half.contiguous()
        self._mix_times = functional.linear(head.to_device(codes), time_half, mix.bias).unsqueeze(2)
        self._mix_out = head.exact_linear(f"{time_mlp}_out", width, width)
        self._action_out = head.exact_linear("action_out_proj", width, action_width)

    def begin(self, state: Tensor, rotation: Rotation, cache: KeyValueCache) -> None:
        """The state token cannot see the actions, so it is run once for all steps."""
        self._stack(self._state_in(state).unsqueeze(1), rotation, cache, rows=0)

    def velocity(self, x: Tensor, step: int, rotation: Rotation, cache: KeyValueCache) -> Tensor:
        mixed = functional.linear(self._action_in(x), self._mix_action) + self._mix_times[step]
        tokens = self._mix_out(functional.silu(mixed))
        return self._action_out(self._stack(tokens, rotation, cache, remember=False))


class AdaptiveExpert:
    """The expert of pi0.5: no state token, and time enters through every norm."""

    leading_tokens = 0

    def __init__(
        self, head: Weights, stack: Weights, spec: DecoderSpec, codes: Tensor, *, action_width: int
    ) -> None:
        width = codes.shape[-1]
        conditions = head.to_device(codes)
        for name in ("time_mlp_in", "time_mlp_out"):
            conditions = functional.silu(head.exact_linear(name, width, width)(conditions))
        self._stack = Decoder(stack, spec, conditions=conditions)
        self._action_in = head.exact_linear("action_in_proj", action_width, width)
        self._action_out = head.exact_linear("action_out_proj", width, action_width)

    def begin(self, state: Tensor, rotation: Rotation, cache: KeyValueCache) -> None:
        """The state is already in the prompt."""

    def velocity(self, x: Tensor, step: int, rotation: Rotation, cache: KeyValueCache) -> Tensor:
        tokens = self._action_in(x)
        return self._action_out(self._stack(tokens, rotation, cache, step=step, remember=False))


ActionExpert = StateTokenExpert | AdaptiveExpert


def denoise(
    expert: ActionExpert,
    times: list[float],
    frequencies: Tensor,
    past: Tensor,
    live: Tensor | None,
    first_position: Tensor,
    state: Tensor,
    noise: Tensor,
    target: Tensor,
    pull: Tensor,
) -> Tensor:
    """All flow steps, given the keys and values of what the actions attend to."""
    leading, tokens = expert.leading_tokens, expert.leading_tokens + noise.shape[1]
    positions = first_position[:, None] + torch.arange(tokens, device=noise.device)
    angles = positions[..., None] * frequencies
    cache = KeyValueCache(past, live, room=tokens)
    expert.begin(state, Rotation.by(angles[:, :leading]), cache)
    rotation = Rotation.by(angles[:, leading:])
    return sample(
        lambda x, step: expert.velocity(x, step, rotation, cache), times, noise, target, pull
    )
