"""The robot's joints, tools and sensors: their names in ROS, their topics and their URDF.

Every rule that matches a column's name to one of them is in this module.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from vla_ros.core.errors import SettingsError
from vla_ros.robot.columns import BASE, JOINT, TOOL, Source, part_kind
from vla_ros.robot.kinematics import KinematicChain
from vla_ros.robot.urdf import UrdfJoint
from vla_ros.settings.robot import ActionSettings, JointSettings

_UNSET = JointSettings()


@dataclass(frozen=True, kw_only=True)
class Parts:
    """The half of a `Robot` that its columns and its joints' limits are built from."""

    joint_entries: Mapping[str, JointSettings]
    """The parameters `joint.NAME.*` as given. `entry` merges those of one column."""
    grippers: tuple[str, ...]
    joint_topics: tuple[str, ...]
    odometry_topic: str
    tool_pose_topic: str
    tool_link: str
    base_link: str
    action_names: tuple[str, ...]
    action_entries: Mapping[str, ActionSettings]
    action_space: str
    units: str
    urdf: Mapping[str, UrdfJoint] = field(default_factory=dict)
    """The URDF's movable joints. It is empty without a URDF."""
    urdf_content: str | bytes = field(default="", repr=False)
    urdf_origin: str = ""
    """The URDF's file, or `robot_description`."""
    urdf_error: str = ""
    """Why the `urdf` file could not be read. It may be on the executor's machine only."""

    def entry(self, name: str) -> JointSettings:
        """Return a column's entry under `joint`, with what is unset there from its joint's."""
        values: dict[str, Any] = {}
        for key in spellings(name):
            given = vars(self.joint_entries.get(key, _UNSET))
            values.update({k: v for k, v in given.items() if v != getattr(_UNSET, k)})
        return JointSettings(**values)

    def action_entry(self, name: str) -> ActionSettings:
        return self.action_entries.get(name, ActionSettings())

    def is_gripper(self, name: str) -> bool:
        """Whether a column is of a joint in `grippers`."""
        return any(each in self.grippers for each in spellings(name))

    def ros_names(self, name: str) -> tuple[str, ...]:
        """Return the names that a column's joint may have in a message, the likeliest first.

        The column `elbow.vel` is of the joint `elbow`, but a robot may have a joint `elbow.pos`.
        """
        if (given := self.entry(name).ros_name) and given != name:
            return (given,)
        return tuple(dict.fromkeys([name, Source.named(name).part]))

    def ros_name(self, name: str) -> str:
        """Return the name that a column's joint has in commands and in the URDF."""
        source, urdf = Source.named(name), self.urdf
        is_literal = name in urdf or (source.quantity == "position" and source.part not in urdf)
        return self.entry(name).ros_name or (name if is_literal else source.part)

    def in_urdf(self, name: str) -> UrdfJoint | None:
        """Return the URDF's description of a column's joint."""
        return self.urdf.get(self.ros_name(name)) or self.urdf.get(Source.named(name).part)

    def joint_type(self, name: str) -> str:
        """Return revolute, continuous or prismatic, or "" if nothing says which."""
        described = self.in_urdf(name)
        return self.entry(name).type or (described.kind if described else "")

    def joint_named(self, ros_name: str, tool: str = TOOL) -> str:
        """Return our name for a URDF's joint. Of twin arms, `left_tool` has the `left_` joints."""
        names = [name for name, given in self.joint_entries.items() if given.ros_name == ros_name]
        own = [name for name in names if name.startswith(tool.removesuffix(TOOL))]
        return own[0] if own else ros_name

    def topics_of(self, name: str, source: Source) -> tuple[str, ...]:
        """Return the topics that may measure a column. A tool that has none needs `chain`."""
        if source.kind == JOINT:
            return (topic,) if (topic := self.entry(name).topic) else self.joint_topics
        if source.kind == BASE:  # `joint.base` may describe an arm's first joint
            return (self.odometry_topic,)
        usual = self.tool_pose_topic if source.part == TOOL else ""
        topic = self.joint_entries.get(source.part, _UNSET).topic or usual
        return (topic,) if topic else ()

    @property
    def all_joint_topics(self) -> tuple[str, ...]:
        """Every JointState topic: `joint_topics`, and those of single joints."""
        entries = self.joint_entries.items()
        own = (given.topic for name, given in entries if part_kind(name) in (JOINT, BASE))
        return tuple(dict.fromkeys(filter(None, [*self.joint_topics, *own])))

    @property
    def all_state_topics(self) -> tuple[str, ...]:
        """Every topic that the parameters name as a source of state, other than odometry."""
        own = (given.topic for given in self.joint_entries.values())
        return tuple(filter(None, [*self.joint_topics, *own, self.tool_pose_topic]))

    def link_of(self, tool: str = TOOL) -> str:
        """Return a tool's link in the URDF, or "" if none is named."""
        usual = self.tool_link if tool == TOOL else ""
        return self.joint_entries.get(tool, _UNSET).ros_name or usual

    def chain(self, tool: str = TOOL) -> KinematicChain:
        """Return the joints from `base_link` to a tool's link. Raise SettingsError without them."""
        if not (link := self.link_of(tool)) or not self.urdf_origin:
            fix = "`tool_pose_topic`, or `tool_link`"
            if tool != TOOL:
                fix = f"`joint.{tool}.topic`, or `joint.{tool}.ros_name`"
            raise SettingsError(f"Nothing gives the pose of {tool}. Set {fix} and `urdf`.")
        if self.urdf_error:
            raise SettingsError(self.urdf_error)
        return KinematicChain(self.urdf_content, self.urdf_origin, link, self.base_link)


def spellings(name: str) -> tuple[str, ...]:
    """Return the names that stand for a column's joint in parameters, the most specific last."""
    part = Source.named(name).part
    return f"{part}.pos", part, name


def bare_name(name: str) -> str:
    """Return a name without LeRobot's `.pos`, since `elbow.pos` and `elbow` are one column."""
    return name.removesuffix(".pos")


def topic_parameter(source: Source) -> str:
    """Return the parameter that names a source's topic, for messages to the user."""
    if source.kind == JOINT:
        return "joint_topics"
    usual = {TOOL: "tool_pose_topic", BASE: "odometry_topic"}
    return usual.get(source.part, f"joint.{source.part}.topic")
