"""A chunk being played: which row is due when, and a smooth curve through the rows."""

import numpy as np

from vla_ros.core.chunk import Chunk, Space
from vla_ros.core.observation import Array
from vla_ros.executor.clock import Tick


class Playback:
    """Maps plan time (ns) to a fractional row of the chunk. `speed` is `speed_scale`."""

    def __init__(self, chunk: Chunk, tick: Tick, speed: float) -> None:
        self.chunk, self.speed = chunk, speed
        self._time, self._row = (chunk.start or tick.ros) - tick.offset, 0.0

    @property
    def rows_per_second(self) -> float:
        return self.speed * 1e9 / self.chunk.step

    def row(self, time: int) -> float:
        return self._row + (time - self._time) / 1e9 * self.rows_per_second

    def rows(self, times: Array) -> Array:
        return self._row + (times - self._time) / 1e9 * self.rows_per_second

    def set_speed(self, speed: float, now: int) -> None:
        self._time, self._row, self.speed = now, self.row(now), speed

    def is_over(self, time: int) -> bool:
        """The last row lasts a step, like the others."""
        return self.row(time) >= len(self.chunk.actions)

    def is_due(self, time: int) -> bool:
        return 0 <= self.row(time) < len(self.chunk.actions)

    def due_index(self, time: int) -> int:
        """The row that is due; before the start the first, and after the end the last."""
        return min(max(0, int(self.row(time))), len(self.chunk.actions) - 1)

    def columns(self, names: tuple[str, ...]) -> Array:
        """Return these columns of the chunk, as [rows, names]."""
        indices = [self.chunk.names.index(name) for name in names]
        return self.chunk.actions[:, indices].astype(np.float64)

    def spaces(self, names: tuple[str, ...]) -> list[Space]:
        return [self.chunk.spaces[self.chunk.names.index(name)] for name in names]

    def current(self, names: tuple[str, ...], time: int) -> Array:
        """Return these columns of the row that is due."""
        return self.columns(names)[self.due_index(time)]


def hermite(
    fraction: Array, start: Array, start_slope: Array, end: Array, end_slope: Array
) -> tuple[Array, Array]:
    """The value and slope of a cubic Hermite segment, at `fraction` from 0 to 1."""
    square = 3 * (end - start) - 2 * start_slope - end_slope
    cube = start_slope + end_slope - 2 * (end - start)
    value = start + fraction * (start_slope + fraction * (square + fraction * cube))
    return value, start_slope + fraction * (2 * square + 3 * fraction * cube)


class RowCurve:
    """A monotone cubic spline through the rows: its velocity is continuous, and it never
    overshoots."""

    def __init__(self, rows: Array) -> None:
        self.rows = rows = rows if len(rows) > 1 else np.vstack([rows, rows])
        steps = np.diff(rows, axis=0)
        before, after = np.vstack([steps[:1], steps]), np.vstack([steps, steps[-1:]])
        steepest = np.where(before * after > 0, 3 * np.minimum(np.abs(before), np.abs(after)), 0)
        self._slopes = np.clip((before + after) / 2, -steepest, steepest)

    def at(self, rows: Array) -> tuple[Array, Array]:
        """Positions, and slopes per row. It stands still before the first and after the last."""
        inside = np.clip(rows, 0, len(self.rows) - 1)
        index = np.minimum(inside.astype(int), len(self.rows) - 2)
        ends = (
            self.rows[index],
            self._slopes[index],
            self.rows[index + 1],
            self._slopes[index + 1],
        )
        positions, slopes = hermite((inside - index)[:, None], *ends)
        return positions, np.where((inside == rows)[:, None], slopes, 0)
