"""geometry_msgs/PoseStamped, which holds a tool's measured pose or its commanded one."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from vla_ros.core.chunk import Space
from vla_ros.core.observation import Array
from vla_ros.robot.codecs.codec import (
    MessageError,
    Quantity,
    SensorCodec,
    header_stamp,
    set_header,
    set_vector,
    vector,
)
from vla_ros.robot.rotations import from_matrix, to_matrix

POSE = "geometry_msgs/msg/PoseStamped"
TOOL_QUANTITIES = {
    Space.TOOL_POSITION: ("x", "y", "z"),
    Space.TOOL_AXIS_ANGLE: ("rx", "ry", "rz"),
    Space.TOOL_ROLL_PITCH_YAW: ("roll", "pitch", "yaw"),
    Space.TOOL_QUATERNION: ("qx", "qy", "qz", "qw"),
    Space.TOOL_ROTATION_6D: ("r11", "r21", "r31", "r12", "r22", "r32"),
}
"""The names of a pose's values in each space, in the order of ActionChunk.msg."""
ROTATION_ROWS = ("r11", "r12", "r13", "r21", "r22", "r23")
"""A 6D rotation that has these names is the matrix's first two rows, as GR00T's is."""

_UNITS = {Space.TOOL_POSITION: "m", Space.TOOL_AXIS_ANGLE: "rad", Space.TOOL_ROLL_PITCH_YAW: "rad"}
_QUANTITIES = {
    name: Quantity(_UNITS.get(space, ""), space)
    for space, names in (*TOOL_QUANTITIES.items(), (Space.TOOL_ROTATION_6D, ROTATION_ROWS))
    for name in names
}
_QUATERNION_TOLERANCE = 0.1  # of its length


@dataclass(frozen=True, eq=False)
class PoseCommand:
    """`position` is [3] in metres, and `rotation` is a [3, 3] matrix."""

    stamp: int
    frame_id: str
    position: Array
    rotation: Array

    def fill(self, message: Any) -> None:
        set_header(message, self.stamp, self.frame_id)
        _set_pose(message.pose, self.position, self.rotation)

    @classmethod
    def read(cls, message: Any) -> "PoseCommand":
        try:
            rotation = to_matrix(Space.TOOL_QUATERNION, _quaternion(message.pose))
        except ValueError as error:
            raise MessageError(f"{error}.") from None
        position = np.array(vector(message.pose.position))
        return cls(header_stamp(message), message.header.frame_id, position, rotation)


def quantities_in(space: Space, given: Collection[str]) -> tuple[str, ...]:
    """Return the names of a space's values in order. `given` ones tell 6D rows from columns."""
    by_rows = space == Space.TOOL_ROTATION_6D and not {"r13", "r23"}.isdisjoint(given)
    return ROTATION_ROWS if by_rows else TOOL_QUANTITIES[space]


def rotation_of(space: Space, names: tuple[str, ...], values: Array) -> Array:
    """Return the rotation matrix of values whose `names` come from `quantities_in`."""
    matrix = to_matrix(space, values)
    return matrix.T if names == ROTATION_ROWS else matrix


def pose_quantities(position: Array, rotation: Array, wanted: Collection[str]) -> dict[str, float]:
    """Express a pose in the spaces of the `wanted` quantities, such as `x` and `roll`."""
    quantities: dict[str, float] = {}
    for space in {_QUANTITIES[name].space for name in wanted}:
        values = position if space == Space.TOOL_POSITION else from_matrix(space, rotation)
        quantities.update(zip(TOOL_QUANTITIES[space], values.tolist(), strict=True))
        if quantities_in(space, wanted) == ROTATION_ROWS:
            quantities.update(zip(ROTATION_ROWS, rotation[:2].flatten().tolist(), strict=True))
    return quantities


def _fill(message: Any, values: Mapping[str, float]) -> None:
    def in_space(space: Space) -> Array:
        return np.array([values.get(name, 0.0) for name in quantities_in(space, values)])

    rotation = np.eye(3)
    for space in {_QUANTITIES[name].space for name in values} - {Space.TOOL_POSITION}:
        try:
            rotation = rotation_of(space, quantities_in(space, values), in_space(space))
        except ValueError as error:
            raise MessageError(f"the state has no tool pose: {error}.") from None
    _set_pose(message.pose, in_space(Space.TOOL_POSITION), rotation)


def _read(message: Any, wanted: Collection[str]) -> dict[str, float]:
    position, quaternion = vector(message.pose.position), _quaternion(message.pose)
    if abs((length := math.hypot(*quaternion)) - 1) > _QUATERNION_TOLERANCE:
        raise MessageError(
            f"its orientation has the length {length:.3g}, not 1. Fix its publisher."
        )
    names = TOOL_QUANTITIES[Space.TOOL_POSITION] + TOOL_QUANTITIES[Space.TOOL_QUATERNION]
    for name, value in zip(names, position + quaternion, strict=True):
        if not math.isfinite(value):
            raise MessageError(f"its {name} is {value}. Fix its publisher.", "not_finite")
    return pose_quantities(np.array(position), to_matrix(Space.TOOL_QUATERNION, quaternion), wanted)


def _set_pose(field: Any, position: Array, rotation: Array) -> None:
    set_vector(field.position, position)
    turn = field.orientation
    turn.x, turn.y, turn.z, turn.w = from_matrix(Space.TOOL_QUATERNION, rotation).tolist()


def _quaternion(field: Any) -> list[float]:
    return [*vector(field.orientation), field.orientation.w]


SENSOR = SensorCodec("tool", POSE, _QUANTITIES, _fill, _read, is_in_base_link=True)
