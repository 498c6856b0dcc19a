"""GR00T's action head: a diffusion transformer (DiT) that attends to the backbone's tokens.

All that is the same in every flow step is computed once: the time's terms while loading, and the
context's keys and values and the state's token once per chunk.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from vla_ros.families.groot.network import Network
from vla_ros.models.kernels import Layer, Linear, Mlp, tanh_gelu
from vla_ros.models.weights import LayerNorm, Weights

_EPSILON, _LAST_EPSILON = 1e-5, 1e-6
_CONDITION_FREQUENCIES = 128


class _Block(NamedTuple):
    projections: Layer
    """It gives the queries, followed by keys and values unless those come from the context."""
    output: Layer
    mlp_norm: LayerNorm
    mlp: Layer
    head_size: int
    attend: Callable[[Tensor, Tensor, Tensor, Tensor | None], Tensor]


def _heads(x: Tensor, size: int) -> Tensor:
    """Convert [batch, tokens, heads * size] to [batch, heads, tokens, size]."""
    return x.unflatten(-1, (-1, size)).transpose(1, 2)


def _run_block(
    block: _Block, norm: LayerNorm, x: Tensor, context: Tensor | None, mask: Tensor | None
) -> Tensor:
    """Run a pre-norm layer. `context` has the key heads and then the value heads to attend to."""
    queries = _heads(block.projections(norm(x)), block.head_size)
    if context is None:
        queries, keys, values = queries.chunk(3, dim=1)
    else:
        keys, values = context.chunk(2, dim=1)
    x = x + block.output(block.attend(queries, keys, values, mask).transpose(1, 2).flatten(2))
    return x + block.mlp(block.mlp_norm(x))


def _load_block(
    weights: Weights, width: int, head_size: int, mlp_norm: LayerNorm, *, cross: bool
) -> _Block:
    attention, mlp = weights / "attn1", weights / "ff.net"
    names = ("to_q",) if cross else ("to_q", "to_k", "to_v")
    up = mlp.linear("0.proj", width, 4 * width, bias=True)
    down = mlp.linear("2", 4 * width, width, bias=True)
    return _Block(
        attention.merged_linear(dict.fromkeys(names, width), width, bias=True),
        attention.linear("to_out.0", width, width, bias=True),
        mlp_norm,
        weights.kernels.mlp(Mlp(up, tanh_gelu, down)),
        head_size,
        weights.kernels.attend,
    )


def _score_mask(key_mask: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    """Convert a mask [batch, keys] that is false for padding to what is added to the scores."""
    if key_mask is None:
        return None
    return torch.zeros_like(key_mask, dtype=dtype).masked_fill_(~key_mask, -math.inf)[:, None, None]


class ContextEncoder:
    """Lets the backbone's tokens [batch, tokens, width] attend to each other, in any order."""

    def __init__(self, head: Weights, network: Network, width: int) -> None:
        self._norm = head.layer_norm("vlln", width, _EPSILON)
        stack, size = head / "vl_self_attention.transformer_blocks", network.context_head_size
        stack.size("0.attn1.to_q.weight", multiple_of=size)
        self._blocks = []
        for index in range(network.context_depth):
            layer = stack / index
            norm, mlp_norm = (layer.layer_norm(n, width, _EPSILON) for n in ("norm1", "norm3"))
            self._blocks.append((_load_block(layer, width, size, mlp_norm, cross=False), norm))
        self._run_block, self._dtype = head.kernels.fuse(_run_block), head.kernels.dtype

    def __call__(self, x: Tensor, key_mask: Tensor | None) -> Tensor:
        x, mask = self._norm(x), _score_mask(key_mask, self._dtype)
        for block, norm in self._blocks:
            x = self._run_block(block, norm, x, None, mask)
        return x


class ActionHead:
    """Integrates noise to actions with the layers of one embodiment, which `slot` selects."""

    def __init__(self, head: Weights, network: Network, slot: int, context_width: int) -> None:
        model, size = head / "model", network.head_size
        width = model.size("proj_out_2.weight", axis=1, multiple_of=size)
        hidden = model.size("proj_out_2.weight")

        def own(name: str, inputs: int, outputs: int) -> Linear:
            head.check(f"{name}.W", network.slots, inputs, outputs)
            head.check(f"{name}.b", network.slots, outputs)
            weight, bias = (head.rows(f"{name}.{part}", [slot]) for part in "Wb")
            return Linear(*map(head.to_device, (weight.view(inputs, -1).T.contiguous(), bias[0])))

        def own_mlp(name: str, inputs: int, outputs: int) -> Mlp:
            first, second = (f"{name}.layer1", inputs, hidden), (f"{name}.layer2", hidden, outputs)
            return Mlp(own(*first), functional.relu, own(*second))

        state_values = network.state_width * network.state_history
        self._encode_state = own_mlp("state_encoder", state_values, width)
        self._decode = own_mlp("action_decoder", hidden, network.action_width)

        steps = network.num_steps
        times = torch.tensor([[float(int(k / steps * network.buckets))] for k in range(steps)])
        angles = head.to_device(times * _frequencies(width // 2, width // 2))
        first = own("action_encoder.W1", network.action_width, width)
        second = own("action_encoder.W2", 2 * width, width)
        # No activation lies between these two layers, so they are one with a bias for each step.
        of_action, of_time = second.weight.chunk(2, dim=1)
        assert first.bias is not None
        self._embed_actions = Linear(of_action @ first.weight, of_action @ first.bias)
        self._time_terms = Linear(of_time, second.bias)(torch.cat([angles.sin(), angles.cos()], 1))
        self._mix = own("action_encoder.W3", width, width)
        table = "position_embedding.weight"
        head.check(table, max(head.size(table), network.rows), width)
        self._positions = head.to_device(head.rows(table, range(network.rows)))

        conditions = _conditions(model / "timestep_encoder.timestep_embedder", times, width)
        ones = head.to_device(torch.ones(width))
        plain = LayerNorm(ones, torch.zeros_like(ones), _EPSILON)
        self._blocks: list[tuple[_Block, list[LayerNorm]]] = []
        self._context_projections: dict[int, Layer] = {}
        for index in range(network.depth):
            layer, cross = model / "transformer_blocks" / index, index % 2 == 0
            terms = layer.float32_linear("norm1.linear", width, 2 * width)(conditions)
            norms = [LayerNorm(1 + s, shift, _EPSILON) for s, shift in terms.view(-1, 2, width)]
            self._blocks.append((_load_block(layer, width, size, plain, cross=cross), norms))
            if cross:
                # These run once per chunk, and their int8 error would enter every flow step.
                self._context_projections[index] = (layer.unquantized / "attn1").merged_linear(
                    {"to_k": width, "to_v": width}, context_width, bias=True
                )
        terms = model.float32_linear("proj_out_1", width, 2 * width)(conditions).view(-1, 2, width)
        self._last_norms = [LayerNorm(1 + scale, shift, _LAST_EPSILON) for shift, scale in terms]
        self._project = model.float32_linear("proj_out_2", width, hidden)
        self._network, self._dtype = network, head.kernels.dtype
        self._run_block = head.kernels.fuse(_run_block)

    def __call__(
        self,
        text: Tensor,
        images: Tensor,
        text_mask: Tensor | None,
        state: Tensor,
        start: Tensor,
        pace: Tensor,
    ) -> Tensor:
        """Integrate from `start` to normalized actions, both [batch, rows, action width].

        `text` and `images` are the context's tokens, [batch, tokens, context width]. `state` is
        [batch, state values]. `pace` [rows, 1] multiplies the velocity, for real-time chunking.
        """
        network, mask = self._network, _score_mask(text_mask, self._dtype)
        attended: list[tuple[Tensor | None, Tensor | None]] = [(None, None)] * network.depth
        for index, project in self._context_projections.items():
            is_text = index % (2 * network.text_every) == 0
            context = _heads(project(text if is_text else images), network.head_size)
            attended[index] = (context.contiguous(), mask if is_text else None)
        x, state_token = start, self._encode_state(state)[:, None]
        for step in range(network.num_steps):
            velocity = self._velocity(x, state_token, step, attended)
            x = torch.addcmul(x, velocity, pace, value=1 / network.num_steps)
        return x

    def _velocity(
        self,
        x: Tensor,
        state_token: Tensor,
        step: int,
        attended: Sequence[tuple[Tensor | None, Tensor | None]],
    ) -> Tensor:
        actions = self._mix(functional.silu(self._embed_actions(x) + self._time_terms[step]))
        tokens = torch.cat([state_token, actions + self._positions], dim=1)
        for (block, norms), (context, mask) in zip(self._blocks, attended, strict=True):
            tokens = self._run_block(block, norms[step], tokens, context, mask)
        return self._decode(self._project(self._last_norms[step](tokens[:, 1:])))


def _frequencies(count: int, divisor: int) -> Tensor:
    return torch.exp(torch.arange(count) * (-math.log(10000) / divisor))


def _conditions(weights: Weights, times: Tensor, width: int) -> Tensor:
    """Return what the adaptive norms are computed from, [steps, width], for `times` [steps, 1]."""
    count = _CONDITION_FREQUENCIES
    angles = weights.to_device(times * _frequencies(count, count - 1))
    x = torch.cat([angles.cos(), angles.sin()], dim=1)
    for name in ("linear_1", "linear_2"):
        x = functional.silu(weights.float32_linear(name, x.shape[1], width)(x))
    return x
