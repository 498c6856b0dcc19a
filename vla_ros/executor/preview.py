"""Where the chunk that is playing leads: its remaining rows as joint positions and tool poses."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from vla_ros.core.chunk import Chunk, Space
from vla_ros.core.observation import Array
from vla_ros.core.units import to_seconds
from vla_ros.executor.clock import Tick
from vla_ros.executor.feedback import Feedback
from vla_ros.executor.playback import Playback
from vla_ros.executor.pose_path import Pose, PosePath
from vla_ros.executor.validation import limited_joints, watched_columns
from vla_ros.robot.columns import JOINT, Source
from vla_ros.robot.kinematics import KinematicChain
from vla_ros.robot.robot import Robot
from vla_ros.settings.executor import OutputSettings

MAX_POINTS = 50
"""A longer chunk is thinned out, which bounds the time that one message takes to publish."""


@dataclass(frozen=True, eq=False)
class Preview:
    """The coming rows at one moment. Joints go by their names in ROS, in rad or m."""

    stamp: int
    """ROS time (ns)."""
    times: Array
    """Each row is due this many ns after `stamp`. It is [points], and empty while nothing plays."""
    commanded: Mapping[str, Array]
    """Each joint that the chunk moves has its positions here, as [points]."""
    measured: Mapping[str, float]
    rows: Chunk | None = None
    """The chunk, cut down to these points."""

    def joints_at(self, point: int) -> dict[str, float]:
        """Every known joint. Those that the chunk does not move stay where they are."""
        return {**self.measured, **{name: float(x[point]) for name, x in self.commanded.items()}}

    def poses_of(self, output: OutputSettings) -> Iterator[Pose]:
        """The rows of a `pose` output, within its workspace."""
        for index in range(len(self.times)):
            assert self.rows
            row = replace(self.rows, actions=self.rows.actions[index : index + 1])
            ((position, rotation),) = PosePath(row, output.joints, np.eye(3)).poses
            yield Pose(np.clip(position, output.workspace_min, output.workspace_max), rotation)

    def poses_along(self, chain: KinematicChain, names: Mapping[str, str]) -> Iterator[Pose]:
        """Compute forward kinematics. `names` has our name for each joint of the chain."""
        for index in range(len(self.times)):
            joints = self.joints_at(index)
            matrix = chain.pose({joint: joints[name] for joint, name in names.items()})
            yield Pose(matrix[:3, 3], matrix[:3, :3])


class Previewer:
    """Applies position limits and gripper thresholds, but no velocity or acceleration limits."""

    def __init__(self, robot: Robot, feedback: Feedback) -> None:
        self._feedback = feedback
        self._joints = [robot.joint(name) for name in limited_joints(robot)]
        self._grippers = {
            output.joints[0]: output
            for output in robot.outputs.values()
            if output.type in ("gripper", "gripper_action")
        }
        watched = [
            each.name
            for each in watched_columns(robot)
            if each.source and each.source.kind == JOINT
        ]
        self._names = _unique_ros_names([*watched, *limited_joints(robot)], robot)

    def preview(self, playback: Playback | None, tick: Tick) -> Preview:
        positions = self._feedback.positions
        measured = {ros: positions[name] for name, ros in self._names.items() if name in positions}
        if not playback:
            return Preview(tick.ros, np.zeros(0), {}, measured)
        chunk, now = playback.chunk, playback.row(tick.now)
        count = len(chunk.actions)
        first = min(max(0, math.ceil(now)), count - 1)
        rows = np.linspace(count - 1, first, min(count - first, MAX_POINTS)).round()[::-1]
        indices = rows.astype(int)
        commanded = {}
        for joint in (each for each in self._joints if each.name in chunk.names):
            name, column = self._names[joint.name], chunk.names.index(joint.name)
            values = chunk.actions[:, column].astype(np.float64)
            if chunk.spaces[column] == Space.JOINT_VELOCITY:
                # `speed_scale` slows a velocity as much as it lengthens its row.
                remaining = np.clip(np.arange(1, count + 1) - now, 0, 1) * to_seconds(chunk.step)
                travel = values * remaining
                values = measured[name] + np.cumsum(travel) - travel
            elif chunk.spaces[column] == Space.GRIPPER and (
                output := self._grippers.get(joint.name)
            ):
                values = _open_or_closed(values, output, measured.get(name))
            commanded[name] = np.clip(values[indices], joint.lower, joint.upper)
        times = np.maximum(playback.times_until(rows, tick.now), 0)
        thinned = replace(chunk, actions=chunk.actions[indices])
        return Preview(tick.ros, times, commanded, measured, thinned)


def _open_or_closed(values: Array, output: OutputSettings, measured: float | None) -> Array:
    """A value inside the hysteresis band keeps the level before it, at first the measured one."""
    threshold, band, low, high = (
        getattr(output, key) for key in ("threshold", "hysteresis", "low", "high")
    )
    levels = np.where(values > threshold, high, low)
    decides = np.abs(values - threshold) > band / 2
    last_decision = np.maximum.accumulate(np.where(decides, np.arange(len(values)), -1))
    return np.where(
        last_decision < 0, levels[0] if measured is None else measured, levels[last_decision]
    )


def _unique_ros_names(columns: list[str], robot: Robot) -> dict[str, str]:
    """Name each column's joint. Twin arms whose drivers share names keep ours, as `left_waist`."""
    names = {column: robot.ros_name(column) for column in columns}
    parts = {column: Source.named(column).part for column in columns}
    owners = {
        name: {parts[each] for each in columns if names[each] == name} for name in names.values()
    }
    return {each: name if len(owners[name]) == 1 else parts[each] for each, name in names.items()}
