"""Conversions between a rotation matrix and the orientation spaces of ActionChunk."""

import math

import numpy as np
from numpy.typing import ArrayLike

from vla_ros.core.chunk import Space
from vla_ros.core.observation import Array

ORIENTATION_WIDTHS = {
    Space.TOOL_AXIS_ANGLE: 3,
    Space.TOOL_ROLL_PITCH_YAW: 3,
    Space.TOOL_QUATERNION: 4,
    Space.TOOL_ROTATION_6D: 6,
}
"""The number of columns of each orientation space."""

_SHORTEST_VECTOR = 1e-6


def to_matrix(space: Space, values: ArrayLike) -> Array:
    """Return the [3, 3] rotation matrix of one orientation, given in the order of ActionChunk.msg.

    A quaternion is normalized, and 6D values are orthonormalized. Raises ValueError for values
    that are no orientation: a wrong number of them, one that is not finite, or a zero vector.
    """
    values = np.asarray(values, np.float64)
    if values.shape != (ORIENTATION_WIDTHS[space],) or not np.isfinite(values).all():
        raise ValueError(f"{values.tolist()} is not a {space.name.lower()}")
    if space == Space.TOOL_ROLL_PITCH_YAW:
        roll, pitch, yaw = (to_matrix(Space.TOOL_AXIS_ANGLE, turn) for turn in np.diag(values))
        return yaw @ pitch @ roll
    if space == Space.TOOL_ROTATION_6D:
        first = _normalized(values[:3])
        second = _normalized(values[3:] - (first @ values[3:]) * first)
        return np.stack([first, second, np.cross(first, second)], axis=1)
    if space == Space.TOOL_AXIS_ANGLE:
        half = np.linalg.norm(values) / 2
        values = np.append(values / 2 * np.sinc(half / math.pi), math.cos(half))
    x, y, z, w = _normalized(values)
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return np.eye(3) + 2 * w * cross + 2 * cross @ cross


def from_matrix(space: Space, matrix: ArrayLike) -> Array:
    """Return the values of a [3, 3] rotation matrix in an orientation space.

    A quaternion has w >= 0, and an axis-angle's angle is at most pi. Roll and yaw lie within
    +-pi, and pitch within +-pi/2.
    """
    m = np.asarray(matrix, np.float64)
    if space == Space.TOOL_ROTATION_6D:
        return m[:, :2].T.flatten()
    if space == Space.TOOL_ROLL_PITCH_YAW:
        # Roll is taken after undoing yaw, which also holds where pitch is +-pi/2.
        yaw = math.atan2(m[1, 0], m[0, 0])
        rest = to_matrix(Space.TOOL_AXIS_ANGLE, [0, 0, -yaw]) @ m
        roll, pitch = math.atan2(-rest[1, 2], rest[1, 1]), math.atan2(-rest[2, 0], rest[0, 0])
        return np.array([roll, pitch, yaw])
    quaternion = _quaternion(m)
    if space == Space.TOOL_QUATERNION:
        return quaternion
    half = math.atan2(np.linalg.norm(quaternion[:3]), quaternion[3])
    return 2 * quaternion[:3] / np.sinc(half / math.pi)


def _quaternion(m: Array) -> Array:
    """Each row of 4 q q^T is a multiple of q. The largest has the least rounding error."""
    products = np.empty((4, 4))
    products[:3, :3] = m + m.T + (1 - m.trace()) * np.eye(3)
    products[3] = m[2, 1] - m[1, 2], m[0, 2] - m[2, 0], m[1, 0] - m[0, 1], 1 + m.trace()
    products[:3, 3] = products[3, :3]
    quaternion = _normalized(products[products.diagonal().argmax()])
    return -quaternion if quaternion[3] < 0 else quaternion


def _normalized(vector: Array) -> Array:
    if not (length := np.linalg.norm(vector)) > _SHORTEST_VECTOR:
        raise ValueError("an orientation has a vector of length 0")
    return vector / length
