"""The layers that hold a model's large weights. Backends replace them with faster ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

Layer = Callable[[Tensor], Tensor]
Function = TypeVar("Function", bound=Callable[..., Any])

tanh_gelu = partial(functional.gelu, approximate="tanh")


class StoredMatrix(NamedTuple):
    """A weight [outputs, inputs] that has not been read. `name` is unique within its model."""

    name: str
    shape: tuple[int, int]
    read: Callable[[], Tensor]


@dataclass(frozen=True, eq=False)
class Linear:
    """A linear layer with `weight` [outputs, inputs]. It computes in the weight's dtype."""

    weight: Tensor
    bias: Tensor | None = None

    def __call__(self, x: Tensor) -> Tensor:
        return functional.linear(x.to(self.weight.dtype), self.weight, self.bias)


@dataclass(frozen=True, eq=False)
class Mlp:
    """Runs two layers around an activation. If `gated`, half of `up` gates its other half."""

    up: Layer
    activation: Layer
    down: Layer
    gated: bool = False

    def activate(self, hidden: Tensor) -> Tensor:
        if not self.gated:
            return self.activation(hidden)
        gate, up = hidden.chunk(2, dim=-1)
        return self.activation(gate) * up

    def __call__(self, x: Tensor) -> Tensor:
        return self.down(self.activate(self.up(x)))


@dataclass(frozen=True)
class Kernels:
    """Builds linear and convolution layers. This base class uses plain, differentiable torch.

    Only the layers made here compute in `dtype`. Residual streams, norms, time embeddings and
    output heads stay in float32 at every precision.
    """

    device: torch.device
    dtype: torch.dtype = torch.float32

    def linear(self, weight: Tensor, bias: Tensor | None) -> Layer:
        return Linear(self.place(weight), None if bias is None else self.place(bias))

    def stored_linear(self, stored: StoredMatrix, bias: Tensor | None) -> Layer:
        """Build a linear layer from an unread weight, which kernels with a cache need not read."""
        return self.linear(stored.read(), bias)

    def mlp(self, plain: Mlp) -> Layer:
        """Return the quickest way to run an MLP whose layers these kernels have made."""
        return plain

    def in_slices(self, function: Layer, x: Tensor) -> Tensor:
        """Apply a function, perhaps to slices of the first axis, which it must not mix."""
        return function(x)

    def each(self, layers: Sequence[Layer], inputs: Sequence[Tensor]) -> list[Tensor]:
        """Apply each layer to its own input, perhaps at the same time."""
        return [layer(x) for layer, x in zip(layers, inputs, strict=True)]

    def convolution(
        self, weight: Tensor, bias: Tensor, stride: int, padding: int, pixels: int | None = None
    ) -> Layer:
        """Build a 2-D convolution from `weight` [outputs, inputs, size, size].

        `pixels` is the area of its output, if that is known. It helps to choose an algorithm.
        """
        weight, bias = self.place(weight), self.place(bias)
        return lambda x: functional.conv2d(x.to(self.dtype), weight, bias, stride, padding)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
        """Compute attention over [batch, heads, rows, size]. `mask` is added to the scores."""
        return functional.scaled_dot_product_attention(queries, keys, values, mask)

    def unquantized(self) -> "Kernels":
        """Return the kernels for layers that are too sensitive to quantize."""
        return self

    def fuse(self, function: Function) -> Function:
        """Mark a pure function that every layer of a stack calls as worth compiling."""
        return function

    def place(self, tensor: Tensor) -> Tensor:
        """Return the tensor in these kernels' dtype, on their device."""
        return tensor.to(self.dtype).to(self.device)
