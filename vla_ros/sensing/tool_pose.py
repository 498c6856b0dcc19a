"""A tool's pose as state: from a PoseStamped topic, or from the joints and the URDF."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from vla_ros.core.chunk import Space
from vla_ros.core.errors import SettingsError
from vla_ros.core.observation import Array
from vla_ros.robot.columns import TOOL, TOOL_QUANTITIES, Source
from vla_ros.robot.kinematics import KinematicChain
from vla_ros.robot.rotations import from_matrix, to_matrix
from vla_ros.robot.urdf import read_urdf_bytes
from vla_ros.sensing.joints import JointMerger
from vla_ros.sensing.problem import Problem
from vla_ros.sensing.state_source import Sampling, StateSource
from vla_ros.settings.robot import RobotSettings

_POSE = (*TOOL_QUANTITIES[Space.TOOL_POSITION], *TOOL_QUANTITIES[Space.TOOL_QUATERNION])
_QUATERNION_TOLERANCE = 0.1  # of its length


class ToolPoseTopic(StateSource):
    """One tool's columns, from the pose that its driver publishes."""

    message_type = "geometry_msgs/msg/PoseStamped"
    _topic_parameter = "tool_pose_topic"

    def __init__(
        self,
        sources: Mapping[str, Source],
        settings: RobotSettings,
        resolve: Callable[[str], str],
        sampling: Sampling,
    ) -> None:
        (tool,) = {source.part for source in sources.values()}
        self._sources, self._frame = sources, settings.base_link
        self._names = [f"{tool}.{quantity}" for quantity in _POSE]
        super().__init__(self._names, [resolve(settings.tool_source(tool)[0])], sampling)

    def _read(self, topic: str, message: Any) -> Mapping[str, float] | Problem:
        frame, point, turn = (
            message.header.frame_id,
            message.pose.position,
            message.pose.orientation,
        )
        if self._frame and frame and frame.lstrip("/") != self._frame.lstrip("/"):
            detail = (
                f"its poses are in the frame '{frame}', but `base_link` is '{self._frame}'. "
                "Publish them in the frame of the training data."
            )
            return Problem(topic, "wrong_frame", detail)
        values = [point.x, point.y, point.z, turn.x, turn.y, turn.z, turn.w]
        if abs((length := math.hypot(*values[3:])) - 1) > _QUATERNION_TOLERANCE:
            detail = f"its orientation has the length {length:.3g}, not 1. Fix its publisher."
            return Problem(topic, "malformed", detail)
        return dict(zip(self._names, values, strict=True))

    def _columns(self, signals: Mapping[str, float]) -> dict[str, float]:
        if not all(map(math.isfinite, signals.values())):
            return dict.fromkeys(self._sources, math.nan)
        values = np.array([signals[name] for name in self._names])
        return _pose_columns(
            self._sources, values[:3], to_matrix(Space.TOOL_QUATERNION, values[3:])
        )


class ToolKinematics(JointMerger):
    """One tool's columns, by forward kinematics."""

    def __init__(
        self,
        sources: Mapping[str, Source],
        settings: RobotSettings,
        resolve: Callable[[str], str],
        sampling: Sampling,
    ) -> None:
        (tool,) = {source.part for source in sources.values()}
        link = settings.tool_source(tool)[1]
        if not link or not settings.urdf:
            fix = "`tool_pose_topic`, or `tool_link`"
            if tool != TOOL:
                fix = f"`joint.{tool}.topic`, or `joint.{tool}.ros_name`"
            raise SettingsError(f"Nothing gives the pose of {tool}. Set {fix} and `urdf`.")
        content = read_urdf_bytes(settings.urdf)
        self._chain = KinematicChain(content, settings.urdf, link, settings.base_link)
        if not self._chain.joints:
            raise SettingsError(
                f"No joint of {settings.urdf} moves {link} against {self._chain.base_link}. "
                "Correct `tool_link` or `base_link`."
            )
        self._sources = sources
        self._names = {joint: settings.joint_named(joint, tool) for joint in self._chain.joints}
        joints = {name: Source.named(name) for name in self._names.values()}
        super().__init__(joints, settings, resolve, sampling)

    def _columns(self, signals: Mapping[str, float]) -> dict[str, float]:
        if not all(map(math.isfinite, signals.values())):
            return dict.fromkeys(self._sources, math.nan)
        pose = self._chain.pose({joint: signals[name] for joint, name in self._names.items()})
        return _pose_columns(self._sources, pose[:3, 3], pose[:3, :3])


def _pose_columns(sources: Mapping[str, Source], point: Array, matrix: Array) -> dict[str, float]:
    quantities: dict[str, float] = {}
    for space in {source.space for source in sources.values()}:
        values = point if space == Space.TOOL_POSITION else from_matrix(space, matrix)
        quantities.update(zip(TOOL_QUANTITIES[space], values.tolist(), strict=True))
    return {name: quantities[source.quantity] for name, source in sources.items()}
