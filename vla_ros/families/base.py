"""The interface between the worker and a family's loaded model. It does not import torch."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from vla_ros.checkpoints.checkpoint import Checkpoint
from vla_ros.core.errors import PredictionError
from vla_ros.core.observation import Prediction, Request
from vla_ros.families.missing_cameras import missing_camera_warning
from vla_ros.settings.policy import PolicySettings


class FamilyPolicy(ABC):
    """A loaded model in the worker process. The constructor opens the device and loads the weights.

    It raises PlacementError for a placement or precision that it cannot run, so that
    `fallback_placement` applies. Models built from `vla_ros.models` subclass `NativePolicy`.
    """

    placement: str
    """Where it runs, with `auto` resolved."""
    precision: str
    """The precision that it runs in, with `auto` resolved."""
    device: str
    """A description of the device, for logs and diagnostics."""
    cosmos_device = ""
    warm_up_runs = 1
    """How many calls with the same shapes it takes to reach full speed."""
    may_refuse_noise = False
    """Whether a sound model may raise PredictionError for the random frames of a warm-up."""

    def __init__(self, checkpoint: Checkpoint, settings: PolicySettings) -> None:
        self.info = checkpoint.info
        self.warnings: list[str] = []
        """Messages for the user. The worker sends and clears them after each call."""

    @abstractmethod
    def predict(self, request: Request) -> Prediction:
        """Compute one chunk: float32 actions [horizon, action_width] in the robot's units."""

    def checked_predict(self, request: Request) -> Prediction:
        """Call `predict`, and raise PredictionError for actions that must not reach a robot."""
        prediction, shape = self.predict(request), (self.info.horizon, self.info.action_width)
        if (actions := prediction.actions).shape != shape or actions.dtype != np.float32:
            raise PredictionError(
                f"The family {self.info.family} returned {actions.dtype} {list(actions.shape)} "
                f"actions, not float32 {list(shape)}. Report this to its authors."
            )
        if not np.isfinite(actions).all():
            raise PredictionError(
                "The policy's actions are not finite. Its weights are damaged, or the state is "
                "far outside the training data: check the checkpoint and `units`."
            )
        if missing := missing_camera_warning(self.info, request.images):
            return replace(prediction, warnings=(*prediction.warnings, missing))
        return prediction

    def warm_up_rounds(self) -> Iterator[None]:
        """Yield once for each time that the warm-up's observations should be run."""
        yield

    def details(self) -> dict[str, Any]:
        """Return the JSON values that `ManagedPolicy.worker_details` reports."""
        return {}

    def child_memory(self) -> int:
        """Return the peak resident memory (bytes) of the processes that this model started."""
        return 0

    def close(self) -> None:  # noqa: B027 (most models start none)
        """End the processes that this model started."""
