"""The one description of a robot, which needs no checkpoint and no ROS."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from vla_ros.core.errors import SettingsError
from vla_ros.core.units import to_ns
from vla_ros.core.user_files import user_path
from vla_ros.robot.cameras import find_camera
from vla_ros.robot.column_builder import action_columns, state_column
from vla_ros.robot.columns import JOINT, Column, Source
from vla_ros.robot.joints import Braking, Joint, build_joint
from vla_ros.robot.parts import Parts
from vla_ros.robot.urdf import read_urdf, read_urdf_bytes
from vla_ros.settings.building import build_settings
from vla_ros.settings.executor import ExecutorSettings, OutputSettings
from vla_ros.settings.robot import CameraSettings, ObservedRobotSettings, RobotSettings


class Timing(NamedTuple):
    """How the sensors' messages are timed and buffered. See the parameters of these names."""

    stamp_source: str
    max_age: float
    camera_tolerance: float
    joint_tolerance: float
    max_buffer_mib: int

    @property
    def by_header(self) -> bool:
        """Whether a message is timed by its header's stamp, or else by its arrival."""
        return self.stamp_source == "header"

    def plausible_stamp(self, stamp: int, now: int) -> int:
        """Return a header's stamp, or else the time of arrival. Commands often go unstamped."""
        is_near = stamp and abs(stamp - now) <= to_ns(self.max_age)
        return stamp if self.by_header and is_near else now


@dataclass(frozen=True, kw_only=True)
class Robot(Parts):
    """A robot's columns, joints, cameras and outputs, from its parameters and its URDF.

    `ChunkLayout` adds what a checkpoint knows, and `Sensors` reads and writes the state's messages.
    A field that has a parameter's name holds that parameter.
    """

    state_names: tuple[str, ...]
    """The parameter `joints`."""
    action_frame: str
    control_rate: float
    camera_names: tuple[str, ...]
    camera_entries: Mapping[str, CameraSettings]
    environment_state_topic: str
    task_topic: str
    timing: Timing
    outputs: Mapping[str, OutputSettings]
    braking: Braking

    @classmethod
    def from_settings(cls, settings: RobotSettings) -> "Robot":
        """Build it from either node's settings. The other node's parameters are unset.

        A `urdf` file that cannot be read is an error only for the executor, which needs its limits.
        """
        policy = ObservedRobotSettings()
        if isinstance(settings, ObservedRobotSettings):
            policy = settings
        executor = settings if isinstance(settings, ExecutorSettings) else ExecutorSettings()
        robot = cls(
            joint_entries=settings.joint,
            grippers=settings.grippers,
            joint_topics=settings.joint_topics,
            odometry_topic=settings.odometry_topic,
            tool_pose_topic=settings.tool_pose_topic,
            tool_link=settings.tool_link,
            base_link=settings.base_link,
            state_names=settings.joints,
            action_names=policy.action_names,
            action_entries=policy.action,
            action_space=policy.action_space,
            action_frame=settings.action_frame,
            units=policy.units,
            control_rate=policy.control_rate,
            camera_names=policy.cameras,
            camera_entries=policy.camera,
            environment_state_topic=policy.environment_state_topic,
            task_topic=policy.task_topic,
            timing=Timing(*(getattr(policy, name) for name in Timing._fields)),
            outputs=executor.output,
            braking=Braking(*(getattr(executor, name) for name in Braking._fields)),
        )
        if not settings.urdf:
            return robot
        try:
            return robot.with_urdf(read_urdf_bytes(settings.urdf), str(user_path(settings.urdf)))
        except SettingsError as error:
            if settings is executor:
                raise
            return replace(robot, urdf_origin=settings.urdf, urdf_error=str(error))

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any]) -> "Robot":
        """Build the policy node's robot, with the executor's outputs, from dotted names."""
        robot = cls.from_settings(build_settings(ObservedRobotSettings, parameters))
        return replace(robot, outputs=build_settings(ExecutorSettings, parameters).output)

    def with_urdf(self, content: str | bytes, origin: str = "robot_description") -> "Robot":
        """Return this robot with another URDF. Raise SettingsError if that is not valid."""
        joints = read_urdf(content, origin)
        return replace(self, urdf=joints, urdf_content=content, urdf_origin=origin, urdf_error="")

    @property
    def step(self) -> float:
        """Seconds between two rows of a chunk."""
        return 1 / (self.control_rate or 30.0)

    @functools.cached_property
    def state(self) -> tuple[Column, ...]:
        """The state's columns. Only a `center` that the parameters give is known here."""
        return tuple(state_column(self, name) for name in self.state_names)

    @property
    def state_joints(self) -> tuple[str, ...]:
        """The names of the state's columns that come from JointState messages."""
        return tuple(name for name in self.state_names if Source.named(name).kind == JOINT)

    @property
    def all_state_topics(self) -> tuple[str, ...]:
        return tuple(filter(None, [*super().all_state_topics, self.environment_state_topic]))

    @functools.cached_property
    def actions(self) -> tuple[Column, ...]:
        """The columns of `action_names`. Where that is unset, `ChunkLayout` has the default."""
        return action_columns(self)

    @functools.cached_property
    def cameras(self) -> dict[str, CameraSettings]:
        """The cameras that the policy gets, each with its topic filled in."""
        return {name: find_camera(name, self.camera_entries) for name in self.camera_names}

    def joint(self, name: str) -> Joint:
        """Return a column's joint. Raise SettingsError if its limits leave no room."""
        return build_joint(self, name, self.braking)

    def in_controller_order(
        self, names: Sequence[str], controller_joints: Sequence[str] | None
    ) -> tuple[str, ...]:
        """Sort an output's columns as its controller lists their joints, if it has just those."""
        by_ros_name = {self.ros_name(name): name for name in names}
        if len(by_ros_name) != len(names) or sorted(by_ros_name) != sorted(controller_joints or ()):
            return tuple(names)
        return tuple(by_ros_name[joint] for joint in controller_joints or ())
