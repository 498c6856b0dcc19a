"""Run one policy over one clip, and store its predictions beside what was recorded."""

import abc
import json
from collections.abc import Callable, Generator
from pathlib import Path

from vla_ros.core.errors import PredictionError
from vla_ros.core.finding import Finding, FindingCounts
from vla_ros.core.observation import Observation, Prediction
from vla_ros.evaluation.highlights import WorstMoments
from vla_ros.evaluation.metrics import Json
from vla_ros.evaluation.plan import PlannedPolicy
from vla_ros.evaluation.predicted_chunk import PredictedChunk
from vla_ros.recordings.recording import Clip
from vla_ros.runtime.base_policy import Policy

# Stored evaluations have these names.
CHUNKS_FILE, NOTES_FILE = "moments.msgpack", "trial.json"

Progress = Callable[[float], None]
"""A callback that takes the fraction of a clip that is done."""

_MAX_TASKS = 20


def finding_json(found: Finding) -> Json:
    """Give a finding the keys that summary.json has for it."""
    return {
        "source": found.subject,
        "kind": found.kind,
        "detail": found.message,
        "count": found.count,
    }


class Predictor(abc.ABC):
    """Predicts chunks of `horizon` rows over a clip that lasts `duration` seconds.

    A subclass makes the observations. It refuses what it can before weights are loaded.
    """

    def __init__(self, clip: Clip, planned: PlannedPolicy, horizon: int, duration: float) -> None:
        self._clip, self._planned, self._plan = clip, planned, planned.plan
        self._horizon, self._duration = horizon, duration
        self._dropped = FindingCounts()

    def run(self, policy: Policy, folder: Path, on_progress: Progress) -> None:
        """Write `CHUNKS_FILE` and `NOTES_FILE` into the folder."""
        planned, count = self._planned, 0
        worst = WorstMoments(planned.layout.names, planned.turns)
        tasks: dict[str, None] = {}
        with (folder / CHUNKS_FILE).open("wb") as file:
            for chunk in self.chunks(policy):
                chunk.write(file)
                worst.add(chunk)
                count += 1
                if len(tasks) < _MAX_TASKS:
                    tasks[chunk.task] = None
                on_progress(chunk.time / max(min(self._plan.end, self._duration), 1e-9))
        notes = {
            **self._notes(count, has_truth=bool(worst.found)),
            "duration_s": self._duration,
            "tasks": list(tasks),
            "observations": count,
            "dropped": list(map(finding_json, self._dropped.commonest_first())),
            "worst": worst.found,
            "policy": {
                "checkpoint": planned.settings.checkpoint if planned.is_local else "the server's",
                "family": policy.info.family,
                "placement": policy.placement,
                "precision": policy.precision,
                "device": policy.device,
            },
            "version": self._clip.version,
        }
        (folder / NOTES_FILE).write_text(json.dumps(notes, allow_nan=False))

    @abc.abstractmethod
    def chunks(self, policy: Policy) -> Generator[PredictedChunk, None, None]:
        """Yield each observation's chunk, in the order of `stream_id` and then `stamp`."""

    @abc.abstractmethod
    def _notes(self, count: int, *, has_truth: bool) -> Json:
        """Return `warnings` and `rejected_messages`. Raise BagError if nothing can be scored."""

    def _predict(self, policy: Policy, observation: Observation) -> Prediction | None:
        try:
            return policy.predict(observation)
        except PredictionError as error:
            self._dropped.add(Finding("policy", "bad_prediction", str(error)))
            return None
