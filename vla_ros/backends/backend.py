"""What a policy needs from the device that it runs on."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

from vla_ros.models.kernels import Function, Kernels


class Backend:
    """Runs stages as they are. A stage is a pure function of tensors, any of which may be None."""

    warm_up_runs = 1

    def __init__(self, kernels: Kernels, precision: str) -> None:
        self.kernels = kernels
        self.precision = precision
        self.description = str(kernels.device)
        self.warnings: list[str] = []
        self._timings: dict[str, float] = {}

    def prompt_length(self, tokens: int, limit: int) -> int | None:
        """The length to pad a prompt to; None where prompts keep their own."""
        return None

    def stage(self, name: str, function: Function) -> Function:
        """`function`, taking its inputs from the host or the device, and timed.

        What it returns holds only until its next call.
        """

        def run(*inputs: Any) -> Any:
            with self.timed(name):
                return function(*(x if x is None else x.to(self.kernels.device) for x in inputs))

        return cast(Function, run)

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.record(name, time.monotonic() - start)

    def record(self, name: str, seconds: float) -> None:
        self._timings[name] = self._timings.get(name, 0.0) + seconds

    def synchronize(self) -> None:
        """Wait until the device has done what it was given."""

    def take_timings(self) -> dict[str, float]:
        timings, self._timings = self._timings, {}
        return timings

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Around building a model. At its end, memory that only loading needed is given back."""
        yield
