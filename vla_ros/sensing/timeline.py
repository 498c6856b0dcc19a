"""Values ordered by their stamps, and the detection of jumps in time."""

import bisect
import math
from collections.abc import Callable
from typing import Generic, TypeVar

from vla_ros.core.units import to_ns

Value = TypeVar("Value")


class Timeline(Generic[Value]):
    """A buffer of stamped values, oldest first. A value replaces one with the same stamp.

    It holds the last `span_ns`. The oldest values are also dropped while their `size` adds up to
    more than `capacity`, but never the newest.
    """

    def __init__(
        self,
        span_ns: float = math.inf,
        capacity: float = math.inf,
        size: Callable[[Value], int] = lambda value: 1,
    ) -> None:
        self._span_ns, self._capacity, self._size, self._used = span_ns, capacity, size, 0
        self.stamps: list[int] = []
        self.values: list[Value] = []
        self.is_full = False
        """Whether the last value that was dropped had to make room, though it was recent enough."""

    def __len__(self) -> int:
        return len(self.stamps)

    def add(self, stamp: int, value: Value) -> None:
        index = bisect.bisect_left(self.stamps, stamp)
        if self.stamps[index : index + 1] == [stamp]:
            self.remove(index, index + 1)
        self.stamps.insert(index, stamp)
        self.values.insert(index, value)
        self._used += self._size(value)
        while (age := self.stamps[-1] - self.stamps[0]) and (
            age > self._span_ns or self._used > self._capacity
        ):
            self.is_full = age <= self._span_ns
            self.remove(0, 1)

    def extend(self, other: "Timeline[Value]") -> None:
        for stamp, value in zip(other.stamps, other.values, strict=True):
            self.add(stamp, value)

    def nearest(self, stamp: int) -> int:
        """Return the index of the nearest value, or of the earlier of two as near."""
        after = min(bisect.bisect_left(self.stamps, stamp), len(self.stamps) - 1)
        before = max(after - 1, 0)
        return before if stamp - self.stamps[before] <= self.stamps[after] - stamp else after

    def remove(self, start: int, stop: int | None = None) -> None:
        """Remove a slice of the values, by index."""
        self._used -= sum(map(self._size, self.values[start:stop]))
        del self.stamps[start:stop], self.values[start:stop]

    def clear(self) -> None:
        self.remove(0)
        self.is_full = False


def is_clock_jump(before: int | None, now: int, max_age: float) -> bool:
    """Whether ROS time (ns) went back, or so far forward that all buffered data is obsolete."""
    return before is not None and not -to_ns(0.01) <= now - before <= to_ns(max(5, 2 * max_age))
