"""The CPU's floating-point layers."""

import functools
import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from vla_ros.backends.threads import in_slices, tiles
from vla_ros.backends.winograd import WinogradConvolution
from vla_ros.models.kernels import Kernels, Layer, Linear, Mlp, tanh_gelu

# oneDNN picks a layout for this many rows. It suits the 50 of an action step and a prefix alike.
_PACKED_FOR_ROWS = 256
# Widened rows should still be in the cache when they are multiplied.
_WIDENED_BYTES = 8 * 2**20
# With fewer channels its transforms cost too much, and with fewer pixels its larger weights do.
_LEAST_FOR_WINOGRAD = 128
_GELU_SLOPE = torch.tensor(2 * math.sqrt(2 / math.pi))


def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


@functools.cache
def _can_pack(dtype: torch.dtype) -> bool:
    """Test oneDNN's packing operators, which are private to torch and not in every build."""
    weight = torch.arange(64.0).reshape(8, 8).to(dtype)
    try:
        product = PackedLinear.of(weight, None)(torch.eye(8))
    except (AttributeError, RuntimeError, TypeError):
        return False
    return torch.equal(product, weight.T)


@dataclass(frozen=True, eq=False)
class PackedLinear:
    """A linear layer whose weight is stored in oneDNN's blocked layout.

    Plain torch reorders the weight on every call, which is half the cost of a flow step.
    """

    weight: Tensor
    bias: Tensor | None

    @classmethod
    def of(cls, weight: Tensor, bias: Tensor | None) -> "PackedLinear":
        packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _PACKED_FOR_ROWS)
        return cls(packed, bias)

    def __call__(self, x: Tensor) -> Tensor:
        return _onednn_linear(x.to(self.weight.dtype), self.weight, self.bias)


@dataclass(frozen=True, eq=False)
class WidenedLinear:
    """A linear layer that stores bfloat16 and computes in float32, converting block by block.

    It halves the memory, and is exact for weights that were saved in bfloat16.
    """

    weight: Tensor
    bias: Tensor | None

    def __call__(self, x: Tensor) -> Tensor:
        multiply = _onednn_linear if _can_pack(torch.float32) else torch.nn.functional.linear
        x = x.float().contiguous()
        blocks = self.weight.split(max(64, _WIDENED_BYTES // (4 * x.shape[-1]) // 64 * 64))
        product = torch.cat([multiply(x, block.float(), None) for block in blocks], dim=-1)
        return product if self.bias is None else product + self.bias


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
    """If set, linear layers multiply in bfloat16, and return float32."""

    def linear(self, weight: Tensor, bias: Tensor | None) -> Layer:
        bias = None if bias is None else self.place(bias)
        if self.narrowed:
            layer = CpuKernels(self.device, torch.bfloat16).linear(weight, bias)
            return lambda x: layer(x).float()
        if weight.dtype in self.widened:
            return WidenedLinear(weight.bfloat16(), bias)
        if _can_pack(self.dtype):
            return PackedLinear.of(self.place(weight), bias)
        return Linear(self.place(weight), bias)

    def convolution(
        self, weight: Tensor, bias: Tensor, stride: int, padding: int, pixels: int | None = None
    ) -> Layer:
        pays = pixels is None or min(pixels, weight.shape[1]) >= _LEAST_FOR_WINOGRAD
        if pays and (self.dtype, weight.shape[-1], stride, padding) == (torch.float32, 3, 1, 1):
            return WinogradConvolution(weight, bias)
        return super().convolution(weight, bias, stride, padding)

    def mlp(self, plain: Mlp) -> Layer:
        tiled = TiledMlp(plain)
        return lambda x: in_slices(tiled, x.flatten(0, -2)).view(*x.shape[:-1], -1)

    def in_slices(self, function: Layer, x: Tensor) -> Tensor:
        return in_slices(function, x)
