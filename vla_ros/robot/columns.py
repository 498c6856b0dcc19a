"""The description of each value in a policy's state and actions.

A column's name says what it is, as `PART.QUANTITY`: `elbow.vel`, `tool.qx` or `base.vx`. Any other
name is a joint's position. docs/columns.md is the user's side of this.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from vla_ros.core.chunk import Space
from vla_ros.core.observation import Array

JOINT, TOOL, BASE = "joint", "tool", "base"

JOINT_FIELDS = {"pos": "position", "vel": "velocity", "effort": "effort", "torque": "effort"}
"""The suffix of a joint's column, and the JointState field that it reads."""
TOOL_QUANTITIES = {
    Space.TOOL_POSITION: ("x", "y", "z"),
    Space.TOOL_AXIS_ANGLE: ("rx", "ry", "rz"),
    Space.TOOL_ROLL_PITCH_YAW: ("roll", "pitch", "yaw"),
    Space.TOOL_QUATERNION: ("qx", "qy", "qz", "qw"),
    Space.TOOL_ROTATION_6D: ("r11", "r21", "r31", "r12", "r22", "r32"),
}
BASE_QUANTITIES = {
    Space.BASE_LINEAR_VELOCITY: ("vx", "vy", "vz"),
    Space.BASE_ANGULAR_VELOCITY: ("wx", "wy", "wz"),
}
_SPACES = {
    (JOINT, "position"): Space.JOINT_POSITION,
    (JOINT, "velocity"): Space.JOINT_VELOCITY,
    **{(TOOL, name): space for space, names in TOOL_QUANTITIES.items() for name in names},
    **{(BASE, name): space for space, names in BASE_QUANTITIES.items() for name in names},
}
# Angles spread evenly over one turn have a deviation of 1.81 rad.
_ONE_TURN_DEVIATION = 2.0


@dataclass(frozen=True)
class Source:
    """Which quantity of which part of the robot a column is. Equal sources measure the same."""

    kind: str
    """JOINT, TOOL or BASE."""
    part: str
    """The name under `joint.`, such as `elbow` or `left_tool`."""
    quantity: str
    """A JointState field, or one of TOOL_QUANTITIES or BASE_QUANTITIES."""

    @classmethod
    def named(cls, name: str) -> "Source":
        """The source that a column's name stands for."""
        part, _, suffix = name.rpartition(".")
        kind = TOOL if is_tool(part) else part
        if kind != JOINT and (kind, suffix) in _SPACES:
            return cls(kind, part, suffix)
        if part and suffix in JOINT_FIELDS:
            return cls(JOINT, part, JOINT_FIELDS[suffix])
        return cls(JOINT, name, "position")

    @property
    def space(self) -> Space:
        """UNKNOWN for an effort, which no action can be."""
        return _SPACES.get((self.kind, self.quantity), Space.UNKNOWN)


def is_gripper_name(name: str) -> bool:
    """Whether a joint's name suggests a gripper. The `grippers` parameter decides."""
    return bool(re.search(r"grip|finger|jaw|knuckle", name, re.IGNORECASE))


def is_tool(part: str) -> bool:
    """A robot with several tools names them as `left_tool` and `right_tool`."""
    return part == TOOL or part.endswith(f"_{TOOL}")


@dataclass(frozen=True)
class Column:
    """One value of the state or of an action: policy value = `scale` * ROS value + `offset`."""

    name: str
    space: Space
    source: Source | None
    """What measures it. None for an action that nothing does, such as an end-effector delta."""
    scale: float = 1.0
    offset: float = 0.0
    unit: str = ""
    """Of the ROS value, such as `rad` or `m/s`. Empty where it has none, or is not known."""
    follows_units: bool = False
    """Whether it is an angle without a scale of its own, so that `units` gives its scale."""
    periodic: bool = False
    """Whether values a whole turn apart are the same pose, as for a continuous joint."""
    center: float | None = None
    """Of a state column's training data, in ROS units, where that is known."""
    deviation: float = 0.0
    """The standard deviation about `center`, in ROS units."""

    def to_policy(self, value: Array | float) -> Array | float:
        return self.scale * value + self.offset

    def to_ros(self, value: Array | float) -> Array | float:
        return (value - self.offset) / self.scale


def policy_state(columns: Sequence[Column], measured: Mapping[str, float]) -> Array:
    """The state [width] in the policy's units, from ROS values by name. Absent ones are NaN."""
    values = as_trained(columns, measured)
    return np.array([c.to_policy(value) for c, value in zip(columns, values, strict=True)])


def as_trained(columns: Sequence[Column], measured: Mapping[str, float]) -> Array:
    """The columns' ROS values. Where a pose has several, this takes the training data's."""
    values = np.array([measured.get(column.name, math.nan) for column in columns], np.float64)
    orientations: dict[tuple[str, Space], list[int]] = {}
    for index, column in enumerate(columns):
        if column.periodic and column.center is not None:
            values[index] = _in_trained_turn(values[index], column.center, column.deviation)
        elif column.source and column.space in (Space.TOOL_QUATERNION, Space.TOOL_AXIS_ANGLE):
            orientations.setdefault((column.source.part, column.space), []).append(index)
    for (_, space), indices in orientations.items():
        if len(indices) == len(TOOL_QUANTITIES[space]):
            values[indices] = _with_trained_sign([columns[i] for i in indices], values[indices])
    return values


def _in_trained_turn(angle: float, center: float, deviation: float) -> float:
    """Moved by as few whole turns as bring it among the training data, which may span several."""
    reach = math.pi if deviation <= _ONE_TURN_DEVIATION else 3 * deviation
    turns = np.ceil(max(abs(angle - center) - reach, 0.0) / math.tau)
    return float(angle - math.copysign(turns * math.tau, angle - center))


def _with_trained_sign(columns: Sequence[Column], values: Array) -> Array:
    """A quaternion or its negative; an axis-angle, or the same rotation the other way round."""
    known = [index for index, column in enumerate(columns) if column.center is not None]
    center, deviation = (
        np.array([getattr(columns[index], key) for index in known])
        for key in ("center", "deviation")
    )
    if not (abs(values[known] - center) > 3 * deviation).any() or not values.any():
        return values
    is_quaternion = columns[0].space == Space.TOOL_QUATERNION
    other = -values if is_quaternion else values * (1 - math.tau / np.linalg.norm(values))
    return min(values, other, key=lambda each: float(np.linalg.norm(each[known] - center)))
