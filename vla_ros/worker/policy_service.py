"""The policy's side of `Policy`, in the child process."""

import dataclasses
from typing import Any

from vla_ros.checkpoints.identity import verify_unchanged
from vla_ros.core.garbage_collection import lasting_objects
from vla_ros.core.observation import Guidance, Request
from vla_ros.families.loading import policy_class, read_checkpoint, verify_digest
from vla_ros.ipc.service import extend_timeout, peak_memory
from vla_ros.settings.policy import policy_settings
from vla_ros.worker.inspection import Inspection
from vla_ros.worker.warm_up import warm_up


class Service(Inspection):
    """The worker's methods, which `WorkerPolicy` calls: `describe`, `load`, then any other."""

    def describe(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Find or download the checkpoint, read all but its weights, and return its info."""
        self._settings = policy_settings(settings)
        self._checkpoint = read_checkpoint(self._settings)
        self._checkpoint.locate_companions()  # any download happens now, outside `load_timeout`
        return dataclasses.asdict(self._checkpoint.info)

    def load(self) -> dict[str, Any]:
        """Load the weights, and return where and how the policy runs."""
        settings, checkpoint = self._settings, self._checkpoint
        if settings.checkpoint_sha256:
            verify_digest(checkpoint, settings.checkpoint_sha256)
        # torch takes seconds to import, and most mistakes are reported before it is needed.
        with lasting_objects():
            load = policy_class(checkpoint)
        self._policy = policy = load(checkpoint, settings)
        verify_unchanged(checkpoint)
        if settings.compile:  # a new prompt length compiles again
            policy.warnings += extend_timeout_on_compile()
        return {
            "placement": policy.placement,
            "precision": policy.precision,
            "device": policy.device,
            "cosmos_device": policy.cosmos_device,
            "warnings": self._take_warnings(),
        }

    def warm_up(self, cameras: list[str], task: str) -> dict[str, Any]:
        """Run the input shapes that will come, and return the slowest steady latency (s)."""
        slowest = warm_up(self._policy, cameras, task)
        return {"seconds": slowest, "warnings": self._take_warnings()}

    def predict(self, guidance: dict[str, Any] | None, **fields: Any) -> dict[str, Any]:
        request = Request(**fields, guidance=Guidance(**guidance) if guidance else None)
        prediction = self._policy.checked_predict(request)
        return {"prediction": vars(prediction), "warnings": self._take_warnings()}

    def peak_memory(self) -> int:
        return peak_memory() + self._policy.child_memory()

    def worker_details(self) -> dict[str, Any]:
        return self._policy.details()

    def close(self) -> None:
        if hasattr(self, "_policy"):
            self._policy.close()

    def _take_warnings(self) -> list[str]:
        warnings = self._policy.warnings
        taken, warnings[:] = list(warnings), []
        return taken


def extend_timeout_on_compile() -> list[str]:
    """Extend the timeout of any call in which torch.compile starts. Return warnings, if any."""
    try:  # torch has no public hook for this
        from torch._dynamo.callback import callback_handler

        callback_handler.register_start_callback(lambda *_: extend_timeout())
    except (ImportError, AttributeError):
        return [
            "This torch does not report when it compiles, so recompiling for a new task may count "
            "as a hang. Set `inference_timeout` high enough for that, or turn `compile` off."
        ]
    return []
