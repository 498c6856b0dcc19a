"""Floating-point linear layers, by oneDNN or by ONNX Runtime."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from vla_ros.backends import kernel_choice
from vla_ros.backends.threads import in_parallel, panels
from vla_ros.models.kernels import Layer, Linear

# oneDNN picks a layout for this many rows. It suits the 50 of an action step and a prefix alike.
_PACKED_FOR_ROWS = 256
# Widened rows should still be in the cache when they are multiplied.
_WIDENED_BYTES = 8 * 2**20

Library = Callable[[Tensor, Tensor | None], Layer]
"""Makes a layer of a weight [outputs, inputs] and a bias."""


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


@dataclass(frozen=True, eq=False)
class PanelLinear:
    """A linear layer whose outputs are cut into panels, which ONNX Runtime computes one by one."""

    products: list[tuple[slice, Layer]]
    bias: Tensor | None

    @classmethod
    def packed(cls, weight: Tensor, bias: Tensor | None) -> "PanelLinear":
        from vla_ros.backends.onnx_products import float_product

        parts = panels(len(weight), 4 * weight.shape[1])
        return cls(in_parallel(lambda part: (part, float_product(weight[part])), parts), bias)

    @classmethod
    def widened(cls, weight: Tensor, bias: Tensor | None) -> "PanelLinear":
        """Keep a bfloat16 weight, as `WidenedLinear` does."""
        from vla_ros.backends.onnx_products import unpacked_product

        def product(panel: Tensor) -> Layer:
            return lambda x: unpacked_product(x, panel.float())

        parts = panels(len(weight), 4 * weight.shape[1], _WIDENED_BYTES)
        return cls([(part, product(weight[part].contiguous())) for part in parts], bias)

    def __call__(self, x: Tensor) -> Tensor:
        rows = x.float().reshape(-1, x.shape[-1]).contiguous()
        result = rows.new_empty(len(rows), self.products[-1][0].stop)

        def multiply(panel: tuple[slice, Layer]) -> None:
            part, product = panel
            if self.bias is None:
                result[:, part] = product(rows)
            else:
                torch.add(product(rows), self.bias[part], out=result[:, part])

        in_parallel(multiply, self.products)
        return result.view(*x.shape[:-1], result.shape[1])


def packed_linear(weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Layer:
    """Build the fastest layer that keeps its weight, and computes, in `dtype`."""

    def by_torch(weight: Tensor, bias: Tensor | None) -> Layer:
        return (PackedLinear.of if _can_pack(dtype) else Linear)(weight.to(dtype), bias)

    if dtype != torch.float32:
        return by_torch(weight, bias)
    return _fastest(by_torch, PanelLinear.packed, weight, dtype)(weight, bias)


def widened_linear(weight: Tensor, bias: Tensor | None) -> Layer:
    """Build the fastest layer that keeps its weight in bfloat16, and computes in float32."""
    library = _fastest(WidenedLinear, PanelLinear.widened, weight, torch.bfloat16)
    return library(weight.bfloat16(), bias)


def _fastest(onednn: Library, onnx: Library, weight: Tensor, dtype: torch.dtype) -> Library:
    shape = (weight.shape[0], weight.shape[1])
    if not (kernel_choice.is_worth_measuring(shape) and kernel_choice.has_onnx_runtime()):
        return onednn
    libraries = {"oneDNN": onednn, "ONNX Runtime": onnx}
    makers = {name: lambda w, each=each: each(w, None) for name, each in libraries.items()}
    return libraries[kernel_choice.fastest(makers, shape, dtype)]
