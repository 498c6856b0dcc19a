"""Named tensors that a model is built from.

A model has no weights but those it asks for here, so none can be left random. A tensor that
it does not ask for is noticed too.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from vla_ros.core.errors import CheckpointError
from vla_ros.models.kernels import Kernels, Layer, Linear, StoredMatrix

# Some versions of torch and transformers save these counters and constants.
_BUFFERS = (".num_batches_tracked", ".inv_freq", ".position_ids")


class WeightSource(Protocol):
    """Supplies tensors, from a checkpoint's files or from trainable parameters."""

    def names(self) -> Iterable[str]: ...
    def shape(self, name: str) -> tuple[int, ...]: ...
    def read(self, name: str) -> Tensor: ...
    def read_rows(self, name: str, rows: Sequence[int]) -> Tensor: ...


@dataclass(frozen=True, eq=False)
class LayerNorm:
    """LayerNorm over the last axis, in float32."""

    gain: Tensor
    bias: Tensor
    epsilon: float

    def __call__(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x.float(), self.gain.shape, self.gain, self.bias, self.epsilon)


@dataclass(frozen=True, eq=False)
class Weights:
    """The tensors under a name prefix, and layers built from them. `weights / "mlp"` descends.

    Each accessor checks the shape that it is given, and raises a CheckpointError naming the tensor.
    """

    source: WeightSource
    kernels: Kernels
    prefix: str = ""
    _sized_by: dict[str, tuple[int, ...]] = field(default_factory=dict)
    _taken: set[str] = field(default_factory=set)
    _skipped: set[str] = field(default_factory=set)

    def __truediv__(self, name: str | int) -> "Weights":
        return replace(self, prefix=f"{self.prefix}{name}.")

    @property
    def unquantized(self) -> "Weights":
        """Use this view for layers too sensitive to quantize, such as those with no residual."""
        return replace(self, kernels=self.kernels.unquantized())

    def skip(self, *names: str) -> None:
        """Declare that the tensors with these names, or under them, do not affect the actions."""
        self._skipped.update(f"{self.prefix}{name}." for name in names)

    def left_over(self) -> list[str]:
        """Return the tensors that the model has neither asked for nor skipped."""
        names, skipped = set(self.source.names()) - self._taken, tuple(self._skipped)
        return sorted(
            name
            for name in names
            if not (f"{name}.".startswith(skipped) or name.endswith(_BUFFERS))
        )

    def has(self, name: str) -> bool:
        return self.prefix + name in self.source.names()

    def count(self, name: str) -> int:
        """Count the numbered children of `name`. With none, return 1, so that loading fails."""
        pattern = re.compile(re.escape(f"{self.prefix}{name}.") + r"(\d+)\.")
        matches = filter(None, map(pattern.match, self.source.names()))
        return 1 + max((int(match[1]) for match in matches), default=0)

    def size(self, name: str, axis: int = 0, multiple_of: int = 1) -> int:
        """Return one of the model's dimensions, read from a tensor's shape."""
        shape = self._sized_by[self.prefix + name] = self.source.shape(self.prefix + name)
        if axis >= len(shape) or not shape[axis] or shape[axis] % multiple_of:
            raise self._misshapen(name, shape, f"a multiple of {multiple_of} on axis {axis}")
        return shape[axis]

    def check(self, name: str, *shape: int) -> None:
        self._taken.add(self.prefix + name)
        if (stored := self.source.shape(self.prefix + name)) != shape:
            raise self._misshapen(name, stored, str(list(shape)))

    def stored(self, name: str, *shape: int) -> Tensor:
        """Read a tensor to the host, in the dtype that it was saved in."""
        self.check(name, *shape)
        return self.source.read(self.prefix + name)

    def float32(self, name: str, *shape: int) -> Tensor:
        """Read a tensor to the device, in float32."""
        return self.to_device(self.stored(name, *shape))

    def rows(self, name: str, rows: Sequence[int]) -> Tensor:
        """Read some rows of a table to the host in float32, without loading the rest."""
        return self.source.read_rows(self.prefix + name, rows).float()

    def to_device(self, tensor: Tensor) -> Tensor:
        return tensor.float().to(self.kernels.device)

    def linear(self, name: str, inputs: int, outputs: int, *, bias: bool) -> Layer:
        return self.merged_linear({name: outputs}, inputs, bias=bias)

    def merged_linear(self, outputs: Mapping[str, int], inputs: int, *, bias: bool) -> Layer:
        """Fuse several projections of one input. `outputs` maps their names to their widths."""
        for name, rows in outputs.items():
            self.check(f"{name}.weight", rows, inputs)
        names = [f"{self.prefix}{name}.weight" for name in outputs]
        biases = None
        if bias:
            biases = torch.cat([self.stored(f"{name}.bias", n) for name, n in outputs.items()])

        def read() -> Tensor:
            weights = [self.source.read(name) for name in names]
            return torch.cat(weights) if len(weights) > 1 else weights[0]

        stored = StoredMatrix(" ".join(names), (sum(outputs.values()), inputs), read)
        return self.kernels.stored_linear(stored, biases)

    def float32_linear(self, name: str, inputs: int, outputs: int) -> Linear:
        """Build a small linear layer that stays in float32 at every precision."""
        weight = self.float32(f"{name}.weight", outputs, inputs)
        return Linear(weight, self.float32(f"{name}.bias", outputs))

    def convolution(
        self, name: str, inputs: int, outputs: int, size: int, stride: int = 1
    ) -> Layer:
        """Build a convolution, padded to keep the image's size unless it is strided."""
        weight = self.stored(f"{name}.weight", outputs, inputs, size, size)
        bias = self.stored(f"{name}.bias", outputs)
        return self.kernels.convolution(weight, bias, stride, size // 2 if stride == 1 else 0)

    def layer_norm(self, name: str, width: int, epsilon: float = 1e-6) -> LayerNorm:
        gain, bias = self.float32(f"{name}.weight", width), self.float32(f"{name}.bias", width)
        return LayerNorm(gain, bias, epsilon)

    def _misshapen(self, name: str, stored: tuple[int, ...], expected: str) -> CheckpointError:
        # Sizes come from tensors, so the one that gave the size may be the one at fault.
        name = self.prefix + name
        recent = [(other, shape) for other, shape in self._sized_by.items() if other != name][-8:]
        sources = "; ".join(f"{other} {list(shape)}" for other, shape in recent)
        return CheckpointError(
            f"The tensor {name} has the shape {list(stored)}, where the model needs {expected}. "
            "The checkpoint is damaged or of another architecture: save or download it again."
            + (f" (Sizes were taken from: {sources}.)" if sources else "")
        )
