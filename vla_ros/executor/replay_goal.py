"""The goal that goes to a recording's first pose and plays its rows, while its client lives.

It comes as a GoToPose goal with the rows in its `extras`. So it needs no policy node, and an older
executor rejects it, where it would run a RunTask's task.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from vla_ros.core.chunk import DELTAS, VELOCITIES, Chunk, Space
from vla_ros.core.replay import RecordedMotion
from vla_ros.core.units import to_ns, to_seconds
from vla_ros.executor.admission import check_content
from vla_ros.executor.executor import Executor
from vla_ros.executor.goals import PATIENCE, Ending, Goal, arrival_problem
from vla_ros.executor.playback import Playback
from vla_ros.executor.state import State
from vla_ros.robot.columns import Source
from vla_ros.robot.joints import METRES_PER_RADIAN, Joint

# Seconds of rows that are planned at once. A whole episode would take longer than a tick.
_WINDOW = 4.0
_ROWS_BEFORE = 3  # so that the curve through the present row stays the same in the next window
_RELATIVE = (*DELTAS, *VELOCITIES)
_UNITS_FIX = "Check `units`, `action_space` and the order of `joints`."


class ReplayGoal(Goal):
    """It plays the rows in windows, whose `sequence` is the number of their first row.

    Nothing moves before `note_client` has been called, and it must then be repeated.
    """

    def __init__(self, executor: Executor, motion: RecordedMotion) -> None:
        super().__init__(executor)
        self._motion, self._whole = motion, motion.chunk
        self._has_news = False
        self._heard_at: float | None = None
        self._began_steady, self._progressed_at = executor.tick.steady, self._began
        self._approach: Playback | None = None
        self._window: Playback | None = None

    def note_client(self, stream_id: str) -> None:
        """Call with each message on `~/keep_alive`."""
        if stream_id == str(self._whole.stream_id):
            self._has_news = True

    def rejection(self) -> str | None:
        if refusal := check_content(self._whole, self._executor.outputs.outputs):
            return f"The recording cannot be played: {refusal.message}"
        return super().rejection() or self._executor.override or next(self._start_problems(), None)

    def _advance(self) -> Ending | None:
        if self._has_news:
            self._has_news, self._heard_at = False, self._executor.tick.steady
        executor, heard_at = self._executor, self._heard_at
        if executor.override:
            return Ending("cancelled", executor.override)
        if heard_at is None:
            is_late = executor.tick.steady - self._began_steady > to_seconds(PATIENCE)
            return Ending("cancelled", "Nothing has come on ~/keep_alive.") if is_late else None
        if executor.tick.steady - heard_at > (timeout := executor.settings.heartbeat_timeout):
            reason = f"The client has been silent for {timeout:g} s (`heartbeat_timeout`)."
            return Ending("cancelled", reason)
        if not to_seconds(self.elapsed) < (most := self._motion.max_duration):
            return Ending("timeout", f"{most:g} s have passed, and rows are left.")
        return self._play_on(self._window) if self._window else self._go_to_first_pose()

    def _go_to_first_pose(self) -> Ending | None:
        executor, now = self._executor, self._executor.tick.now
        problem, is_holding = executor.waiting_for, executor.state is State.HOLDING
        if is_holding and (not self._approach or executor.completed is not self._approach):
            self._approach = executor.play_own(self._first_pose(), "Going to the first pose.")
        elif is_holding and not (problem := arrival_problem(executor, self._targets())):
            self._play_from(0.0)
        if executor.state is State.PLAYING:
            self._progressed_at = now
        elif problem and now - self._progressed_at > PATIENCE:
            return Ending("fault", f"The first pose was not reached. {problem}")
        return None

    def _play_on(self, window: Playback) -> Ending | None:
        executor, chunk = self._executor, window.chunk
        is_last = chunk.sequence + len(chunk.actions) == len(self._whole.actions)
        if is_last and executor.completed is window:
            return Ending("reached", "The recording has been played to its end.", succeeded=True)
        if executor.state is not State.PLAYING:
            return Ending("cancelled", "The playback was interrupted. The executor's log says why.")
        row = window.row(executor.tick.now)
        if not is_last and row > len(chunk.actions) / 2:
            self._play_from(chunk.sequence + min(row, len(chunk.actions) - 1))
        return None

    def _play_from(self, row: float) -> None:
        executor, whole = self._executor, self._whole
        first = max(0, int(row) - _ROWS_BEFORE)
        count = max(math.ceil(_WINDOW / to_seconds(whole.step)), 4 * _ROWS_BEFORE)
        start = executor.tick.ros - round((row - first) * whole.step / executor.speed_scale)
        rows = whole.actions[first : first + count]
        chunk = replace(whole, start=start, sequence=first, actions=rows)
        self._window = executor.play_own(chunk, "Replaying a recording.")

    def _targets(self) -> dict[Joint, float]:
        """Return the first pose of the arm's joints whose positions the outputs command."""
        whole, targets = self._whole, {}
        for output in self._executor.outputs:
            for joint in output.positioned_joints:
                column = whole.names.index(joint.name)
                is_position = whole.spaces[column] == Space.JOINT_POSITION
                first_action = float(whole.actions[0, column]) if is_position else None
                target = self._motion.first_pose.get(Source.named(joint.name).part, first_action)
                if target is not None and not joint.is_gripper:
                    targets[joint] = target
        return targets

    def _first_pose(self) -> Chunk:
        """Return one row with the targets. A tool or gripper takes its first action."""
        whole, targets = self._whole, {j.name: x for j, x in self._targets().items()}
        row, spaces = whole.actions[0].copy(), list(whole.spaces)
        for column, name in enumerate(whole.names):
            if name in targets:
                row[column], spaces[column] = targets[name], Space.JOINT_POSITION
            elif spaces[column] in _RELATIVE:
                row[column] = 0
        return replace(whole, stream_id=0, step=to_ns(0.1), spaces=tuple(spaces), actions=row[None])

    def _start_problems(self) -> Iterator[str]:
        """The first pose may be far from the arm, so its plausibility is judged by itself."""
        executor, settings, whole = self._executor, self._executor.settings, self._whole
        for joint, target in (targets := self._targets()).items():
            excess = max(joint.lower - target, target - joint.upper) / joint.unit
            if excess > settings.max_limit_violation:
                yield (
                    f"The recording starts with {joint.name} at {target:.3f}, far outside its "
                    f"limits of {joint.lower:g} to {joint.upper:g}. {_UNITS_FIX}"
                )
            column = whole.names.index(joint.name)
            action = float(whole.actions[0, column])
            is_far = 0 < settings.max_start_distance < abs(joint.difference(action, target))
            if is_far and whole.spaces[column] == Space.JOINT_POSITION:
                yield (
                    f"The first action has {joint.name} at {action:.3f}, but the first state has "
                    f"it at {target:.3f} (see `max_start_distance`). {_UNITS_FIX}"
                )
        if Space.TOOL_POSITION in whole.spaces:
            yield from self._workspace_problems()
        elif not targets:
            for name, target in self._motion.first_pose.items():
                joint = executor.outputs.robot.joint(name)
                position = executor.feedback.positions.get(name, target)
                if abs(joint.difference(position, target)) > settings.max_following_error:
                    yield (
                        f"The recording starts with {name} at {target:.3f}, but it is at "
                        f"{position:.3f}, and no output commands positions. Move the arm there."
                    )

    def _workspace_problems(self) -> Iterator[str]:
        whole, settings = self._whole, self._executor.settings
        for name, output in self._executor.outputs.robot.outputs.items():
            columns = [whole.names.index(each) for each in output.joints]
            place = [whole.actions[0, c] for c in columns if whole.spaces[c] == Space.TOOL_POSITION]
            if output.workspace_min and place:
                inside = np.clip(place, output.workspace_min, output.workspace_max)
                if np.abs(inside - place).max() > METRES_PER_RADIAN * settings.max_limit_violation:
                    yield (
                        f"The recording starts far outside the workspace of `output.{name}`. "
                        "Check the tool's units and `action_frame`."
                    )
