"""How fast an executor played its rows, as its recorded states tell."""

import bisect
import math
from contextlib import suppress
from typing import Any

from vla_ros.core.report import RATE
from vla_ros.core.units import to_seconds


class PlayedClock:
    """Relates a recording's time (ns) to the seconds of rows that have been played by then.

    Limits and a controller's speed scaling make the rate vary. Where no state tells it, as in
    an older bag, it is `speed`, the executor's `speed_scale`.
    """

    def __init__(self, speed: float = 1.0) -> None:
        self.speed = speed
        self._times: list[int] = []
        self._played: list[float] = []
        self._last: tuple[tuple[int, int], float, float] = ((0, 0), 0.0, 0.0)
        """The last state's chunk, row and rate."""

    @property
    def latest(self) -> int:
        return self._times[-1] if self._times else 0

    def note(self, time: int, state: Any, step: float) -> None:
        """Take an ExecutorState that plays a chunk with rows of `step` seconds, in time's order."""
        if (rate := _rate_in(state)) is None or time <= self.latest:
            return
        chunk, played = (state.stream_id, state.sequence), 0.0
        if self._times:
            (last_chunk, last_row, last_rate), seconds = self._last, to_seconds(time - self.latest)
            advance = (state.row - last_row) * step
            if chunk != last_chunk or not 0 < advance < math.inf:  # each chunk counts its own rows
                advance = (rate + last_rate) / 2 * seconds
            played = self._played[-1] + advance
        self._times.append(time)
        self._played.append(played)
        self._last = chunk, state.row, rate

    def after(self, stamp: int, seconds: float) -> tuple[int, float]:
        """Return when `seconds` of rows had been played since `stamp`, and the rate then."""
        times, played = self._times, self._played
        if not times:
            return stamp + round(1e9 * seconds / self.speed), self.speed
        index, rate = self._piece(bisect.bisect_right(times, stamp))
        wanted = played[index] + to_seconds(stamp - times[index]) * rate + seconds
        index, rate = self._piece(bisect.bisect_right(played, wanted))
        return times[index] + round(1e9 * (wanted - played[index]) / rate), rate

    def _piece(self, end: int) -> tuple[int, float]:
        """Return the state from which the piece before this one is measured, and its rate."""
        if not 0 < end < len(self._times):
            return max(end - 1, 0), self.speed
        seconds = to_seconds(self._times[end] - self._times[end - 1])
        return end - 1, (self._played[end] - self._played[end - 1]) / seconds


def _rate_in(state: Any) -> float | None:
    for pair in state.extras:
        with suppress(ValueError):
            if pair.key == RATE and 0 <= float(pair.value) <= 1 + 1e-6:
                return float(pair.value)
    return None
