"""Stages that are captured once per shape, checked against eager, and then replayed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from vla_ros.core.errors import first_line

Inputs = Sequence[Tensor | None]
Outputs = Tensor | tuple[Tensor, ...]

# Prompts are bucketed and cameras are few, so a stage meets far fewer shapes than this.
MAX_SHAPES = 32


class Recorder(Protocol):
    """The device-specific part of graph capture. Tests replace it to run without a GPU."""

    device: torch.device

    def staging_buffer(self, like: Tensor) -> Tensor:
        """Allocate host memory from which the device can copy asynchronously."""

    def capture(
        self, function: Callable[..., Outputs], inputs: Inputs
    ) -> tuple[Callable[[], object], Outputs]:
        """Return a function that replays the graph, and the tensors that each replay overwrites.

        A replay reads the current contents of `inputs`. It may also overwrite the outputs of other
        graphs of the same function.
        """


@dataclass
class _Graph:
    inputs: list[Tensor | None]
    staging: list[Tensor | None]
    replay: Callable[[], object]
    outputs: Outputs
    verified: bool = False

    def run(self, inputs: Inputs) -> Outputs:
        for given, staging, fixed in zip(inputs, self.staging, self.inputs, strict=True):
            if given is not None and fixed is not None:
                fixed.copy_(given if staging is None else staging.copy_(given), non_blocking=True)
        self.replay()
        return self.outputs


class GraphedStage:
    """A stage with one captured graph per combination of input shapes.

    A graph is used only after it has matched eager execution on a second input, since one that had
    baked in a value would match on the first. Until then the stage runs eagerly. After a mismatch
    or a failed capture, it falls back from `compiled` to graphs of `eager`, and then to no graphs.
    """

    def __init__(
        self,
        name: str,
        eager: Callable[..., Outputs],
        compiled: Callable[..., Outputs] | None,
        recorder: Recorder,
        tolerance: float,
        warn: Callable[[str], None],
    ) -> None:
        self._name, self._eager = name, eager
        self._candidates = [compiled, eager] if compiled else [eager]
        self._recorder, self._tolerance, self._warn = recorder, tolerance, warn
        self._graphs: dict[object, _Graph] = {}
        self._has_warned_of_shape = False
        self.may_capture = True

    def __call__(self, *inputs: Tensor | None) -> Outputs:
        key = tuple(None if x is None else (x.shape, x.dtype, x.device) for x in inputs)
        graph = self._graphs.get(key)
        if graph and graph.verified:
            return graph.run(inputs)
        placed = [None if x is None else x.to(self._recorder.device) for x in inputs]
        expected = self._eager(*placed)
        if graph:
            self._verify(graph, inputs, placed, expected)
        while self._candidates and key not in self._graphs:
            if not self.may_capture or len(self._graphs) == MAX_SHAPES:
                self._warn_of_shape()
                break
            self._capture(key, inputs, placed)
        return expected

    def _capture(self, key: object, inputs: Inputs, placed: Inputs) -> None:
        try:
            fixed = [None if x is None else x.clone() for x in placed]
            staging = [
                self._recorder.staging_buffer(x) if x is not None and x.is_cpu else None
                for x in inputs
            ]
            self._graphs[key] = _Graph(
                fixed, staging, *self._recorder.capture(self._candidates[0], fixed)
            )
        except torch.OutOfMemoryError:
            raise  # eager would only run out later, with the arm in motion
        except Exception as error:  # the compiler and the driver each raise their own kinds
            self._fall_back(f"could not be captured ({type(error).__name__}: {first_line(error)})")

    def _verify(self, graph: _Graph, inputs: Inputs, placed: Inputs, expected: Outputs) -> None:
        pairs = [(a, b) for a, b in zip(placed, graph.inputs, strict=True) if a is not None]
        if all(b is not None and torch.equal(a, b) for a, b in pairs):
            return
        if not all(tensor.isfinite().all() for tensor in _as_tuple(expected)):
            return  # the graph is not to blame, and the caller refuses such a result
        for got, wanted in _comparable(graph.run(inputs), expected):
            error = float((got.float() - wanted.float()).norm() / (wanted.float().norm() + 1e-12))
            if not error <= self._tolerance:
                self._fall_back(f"differs from eager by {error:.2g} of its size once captured")
                return
        graph.verified = True

    def _fall_back(self, reason: str) -> None:
        del self._candidates[0]
        self._graphs = {
            key: graph for key, graph in self._graphs.items() if graph.verified and self._candidates
        }
        how = "without `compile`" if self._candidates else "eagerly"
        self._warn(f"The {self._name} stage {reason}, so it runs {how}, which is slower.")

    def _warn_of_shape(self) -> None:
        if not self._has_warned_of_shape:
            self._has_warned_of_shape = True
            self._warn(
                f"The {self._name} stage got a shape that warm-up did not cover, and runs it "
                "eagerly, which is slower. Warm up with the cameras that are in use."
            )


def _comparable(got: Outputs, wanted: Outputs) -> list[tuple[Tensor, Tensor]]:
    """Pair the outputs of two runs.

    An integer output holds the tokens [batch, steps] that a stage chose and fed back to itself.
    Rounding may tip a close choice, and the steps after that one rightly differ.
    """
    pairs = list(zip(_as_tuple(got), _as_tuple(wanted), strict=True))
    values = [(a, b) for a, b in pairs if a.is_floating_point()]
    for a, b in pairs:
        if not a.is_floating_point():
            steps = 1 + int((a == b).all(0).cumprod(0).sum())
            values = [(x[:, :steps], y[:, :steps]) for x, y in values]
    return values


def _as_tuple(outputs: Any) -> tuple[Tensor, ...]:
    return outputs if isinstance(outputs, tuple) else (outputs,)
