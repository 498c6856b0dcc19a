"""A chunk's tool poses as a path through time."""

import itertools
from typing import NamedTuple

import numpy as np

from vla_ros.core.chunk import Chunk, Space
from vla_ros.core.observation import Array
from vla_ros.robot.codecs.pose import TOOL_QUANTITIES, quantities_in, rotation_of
from vla_ros.robot.columns import TOOL, Source
from vla_ros.robot.rotations import from_matrix, to_matrix


class Pose(NamedTuple):
    position: Array
    """The position is [3], in m."""
    rotation: Array
    """The rotation is a [3, 3] matrix."""

    @classmethod
    def from_values(cls, values: Array) -> "Pose":
        """The inverse of `values`."""
        return cls(values[:3], to_matrix(Space.TOOL_ROTATION_6D, values[3:]))

    @property
    def values(self) -> Array:
        """The position and the 6D rotation, as [9], change smoothly whenever the pose does."""
        return np.concatenate([self.position, from_matrix(Space.TOOL_ROTATION_6D, self.rotation)])

    def offset_to(self, other: "Pose") -> Array:
        """Return the translation and the rotation vector as [2, 3], in the fixed frame."""
        turn = from_matrix(Space.TOOL_AXIS_ANGLE, other.rotation @ self.rotation.T)
        return np.array([other.position - self.position, turn])

    def moved_by(self, offset: Array) -> "Pose":
        """The inverse of `offset_to`."""
        turn = to_matrix(Space.TOOL_AXIS_ANGLE, offset[1])
        return Pose(self.position + offset[0], turn @ self.rotation)


def pose_columns(chunk: Chunk, names: tuple[str, ...]) -> dict[Space, dict[str, str]]:
    """The columns of each space by quantity, in the order of ActionChunk.msg.

    Names such as `tool.qw` may come in any order. Raises ValueError unless the columns are one
    position and at most one orientation.
    """
    columns: dict[Space, list[str]] = {}
    for name in names:
        columns.setdefault(chunk.spaces[chunk.names.index(name)], []).append(name)
    is_complete = all(len(each) == len(TOOL_QUANTITIES[space]) for space, each in columns.items())
    if not is_complete or Space.TOOL_POSITION not in columns or len(columns) > 2:
        raise ValueError("they are not one position and one orientation")
    ordered = {}
    for space, each in columns.items():
        named = {s.quantity: name for name in each if (s := Source.named(name)).kind == TOOL}
        quantities = quantities_in(space, named)
        if named.keys() == set(quantities):
            each = [named[quantity] for quantity in quantities]
        elif quantities != TOOL_QUANTITIES[space]:
            raise ValueError("they are neither two rows nor two columns of a rotation matrix")
        ordered[space] = dict(zip(quantities, each, strict=True))
    return ordered


class PosePath:
    """Straight segments between the rows. Raises ValueError for rows that are no poses."""

    def __init__(self, chunk: Chunk, names: tuple[str, ...], rotation: Array) -> None:
        """`rotation` is kept throughout if the chunk has no orientation."""
        self.columns = pose_columns(chunk, names)
        positions: list[Array] = []
        rotations = [rotation] * len(chunk.actions)
        for space, each in self.columns.items():
            indices = [chunk.names.index(name) for name in each.values()]
            rows = chunk.actions[:, indices].astype(np.float64)
            if space == Space.TOOL_POSITION:
                positions = list(rows)
            else:
                rotations = [rotation_of(space, tuple(each), row) for row in rows]
        self.poses = [Pose(*each) for each in zip(positions, rotations, strict=True)]

    def confine(self, lower: Array, upper: Array) -> int:
        """Bring the rows into a box, before following them. Returns how many were outside."""
        inside = [Pose(np.clip(pose.position, lower, upper), pose.rotation) for pose in self.poses]
        count = sum(
            (a.position != b.position).any() for a, b in zip(inside, self.poses, strict=True)
        )
        self.poses, self._positions = inside, np.array([pose.position for pose in inside])
        steps = [first.offset_to(second) for first, second in itertools.pairwise(inside)]
        self._steps = np.array([*steps, np.zeros((2, 3))])
        self._lengths = np.linalg.norm(self._steps, axis=2)
        return count

    def offsets(self) -> Array:
        """Return the sums [rows, 6] of the translations and rotation vectors up to each row."""
        steps = self._steps.reshape(-1, 6)
        return np.cumsum(steps, axis=0) - steps

    def bounds(self, row: float, position: Array) -> Array:
        """Return the corners [2, 3] of the box around `position` and the rows from `row` on."""
        first = min(max(int(row), 0), len(self.poses) - 1)
        points = np.vstack([position, self._positions[first:]])
        return np.array([points.min(axis=0), points.max(axis=0)])

    def at(self, row: float) -> tuple[Pose, Array, Array]:
        """The pose, its change per row [2, 3], and the length of the rest of the path [2]."""
        inside = min(max(row, 0.0), len(self.poses) - 1)
        index, fraction = int(inside), inside % 1
        rest = self._lengths[index:].sum(axis=0) - fraction * self._lengths[index]
        step = self._steps[index]
        return self.poses[index].moved_by(fraction * step), np.where(row >= 0, step, 0), rest
