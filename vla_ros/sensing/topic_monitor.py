"""One topic's stamps, rate and latest fault."""

from collections import deque
from typing import Any

from vla_ros.core.finding import Finding
from vla_ros.core.units import to_ns, to_seconds
from vla_ros.robot.codecs.codec import header_stamp


class TopicMonitor:
    """Validates a topic's stamps, and keeps its statistics. `max_age` is in s, times in ns."""

    def __init__(self, topic: str, max_age: float, *, by_header: bool) -> None:
        self.topic = topic
        self._by_header, self._max_age = by_header, to_ns(max_age)
        self._arrivals: deque[int] = deque(maxlen=50)
        self._skew = self._dropped = 0
        self._fault: tuple[Finding, int] | None = None

    def note_arrival(self, now: int) -> None:
        self._arrivals.append(now)

    def stamp(self, message: Any, now: int) -> int | Finding:
        """Return when the message was captured, or why its stamp cannot be believed."""
        if not self._by_header:
            return now
        stamp = header_stamp(message)
        if not stamp:
            detail = "its stamps are 0. Have the driver stamp them, or set `stamp_source: receive`."
            return Finding(self.topic, "zero_stamp", detail)
        self._skew = now - stamp
        if abs(self._skew) <= self._max_age:
            return stamp
        fix = "Synchronize the clocks, raise `max_age`"
        if abs(self._skew) > to_ns(3600):
            fix = "For a bag or a simulator, set `use_sim_time` and publish /clock"
        return Finding(
            self.topic,
            "skew",
            f"its stamps are {to_seconds(abs(self._skew)):.3f} s "
            f"{'behind' if self._skew > 0 else 'ahead of'} the node's clock (`max_age` is "
            f"{to_seconds(self._max_age):g}). {fix}, or set `stamp_source: receive`.",
        )

    def accept(self) -> None:
        self._fault = None

    def reject(self, problem: Finding, now: int) -> Finding:
        self._fault = (problem, now)
        self._dropped += 1
        return problem

    def fault(self, now: int) -> Finding | None:
        """Return what was wrong with the last message, while that message is recent."""
        return self._fault[0] if self._fault and now - self._fault[1] <= self._max_age else None

    def is_silent(self, now: int) -> bool:
        return not self._arrivals or now - self._arrivals[-1] > self._max_age

    def reset(self) -> None:
        self._arrivals.clear()
        self._fault = None

    def measurements(self, now: int) -> dict[str, float]:
        values = {"rate_hz": 0.0, "dropped": float(self._dropped)}
        if self._arrivals:
            span = self._arrivals[-1] - self._arrivals[0]
            if span > 0 and not self.is_silent(now):
                values["rate_hz"] = (len(self._arrivals) - 1) / to_seconds(span)
            values["age_s"] = to_seconds(now - self._arrivals[-1])
            values["stamp_skew_s"] = to_seconds(self._skew)
        return values
