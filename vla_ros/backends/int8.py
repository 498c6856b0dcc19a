"""int8 layers: a scale per output channel and per token, with no calibration data.

Trained models have a few input channels that are a hundred times the rest, which one scale per
token would round everything else away for. Two exact changes of basis come first. Each input is
scaled by the size of its weights, so that it is as large as it matters. Then blocks of inputs are
mixed by a Hadamard matrix, which spreads what still stands out.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from vla_ros.backends.int8_cache import Matrix
from vla_ros.backends.int8_products import ZERO_POINT, Product, Products, multiplies_exactly
from vla_ros.backends.threads import tiles
from vla_ros.models.kernels import Layer

_MAX_BLOCK = 32
_TINY = 1e-30
_OFFSET = torch.tensor(ZERO_POINT + 0.5)  # a cast rounds down, so the half makes it the nearest

Span = Callable[[Tensor], Tensor]
"""Measures each column of a weight. The column is scaled so that this measure is 127."""


def choose_span(products: Products) -> Span:
    """Return the span that is safe on this processor.

    Without VNNI, x86 adds neighbouring products in 16 bits and silently saturates, so the worst
    cases are tried.
    """
    if multiplies_exactly(products, torch.full((64, 16), 127)):
        return _max_abs
    firsts = torch.randint(2, (32, 1, 16), generator=torch.Generator().manual_seed(0))
    if multiplies_exactly(products, 127 * torch.cat([firsts, 1 - firsts], dim=1).flatten(0, 1)):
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
    return (x.reshape(-1, len(hadamard)) @ hadamard).view(x.shape)


def _max_abs(x: Tensor, axis: int = 0) -> Tensor:
    return torch.maximum(x.amax(axis), -x.amin(axis)).clamp_(min=_TINY)


def _input_scales(weight: Tensor, channels: int) -> Tensor:
    floats = (weight[tile].float() for tile in tiles(weight))
    squares = torch.stack([(each * each).sum(0) for each in floats]).view(-1, channels).sum(0)
    sizes = (squares / squares.mean().clamp(min=_TINY)).sqrt().clamp(min=1e-4)
    # Without random signs, the mean of an activation's output would gather in one coefficient.
    signs = torch.randint(2, (channels,), generator=torch.Generator().manual_seed(0)) * 2 - 1
    return sizes * signs


def quantize_weights(weight: Tensor, span: Span) -> Matrix:
    """Quantize a `weight` [outputs, taps, channels], with one scale per output."""
    (_, taps, channels), weight = weight.shape, weight.flatten(1)
    input_scales, hadamard = _input_scales(weight, channels), _hadamard_for(channels)
    # One product divides by the scales, mixes and transposes.
    blocks = hadamard / input_scales.repeat(taps).view(-1, 1, len(hadamard))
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

    def quantize(
        self, x: Tensor, prepare: Callable[[slice], Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return [items, ..., channels] as uint8, and a scale [items, 1] that keeps any NaN.

        `prepare` gives the values for a tile of `x`, if they have yet to be computed from it.
        """
        integers = torch.empty(*x.shape[:-1], len(self.input_scales), dtype=torch.uint8)
        scales = torch.empty(len(x), 1)
        for tile in tiles(x):
            rows = _mixed((prepare(tile) if prepare else x[tile]) * self.input_scales).flatten(1)
            scale = torch.div(_max_abs(rows, 1)[:, None], 127, out=scales[tile])
            torch.addcmul(_OFFSET, rows, scale.reciprocal(), out=rows)
            integers[tile].flatten(1).copy_(rows.short())  # torch's direct cast is not vectorized
        return integers, scales

    def rescale(self, product: Tensor, scales: Tensor) -> Tensor:
        if self.bias is None:
            return product.mul_(scales)
        return torch.addcmul(self.bias, product, scales, out=product)


@dataclass(frozen=True, eq=False)
class Int8Linear:
    """A linear layer with int8 weights, whose input is quantized with one scale per token."""

    weights: Callable[[], Quantized]

    def __call__(self, x: Tensor) -> Tensor:
        weights = self.weights()
        integers, scales = weights.quantize(x.flatten(0, -2))
        return weights.rescale(weights.product(integers), scales).view(*x.shape[:-1], -1)

    def mlp(self, activate: Layer, following: "Int8Linear", x: Tensor) -> Tensor:
        """Return `following(activate(self(x)))` for [rows, inputs], with one pass between them."""
        first, second = self.weights(), following.weights()
        integers, scales = first.quantize(x)
        hidden = first.product(integers)
        integers, last_scales = second.quantize(
            hidden, lambda tile: activate(first.rescale(hidden[tile], scales[tile]))
        )
        return second.rescale(second.product(integers), last_scales)


@dataclass(frozen=True, eq=False)
class Int8Convolution:
    """Convolves by an int8 product (im2col). One scale per frame keeps frames independent."""

    weights: Callable[[], Quantized]
    size: int
    stride: int
    padding: int

    def __call__(self, x: Tensor) -> Tensor:
        weights = self.weights()
        integers, scales = weights.quantize(x.permute(0, 2, 3, 1))
        padded = functional.pad(integers, (0, 0, *[self.padding] * 4), value=ZERO_POINT)
        windows = padded.unfold(1, self.size, self.stride).unfold(2, self.size, self.stride)
        rows = windows.permute(0, 1, 2, 4, 5, 3).contiguous().flatten(3).flatten(0, 2)
        product = weights.product(rows).view(*windows.shape[:3], -1)
        return weights.rescale(product, scales[:, None, None]).permute(0, 3, 1, 2)
