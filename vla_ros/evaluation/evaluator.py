"""Hold one loaded policy at a time, and run it over one clip after another."""

from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from vla_ros.checkpoints.run_record import model_differences
from vla_ros.core.errors import BagError, CheckpointError, ObservationError, listing
from vla_ros.evaluation.evaluation import Evaluation
from vla_ros.evaluation.predictor import Progress
from vla_ros.recordings.opening import open_recording
from vla_ros.recordings.recording import Clip, Recording
from vla_ros.runtime.base_policy import DEVICE_FAULTS, Policy
from vla_ros.runtime.policy import open_policy


class Job(NamedTuple):
    """One policy, by its index in the evaluation, on one clip."""

    policy: int
    clip: Clip

    def __str__(self) -> str:
        return str(self.clip)


class Evaluator:
    """Loads a policy on first use. An error that it raises would recur for every clip."""

    def __init__(self, evaluation: Evaluation) -> None:
        self._evaluation = evaluation
        self._loaded: tuple[int, Policy] | None = None
        self._recording: Recording | None = None
        self._files = ExitStack()

    def load(self, index: int) -> Policy:
        if self._loaded and self._loaded[0] == index:
            return self._loaded[1]
        self._unload()
        planned = self._evaluation.policies[index]
        policy = open_policy(planned.settings.policy)
        self._loaded = index, policy
        if changed := model_differences(planned.info, policy.info):
            raise CheckpointError(
                f"{planned.settings.checkpoint or planned.settings.placement} has changed since "
                f"the evaluation began: it differs in {listing(changed)}. Name a checkpoint that "
                "training does not replace."
            )
        policy.warm_up(planned.robot.camera_names, planned.settings.task)
        return policy

    def evaluate(self, job: Job, folder: Path, on_progress: Progress = lambda done: None) -> str:
        """Write the predictions into `folder`. Returns the reason if that failed, or else ""."""
        try:
            predictor = self._evaluation.predictor(job.policy, self._open(job.clip.path), job.clip)
        except BagError as error:
            return str(error)
        policy = self.load(job.policy)
        try:
            predictor.run(policy, folder, on_progress)
        except BagError as error:
            return str(error)
        except (*DEVICE_FAULTS, ObservationError) as error:
            self._unload()  # the next clip gets a new worker
            return f"{job.clip}: {error}"
        except (ArithmeticError, LookupError, ValueError) as error:  # absurd stamps or values
            return f"{job.clip} holds values that cannot be scored: {error!r}."
        return ""

    def close(self) -> None:
        self._unload()
        self._files.close()

    def _open(self, path: Path) -> Recording:
        """The last recording stays open, since the next clip is often in it."""
        if not self._recording or self._recording.path != path:
            self._recording = None
            self._files.close()
            self._recording = self._files.enter_context(open_recording(path))
        return self._recording

    def _unload(self) -> None:
        loaded, self._loaded = self._loaded, None
        if loaded:
            loaded[1].close()
