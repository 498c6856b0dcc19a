"""int8 layers: a scale per output channel and per token, with no calibration data.

Trained models have a few input channels that are a hundred times the rest, which one scale per
token would round everything else away for. Two exact changes of basis come first. Each input is
scaled by the size of its weights, so that it is as large as it matters. Then blocks of inputs are
mixed by a Hadamard matrix, which spreads what still stands out.

Attention, norms, the action heads, convolutions and a Cosmos worker of its own stay in floating
point. So do the layers whose rounding moves the actions most, which a model builds from
`Weights.unquantized`: patch embeddings and stems, projectors, up to four first blocks and the last
layer of each vision tower, the query, key and value projections of SmolVLA's language model and
GR00T's tower, GR00T's context projections, Diffusion Policy's U-Net, and InternVLA-A1's generation
expert and whole vision tower. These, attention and convolutions multiply in bfloat16 where the
processor has it.
"""

import functools
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

import torch
from torch import Tensor

from vla_ros.backends.int8_cache import Matrix
from vla_ros.backends.int8_products import ZERO_POINT, Library, Product, multiplies_exactly
from vla_ros.backends.threads import row_tiles, tiles
from vla_ros.models.kernels import Layer

_MAX_BLOCK = 32
_TINY = 1e-30
_LEAST_SCALE = torch.tensor(_TINY)
# float32 has no fractions from 2**23 on, so adding this leaves the rounded value in the last byte.
_ROUNDER = torch.tensor(2.0**23 + ZERO_POINT)

Span = Callable[[Tensor], Tensor]
"""Measures each column of a weight. The column is scaled so that this measure is 127."""


def choose_span(libraries: Collection[Library]) -> Span:
    """Return the span that is safe on this processor, with each of the libraries.

    Without VNNI, x86 adds neighbouring products in 16 bits and silently saturates, so the worst
    cases are tried.
    """
    if all(multiplies_exactly(each, torch.full((64, 16), 127)) for each in libraries):
        return _max_abs
    firsts = torch.randint(2, (32, 1, 16), generator=torch.Generator().manual_seed(0))
    singles = 127 * torch.cat([firsts, 1 - firsts], dim=1).flatten(0, 1)
    if all(multiplies_exactly(each, singles) for each in libraries):
        return _max_abs_with_pairs
    return _twice_max_abs


def _twice_max_abs(columns: Tensor) -> Tensor:
    return 2 * _max_abs(columns)


def _max_abs_with_pairs(columns: Tensor) -> Tensor:
    return torch.maximum(_max_abs(columns), _max_abs(columns[:-1:2] + columns[1::2]))


@functools.cache
def _hadamard(size: int) -> Tensor:
    if size == 1:
        return torch.ones(1, 1)
    return torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]) / math.sqrt(2), _hadamard(size // 2))


def _hadamard_for(channels: int) -> Tensor:
    return _hadamard(math.gcd(channels, _MAX_BLOCK))


def _mixed(x: Tensor) -> Tensor:
    hadamard = _hadamard_for(x.shape[-1])
    return torch.mm(x.reshape(-1, hadamard.shape[0]), hadamard).view(x.shape)


def _max_abs(columns: Tensor) -> Tensor:
    return torch.maximum(columns.amax(0), -columns.amin(0)).clamp_(min=_TINY)


def _input_scales(weight: Tensor) -> Tensor:
    floats = (weight[tile].float() for tile in tiles(weight))
    squares = torch.stack([(each * each).sum(0) for each in floats]).sum(0)
    sizes = (squares / squares.mean().clamp(min=_TINY)).sqrt().clamp(min=1e-4)
    # Without random signs, the mean of an activation's output would gather in one coefficient.
    signs = torch.randint(2, sizes.shape, generator=torch.Generator().manual_seed(0)) * 2 - 1
    return sizes * signs


def quantize_weights(weight: Tensor, span: Span) -> Matrix:
    """Quantize a `weight` [outputs, inputs], with one scale per output."""
    input_scales, hadamard = _input_scales(weight), _hadamard_for(weight.shape[1])
    # One product divides by the scales, mixes and transposes.
    blocks = hadamard / input_scales.view(-1, 1, len(hadamard))
    integers, scales = torch.empty(weight.T.shape, dtype=torch.int8), torch.empty(len(weight))
    for tile in tiles(weight, least=64):
        columns = (blocks @ weight[tile].float().T.unflatten(0, (len(blocks), -1))).flatten(0, 1)
        scales[tile] = span(columns) / 127
        integers[:, tile] = columns.mul_(1 / scales[tile]).round_()
    return integers, scales, input_scales


@dataclass(frozen=True, eq=False)
class Quantized:
    """A matrix that is ready to multiply."""

    product: Product
    input_scales: Tensor
    bias: Tensor | None

    def quantize(self, rows: int, values: Callable[[slice], Tensor]) -> tuple[Tensor, Tensor]:
        """Return [rows, inputs] as uint8, and a scale [rows, 1] that keeps any NaN.

        `values` gives some of the rows, so that they are still in the cache when they are used.
        """
        parts = row_tiles(rows, self.input_scales.shape[0])
        if len(parts) == 1:
            return self._quantize(values(parts[0]))
        integers, scales = zip(*(self._quantize(values(tile)) for tile in parts), strict=True)
        return torch.cat(integers), torch.cat(scales)

    def _quantize(self, x: Tensor) -> tuple[Tensor, Tensor]:
        scaled = x * self.input_scales
        mixed = _mixed(scaled)
        peaks = torch.abs(mixed, out=scaled).amax(1, keepdim=True)
        scales = torch.add(_LEAST_SCALE, peaks, alpha=1 / 127)
        return mixed.div_(scales).add_(_ROUNDER).view(torch.int32).byte(), scales

    def rescale(self, panels: list[Tensor], scales: Tensor) -> Tensor:
        """Join a product's panels, and apply its rows' scales and the bias."""
        widths = [panel.shape[1] for panel in panels]
        result = panels[0] if len(panels) == 1 else scales.new_empty(scales.shape[0], sum(widths))
        parts = zip(panels, result.split_with_sizes(widths, dim=1), strict=True)
        if self.bias is None:
            for panel, into in parts:
                torch.mul(panel, scales, out=into)
        else:
            for (panel, into), bias in zip(parts, self.bias.split_with_sizes(widths), strict=True):
                torch.addcmul(bias, panel, scales, out=into)
        return result


@dataclass(frozen=True, eq=False)
class Int8Linear:
    """A linear layer with int8 weights, whose input is quantized with one scale per token."""

    weights: Callable[[], Quantized]

    def __call__(self, x: Tensor) -> Tensor:
        weights, rows = self.weights(), x.flatten(0, -2)
        integers, scales = weights.quantize(rows.shape[0], rows.__getitem__)
        return weights.rescale(weights.product(integers), scales).view(*x.shape[:-1], -1)

    def mlp(self, activate: Layer, following: "Int8Linear", x: Tensor) -> Tensor:
        """Return `following(activate(self(x)))` for [rows, inputs], with one pass between them."""
        first, second = self.weights(), following.weights()
        integers, scales = first.quantize(len(x), x.__getitem__)
        hidden = first.product(integers)
        integers, last_scales = second.quantize(
            len(x), lambda tile: activate(first.rescale([h[tile] for h in hidden], scales[tile]))
        )
        return second.rescale(second.product(integers), last_scales)
