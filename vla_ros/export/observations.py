"""Replay a bag's messages into the node's own observer, and find the gaps in its sensors."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from vla_ros.core.errors import BagError
from vla_ros.core.units import to_ns, to_seconds
from vla_ros.export.actions import RecordedActions
from vla_ros.recordings.stream import Arrival
from vla_ros.robot.robot import Robot
from vla_ros.sensing.observer import Observed, Observer

_DISCOVERY = to_ns(2.0)  # in which a recorder may still be finding its topics


class _Next(NamedTuple):
    """An observation, or None at the end, and the time before it in which there was none (ns)."""

    observed: Observed | None
    since: int
    stamp: int
    cause: str


class Observations:
    """Every observation that the node could have made of some messages, in one pass over them.

    `actions` gets its messages twice `max_age` ahead of the observer. So when an observation is
    yielded, the commands of its time have arrived.
    """

    def __init__(
        self,
        arrivals: Iterable[Arrival],
        observer: Observer,
        actions: RecordedActions,
        robot: Robot,
        max_gap: int,
    ) -> None:
        self._observer, self._actions, self._max_gap = observer, actions, max_gap
        self._max_age = to_ns(robot.timing.max_age)
        self._lead = 2 * self._max_age + to_ns(robot.step)
        self._heard_at: dict[str, int] = {}
        self._silences: dict[str, int] = {}
        """Each topic's longest, since the last observation."""
        self._fault = ""
        self._failure = ""
        """Why the messages cannot be read any further."""
        self._all = self._observe(self._delayed(arrivals))
        self._next = next(self._all)

    def between(self, start: int, end: int) -> Iterator[Observed]:
        """Yield those with these stamps, and pass over earlier ones. A gap raises BagError."""
        while not self._failure:
            observed, since, stamp, cause = self._next
            if min(stamp, end) - max(since, start) > self._max_gap:
                raise BagError(f"It has a gap of {to_seconds(stamp - since):.2f} s. {cause}")
            if not observed or stamp >= end:
                return
            if stamp >= start:
                yield observed
            try:
                self._next = next(self._all)
            except BagError as error:
                self._failure = str(error)
        raise BagError(self._failure)

    def _delayed(self, arrivals: Iterable[Arrival]) -> Iterator[Arrival]:
        queue = deque[Arrival]()
        for arrival in arrivals:
            while queue and queue[0].now < arrival.now - self._lead:
                self._actions.forget_before(queue[0].now - self._lead - self._max_gap)
                yield queue.popleft()
            self._actions.feed(arrival)
            queue.append(arrival)
        yield from queue

    def _observe(self, arrivals: Iterable[Arrival]) -> Iterator[_Next]:
        observer, began, since, now = self._observer, 0, 0, 0
        for topic, message, now, _ in arrivals:
            if not began:
                began, self._heard_at = now, dict.fromkeys(observer.topics, now)
            if topic not in observer.topics:
                continue
            self._note_silence(topic, now)
            self._heard_at[topic] = now
            if problem := observer.feed(topic, message, now):
                self._fault = self._fault or str(problem)
            if observed := observer.observe(now):
                stamp = observed.observation.stamp_ns
                yield self._after(since or began + _DISCOVERY, observed, stamp, now)
                since = stamp
        # The last frames may not have arrived when the recording ended.
        yield self._after(since or began, None, now - self._max_age if since else now, now)

    def _after(self, since: int, observed: Observed | None, stamp: int, now: int) -> _Next:
        cause = self._cause(now) if stamp - since > self._max_gap else ""
        self._fault, self._silences = "", {}
        return _Next(observed, since, stamp, cause)

    def _note_silence(self, topic: str, now: int) -> None:
        self._silences[topic] = max(now - self._heard_at[topic], self._silences.get(topic, 0))

    def _cause(self, now: int) -> str:
        if self._fault:
            return self._fault
        for topic in self._heard_at:
            self._note_silence(topic, now)
        topic = max(self._silences, key=self._silences.__getitem__)
        if (silence := self._silences[topic]) > 0.75 * self._max_gap:
            return f"{topic} was silent for {to_seconds(silence):.2f} s."
        usual = "The sensors' own stamps skip, or lie too far apart for the tolerances."
        return str(next(iter(self._observer.problems(now)), usual))
