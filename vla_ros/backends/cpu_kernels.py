"""The CPU's floating-point layers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from vla_ros.backends.float_products import packed_linear, widened_linear
from vla_ros.backends.threads import in_slices, side_by_side, tiles
from vla_ros.backends.winograd import WinogradConvolution
from vla_ros.models.kernels import Kernels, Layer, Mlp, tanh_gelu

# With fewer channels its transforms cost too much, and with fewer pixels its larger weights do.
_WINOGRAD_CHANNELS, _WINOGRAD_PIXELS = 64, 128
_GELU_SLOPE = torch.tensor(2 * math.sqrt(2 / math.pi))


def _quick_tanh_gelu(x: Tensor) -> Tensor:
    """Compute `tanh_gelu` in half the time: torch's tanh is slow on the CPU."""
    if x.dtype != torch.float32:  # each step would round
        return tanh_gelu(x)
    cubic = torch.addcmul(_GELU_SLOPE, x, x, value=0.044715 * float(_GELU_SLOPE)).mul_(x)
    return cubic.sigmoid_().mul_(x)


class TiledMlp:
    """An MLP over [rows, width], whose activation works on what fits in the cache at a time."""

    def __init__(self, plain: Mlp) -> None:
        if plain.activation is tanh_gelu:
            plain = replace(plain, activation=_quick_tanh_gelu)
        self._plain, self.activate = plain, plain.activate

    def __call__(self, x: Tensor) -> Tensor:
        hidden = self._plain.up(x)
        parts = tiles(hidden)
        if len(parts) == 1:
            return self._plain.down(self.activate(hidden))
        activated = hidden.new_empty(len(x), hidden.shape[1] // 2) if self._plain.gated else hidden
        for tile in parts:
            activated[tile] = self.activate(hidden[tile])
        return self._plain.down(activated)


@dataclass(frozen=True)
class CpuKernels(Kernels):
    """Floating-point CPU layers: packed linear layers, and Winograd convolutions in float32."""

    widened: tuple[torch.dtype, ...] = ()
    """Weights stored in these types are kept in bfloat16 and widened on each call."""
    narrowed: bool = False
    """If set, layers and attention multiply in bfloat16, and return float32."""

    def linear(self, weight: Tensor, bias: Tensor | None) -> Layer:
        bias = None if bias is None else self.place(bias)
        if self.narrowed:
            layer = CpuKernels(self.device, torch.bfloat16).linear(weight, bias)
            return lambda x: layer(x).float()
        if weight.dtype in self.widened:
            return widened_linear(weight, bias)
        return packed_linear(weight, bias, self.dtype)

    def convolution(
        self, weight: Tensor, bias: Tensor, stride: int, padding: int, pixels: int | None = None
    ) -> Layer:
        if self.narrowed:
            layer = Kernels(self.device, torch.bfloat16).convolution(weight, bias, stride, padding)
            return lambda x: layer(x.contiguous(memory_format=torch.channels_last)).float()
        pays = pixels is None or (
            pixels >= _WINOGRAD_PIXELS and weight.shape[1] >= _WINOGRAD_CHANNELS
        )
        if pays and (self.dtype, weight.shape[-1], stride, padding) == (torch.float32, 3, 1, 1):
            return WinogradConvolution(weight, bias)
        return super().convolution(weight, bias, stride, padding)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
        if not self.narrowed:
            return super().attend(queries, keys, values, mask)
        return super().attend(queries.bfloat16(), keys.bfloat16(), values.bfloat16(), mask).float()

    def mlp(self, plain: Mlp) -> Layer:
        tiled = TiledMlp(plain)
        return lambda x: in_slices(tiled, x.flatten(0, -2)).view(*x.shape[:-1], -1)

    def in_slices(self, function: Layer, x: Tensor) -> Tensor:
        return in_slices(function, x)

    def each(self, layers: Sequence[Layer], inputs: Sequence[Tensor]) -> list[Tensor]:
        return side_by_side(layers, inputs)
