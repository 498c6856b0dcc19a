"""One column's recorded values over time."""

import bisect

import numpy as np

from vla_ros.core.observation import Array


class Track:
    """Linear between samples, but unknown (NaN) across a dropout, and beyond `tolerance` of it."""

    def __init__(self, longest_gap: int, tolerance: int) -> None:
        self._longest_gap, self._tolerance = longest_gap, tolerance
        self._stamps: list[int] = []
        self._values: list[float] = []
        self._planned: list[bool] = []
        """Whether a sample and the one before it are points of one plan, however far apart."""

    def add(self, stamp: int, value: float) -> None:
        index = bisect.bisect_right(self._stamps, stamp)
        self._stamps.insert(index, stamp)
        self._values.insert(index, value)
        self._planned.insert(index, False)

    def replace_from(self, stamp: int, stamps: list[int], values: list[float]) -> None:
        """A new plan takes over at `stamp`. The old one is followed up to there."""
        keep = bisect.bisect_left(self._stamps, stamp)
        if 0 < keep < len(self._stamps) and self._planned[keep]:
            self._values[keep] = float(self.at(np.array([stamp - 1]))[0])
            self._stamps[keep] = stamp - 1
            keep += 1
        self._stamps[keep:], self._values[keep:] = stamps, values
        self._planned[keep:] = [index > 0 for index in range(len(stamps))]

    def forget_before(self, stamp: int) -> None:
        if (count := bisect.bisect_left(self._stamps, stamp) - 1) > 0:
            del self._stamps[:count], self._values[:count], self._planned[:count]

    def at(self, times: Array) -> Array:
        if not self._stamps:
            return np.full(len(times), np.nan)
        stamps, values = np.array(self._stamps, np.int64), np.array(self._values)
        values[~np.isfinite(values)] = np.nan
        following = np.searchsorted(stamps, times, side="right")
        before, after = np.maximum(following - 1, 0), np.minimum(following, len(stamps) - 1)
        since, until = times - stamps[before], stamps[after] - times
        span = since + until
        bridged = (span > 0) & ((span <= self._longest_gap) | np.array(self._planned)[after])
        between = values[before] + (values[after] - values[before]) * since / np.maximum(span, 1)
        nearest = np.where(abs(since) <= abs(until), before, after)
        held = np.where(abs(stamps[nearest] - times) <= self._tolerance, values[nearest], np.nan)
        return np.where(bridged & (since > 0), between, held)
