"""What a policy needs from the device that it runs on."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

from vla_ros.models.kernels import Function, Kernels


class Backend:
    """A device and precision. This base class runs stages eagerly.

    A stage is a pure function of tensors, any of which may be None. Subclasses may capture it.
    """

    warm_up_runs = 1

    def __init__(self, kernels: Kernels, precision: str) -> None:
        self.kernels = kernels
        self.precision = precision
        self.description = str(kernels.device)
        self.warnings: list[str] = []
        self._timings: dict[str, float] = {}

    def warm_up_rounds(self) -> Iterator[None]:
        """Yield once for each time that the warm-up's observations should be run."""
        yield

    def prompt_length(self, tokens: int, limit: int) -> int | None:
        """Return the length to pad a prompt to, or None if prompts are not padded."""
        return None

    @contextmanager
    def frames_of(self, sizes: object) -> Iterator[None]:
        """Enclose stages whose shapes follow from the cameras' sizes, which warm-up cannot know."""
        yield

    def stage(self, name: str, function: Function) -> Function:
        """Wrap `function` so that it is timed and its inputs are moved to the device.

        Its outputs are valid only until its next call, since a CUDA graph reuses their memory.
        """

        def run(*inputs: Any) -> Any:
            with self.timed(name):
                return function(*(x if x is None else x.to(self.kernels.device) for x in inputs))

        return cast(Function, run)

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        """Add the block's wall time to the timing of this name."""
        start = time.monotonic()
        yield
        self.record(name, time.monotonic() - start)

    def record(self, name: str, seconds: float) -> None:
        self._timings[name] = self._timings.get(name, 0.0) + seconds

    def synchronize(self) -> None:
        """Wait until the device has finished its queued work."""

    def take_timings(self) -> dict[str, float]:
        """Return and reset the time (s) per stage."""
        timings, self._timings = self._timings, {}
        return timings

    @contextmanager
    def loading(self, identity: str) -> Iterator[None]:
        """Enclose the building of a model. At the end, free the memory that only loading needed.

        `identity` changes with the weights, so that what is derived from them can be cached.
        """
        yield
