"""The base class of the families that run on our own layers and backends."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Generic, TypeVar

import torch

from vla_ros.backends.backend import Backend
from vla_ros.backends.cuda_devices import resolve_placement
from vla_ros.backends.selection import open_backend
from vla_ros.backends.stored_weights import StoredWeights
from vla_ros.checkpoints.checkpoint import Checkpoint
from vla_ros.checkpoints.identity import hash_files, verify_unchanged
from vla_ros.core.errors import CheckpointError, listing
from vla_ros.core.observation import Prediction, Request
from vla_ros.families.base import FamilyPolicy
from vla_ros.models.weights import Weights
from vla_ros.settings.policy import PolicySettings

CheckpointT = TypeVar("CheckpointT", bound=Checkpoint)

_MOST_NAMED = 5


class NativePolicy(FamilyPolicy, Generic[CheckpointT]):
    """A model made of stages that a `Backend` runs, so it gets every placement and precision.

    Tests and benchmarks may pass their own `backend` in place of the one that the settings name.
    """

    def __init__(
        self, checkpoint: CheckpointT, settings: PolicySettings, backend: Backend | None = None
    ) -> None:
        super().__init__(checkpoint, settings)
        self._checkpoint, self._settings = checkpoint, settings
        self.backend = backend = backend or open_backend(settings, checkpoint.info)
        self.placement, self.precision = str(resolve_placement(settings)), backend.precision
        self.device, self.warnings = backend.description, backend.warnings
        self.warm_up_runs = backend.warm_up_runs
        stored = StoredWeights(checkpoint.tensors)
        try:
            verify_unchanged(checkpoint)  # or a cache would keep other weights under this identity
            identity = repr((self.info.fingerprint, hash_files(checkpoint.optional_files())))
            with torch.no_grad(), backend.loading(identity):
                self._build(weights := Weights(stored, backend.kernels))
            _refuse_left_over(weights.left_over(), checkpoint)
        except BaseException:
            self.close()
            raise

    @abstractmethod
    def _build(self, weights: Weights) -> None:
        """Create the layers from the checkpoint's tensors, and register the stages."""

    @abstractmethod
    def _predict(self, request: Request) -> Prediction:
        """Preprocess the request and run the stages. `predict` adds their timings."""

    def predict(self, request: Request) -> Prediction:
        try:
            with torch.inference_mode():
                prediction = self._predict(request)
        finally:
            timings = self.backend.take_timings()
        return replace(prediction, timings=timings)

    def warm_up_rounds(self) -> Iterator[None]:
        return self.backend.warm_up_rounds()

    def details(self) -> dict[str, Any]:
        details: dict[str, Any] = {"torch": str(torch.__version__)}
        if (device := self.backend.kernels.device).type == "cuda":
            details["cuda"] = {
                "index": device.index,
                "allocated": torch.cuda.memory_allocated(device),
                "reserved": torch.cuda.memory_reserved(device),
                "peak_reserved": torch.cuda.max_memory_reserved(device),
            }
        return details


def _refuse_left_over(names: list[str], checkpoint: Checkpoint) -> None:
    """Refuse tensors that have no place in the model, since it would act without them."""
    if names:
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        raise CheckpointError(
            f"{checkpoint.tensors.origin} holds tensors that {checkpoint.info.family} does not "
            f"have: {listing(names[:_MOST_NAMED])}{more}. It was trained with other code, or with "
            "another config.json. Run it with that code, or remove them if only training used them."
        )
