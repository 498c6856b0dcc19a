"""Run a policy on a data set's episode, with the samples that training would take from it."""

import json
import math
from collections.abc import Generator
from dataclasses import replace

import numpy as np

from vla_ros.checkpoints.file_hashes import hash_bytes
from vla_ros.checkpoints.run_record import RunRecord
from vla_ros.checks.dataset_fit import DatasetFit
from vla_ros.core.chunk import Space
from vla_ros.core.errors import BagError, SettingsError
from vla_ros.core.finding import Finding
from vla_ros.core.observation import Array, Observation
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.core.units import to_ns
from vla_ros.evaluation.ground_truth import ABSOLUTE_SPACES
from vla_ros.evaluation.metrics import Json
from vla_ros.evaluation.plan import Plan, PlannedPolicy
from vla_ros.evaluation.predicted_chunk import PredictedChunk
from vla_ros.evaluation.predictor import Predictor
from vla_ros.recordings.dataset import Dataset
from vla_ros.recordings.dataset_meta import EPISODE_SPACING, DatasetMeta
from vla_ros.recordings.recording import Clip
from vla_ros.robot.columns import Source
from vla_ros.robot.robot import Robot
from vla_ros.runtime.base_policy import Policy
from vla_ros.sensing.resize import as_the_model_sees
from vla_ros.settings.node import PolicyNodeSettings


class DatasetPolicy(PlannedPolicy):
    """One policy, fitted to a data set's columns and cameras, and scored in its units."""

    recording_kind, clip_kind = "dataset", "episodes"
    in_ros_units = False

    def __init__(
        self, meta: DatasetMeta, name: str, plan: Plan, given: PolicyNodeSettings, info: PolicyInfo
    ) -> None:
        if plan.actions:
            raise SettingsError("--actions names topics, and a data set has none. Remove it.")
        self._meta = meta
        self.fit = _fit_dataset(meta, plan.robot, info)
        # Another project's server is told the state's width, which `joints` gives.
        settings = replace(given, joints=self.fit.robot.state_names)
        super().__init__(name, plan, settings, info, self.fit.robot)
        self.cameras = self.fit.cameras
        self.warnings += self.fit.warnings
        if not self.robot.action_space:
            self.warnings.append(
                "The data set's actions do not look like its state, so the baseline repeats the "
                "last action. If they are deltas or velocities, set `action_space`."
            )
        for index, column in enumerate(self.layout.actions):
            is_unknown = column.follows_units and not given.units
            self.turns[index] *= 0.0 if is_unknown else abs(column.scale)
            if meta.in_percent:
                self.units[index] = "%"
            elif column.follows_units and given.units == "degrees":
                self.units[index] = column.unit.replace("rad", "deg")
            elif not given.units or column.scale != 1:
                self.units[index] = ""

    def record(self) -> RunRecord:
        """Add what has been taken from the metadata. More episodes change none of it."""
        fit, meta, actions = self.fit, self._meta, self.layout.actions
        columns = [(each.key, each.width, each.names) for each in (meta.state, meta.action)]
        taken = (fit.state_columns, fit.action_columns, fit.cameras, [c.space for c in actions])
        digest = hash_bytes(json.dumps([meta.rate, columns, *taken]).encode())
        return RunRecord({"data set's metadata": digest}) | super().record()


class EpisodePredictor(Predictor):
    """Decodes only the frames that are observed. Nothing is converted or corrected."""

    def __init__(
        self, dataset: Dataset, clip: Clip, planned: DatasetPolicy, horizon: int, period: float
    ) -> None:
        self._episode = episode = dataset.episode(clip.episode or 0)
        plan, step = planned.plan, planned.robot.step
        super().__init__(clip, planned, horizon, len(episode) * step)
        self._states = episode.states[:, planned.fit.state_columns]
        self._actions = episode.actions[:, planned.fit.action_columns]
        self._actions[~np.isfinite(self._actions)] = np.nan
        self._state_columns = {column.source: column for column in planned.layout.state}
        self._warnings: list[str] = []
        first = math.ceil(min(plan.start, self._duration) / step - 1e-6)
        end = min(len(episode), int(min(plan.end, self._duration) / step + 1e-6) + 1)
        self._rows = range(first, end, max(1, round(period / step)))
        if not self._rows:
            raise BagError(f"{clip} lasts {self._duration:.1f} s. Give an earlier --start.")

    def chunks(self, policy: Policy) -> Generator[PredictedChunk, None, None]:
        stream_id, tasks, horizon = 1, self._episode.tasks, self._horizon
        for row in self._rows:
            if row != self._rows.start and tasks[row] != tasks[row - self._rows.step]:
                stream_id += 1
            try:
                observation = self._observation(row)
            except BagError as error:
                self._warnings.append(f"It is scored as far as it goes. {error}")
                return
            if isinstance(observation, Finding):
                self._dropped.add(observation)
            elif prediction := self._predict(policy, observation):
                recorded = self._actions[row : row + horizon]
                past_the_end = [(0, horizon - len(recorded)), (0, 0)]
                yield PredictedChunk(
                    stream_id=stream_id,
                    stamp=observation.stamp_ns,
                    time=row * self._planned.robot.step,
                    task=observation.task,
                    latency=prediction.timings["total"],
                    predicted=prediction.actions[:horizon, : recorded.shape[1]].astype(np.float64),
                    still=self._holding_still(row),
                    recorded=np.pad(recorded, past_the_end, constant_values=np.nan),
                    frames=as_the_model_sees(observation, policy.info),
                )

    def _observation(self, row: int) -> Observation | Finding:
        episode, info, settings = self._episode, self._planned.info, self._planned.settings

        def history(length: int) -> list[int]:
            """The first row stands in for those before it."""
            return [max(0, row - back * info.history_gap) for back in reversed(range(length))]

        task = episode.tasks[row] if episode.tasks[row].strip() else settings.task
        if not task.strip() and not settings.allow_empty_task:
            return Finding(
                "task", "no_task", "there is none. Pass `-p task:=...`, or set `allow_empty_task`."
            )
        rows = history(info.state_history) if info.state_history > 1 else row
        state = self._states[rows] if info.state_width else None
        objects = episode.environment_states[rows] if info.environment_width else None
        if not all(np.isfinite(each).all() for each in (state, objects) if each is not None):
            return Finding("state", "not_finite", f"a value at frame {row} is not finite.")
        images = {
            name: [episode.frame(key, earlier) for earlier in history(info.history)]
            for name, key in self._planned.cameras.items()
        }
        stamp = (episode.index + 1) * EPISODE_SPACING + to_ns(row * self._planned.robot.step)
        return Observation(images, state, task, stamp, objects)

    def _holding_still(self, row: int) -> Array:
        """Return the baseline [columns]. A column of unknown meaning repeats its last action."""
        sources = map(Source.named, self._planned.robot.state_names)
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
            raise BagError(f"{self._clip} gives no observation: {causes[0]}")
        if not has_truth:
            raise BagError(f"{self._clip} has nothing to score against: no action is finite.")
        return {"rejected_messages": [], "warnings": self._warnings}


def _fit_dataset(meta: DatasetMeta, robot: Robot, info: PolicyInfo) -> DatasetFit:
    if not meta.action.key or (info.state_width and not meta.state.key):
        missing = "observation.state" if meta.action.key else "action"
        raise SettingsError(f"The data set has no feature `{missing}`. Join its parts into one.")
    if info.environment_width not in (0, meta.environment.width):
        raise SettingsError(
            f"The data set's observation.environment_state has {meta.environment.width} values, "
            f"and the checkpoint's has {info.environment_width}. Give a data set of its task."
        )
    fit = DatasetFit(meta, robot, info)
    widths = {
        "state": (len(fit.state_columns), info.state_width if info.state_width_known else 0),
        "action": (len(fit.action_columns), info.action_width if info.robot_units else 0),
    }
    for what, (found, trained) in widths.items():
        if trained and found != trained:
            raise SettingsError(
                f"The data set's {what} has {found} values, and the checkpoint's has {trained}. "
                "Give a data set of the robot that it was trained for, or choose the columns by "
                "name with `joints` and `action_names`."
            )
    return fit
