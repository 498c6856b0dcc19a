"""The interface of a loaded policy, whether it runs in a worker or on a server."""

import itertools
import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from vla_ros.core.errors import ObservationError, PlacementError, VlaError, WorkerError
from vla_ros.core.observation import Guidance, NoStamp, Observation, Prediction, Request
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.core.request import check_task_argument, make_request, still_state_warnings
from vla_ros.settings.policy import PolicySettings

DEVICE_FAULTS = (PlacementError, WorkerError)
"""The errors that may not occur on another placement, and so trigger the fallback."""

_MIN_TIMEOUT = 10.0

logger = logging.getLogger(__name__)


class Policy(ABC):
    """A loaded policy, made by `load_policy`.

    Close it, or use a `with` block, to free its memory.
    """

    info: PolicyInfo
    placement: str
    """Where it runs, in the syntax of the `placement` parameter, with `auto` resolved."""
    precision: str
    """The precision in use, such as float32. It is `unknown` for another project's server."""
    device: str
    """A description of the policy's device."""
    cosmos_device: str
    """A description of the Cosmos worker's device; empty if there is no such worker."""
    warnings: list[str]
    """Warnings from loading and from the device. Each is also logged."""

    def __init__(self, settings: PolicySettings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._timeout = settings.inference_timeout or settings.load_timeout
        self._last_task_warned_of: str | None = None
        self._unstamped_calls = itertools.count()
        self.warnings = []

    def predict(
        self,
        observation: Observation,
        noise: ArrayLike | None = None,
        guidance: Guidance | None = None,
    ) -> Prediction:
        """Compute one chunk of actions. Raise a VlaError for invalid arguments or a failed device.

        `noise` is [horizon, noise_width]; by default it is seeded from `seed` and the observation's
        stamp, or else from the number of earlier calls without one. `guidance` turns on real-time
        chunking.
        """
        start = time.monotonic()
        if isinstance(observation, Observation) and isinstance(observation.stamp_ns, NoStamp):
            observation = replace(observation, stamp_ns=next(self._unstamped_calls))
        request = make_request(
            self.info, observation, seed=self._settings.seed, noise=noise, guidance=guidance
        )
        return self._answer(request, start, still_state_warnings(self.info, request.state))

    def warm_up(self, cameras: Sequence[str] = (), task: str = "") -> float:
        """Run synthetic inputs, so that the first real chunk is fast. Return the latency (s).

        Pass the cameras (default: all) and the task that will be used, since they decide the
        shapes.
        """
        if isinstance(cameras, str) or not isinstance(cameras, Iterable | None):
            raise ObservationError(f"`cameras` must be a list of names, not {cameras!r}.")
        check_task_argument(task)
        seconds = self._warm_up([] if cameras is None else list(map(str, cameras)), task)
        self._expect_latency(seconds)
        return seconds

    def peak_memory(self) -> int:
        """Return the peak resident memory (bytes) of its local workers; 0 for a server."""
        return 0

    @abstractmethod
    def close(self) -> None:
        """End the workers, or disconnect from the server. Closing twice is harmless."""

    def __enter__(self) -> "Policy":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @abstractmethod
    def _predict(self, request: Request) -> Prediction: ...

    @abstractmethod
    def _warm_up(self, cameras: list[str], task: str) -> float: ...

    def _answer(self, request: Request, start: float, warnings: Sequence[str] = ()) -> Prediction:
        prediction = self._predict(request)
        if warnings:
            prediction = replace(prediction, warnings=[*prediction.warnings, *warnings])
        if prediction.warnings and request.task != self._last_task_warned_of:
            self._last_task_warned_of = request.task
            logger.warning(" ".join(prediction.warnings))
        timings = {**prediction.timings, "total": time.monotonic() - start}
        return replace(prediction, timings=timings)

    def _expect_latency(self, seconds: float) -> None:
        self._timeout = self._settings.inference_timeout or max(_MIN_TIMEOUT, 10 * seconds)

    def _warn(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            self.warnings.append(warning)
            logger.warning(warning)


class ManagedPolicy(Policy):
    """A policy that its owner loads in steps (`describe`, `load`, `warm_up`) and monitors."""

    pid = 0
    """The worker's process id; 0 for a server."""

    @abstractmethod
    def describe(self, *, first: bool = True) -> PolicyInfo:
        """Read `info`. Only the `first` time may wait for a download or a starting server."""

    @abstractmethod
    def load(self) -> None:
        """Load the weights, and set `placement`, `precision` and the device descriptions."""

    @abstractmethod
    def exit_error(self) -> VlaError | None:
        """Return why the worker or the connection ended, or None while it is usable."""

    def answer(self, request: Request) -> Prediction:
        """Predict for a request that has already been validated."""
        return self._answer(request, time.monotonic())

    def worker_details(self) -> dict[str, Any]:
        """Return what the local worker reports, such as its torch version and CUDA memory."""
        return {}
