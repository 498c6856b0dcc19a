"""How fast a chunk can be played without leaving its path or exceeding any output's limits.

This is time-optimal path parameterization, as in TOPP-RA, with one simplification: the
accelerations of a corner and of a change of speed are added whatever their signs. Each step of the
forward and the backward pass then has a closed form. TOPP-RA itself solves linear programs for each
point, and Ruckig's free version sends waypoints to a cloud service.

A `rate` is seconds of the chunk per second of playback, so 1 is the speed of the training data.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vla_ros.core.observation import Array
from vla_ros.executor.path import TOLERANCE, Path

# Shares of an acceleration limit. The rest is left for following the curve after a seam.
_FOR_CORNERS, _IN_ALL = 0.8, 0.95
_QUICKEST_CHANGE = 50.0  # of the rate, per second
_SLOWEST_START = 0.01
_STOPPING_TIME = 0.1  # s before a chunk's last row in which its end, not its course, slows it


@dataclass(frozen=True, eq=False)
class Demand:
    """What one output asks of the clock. Its limits apply to the lengths of some vectors.

    `names` and the arrays have one entry per vector. A joint is a vector of one column.
    """

    path: Path
    names: Sequence[str]
    speed: Array
    acceleration: Array
    unit: Array
    """This is `Joint.unit`."""
    command: tuple[Array, Array] | None = None
    """The position and the velocity [columns] from which the output will blend into the path."""

    @property
    def components(self) -> int:
        return self.path.rows.shape[1] // len(self.names)

    def lengths(self, values: Array) -> Array:
        """Turn [n, columns] into [n, vectors]."""
        if self.components == 1:
            return np.abs(values)
        return np.linalg.norm(values.reshape(len(values), -1, self.components), axis=2)


class Binding(NamedTuple):
    """A limit that slows the playback, and the value with which it would not."""

    name: str
    kind: str
    """It is velocity or acceleration."""
    limit: float
    needed: float


class TimeLaw:
    """The place in a chunk (s) over time (s). The rate changes linearly between `places`."""

    def __init__(self, places: Array, rates: Array, loads: "_Loads | None" = None) -> None:
        self._places, self._rates, self._loads = places, rates, loads
        seconds = 2 * np.diff(places) / (rates[1:] + rates[:-1])
        self._times = np.concatenate([[0], np.cumsum(seconds)])
        self._changes = np.append(np.diff(rates) / seconds, 0)
        self._last = (np.nan, 0.0, 0.0)

    @classmethod
    def steady(cls, place: float, rate: float) -> "TimeLaw":
        return cls(np.array([place]), np.array([rate]))

    def at(self, times: Array) -> tuple[Array, Array]:
        """Return the places and the rates. Beyond both ends, the rate stays as it is there."""
        index = np.maximum(self._times.searchsorted(times, "right") - 1, 0)
        since = times - self._times[index]
        rates = self._rates[index] + self._changes[index] * np.maximum(since, 0)
        return self._places[index] + (self._rates[index] + rates) / 2 * since, rates

    def at_one(self, time: float) -> tuple[float, float]:
        """Return the same for one time. Every output asks for the present, on every tick."""
        if time != self._last[0]:
            place, rate = self.at(np.array(time))
            self._last = time, float(place), float(rate)
        return self._last[1:]

    def times_of(self, places: Array) -> Array:
        """Return about when these places are reached."""
        beyond = np.maximum(places - self._places[-1], 0) / self._rates[-1]
        before = np.minimum(places - self._places[0], 0) / self._rates[0]
        return np.interp(places, self._places, self._times) + beyond + before

    def binding(self, place: float) -> Binding | None:
        """Return the limit that the path exceeds most at this place, if it exceeds one."""
        return self._loads.binding(place) if self._loads else None


def retime(
    demands: Sequence[Demand], step: float, place: float, speed: float, lead: float, blend: float
) -> TimeLaw:
    """Round the paths' corners, and return the law from `lead` seconds after `place` was due.

    `speed` is the highest rate, and scales the velocity limits too. A blend is to be over after
    `blend` seconds of the chunk.
    """
    for each in demands:
        limits = each.speed, each.acceleration / speed**2, each.unit
        each.path.round_corners(*(np.repeat(limit, each.components) for limit in limits))
    blending = [each for each in demands if each.command]
    entry = _entry_rate(blending, (place + lead * speed) / step, speed, blend)
    start = place + lead * entry
    loads = _Loads(demands, speed, step)
    later = np.flatnonzero(loads.ends > start + 1e-9)
    if not later.size:
        return TimeLaw.steady(start, speed)
    # These are squares of rates, for each piece and then for the places between the pieces.
    places, highest = np.append(start, loads.ends[later]), loads.highest[later]
    if (needed := _blend_seconds(blending, np.array([start, start + blend]) / step)) > blend:
        is_blending = places[:-1] < start + blend
        highest[is_blending] = np.minimum(highest[is_blending], (speed * blend / needed) ** 2)
    squares = np.minimum(np.append(entry**2, highest), np.append(highest, highest[-1]))
    pushes = np.maximum(loads.pushes[later], _IN_ALL / _QUICKEST_CHANGE)
    pushes /= 2 * np.diff(places)[:, None]
    totals = loads.bends[later] + pushes
    gains, keeps = _IN_ALL / totals, pushes / totals
    squares = _limit_rise(squares, gains, keeps)
    squares = _limit_rise(squares[::-1], gains[::-1], keeps[::-1])[::-1]
    return TimeLaw(places, np.sqrt(np.maximum(squares, 1e-12)), loads)


def _limit_rise(squares: Array, gains: Array, keeps: Array) -> Array:
    """Lower the squared rates [pieces + 1] so that each can be reached from the one before.

    Over a piece, each vector lets x rise to gain + keep * x. Those are [pieces, vectors].
    """
    values = squares.tolist()
    for piece in range(len(gains)):
        if values[piece + 1] > values[piece]:
            reached = (gains[piece] + keeps[piece] * values[piece]).min()
            values[piece + 1] = min(values[piece + 1], reached)
    return np.array(values)


class _Loads:
    """How much of each limit each piece of the paths takes at rate 1, as [pieces, vectors]."""

    def __init__(self, demands: Sequence[Demand], speed: float, step: float) -> None:
        slopes = [each.path.slopes() for each in demands]
        count, spacing = max(map(len, slopes)), demands[0].path.spacing
        slopes = [np.vstack([each, *[each[-1:]] * (count - len(each))]) for each in slopes]
        pairs = list(zip(demands, slopes, strict=True))
        fastest = np.hstack([demand.lengths(each) for demand, each in pairs])
        fastest = np.maximum(fastest[1:], fastest[:-1])
        bends = np.hstack([demand.lengths(np.diff(each, axis=0)) for demand, each in pairs])
        self._names = [name for each in demands for name in each.names]
        self._speeds = np.concatenate([each.speed for each in demands])
        self._accelerations = np.concatenate([each.acceleration for each in demands])
        self.ends = (np.arange(count - 1) + 0.5) * spacing
        """The place at which each piece ends (s)."""
        self.bends = bends / spacing / self._accelerations
        self.pushes = fastest / self._accelerations
        """This is the load of raising the rate by 1 in a second."""
        self._by_speed = fastest / self._speeds
        self._by_bend = self.bends * speed**2 / _FOR_CORNERS
        worst = np.maximum(self._by_speed**2, self._by_bend).max(axis=1)
        self.highest = speed**2 / np.maximum(worst, 1)
        """The square of the highest rate in each piece."""
        self._stop = (min(len(each.path.rows) for each in demands) - 1) * step - _STOPPING_TIME

    def binding(self, place: float) -> Binding | None:
        piece = min(int(self.ends.searchsorted(place)), len(self.ends) - 1)
        by_speed, by_bend = self._by_speed[piece], self._by_bend[piece]
        kind, loads, limits = "velocity", by_speed, self._speeds
        if place < self._stop and by_bend.max() > by_speed.max() ** 2:
            kind, loads, limits = "acceleration", by_bend, self._accelerations
        if loads[index := int(loads.argmax())] <= 1 + 1e-3:
            return None
        limit = float(limits[index])
        return Binding(self._names[index], kind, limit, limit * float(loads[index]))


def _entry_rate(demands: Sequence[Demand], row: float, speed: float, blend: float) -> float:
    """Return the rate at which the path moves as the joints already do, and a little more.

    From rest it is nearly 0, so that the joints gather speed together and along the path.
    """
    along = square = slack = 0.0
    for each in demands:
        assert each.command
        tangent = each.path.at(np.array([row]))[1][0] / each.unit
        along += float(tangent @ (each.command[1] / each.unit))
        square += float(tangent @ tangent)
        slack = max(slack, float(np.abs(tangent).max()))
    if not slack:
        return speed
    rate = max(along, 0) / square + TOLERANCE / blend / slack
    return min(max(rate, _SLOWEST_START * speed), speed)


def _blend_seconds(demands: Sequence[Demand], rows: Array) -> float:
    """Return how long the slowest joint needs from its command to the path between two rows.

    Where the path comes toward a joint, a slower clock would only keep that joint waiting.
    """
    seconds = 0.0
    for each in demands:
        assert each.command
        position, ends = each.command[0], each.path.at(rows)[0]
        gap = position - np.clip(position, ends.min(axis=0), ends.max(axis=0))
        seconds = max(seconds, travel_seconds(gap, each.speed, each.acceleration))
    return seconds


def travel_seconds(distance: Array, speed: Array, acceleration: Array) -> float:
    """Return the duration of a cubic from rest to rest, which all these joints can follow."""
    size = np.abs(distance)
    return float(np.maximum(np.sqrt(6 * size / acceleration), 1.5 * size / speed).max())
