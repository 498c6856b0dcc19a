"""Detect a joint with two publishers, such as joint_state_publisher's zeros beside the driver."""

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

from vla_ros.core.errors import listing
from vla_ros.core.finding import Finding
from vla_ros.core.units import to_ns

# In radians or metres. No arm goes this far and straight back within three samples.
_IMPOSSIBLE_JUMP = 0.2
# Two topics may relay one sensor, a little apart in time.
_DISAGREEMENT = 0.05
_SIMULTANEOUS = to_ns(0.1)
# One jump there and back is a glitch.
_ALTERNATIONS, _WITHIN = 3, to_ns(3.0)
_BEYOND_RADIANS = 1.1 * math.tau


class _Sample(NamedTuple):
    position: float
    topic: str
    stamp: int


class ConflictWatch:
    """Reports a position that differs between topics, or alternates on one topic."""

    def __init__(self, grippers: Sequence[str]) -> None:
        self._grippers = frozenset(grippers)
        self._recent: dict[str, deque[_Sample]] = defaultdict(lambda: deque(maxlen=3))
        self._returns: dict[str, deque[int]] = defaultdict(lambda: deque(maxlen=_ALTERNATIONS))
        self._beyond_radians: set[str] = set()

    def note(self, name: str, position: float, topic: str, stamp: int) -> Finding | None:
        if abs(position) > _BEYOND_RADIANS:
            self._beyond_radians.add(name)
        recent = self._recent[name]
        recent.append(_Sample(position, topic, stamp))
        if len(recent) < 2 or abs(stamp - (last := recent[-2]).stamp) > _SIMULTANEOUS:
            return None
        jump = self._distance(name, position, last.position)
        if jump <= _DISAGREEMENT:
            return None
        values = f"{name} is both {last.position:.3f} and {position:.3f}"
        if last.topic != topic:
            detail = f"{values}. Leave one of the two topics out of `joint_topics`."
            return Finding(listing(sorted([last.topic, topic])), "conflict", detail)
        if len(recent) < 3 or name in self._grippers or jump < _IMPOSSIBLE_JUMP:
            return None
        if self._distance(name, position, recent[0].position) >= jump / 4:
            return None
        returns = self._returns[name]
        returns.append(stamp)
        if len(returns) < _ALTERNATIONS or abs(stamp - returns[0]) > _WITHIN:
            return None
        detail = f"{values}, as if it had 2 publishers. Stop the one that is not the robot's."
        return Finding(topic, "conflict", detail)

    def reset(self) -> None:
        self._recent.clear()
        self._returns.clear()

    def _distance(self, name: str, a: float, b: float) -> float:
        """Return radians, the short way round. Percent is near enough to degrees for this."""
        # One joint may simply have made several turns. Two mean that the arm is in degrees.
        in_degrees = name in self._beyond_radians or len(self._beyond_radians - self._grippers) > 1
        if in_degrees:
            a, b = math.radians(a), math.radians(b)
        return abs(math.remainder(a % math.tau - b % math.tau, math.tau))
