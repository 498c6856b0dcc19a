"""The curve through a chunk's rows, with its corners rounded where they are too sharp to drive."""

import numpy as np

from vla_ros.core.observation import Array

TOLERANCE = 0.012
"""How far rounding may move a joint from its rows, in `Joint.unit`s (rad)."""

_SPACING = 0.02  # s between the curve's control points, where the rows are further apart
_MOST_SUBDIVISIONS = 16
_COMFORT = 0.6  # of the acceleration limit; corners below this stay as they are
_ITERATIONS = 40
_MANY_POINTS = 3000  # beyond this, the work is cut down so that it cannot stall the executor
_MOST_MADE_UP = 4.0  # times a speed limit


class Path:
    """A quadratic B-spline: its velocity is continuous, and it stays within the rows' range.

    It stands still before the first row. Derivatives are per second of the chunk's own time.
    """

    def __init__(self, rows: Array, step: float, *, stops: bool = True) -> None:
        """`rows` is [rows, columns], `step` seconds apart. With `stops`, it rests at the last."""
        self.rows, self._stops = rows, stops
        most = min(_MOST_SUBDIVISIONS, _MANY_POINTS // (len(rows) - 1 + stops))
        self._per_row = max(1, min(round(step / _SPACING), most))
        self.spacing = step / self._per_row
        """The seconds between two control points."""
        # The last row lasts a step like the others, which is time to come to rest in.
        count = (len(rows) - 1 + stops) * self._per_row + 1 + stops
        self._points, self._straight = _interpolate(rows, np.arange(count) / self._per_row)

    def round_corners(self, speed: Array, acceleration: Array, unit: Array) -> None:
        """Bring the curve toward these limits [columns], as far as `TOLERANCE` allows.

        This is an accelerated projected gradient descent on the squares of the excess.
        """
        points, room = self._points, TOLERANCE * unit
        lowest = np.maximum(self._straight - room, self.rows.min(axis=0))
        highest = np.minimum(self._straight + room, self.rows.max(axis=0))
        fixed = [0, -2, -1] if self._stops else [0, -1]
        lowest[fixed] = highest[fixed] = points[fixed]
        longest, sharpest = speed * self.spacing, _COMFORT * acceleration * self.spacing**2
        ahead = points = np.minimum(np.maximum(points, lowest), highest)
        for iteration in range(min(_ITERATIONS, _ITERATIONS * _MANY_POINTS // len(points))):
            steps = ahead[1:] - ahead[:-1]
            pull = _excess(steps, longest)
            bend = _excess(steps[1:] - steps[:-1], sharpest)
            if not iteration and not (pull.any() or bend.any()):
                break
            pull[1:] += bend
            pull[:-1] -= bend
            pull /= 20  # the largest curvature of that sum of squares
            moved = ahead.copy()
            moved[1:] -= pull
            moved[:-1] += pull
            moved = np.minimum(np.maximum(moved, lowest), highest)
            ahead, points = moved + iteration / (iteration + 3) * (moved - points), moved
        self._points = points

    def slopes(self) -> Array:
        """Return the velocity half a `spacing` before each control point and after the last.

        The shape is [points + 1, columns]. The acceleration is constant between two of these.
        """
        steps = np.diff(self._points, axis=0)
        return np.vstack([steps[:1], steps, steps[-1:]]) / self.spacing

    def at(self, rows: Array) -> tuple[Array, Array]:
        """Return the positions and the velocities at fractional rows, each [len(rows), columns]."""
        points, last = self._points, len(self._points) - 1
        place = np.minimum(np.maximum(rows * self._per_row, 0), last)
        index = np.rint(place).astype(int)
        before, after = np.maximum(index, 1), np.minimum(index + 1, last)
        arriving, leaving = points[before] - points[before - 1], points[after] - points[after - 1]
        along, bend = (place - index + 0.5)[:, None], leaving - arriving
        positions = points[index] + arriving * (along - 0.5) + bend * along**2 / 2
        return positions, (rows >= 0)[:, None] * (arriving + bend * along) / self.spacing


def travel(velocities: Array, step: float, speeds: Array) -> Path:
    """Return the path that rows of velocities [rows, columns] lead along, from 0.

    `speeds` has the limit of each vector among the columns. A velocity far above it is more likely
    a wrong unit than a wish to go that far, so it is cut and only the rest is made up by time.
    """
    vectors = velocities.reshape(len(velocities), len(speeds), -1)
    excess = np.linalg.norm(vectors, axis=2) / (_MOST_MADE_UP * speeds)
    velocities = (vectors / np.maximum(excess, 1)[..., None]).reshape(len(vectors), -1)
    rows = np.vstack([np.zeros_like(velocities[:1]), np.cumsum(velocities, axis=0) * step])
    return Path(rows, step, stops=False)


def hermite(
    fraction: Array, start: Array, start_slope: Array, end: Array, end_slope: Array
) -> tuple[Array, Array]:
    """The value and slope of a cubic Hermite segment, at `fraction` from 0 to 1."""
    square = 3 * (end - start) - 2 * start_slope - end_slope
    cube = start_slope + end_slope - 2 * (end - start)
    value = start + fraction * (start_slope + fraction * (square + fraction * cube))
    return value, start_slope + fraction * (2 * square + 3 * fraction * cube)


def _interpolate(rows: Array, places: Array) -> tuple[Array, Array]:
    """Return the rows at fractional `places`: on a monotone cubic spline, and on straight lines."""
    rows = rows if len(rows) > 1 else np.vstack([rows, rows])
    steps = np.diff(rows, axis=0)
    before, after = np.vstack([steps[:1], steps]), np.vstack([steps, steps[-1:]])
    steepest = np.where(before * after > 0, 3 * np.minimum(np.abs(before), np.abs(after)), 0)
    slopes = np.clip((before + after) / 2, -steepest, steepest)
    index = np.minimum(places.astype(int), len(steps) - 1)
    fraction = np.minimum(places - index, 1)[:, None]
    curved, _ = hermite(fraction, rows[index], slopes[index], rows[index + 1], slopes[index + 1])
    is_past = fraction == 1  # so that rounding errors do not move the last row
    return np.where(is_past, rows[-1], curved), rows[index] + fraction * steps[index]


def _excess(values: Array, limit: Array) -> Array:
    return values - np.minimum(np.maximum(values, -limit), limit)
