"""A short, bounded run of stamped values."""

import bisect
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Timeline(Generic[Value]):
    """Holds the last `span_ns`, and never more than `capacity` values."""

    def __init__(self, span_ns: int, capacity: int) -> None:
        self._span_ns, self._capacity = span_ns, capacity
        self.stamps: list[int] = []
        self.values: list[Value] = []

    def __len__(self) -> int:
        return len(self.stamps)

    def add(self, stamp: int, value: Value) -> None:
        index = bisect.bisect_left(self.stamps, stamp)
        if index < len(self.stamps) and self.stamps[index] == stamp:
            self.values[index] = value
            return
        self.stamps.insert(index, stamp)
        self.values.insert(index, value)
        expired = bisect.bisect_left(self.stamps, self.stamps[-1] - self._span_ns)
        if surplus := max(expired, len(self.stamps) - self._capacity):
            del self.stamps[:surplus], self.values[:surplus]

    def nearest(self, stamp: int) -> int:
        """The index of the nearest value; of two equally near, the earlier."""
        after = min(bisect.bisect_left(self.stamps, stamp), len(self.stamps) - 1)
        before = max(after - 1, 0)
        return before if stamp - self.stamps[before] <= self.stamps[after] - stamp else after

    def remove(self, index: int) -> None:
        del self.stamps[index], self.values[index]

    def clear(self) -> None:
        self.stamps.clear()
        self.values.clear()
