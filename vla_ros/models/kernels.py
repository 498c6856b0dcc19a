"""The layers that hold a model's large weights. Backends replace them with faster ones."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

Layer = Callable[[Tensor], Tensor]
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class Linear:
    weight: Tensor
    bias: Tensor | None = None

    def __call__(self, x: Tensor) -> Tensor:
        return functional.linear(x.to(self.weight.dtype), self.weight, self.bias)


@dataclass(frozen=True, eq=False)
class Convolution:
    weight: Tensor
    bias: Tensor
    stride: int
    padding: int

    def __call__(self, x: Tensor) -> Tensor:
        x = x.to(self.weight.dtype)
        return functional.conv2d(x, self.weight, self.bias, self.stride, self.padding)


@dataclass(frozen=True)
class Kernels:
    """Plain torch: any device, and differentiable.

    Only the layers made here compute in `dtype`. Residual streams, norms, time codes and output
    heads stay in float32 at every precision.
    """

    device: torch.device
    dtype: torch.dtype = torch.float32

    def linear(self, weight: Tensor, bias: Tensor | None) -> Layer:
        return Linear(self.place(weight), None if bias is None else self.place(bias))

    def convolution(self, weight: Tensor, bias: Tensor, stride: int, padding: int) -> Layer:
        return Convolution(self.place(weight), self.place(bias), stride, padding)

    def unquantized(self) -> "Kernels":
        """For the layers that rounding hurts most."""
        return self

    def fuse(self, function: Function) -> Function:
        """Marks a pure function that every layer of a stack calls, as worth compiling."""
        return function

    def place(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.dtype).to(self.device)
