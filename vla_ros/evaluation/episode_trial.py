"""Run a policy on a data set's episode, with the samples that training would take from it."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from vla_ros.core.chunk import Space
from vla_ros.core.errors import BagError
from vla_ros.core.observation import Array, Observation
from vla_ros.core.units import to_ns
from vla_ros.evaluation.ground_truth import ABSOLUTE_SPACES
from vla_ros.evaluation.inputs import Recording
from vla_ros.evaluation.metrics import Json
from vla_ros.evaluation.moment import Moment
from vla_ros.evaluation.plan import Study
from vla_ros.evaluation.trial import Trial
from vla_ros.recordings.dataset_meta import EPISODE_SPACING
from vla_ros.robot.columns import Source
from vla_ros.runtime.base_policy import Policy
from vla_ros.sensing.problem import Problem
from vla_ros.sensing.resize import as_the_model_sees

if TYPE_CHECKING:
    from vla_ros.recordings.dataset import Episode


class EpisodeTrial(Trial):
    """Decodes only the frames that are observed. Nothing is converted or corrected."""

    def __init__(self, episode: "Episode", recording: Recording, study: Study, index: int) -> None:
        super().__init__(study, index, len(episode) * study.step)
        fit = self._planned.fit
        assert fit
        self._episode, self._recording, self._cameras = episode, recording, fit.cameras
        self._states = episode.states[:, fit.state_columns]
        self._actions = episode.actions[:, fit.action_columns]
        self._actions[~np.isfinite(self._actions)] = np.nan
        self._state_columns = {column.source: column for column in self._planned.layout.state}
        self._warnings: list[str] = []
        plan, step = study.plan, study.step
        first = math.ceil(min(plan.start, self._duration) / step - 1e-6)
        end = min(len(episode), int(min(plan.end, self._duration) / step + 1e-6) + 1)
        self._rows = range(first, end, max(1, round(study.period / step)))
        if not self._rows:
            raise BagError(f"{recording} lasts {self._duration:.1f} s. Give an earlier --start.")

    def _moments(self, policy: Policy) -> Iterator[Moment]:
        stream, tasks, horizon = 1, self._episode.tasks, self._study.horizon
        for row in self._rows:
            stream += row != self._rows.start and tasks[row] != tasks[row - self._rows.step]
            try:
                observation = self._observation(row)
            except BagError as error:
                self._warnings.append(f"It is scored as far as it goes. {error}")
                return
            if isinstance(observation, Problem):
                self._dropped.add(observation)
            elif prediction := self._predict(policy, observation):
                recorded = self._actions[row : row + horizon]
                past_the_end = [(0, horizon - len(recorded)), (0, 0)]
                yield Moment(
                    stream=stream,
                    stamp=observation.stamp_ns,
                    time=row * self._study.step,
                    task=observation.task,
                    latency=prediction.timings["total"],
                    predicted=prediction.actions[:horizon, : recorded.shape[1]].astype(np.float64),
                    still=self._holding_still(row),
                    recorded=np.pad(recorded, past_the_end, constant_values=np.nan),
                    frames=as_the_model_sees(observation, policy.info),
                )

    def _observation(self, row: int) -> Observation | Problem:
        episode, info, settings = self._episode, self._planned.info, self._planned.settings

        def history(length: int) -> list[int]:
            """The first row stands in for those before it."""
            return [max(0, row - back * info.history_gap) for back in reversed(range(length))]

        task = episode.tasks[row] if episode.tasks[row].strip() else settings.task
        if not task.strip() and not settings.allow_empty_task:
            return Problem("task", "no_task", "there is none. Set `task`, or `allow_empty_task`.")
        state = None
        if info.state_width:
            state = self._states[history(info.state_history) if info.state_history > 1 else row]
            if not np.isfinite(state).all():
                return Problem("state", "not_finite", f"a value at frame {row} is not finite.")
        images = {
            name: [episode.frame(key, earlier) for earlier in history(info.history)]
            for name, key in self._cameras.items()
        }
        stamp = (episode.index + 1) * EPISODE_SPACING + to_ns(row * self._study.step)
        return Observation(images, state, task, stamp)

    def _holding_still(self, row: int) -> Array:
        """As for a bag. A column of unknown meaning repeats its last action."""
        sources = map(Source.named, self._planned.settings.joints)
        measured = dict(zip(sources, self._states[row], strict=True))
        still = self._actions[row - 1].copy() if row else np.full(self._actions.shape[1], np.nan)
        for index, column in enumerate(self._planned.layout.actions):
            if column.space not in (*ABSOLUTE_SPACES, Space.UNKNOWN):
                still[index] = 0.0
            elif column.space != Space.UNKNOWN and column.source and column.source in measured:
                alike = self._state_columns.get(column.source)
                value = measured[column.source]
                still[index] = column.to_policy(alike.to_ros(value)) if alike else value
        return still

    def _notes(self, count: int, *, has_truth: bool) -> Json:
        if not count:
            causes = [*map(str, self._dropped.commonest_first()), *self._warnings]
            raise BagError(f"{self._recording} gives no observation: {causes[0]}")
        if not has_truth:
            raise BagError(f"{self._recording} has nothing to score against: no action is finite.")
        return {"rejected_messages": [], "warnings": self._warnings}
