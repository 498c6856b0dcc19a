"""The base class of ACT and Diffusion Policy, from a robot's inputs to the model's and back."""

from abc import abstractmethod
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from vla_ros.backends.backend import Backend
from vla_ros.core.observation import Array, Prediction, Request
from vla_ros.families.native import NativePolicy
from vla_ros.families.resnet_checkpoint import ResNetCheckpoint
from vla_ros.families.stretch import distortions, stretch
from vla_ros.models.kernels import Layer
from vla_ros.models.weights import Weights
from vla_ros.settings.policy import PolicySettings

CheckpointT = TypeVar("CheckpointT", bound=ResNetCheckpoint)


class ResNetPolicy(NativePolicy[CheckpointT]):
    """Normalizes the inputs and converts the chunk to the robot's units."""

    def __init__(
        self, checkpoint: CheckpointT, settings: PolicySettings, backend: Backend | None = None
    ) -> None:
        if settings.precision == "auto":  # they are trained in float32, and small enough for it
            settings = replace(settings, precision="float32")
        super().__init__(checkpoint, settings, backend)

    @abstractmethod
    def _chunk(self, request: Request, state: Tensor, environment: Tensor) -> Tensor:
        """Return normalized actions [horizon, width]. Both states are [history, their width]."""

    def _predict(self, request: Request) -> Prediction:
        checkpoint, history = self._checkpoint, self.info.history
        states = _rows(request.state, history)
        environment = _rows(request.environment_state, history)
        chunk = self._chunk(
            request,
            torch.from_numpy(checkpoint.scaling.state.normalize(states)),
            torch.from_numpy(checkpoint.environment.normalize(environment)),
        )
        normalized = chunk.cpu().numpy().copy()
        actions = checkpoint.scaling.to_robot(normalized, states[-1])
        return Prediction(actions, normalized, warnings=distortions(request, checkpoint.sizes))

    def _frame(self, camera: str, frame: Array) -> Array:
        """Return a frame at its size in training, as uint8 [H, W, 3]."""
        return stretch(frame, self._checkpoint.sizes[camera])

    def _frame_encoder(self, camera: str, weights: Weights, encode: Layer) -> Layer:
        """Build a layer that gives `encode` a `_frame` as a normalized image [1, 3, H, W]."""
        image = self._checkpoint.images[camera]
        gain = weights.to_device(torch.tensor(1 / (255 * image.spread)))
        offset = weights.to_device(torch.tensor(image.bottom - image.origin / image.spread))
        # Whole rows of them, since three values at a time are not vectorized.
        width = self._checkpoint.sizes[camera][1]
        gain, offset = (each.expand(width, 3).contiguous() for each in (gain, offset))
        return lambda x: encode(torch.addcmul(offset, x.float(), gain)[None].permute(0, 3, 1, 2))


def _rows(state: Array | None, history: int) -> Array:
    if state is None or not state.size:
        return np.zeros((history, 0), np.float32)
    return state.reshape(history, -1)
