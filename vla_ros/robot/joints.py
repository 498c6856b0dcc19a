"""A joint's type and limits, from a URDF and parameters. Where both give one, the tighter wins."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from vla_ros.core.errors import SettingsError, listing
from vla_ros.robot.columns import JOINT, Source
from vla_ros.robot.urdf import UrdfJoint
from vla_ros.settings.executor import ExecutorSettings
from vla_ros.settings.robot import JointSettings

METRES_PER_RADIAN = 0.2
"""Tolerances are given in radians. For a length, 0.5 rad stands for 0.1 m."""

_UNLISTED = UrdfJoint("", None, None, None, mimic=False)


class MissingLimitsError(SettingsError):
    """Limits are missing, which a URDF that has yet to arrive may supply."""


@dataclass(frozen=True)
class Joint:
    """Values are in radians or metres, and seconds. A limit that is unknown is infinite."""

    name: str
    ros_name: str
    """Its name in ROS messages and the URDF."""
    kind: str
    """revolute, continuous or prismatic; empty if nothing says which."""
    is_gripper: bool
    lower: float
    upper: float
    velocity: float
    acceleration: float

    @property
    def travel(self) -> float:
        return self.upper - self.lower

    @property
    def unit(self) -> float:
        """What one radian of a tolerance is for this joint. For a gripper, its whole travel."""
        if self.is_gripper and math.isfinite(self.travel):
            return self.travel
        return METRES_PER_RADIAN if self.kind == "prismatic" else 1.0

    def difference(self, first: float, second: float) -> float:
        """first - second in multiples of `unit`, the short way round if there are no limits."""
        difference = first - second
        if self.kind == "continuous" and math.isinf(self.lower) and math.isinf(self.upper):
            difference = math.remainder(difference, math.tau)
        return difference / self.unit


def describe_joint(name: str, settings: ExecutorSettings, urdf: Mapping[str, UrdfJoint]) -> Joint:
    """The joint of the column `name`. Its speed also lets it brake within `stop_time`."""
    given, ros_name = settings.joint_settings(name), joint_ros_name(name, settings, urdf)
    described = _in_urdf(name, settings, urdf) or _UNLISTED
    kind = given.type or described.kind
    lower = max(_known(described.lower, given.min_position), default=-math.inf)
    upper = min(_known(described.upper, given.max_position), default=math.inf)
    if not lower < upper:
        raise SettingsError(
            f"The limits of {name} leave no room: from {lower} to {upper}. Correct the URDF, or "
            f"joint.{name}.min_position and max_position."
        )
    usual = settings.max_linear_acceleration if kind == "prismatic" else settings.max_acceleration
    is_gripper = settings.is_gripper(name)
    if is_gripper and math.tau < upper - lower < math.inf:  # in percent or counts, not radians
        usual = settings.max_acceleration * (upper - lower)
    acceleration = given.max_acceleration or usual
    velocity = math.inf
    if speeds := _known(described.velocity, given.max_velocity):
        velocity = min(*speeds, acceleration * settings.stop_time)
    return Joint(name, ros_name, kind, is_gripper, lower, upper, velocity, acceleration)


def joint_positions(names: Iterable[str]) -> dict[str, Source]:
    """For each of these columns, the position of its joint."""
    return {name: Source(JOINT, Source.named(name).part, "position") for name in names}


def require_limits(joints: Iterable[Joint], urdf: Mapping[str, UrdfJoint]) -> None:
    """Raise MissingLimitsError unless each joint has its position and velocity limits."""
    missing = [
        joint.name
        for joint in joints
        if not (joint.kind == "continuous" or math.isfinite(joint.travel))
        or not 0 < joint.velocity < math.inf
    ]
    if missing:
        source = f"The URDF has the joints {listing(urdf)}" if urdf else "No URDF has been given"
        raise MissingLimitsError(
            f"Position or velocity limits are missing for {listing(missing)}. {source}. Set "
            "`urdf`, publish robot_description, or set joint.NAME.min_position, max_position and "
            "max_velocity."
        )


def has_given_limits(given: JointSettings) -> bool:
    limits = (given.min_position, given.max_position, given.max_velocity, given.max_acceleration)
    return bool(_known(*limits))


def describe_limit_sources(
    names: Iterable[str], settings: ExecutorSettings, urdf: Mapping[str, UrdfJoint]
) -> str | None:
    """A sentence for the log, if any of these joints has limits."""
    joints: dict[str, list[str]] = {}
    for name in names:
        sources = [settings.urdf or "robot_description"] if _in_urdf(name, settings, urdf) else []
        if has_given_limits(settings.joint_settings(name)):
            sources.append("parameters")
        if sources:
            joints.setdefault(" and ".join(sources), []).append(name)
    parts = [f"from {source} for {listing(names)}" for source, names in joints.items()]
    return f"Limits are {'; '.join(parts)}." if parts else None


def _in_urdf(
    name: str, settings: ExecutorSettings, urdf: Mapping[str, UrdfJoint]
) -> UrdfJoint | None:
    return urdf.get(joint_ros_name(name, settings, urdf)) or urdf.get(Source.named(name).part)


def joint_ros_name(name: str, settings: ExecutorSettings, urdf: Mapping[str, UrdfJoint]) -> str:
    """A column `elbow.vel` is of the joint `elbow`, but a robot may have a joint `elbow.pos`."""
    source = Source.named(name)
    is_literal = name in urdf or (source.quantity == "position" and source.part not in urdf)
    return settings.joint_settings(name).ros_name or (name if is_literal else source.part)


def _known(*values: float | None) -> list[float]:
    return [value for value in values if value is not None]
