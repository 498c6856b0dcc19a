"""What is kept of a run: events, spans and curves, in bounded memory. Times are in seconds."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass

from vla_ros.core.status import Level
from vla_ros.evaluation.metrics import Latencies
from vla_ros.pages.charts import Line

_MAX_PER_SUBJECT = 200
_REPEAT_WITHIN = 1.5  # s; diagnostics repeat once a second
_BUCKETS = 400
_SHORTEST_DROPOUT, _DROPOUT_PERIODS = 0.25, 4


@dataclass
class Event:
    """Something that happened `count` times from `start` to `end`, or that lasted that long."""

    start: float
    end: float
    level: Level
    lane: str
    """The row of the timeline that shows it."""
    subject: str
    """Events that are the same thing happening again have the same subject."""
    text: str
    count: int = 1


class Events:
    """Merges repeats that follow each other closely, and keeps the first few of each subject."""

    def __init__(self) -> None:
        self._by_subject: dict[str, list[Event]] = {}
        self.omitted = 0

    def add(self, event: Event, *, merge: bool = True) -> None:
        alike = self._by_subject.setdefault(event.subject, [])
        if merge and alike and event.start - alike[-1].end <= _REPEAT_WITHIN:
            alike[-1].end = event.end
            alike[-1].count += event.count
        elif len(alike) < _MAX_PER_SUBJECT:
            alike.append(event)
        else:
            self.omitted += 1

    def in_order(self) -> list[Event]:
        found = [event for alike in self._by_subject.values() for event in alike]
        return sorted(found, key=lambda event: (event.start, event.level))


@dataclass
class Span:
    """A time during which a task or a mode held."""

    start: float
    end: float
    label: str
    detail: str = ""


class Curve:
    """A value over `duration`, thinned to the lowest and highest of each bucket, so peaks stay."""

    def __init__(self, duration: float) -> None:
        self._width = max(duration, 1e-9) / _BUCKETS
        self._buckets: dict[int, list[tuple[float, float]]] = {}

    def add(self, time: float, value: float) -> None:
        if abs(value) < 1e30:  # not NaN either
            point = value, time
            ends = self._buckets.setdefault(int(time / self._width), [point, point])
            ends[:] = min(ends[0], point), max(ends[1], point)

    def points(self) -> list[tuple[float, float]]:
        return sorted({(time, value) for ends in self._buckets.values() for value, time in ends})

    def line(self, kind: str, longest_gap: float) -> Line:
        """The line is broken where there was no value for longer than `longest_gap`."""
        xs: list[float] = []
        ys: list[float | None] = []
        for time, value in self.points():
            if xs and time - xs[-1] > longest_gap + 2 * self._width:
                xs.append(time)
                ys.append(None)
            xs.append(time)
            ys.append(value)
        return Line(kind, xs, ys)


class Silences:
    """Finds a periodic topic's dropouts: gaps that are long beside its usual period."""

    def __init__(self) -> None:
        self._periods = Latencies()
        self._longest: list[tuple[float, float]] = []
        self._last: float | None = None

    def add(self, time: float) -> None:
        if self._last is not None:
            self._periods.add(gap := time - self._last)
            if gap > _SHORTEST_DROPOUT:
                is_full = len(self._longest) == _MAX_PER_SUBJECT
                keep = heapq.heappushpop if is_full else heapq.heappush
                keep(self._longest, (gap, self._last))
        self._last = time

    def dropouts(self, end: float) -> Iterator[tuple[float, float]]:
        """Yield each dropout's start and end. The last may stop at the recording's `end`."""
        if self._last is None or (usual := self._periods.percentile(50)) is None:
            return
        gaps = sorted((start, start + gap) for gap, start in self._longest)
        for start, stop in [*gaps, (self._last, end)]:
            if stop - start > max(_SHORTEST_DROPOUT, _DROPOUT_PERIODS * usual):
                yield start, stop
