"""Say a thing now and then, not at the sensor's rate."""

import time


class Throttle:
    def __init__(self, period: float = 10.0) -> None:
        self._period = period
        self._last: dict[object, float] = {}

    def allows(self, key: object) -> bool:
        now = time.monotonic()
        if key in self._last and now - self._last[key] < self._period:
            return False
        self._last[key] = now
        return True
