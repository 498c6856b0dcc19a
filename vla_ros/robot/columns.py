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
from vla_ros.robot.codecs import SENSORS
from vla_ros.robot.codecs.pose import TOOL_QUANTITIES

JOINT, TOOL, BASE = "joint", "tool", "base"

JOINT_FIELDS = {"pos": "position", "vel": "velocity", "effort": "effort", "torque": "effort"}
"""The suffix of a joint's column, and the JointState field that it reads."""
_JOINT_SPACES = {"position": Space.JOINT_POSITION, "velocity": Space.JOINT_VELOCITY}
# Angles spread evenly over one turn have a deviation of 1.81 rad.
_ONE_TURN_DEVIATION = 2.0


@dataclass(frozen=True)
class Source:
    """Which quantity of which part of the robot a column is. Equal sources measure the same."""

    kind: str
    """JOINT, or the kind of one of `SENSORS`, such as TOOL."""
    part: str
    """The name under `joint.`, such as `elbow` or `left_tool`."""
    quantity: str
    """A JointState field, or one of the quantities of that kind's codec."""

    @classmethod
    def named(cls, name: str) -> "Source":
        """Return the source that a column's name stands for."""
        part, _, suffix = name.rpartition(".")
        if (kind := part_kind(part)) != JOINT and suffix in SENSORS[kind].quantities:
            return cls(kind, part, suffix)
        if part and suffix in JOINT_FIELDS:
            return cls(JOINT, part, JOINT_FIELDS[suffix])
        return cls(JOINT, name, "position")

    @property
    def space(self) -> Space:
        """It is UNKNOWN for what no action can be, such as an effort."""
        if self.kind == JOINT:
            return _JOINT_SPACES.get(self.quantity, Space.UNKNOWN)
        return SENSORS[self.kind].quantities[self.quantity].space


def is_gripper_name(name: str) -> bool:
    """Whether a joint's name suggests a gripper. The `grippers` parameter decides."""
    return bool(re.search(r"grip|finger|jaw|knuckle", name, re.IGNORECASE))


def part_kind(part: str) -> str:
    """Several parts of a kind are named as `left_tool` and `right_tool`. There is only one base."""
    kind = part.rpartition("_")[2]
    return kind if kind in SENSORS and (kind != BASE or part == BASE) else JOINT


@dataclass(frozen=True)
class Column:
    """One value of the state or of an action: policy value = `scale` * ROS value + `offset`."""

    name: str
    space: Space
    source: Source | None
    """What measures it. It is None for an end-effector delta, which nothing measures."""
    scale: float = 1.0
    offset: float = 0.0
    unit: str = ""
    """The ROS value's unit, such as `rad` or `m/s`. It is empty if there is no known one."""
    follows_units: bool = False
    """Whether it is an angle without a scale of its own, so that `units` gives its scale."""
    periodic: bool = False
    """Whether values a whole turn apart are the same pose, as for a continuous joint."""
    center: float | None = None
    """The middle of the training data in ROS units, where that is known."""
    deviation: float = 0.0
    """The standard deviation about `center`, in ROS units."""

    def to_policy(self, value: Array | float) -> Array | float:
        return self.scale * value + self.offset

    def to_ros(self, value: Array | float) -> Array | float:
        return (value - self.offset) / self.scale


def policy_state(columns: Sequence[Column], measured: Mapping[str, float]) -> Array:
    """Return the state [width] in the policy's units, from ROS values. Absent ones are NaN."""
    values = as_trained(columns, measured)
    return np.array([c.to_policy(value) for c, value in zip(columns, values, strict=True)])


def as_trained(columns: Sequence[Column], measured: Mapping[str, float]) -> Array:
    """Return the columns' ROS values. Where a pose has several, take the training data's."""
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
    """Add as few whole turns as bring an angle among the training data, which may span several."""
    reach = math.pi if deviation <= _ONE_TURN_DEVIATION else 3 * deviation
    turns = np.ceil(max(abs(angle - center) - reach, 0.0) / math.tau)
    return float(angle - math.copysign(turns * math.tau, angle - center))


def _with_trained_sign(columns: Sequence[Column], values: Array) -> Array:
    """Negate a quaternion, or turn an axis-angle the other way round, if training had it so."""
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
