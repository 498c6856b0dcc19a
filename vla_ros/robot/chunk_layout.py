"""The columns of a policy on a robot, and the chunks that its actions become."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from vla_ros.core.chunk import Chunk, Space
from vla_ros.core.observation import Array
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.core.units import to_ns
from vla_ros.robot import validation
from vla_ros.robot.column_builder import RobotColumns
from vla_ros.robot.columns import Source
from vla_ros.robot.urdf import UrdfJoint
from vla_ros.sensing.state import StateReader
from vla_ros.settings.node import PolicyNodeSettings


class Inference(NamedTuple):
    """Which policy made a chunk, where, and in how many seconds."""

    family: str
    placement: str
    precision: str
    seconds: float


class ChunkLayout:
    """The columns of a policy's state and actions on one robot.

    Parameters that contradict the checkpoint are an error. Absent ones are `gaps`.
    """

    def __init__(self, settings: PolicyNodeSettings, info: PolicyInfo) -> None:
        self._settings, self.step = settings, to_ns(settings.step)
        validation.check_inputs(settings, info)
        unnamed = tuple(f"action_{column}" for column in range(info.action_width))
        self.names = validation.given_action_names(settings, info) or unnamed
        validation.check_names(settings, info, self.names)
        columns = RobotColumns(settings, info)
        self.state, self.actions = columns.state(), columns.actions(self.names)
        self.spaces = tuple(column.space for column in self.actions)
        self.is_delta = info.delta_mask
        """Per action column, whether the policy has added the state to it."""
        self.state_topics = StateReader(self.state, settings).topics
        """The message type of each topic that the state comes from, by its unresolved name."""
        self.urdf, self.warnings = columns.urdf, columns.warnings
        self._parameter_gaps = list(validation.find_gaps(settings, info, self.state, self.actions))
        self.gaps = self._parameter_gaps
        """Why chunks are not control_ready."""

    @property
    def control_ready(self) -> bool:
        return not self.gaps

    def to_ros(self, actions: Array, measured: Mapping[Source, float] | None = None) -> Array:
        """Actions [rows, columns] in ROS units if control_ready, and otherwise unconverted.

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

    def compare_urdf(self, urdf: Mapping[str, UrdfJoint]) -> None:
        """Withhold control_ready if robot_description shows that degrees scale a sliding joint.

        Its types are not adopted, since `check` and `eval` would then disagree with the node.
        """
        found = validation.find_urdf_gaps(self._settings, [*self.state, *self.actions], urdf)
        self.gaps = [*self._parameter_gaps, *found]
        self.urdf = self.urdf or urdf

    def chunk(self, stamp: int, task: str, actions: Array, inference: Inference) -> Chunk:
        """An unnumbered chunk of `to_ros` actions, whose first row is due at `stamp` (ns)."""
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
            frame_id=self._settings.action_frame,
            extras={"precision": inference.precision},
        )
