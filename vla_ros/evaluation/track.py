"""One column's recorded values over time."""

import bisect
from collections.abc import Sequence

import numpy as np

from vla_ros.core.observation import Array
from vla_ros.evaluation.metrics import short_way
from vla_ros.sensing.timeline import Timeline


class Track:
    """Interpolates linearly. In a dropout, a value beyond `tolerance` of a sample is NaN."""

    def __init__(self, longest_gap: int, tolerance: int, turn: float = 0.0) -> None:
        """`turn` is the period of a value that wraps around."""
        self._longest_gap, self._tolerance, self.turn = longest_gap, tolerance, turn
        self._samples = Timeline[tuple[float, bool]]()
        """Each value, and whether it and the one before it are points of one plan."""

    def add(self, stamp: int, value: float) -> None:
        self._samples.add(stamp, (value, False))

    def replace_from(self, stamp: int, stamps: Sequence[int], values: Sequence[float]) -> None:
        """Start a new plan at `stamp`. The old one is followed up to there."""
        samples = self._samples
        keep = bisect.bisect_left(samples.stamps, stamp)
        if 0 < keep < len(samples) and samples.values[keep][1]:
            samples.add(stamp - 1, (float(self.at(np.array([stamp - 1]))[0]), True))
        samples.remove(bisect.bisect_left(samples.stamps, stamp))
        for due, value in zip(stamps, values, strict=True):
            samples.add(due, (value, due > stamps[0]))

    def forget_before(self, stamp: int) -> None:
        self._samples.remove(0, max(0, bisect.bisect_left(self._samples.stamps, stamp) - 1))

    def last(self, stamp: int) -> tuple[int, float] | None:
        """Return the stamp and the value of the last sample up to `stamp`, however old it is."""
        index = bisect.bisect_right(self._samples.stamps, stamp) - 1
        return (self._samples.stamps[index], self._samples.values[index][0]) if index >= 0 else None

    def at(self, times: Array) -> Array:
        if not self._samples:
            return np.full(len(times), np.nan)
        stamps = np.array(self._samples.stamps, np.int64)
        values, planned = np.array(self._samples.values).T
        values[~np.isfinite(values)] = np.nan
        following = np.searchsorted(stamps, times, side="right")
        before, after = np.maximum(following - 1, 0), np.minimum(following, len(stamps) - 1)
        since, until = times - stamps[before], stamps[after] - times
        span = since + until
        bridged = (span > 0) & ((span <= self._longest_gap) | (planned[after] > 0))
        change = short_way(values[after] - values[before], self.turn)
        between = values[before] + change * since / np.maximum(span, 1)
        nearest = np.where(abs(since) <= abs(until), before, after)
        held = np.where(abs(stamps[nearest] - times) <= self._tolerance, values[nearest], np.nan)
        return np.where(bridged & (since > 0), between, held)
