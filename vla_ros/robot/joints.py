"""A joint's type and limits, from a URDF and parameters. Where both give one, the tighter wins."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from vla_ros.core.errors import SettingsError, listing
from vla_ros.robot.columns import JOINT, Source
from vla_ros.robot.parts import Parts
from vla_ros.robot.urdf import UrdfJoint
from vla_ros.settings.robot import JointSettings

METRES_PER_RADIAN = 0.2
"""Tolerances are given in radians. For a length, 0.5 rad stands for 0.1 m."""

ARM_ACCELERATION = 7.5
"""The default for a joint or a tool (rad/s²): the lowest limit of a Franka Panda's joints."""

ARM_LINEAR_ACCELERATION = 4.0
"""The same in m/s²: about `ARM_ACCELERATION` at half a metre's reach."""

_GRIPPER_ACCELERATION = 30.0  # rad/s²; fingers are light, and the arm waits for them

_UNLISTED = UrdfJoint("", None, None, None, mimic=False)


class MissingLimitsError(SettingsError):
    """Limits are missing, which a URDF that has yet to arrive may supply."""


class Braking(NamedTuple):
    """The executor's parameters that limit a joint whose own entry does not."""

    max_acceleration: float | None
    max_linear_acceleration: float | None
    stop_time: float


@dataclass(frozen=True)
class Joint:
    """Values are in radians or metres, and seconds. A limit that is unknown is infinite."""

    name: str
    ros_name: str
    """The joint's name in ROS messages and the URDF."""
    kind: str
    """It is revolute, continuous or prismatic, or empty if nothing says which."""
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
        """What one radian of a tolerance is for this joint. A gripper's is its whole travel."""
        if self.is_gripper and math.isfinite(self.travel):
            return self.travel
        return METRES_PER_RADIAN if self.kind == "prismatic" else 1.0

    def difference(self, first: float, second: float) -> float:
        """Return `first` - `second` in `unit`s, the short way round if there are no limits."""
        difference = first - second
        if self.kind == "continuous" and math.isinf(self.lower) and math.isinf(self.upper):
            difference = math.remainder(difference, math.tau)
        return difference / self.unit


def build_joint(parts: Parts, name: str, braking: Braking) -> Joint:
    """Return the joint of a column. Its velocity limit also lets it brake within `stop_time`."""
    given, kind = parts.entry(name), parts.joint_type(name)
    described = parts.in_urdf(name) or _UNLISTED
    lower = max(_known(described.lower, given.min_position), default=-math.inf)
    upper = min(_known(described.upper, given.max_position), default=math.inf)
    if not lower < upper:
        raise SettingsError(
            f"The limits of {name} leave no room: from {lower} to {upper}. Correct the URDF, or "
            f"joint.{name}.min_position and max_position."
        )
    is_gripper = parts.is_gripper(name)
    usual = braking.max_acceleration or (_GRIPPER_ACCELERATION if is_gripper else ARM_ACCELERATION)
    if is_gripper and math.tau < upper - lower < math.inf:  # in percent or counts, not radians
        usual *= upper - lower
    elif kind == "prismatic":
        usual = braking.max_linear_acceleration or ARM_LINEAR_ACCELERATION
    acceleration = given.max_acceleration or usual
    velocity = math.inf
    if speeds := _known(described.velocity, given.max_velocity):
        velocity = min(*speeds, acceleration * braking.stop_time)
    return Joint(name, parts.ros_name(name), kind, is_gripper, lower, upper, velocity, acceleration)


def joint_positions(names: Iterable[str]) -> dict[str, Source]:
    """Return the source of each column's joint position."""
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


def limit_sources(parts: Parts, names: Iterable[str]) -> str | None:
    """Return a sentence for the log, if any of these joints has limits."""
    joints: dict[str, list[str]] = {}
    for name in names:
        sources = [parts.urdf_origin] if parts.in_urdf(name) else []
        if has_given_limits(parts.entry(name)):
            sources.append("parameters")
        if sources:
            joints.setdefault(" and ".join(sources), []).append(name)
    clauses = [f"from {source} for {listing(names)}" for source, names in joints.items()]
    return f"Limits are {'; '.join(clauses)}." if clauses else None


def _known(*values: float | None) -> list[float]:
    return [value for value in values if value is not None]
