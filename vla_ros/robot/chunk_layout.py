"""The columns of a policy on a robot, and the chunks that its actions become."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vla_ros.core.chunk import Chunk, Space
from vla_ros.core.observation import Array
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.core.units import to_ns
from vla_ros.robot import validation
from vla_ros.robot.column_builder import DELTAS, END_EFFECTOR_DELTA
from vla_ros.robot.columns import Column, Source
from vla_ros.robot.robot import Robot
from vla_ros.robot.sensors import Sensors


class Inference(NamedTuple):
    """Which policy made a chunk, where, and in how many seconds."""

    family: str
    placement: str
    precision: str
    seconds: float


class ChunkLayout:
    """A robot's columns, with the default names and the statistics of one checkpoint.

    Parameters that contradict the checkpoint are an error. Absent ones are `gaps`.
    """

    def __init__(self, robot: Robot, info: PolicyInfo) -> None:
        self.robot, self.step = robot, to_ns(robot.step)
        validation.check_inputs(robot, info)
        unnamed = tuple(f"action_{column}" for column in range(info.action_width))
        self.names = validation.given_action_names(robot, info) or unnamed
        validation.check_names(robot, info, self.names)
        self.state = trained_state(robot, info)
        self.actions = _trained_actions(robot, info, self.names, self.state)
        self.spaces = tuple(column.space for column in self.actions)
        self.environment_width = info.environment_width
        self.is_delta = info.delta_mask
        """Whether the policy has added the state to each action column."""
        self.state_topics = Sensors(robot, self.state, str, info.environment_width).topics
        """The message type of each topic that the state comes from, by its unresolved name."""
        self.described = robot
        """The robot with its own URDF, or else with the one from robot_description."""
        self.warnings: list[str] = []
        if robot.urdf_error:
            self.warnings = [
                f"{robot.urdf_error} Joints count as revolute, unless their `type` is set."
            ]
        self._parameter_gaps = list(validation.find_gaps(robot, info, self.state, self.actions))
        self.gaps = self._parameter_gaps
        """Why chunks are not control_ready."""

    @property
    def control_ready(self) -> bool:
        return not self.gaps

    def to_ros(self, actions: Array, measured: Mapping[Source, float] | None = None) -> Array:
        """Convert actions [rows, columns] to ROS units, unless they are not control_ready.

        A continuous joint goes the short way from its `measured` position, and from row to row.
        """
        converted = actions[:, : len(self.names)].astype(np.float64)
        if not self.control_ready:
            return converted.astype(np.float32)
        for values, column in zip(converted.T, self.actions, strict=True):
            values[:] = column.to_ros(values)
            is_continuous = column.periodic and column.space == Space.JOINT_POSITION
            if is_continuous and column.source and measured and column.source in measured:
                values[:] = np.unwrap([measured[column.source], *values])[1:]
        return converted.astype(np.float32)

    def compare_urdf(self, content: str) -> None:
        """Withhold control_ready if robot_description shows that degrees scale a sliding joint.

        Its types are not adopted, since `check` and `eval` would then disagree with the node.
        """
        described = self.robot.with_urdf(content)
        found = validation.find_urdf_gaps(described, self.state + self.actions)
        self.gaps = [*self._parameter_gaps, *found]
        self.described = self.robot if self.robot.urdf else described

    def chunk(self, stamp: int, task: str, actions: Array, inference: Inference) -> Chunk:
        """Make an unnumbered chunk of `to_ros` actions, whose first row is due at `stamp` (ns)."""
        return Chunk(
            stamp=stamp,
            start=stamp,
            valid_until=stamp + len(actions) * self.step,
            step=self.step,
            names=self.names,
            spaces=self.spaces,
            actions=actions,
            control_ready=self.control_ready,
            task=task,
            policy=inference.family,
            placement=inference.placement,
            inference_time=to_ns(inference.seconds),
            frame_id=self.robot.action_frame,
            extras={"precision": inference.precision},
        )


def trained_state(robot: Robot, info: PolicyInfo) -> tuple[Column, ...]:
    """Return the state's columns with the checkpoint's statistics, or none if it takes no state."""
    columns = list(robot.state if info.state_width else ())
    statistics = zip(columns, info.state_centre, info.state_deviation, strict=False)
    for index, (column, center, deviation) in enumerate(statistics):
        if column.center is None:
            center, deviation = float(column.to_ros(center)), deviation / abs(column.scale)
            columns[index] = replace(column, center=center, deviation=deviation)
    return tuple(columns)


def _trained_actions(
    robot: Robot, info: PolicyInfo, names: tuple[str, ...], state: Sequence[Column]
) -> tuple[Column, ...]:
    """An action that the state measures too gets that column's `center` and `deviation`."""
    entries = dict(robot.action_entries)
    if info.action_space == END_EFFECTOR_DELTA:  # such a family has one arm, and then its gripper
        for name in names[len(DELTAS) :]:
            given = robot.action_entry(name)
            entries[name] = replace(given, space=given.space or "gripper")
    space, measured = robot.action_space or info.action_space, {c.source: c for c in state}
    named = replace(robot, action_names=names, action_entries=entries, action_space=space)
    return tuple(
        replace(column, center=alike.center, deviation=alike.deviation)
        if (alike := measured.get(column.source))
        else column
        for column in named.actions
    )
