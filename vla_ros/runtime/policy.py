"""A policy in a child process, seen from the calling side."""

import dataclasses
import logging
import os
import threading
import time
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from numpy.typing import ArrayLike

from vla_ros.checkpoints.info import PolicyInfo
from vla_ros.core.errors import (
    CheckpointError,
    PlacementError,
    WorkerError,
)
from vla_ros.core.observation import Guidance, Observation, Prediction
from vla_ros.core.settings import PolicySettings, policy_settings
from vla_ros.runtime.child import Child
from vla_ros.runtime.request import make_request

DEVICE_FAULTS = (PlacementError, WorkerError)
"""Errors that another placement may not have."""

logger = logging.getLogger(__name__)


class Policy:
    """Made by `load_policy`. Close it, or use it in a `with` block, to free its memory."""

    info: PolicyInfo
    placement: str
    """Where it really runs, spelt as the parameter is."""
    precision: str
    device: str
    cosmos_device: str

    def __init__(self, settings: PolicySettings) -> None:
        self.settings = settings
        self._child = Child("vla_ros.runtime.policy_service", "policy worker", settings.python)
        self._finalizer = weakref.finalize(self, self._child.close)
        self._turn = threading.Lock()
        self._timeout = settings.inference_timeout or settings.load_timeout
        self._last_task_warned_of: str | None = None
        self.warnings: list[str] = []
        """What the checkpoint and the device gave cause to say. Each is also logged."""

    def predict(
        self,
        observation: Observation,
        noise: ArrayLike | None = None,
        guidance: Guidance | None = None,
    ) -> Prediction:
        """Without `noise`, it follows from `seed` and the observation's stamp."""
        start = time.monotonic()
        request = make_request(
            self.info, observation, seed=self.settings.seed, noise=noise, guidance=guidance
        )
        fields = {**vars(request), "guidance": request.guidance and vars(request.guidance)}
        reply = self._call("predict", self._timeout, **fields)
        self._warn(reply["warnings"])
        reply["prediction"]["timings"]["total"] = time.monotonic() - start
        prediction = Prediction(**reply["prediction"])
        if prediction.warnings and request.task != self._last_task_warned_of:
            self._last_task_warned_of = request.task
            logger.warning(" ".join(prediction.warnings))
        return prediction

    def warm_up(self, cameras: Sequence[str] = (), task: str = "") -> float:
        """Make the first chunk as fast as the rest. Returns the latency to expect, in seconds."""
        reply = self._call("warm_up", self.settings.load_timeout, cameras=list(cameras), task=task)
        self._warn(reply["warnings"])
        # A new prompt length compiles again, which is no hang.
        if not self.settings.inference_timeout and not self.settings.compile:
            self._timeout = max(10.0, 10 * reply["seconds"])
        return reply["seconds"]

    def peak_memory(self) -> int:
        """The most host memory that the workers have held, in bytes."""
        return self._call("peak_memory", self._timeout)

    def close(self) -> None:
        self._finalizer()

    def __enter__(self) -> "Policy":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _call(self, method: str, timeout: float | None, **arguments: Any) -> Any:
        with self._turn:
            try:
                return self._child.call(method, timeout, **arguments)
            except (*DEVICE_FAULTS, CheckpointError):
                self.close()  # a device that has failed once cannot be trusted in that process
                raise

    def _warn(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            self.warnings.append(warning)
            logger.warning(warning)


class ManagedPolicy(Policy):
    """A policy whose owner takes it through loading step by step, and watches its process."""

    def describe(self) -> PolicyInfo:
        # No timeout: this may be a download of many gigabytes.
        fields = self._call("describe", None, settings=dataclasses.asdict(self.settings))
        self.info = PolicyInfo.from_json(fields)
        self._warn(self.info.warnings)
        return self.info

    def load(self) -> None:
        report = self._call("load", self.settings.load_timeout)
        self.placement, self.precision = report["placement"], report["precision"]
        self.device, self.cosmos_device = report["device"], report["cosmos_device"]
        self._warn(report["warnings"])

    @property
    def pid(self) -> int:
        return self._child.pid

    def death(self) -> WorkerError | None:
        return self._child.death()


def fallback_of(settings: PolicySettings) -> PolicySettings | None:
    if settings.fallback_placement in ("", settings.placement):
        return None
    return dataclasses.replace(settings, placement=settings.fallback_placement)


def open_policy(settings: PolicySettings) -> Policy:
    policy = ManagedPolicy(settings)
    try:
        policy.describe()
        policy.load()
    except BaseException as error:
        policy.close()
        if not isinstance(error, DEVICE_FAULTS) or not (fallback := fallback_of(settings)):
            raise
        logger.warning(f"{error} Falling back to {fallback.placement}.")
        return open_policy(fallback)
    return policy


def load_policy(checkpoint: str | os.PathLike[str], **settings: Any) -> Policy:
    """Load a folder or hub id. Keywords are the policy's parameters, such as `placement`."""
    return open_policy(policy_settings({"checkpoint": checkpoint, **settings}))
