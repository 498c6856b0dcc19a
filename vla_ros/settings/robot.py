"""The parameters that the policy node and the executor share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from vla_ros.robot.columns import JOINT, TOOL, Source, part_kind
from vla_ros.settings.declaration import parameter


@dataclass(frozen=True)
class JointSettings:
    """The parameters `joint.NAME.*`, for one joint, one tool or one column."""

    topic: str = parameter(
        "",
        "The joint's JointState topic, a tool's PoseStamped or a wrench's WrenchStamped. Unset: "
        "for a joint, any of `joint_topics`.",
    )
    ros_name: str = parameter(
        "", "The joint's name in ROS messages and the URDF, or a tool's link. Unset: NAME."
    )
    type: str = parameter(
        "",
        "The joint's type, for a joint that no URDF describes. Unset: from the URDF, or revolute.",
        choices=("revolute", "continuous", "prismatic"),
    )
    scale: float = parameter(0.0, "Policy value = scale * ROS value + offset. 0: from `units`.")
    offset: float = parameter(0.0, "Added after `scale`, in the policy's units.")
    center: float | None = parameter(
        None,
        "A typical value in the training data, in the policy's units. It chooses the turn of a "
        "continuous joint, and the sign of an orientation. Unset: from the statistics.",
    )
    min_position: float | None = parameter(None, "Lower limit (rad or m). The URDF's applies too.")
    max_position: float | None = parameter(None, "Upper limit (rad or m). The URDF's applies too.")
    max_velocity: float | None = parameter(
        None, "Velocity limit (rad/s or m/s). The URDF's applies too.", limits=(1e-6, 1e6)
    )
    max_acceleration: float | None = parameter(
        None, "Acceleration limit (rad/s² or m/s²), in place of the default.", limits=(1e-6, 1e6)
    )


_UNSET = JointSettings()


@dataclass(frozen=True)
class RobotSettings:
    """The parameters of the robot that both nodes read, from one file."""

    autostart: bool = parameter(False, "Configure and activate at start. It never enables motion.")
    joints: tuple[str, ...] = parameter(
        (),
        "The state's columns in training order: joints, or names such as `elbow.vel`, `tool.x`, "
        "`base.vx` and `wrench.fz`.",
    )
    joint_topics: tuple[str, ...] = parameter(
        ("joint_states",), "JointState topics, merged by joint name."
    )
    grippers: tuple[str, ...] = parameter(
        (), "Gripper columns. They are absolute, and exempt from `units` and the following error."
    )
    action_frame: str = parameter("", "The frame_id of Cartesian actions.")
    urdf: str = parameter(
        "",
        "URDF file with the joints' types, limits and kinematics. Unset: the executor takes "
        "limits from the robot_description topic.",
        is_path=True,
    )
    tool_pose_topic: str = parameter("", "PoseStamped topic with the tool's measured pose.")
    tool_link: str = parameter(
        "", "The tool's link in the URDF, to compute its pose where there is no `tool_pose_topic`."
    )
    base_link: str = parameter(
        "", "The frame of the tool's measured pose. Unset: its topic's, or the URDF's root link."
    )
    odometry_topic: str = parameter("odom", "Odometry topic with a mobile base's velocity.")
    joint: Mapping[str, JointSettings] = field(default_factory=dict)

    def joint_settings(self, name: str) -> JointSettings:
        """A column's entry under `joint`, with what is unset there taken from its joint's."""
        part = Source.named(name).part
        values: dict[str, Any] = {}
        for key in (f"{part}.pos", part, name):
            given = vars(self.joint.get(key, _UNSET))
            values.update({k: v for k, v in given.items() if v != getattr(_UNSET, k)})
        return JointSettings(**values)

    def joint_source(self, name: str) -> tuple[str, str]:
        """A joint's JointState topic ("" for any of `joint_topics`), and its name there."""
        given = self.joint_settings(name)
        return given.topic, given.ros_name or name

    def joint_named(self, ros_name: str, tool: str = TOOL) -> str:
        """Our name for a joint of the URDF. Of twin arms, `left_tool` has the `left_` joints."""
        names = [name for name, given in self.joint.items() if given.ros_name == ros_name]
        own = [name for name in names if name.startswith(tool.removesuffix(TOOL))]
        return own[0] if own else ros_name

    def tool_source(self, tool: str = TOOL) -> tuple[str, str]:
        """A tool's PoseStamped topic and its link in the URDF. Either may be empty."""
        given = self.joint.get(tool, _UNSET)
        topic, link = (self.tool_pose_topic, self.tool_link) if tool == TOOL else ("", "")
        return given.topic or topic, given.ros_name or link

    def is_gripper(self, name: str) -> bool:
        """Whether a column is of a joint in `grippers`."""
        part = Source.named(name).part
        return not {name, part, f"{part}.pos"}.isdisjoint(self.grippers)

    @property
    def state_joints(self) -> tuple[str, ...]:
        """The columns of `joints` that come from JointState messages."""
        return tuple(name for name in self.joints if Source.named(name).kind == JOINT)

    @property
    def all_joint_topics(self) -> tuple[str, ...]:
        """Every JointState topic: `joint_topics`, and those of single joints."""
        own = (
            given.topic for name, given in self.joint.items() if part_kind(name) in (JOINT, "base")
        )
        return tuple(dict.fromkeys(filter(None, [*self.joint_topics, *own])))
