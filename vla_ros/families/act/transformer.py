"""ACT's encoder and decoder. As in DETR, positions are added to every layer's queries and keys."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from vla_ros.families.act.checkpoint import ActCheckpoint
from vla_ros.models.kernels import Mlp
from vla_ros.models.weights import Weights

_EPSILON = 1e-5


class _Attention:
    """torch's MultiheadAttention, for queries, keys and values of [tokens, width]."""

    def __init__(self, weights: Weights, width: int, heads: int) -> None:
        matrices = weights.stored("in_proj_weight", 3 * width, width).chunk(3)
        biases = weights.stored("in_proj_bias", 3 * width).chunk(3)
        self._inputs = list(map(weights.kernels.linear, matrices, biases))
        self._output = weights.linear("out_proj", width, width, bias=True)
        self._attend, self._heads = weights.kernels.attend, heads

    def __call__(self, *inputs: Tensor) -> Tensor:
        queries, keys, values = (
            project(x).view(1, len(x), self._heads, -1).transpose(1, 2)
            for project, x in zip(self._inputs, inputs, strict=True)
        )
        return self._output(self._attend(queries, keys, values, None)[0].transpose(0, 1).flatten(1))


class _Layer:
    """Self-attention, then in the decoder attention to the encoder's output, and then an MLP."""

    def __init__(self, weights: Weights, spec: ActCheckpoint, *, decoder: bool) -> None:
        width, hidden = spec.width, weights.size("linear1.weight")
        names = ["self_attn", "multihead_attn"] if decoder else ["self_attn"]
        self._attentions = [_Attention(weights / name, width, spec.heads) for name in names]
        up = weights.linear("linear1", width, hidden, bias=True)
        down = weights.linear("linear2", hidden, width, bias=True)
        self._mlp = weights.kernels.mlp(Mlp(up, getattr(functional, spec.activation), down))
        self._norms = [
            weights.layer_norm(f"norm{index + 1}", width, _EPSILON)
            for index in range(len(names) + 1)
        ]
        self._pre_norm = spec.pre_norm

    def __call__(self, x: Tensor, positions: Tensor, *memory: Tensor) -> Tensor:
        """`memory` is the encoder's output with its positions added, and without."""
        for index, norm in enumerate(self._norms):
            hidden = norm(x) if self._pre_norm else x
            if index == len(self._attentions):
                x = x + self._mlp(hidden)
            else:
                placed = hidden + positions
                x = x + self._attentions[index](placed, *(memory if index else (placed, hidden)))
            if not self._pre_norm:
                x = norm(x)
        return x


class Transformer:
    """Encodes the observation's tokens, and decodes one row for each learned query."""

    def __init__(self, weights: Weights, spec: ActCheckpoint) -> None:
        def layers(stack: str, depth: int) -> list[_Layer]:
            each = (weights / stack / "layers" / index for index in range(depth))
            return [_Layer(layer, spec, decoder=stack == "decoder") for layer in each]

        self._encoder = layers("encoder", spec.encoder_depth)
        self._decoder = layers("decoder", spec.decoder_depth)
        self._encoder_norm = (
            weights.layer_norm("encoder.norm", spec.width, _EPSILON) if spec.pre_norm else None
        )
        self._decoder_norm = weights.layer_norm("decoder.norm", spec.width, _EPSILON)
        self._queries = weights.float32("decoder_pos_embed.weight", spec.info.horizon, spec.width)

    def __call__(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """Map `tokens` and their `positions`, both [tokens, width], to [horizon, width]."""
        for layer in self._encoder:
            tokens = layer(tokens, positions)
        if self._encoder_norm:
            tokens = self._encoder_norm(tokens)
        rows, keys = torch.zeros_like(self._queries), tokens + positions
        for layer in self._decoder:
            rows = layer(rows, self._queries, keys, tokens)
        return self._decoder_norm(rows)


def grid_positions(size: tuple[int, int], width: int) -> Tensor:
    """Return the sinusoidal positions [rows * columns, width] of a feature map, row by row."""
    periods = 10000 ** (torch.arange(0, width // 2, 2) / (width // 2))

    def along(count: int) -> Tensor:
        angles = (torch.arange(1, count + 1) / (count + 1e-6) * 2 * math.pi)[:, None] / periods
        return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)

    halves = torch.broadcast_tensors(along(size[0])[:, None], along(size[1])[None])
    return torch.cat(halves, dim=-1).flatten(0, 1)
