"""The mean, deviation and extremes of a run of measurements."""

import math
from dataclasses import dataclass


@dataclass
class Spread:
    """Running statistics of finite numbers, by Welford's method."""

    count: int = 0
    mean: float = 0.0
    low: float = math.inf
    high: float = -math.inf
    _squares: float = 0.0

    def add(self, value: float) -> None:
        if abs(value) < 1e30:  # not NaN either
            self.count += 1
            distance = value - self.mean
            self.mean += distance / self.count
            self._squares += distance * (value - self.mean)
            self.low, self.high = min(self.low, value), max(self.high, value)

    @property
    def deviation(self) -> float:
        return math.sqrt(self._squares / self.count) if self.count else 0.0
