"""Run one policy over one recording, and store its predictions beside what was recorded."""

import abc
import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path

from vla_ros.core.errors import PredictionError
from vla_ros.core.observation import Observation, Prediction
from vla_ros.core.policy_info import Origin
from vla_ros.evaluation.highlights import WorstMoments
from vla_ros.evaluation.metrics import Json
from vla_ros.evaluation.moment import Moment
from vla_ros.evaluation.plan import Study
from vla_ros.recordings.replay import Tallies
from vla_ros.runtime.base_policy import Policy
from vla_ros.sensing.problem import Problem

MOMENTS_FILE, TRIAL_FILE = "moments.msgpack", "trial.json"

Progress = Callable[[float], None]
"""Is told which fraction of a recording is done."""

_MAX_TASKS = 20


class Trial(abc.ABC):
    """A subclass reads one kind of recording. It refuses what it can before weights are loaded."""

    def __init__(self, study: Study, index: int, duration: float) -> None:
        self._study, self._planned, self._duration = study, study.policies[index], duration
        self._dropped = Tallies()

    def run(self, policy: Policy, folder: Path, on_progress: Progress) -> Json:
        """Write `MOMENTS_FILE` into the folder, and return the content of `TRIAL_FILE`."""
        study, count = self._study, 0
        worst = WorstMoments(study.layout.names, study.turns)
        tasks: dict[str, None] = {}
        with (folder / MOMENTS_FILE).open("wb") as file:
            for moment in self._moments(policy):
                moment.write(file)
                worst.add(moment)
                count += 1
                if len(tasks) < _MAX_TASKS:
                    tasks[moment.task] = None
                on_progress(moment.time / max(min(study.plan.end, self._duration), 1e-9))
        is_local = Origin.of(policy.info) is Origin.CHECKPOINT
        return {
            **self._notes(count, has_truth=bool(worst.found)),
            "duration_s": self._duration,
            "tasks": list(tasks),
            "observations": count,
            "dropped": [dataclasses.asdict(tally) for tally in self._dropped.commonest_first()],
            "worst": worst.found,
            "policy": {
                "checkpoint": self._planned.settings.checkpoint if is_local else "the server's",
                "family": policy.info.family,
                "placement": policy.placement,
                "precision": policy.precision,
                "device": policy.device,
            },
        }

    @abc.abstractmethod
    def _moments(self, policy: Policy) -> Iterator[Moment]:
        """Yield each observation's moment, in the order of `stream` and then `stamp`."""

    @abc.abstractmethod
    def _notes(self, count: int, *, has_truth: bool) -> Json:
        """Return `warnings` and `rejected_messages`. Raise BagError if nothing can be scored."""

    def _predict(self, policy: Policy, observation: Observation) -> Prediction | None:
        try:
            return policy.predict(observation)
        except PredictionError as error:
            self._dropped.add(Problem("policy", "bad_prediction", str(error)))
            return None
