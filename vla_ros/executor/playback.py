"""A chunk being played: the one clock that says which row is due when, for all outputs."""

from collections.abc import Sequence

import numpy as np

from vla_ros.core.chunk import Chunk, Space
from vla_ros.core.observation import Array
from vla_ros.core.units import to_ns, to_seconds
from vla_ros.executor.clock import Tick
from vla_ros.executor.retiming import Binding, Demand, TimeLaw, retime


class Playback:
    """Maps plan time (ns) to a fractional row of the chunk.

    A rate of 1 is the speed of the training data. Three things lower it: `speed`, which is
    `speed_scale`; the limits, through `fit`; and a controller or a lagging arm, through `scale`.
    """

    def __init__(self, chunk: Chunk, tick: Tick, speed: float) -> None:
        self.chunk, self.speed, self.step = chunk, speed, to_seconds(chunk.step)
        self._origin, self._law = (chunk.start or tick.ros) - tick.offset, TimeLaw.steady(0, speed)
        self.scaling = 1.0
        """This is the slowest output's pace. Rows to come are timed as if it were 1."""
        self.delay, self._scaled_at = 0, tick.now
        """How far the scaling has held the playback back (ns)."""
        self.paused_for = 0.0
        """How long the scaling has been 0 without a break (s)."""

    def fit(self, demands: Sequence[Demand], now: int, lead: int, blend_time: float) -> None:
        """Slow down wherever a limit asks for it, from `lead` ns ahead."""
        place, join = self.row(now) * self.step, now + lead
        if not place and not self.chunk.start and Space.JOINT_VELOCITY in self.chunk.spaces:
            lead = 0  # it starts at the join, since no later row makes up for a skipped velocity
        elif place < 0:  # it starts later, and waits for that at the rate that it had
            begins = self._origin + self.delay + to_ns(float(self._law.times_of(np.zeros(1))[0]))
            place, join, lead = 0.0, max(join, begins), max(0, join - begins)
        self._origin, self._law = join - self.delay, TimeLaw.steady(place, self.speed)
        if demands:
            self._law = retime(demands, self.step, place, self.speed, to_seconds(lead), blend_time)

    def scale(self, scaling: float, now: int) -> float:
        """Call on every tick, with the scaling that holds from now on.

        Returns the seconds since the last call, less those that the scaling has held back.
        """
        elapsed = to_seconds(now - self._scaled_at)
        played = self.scaling * elapsed
        self.paused_for = 0.0 if self.scaling or scaling else self.paused_for + elapsed
        self.delay += round((1 - self.scaling) * (now - self._scaled_at))
        self.scaling, self._scaled_at = scaling, now
        return played

    def at(self, times: Array) -> tuple[Array, Array]:
        """Return the rows and the rates at these times, before `scaling`."""
        places, rates = self._law.at((times - self._origin - self.delay) / 1e9)
        return places / self.step, rates

    def row(self, time: int) -> float:
        return self._at_one(time)[0]

    def rate(self, now: int) -> float:
        """The rate at which it really plays."""
        return self._at_one(now)[1] * self.scaling

    def times_until(self, rows: Array, now: int) -> Array:
        """Return the nanoseconds until these rows are due, before `scaling`."""
        return self._law.times_of(rows * self.step) * 1e9 + (self._origin + self.delay - now)

    def binding(self, now: int) -> Binding | None:
        return self._law.binding(self.row(now) * self.step)

    def _at_one(self, time: int) -> tuple[float, float]:
        place, rate = self._law.at_one((time - self._origin - self.delay) / 1e9)
        return place / (self.step or 1), rate  # a chunk without a step is refused

    def is_over(self, time: int) -> bool:
        """The last row lasts a step, like the others."""
        return self.row(time) >= len(self.chunk.actions)

    def is_due(self, time: int) -> bool:
        return 0 <= self.row(time) < len(self.chunk.actions)

    def due_index(self, time: int) -> int:
        """The row that is due; before the start the first, and after the end the last."""
        return min(max(0, int(self.row(time))), len(self.chunk.actions) - 1)

    def columns(self, names: tuple[str, ...]) -> Array:
        """Return these columns of the chunk, as [rows, names]."""
        indices = [self.chunk.names.index(name) for name in names]
        return self.chunk.actions[:, indices].astype(np.float64)

    def spaces(self, names: tuple[str, ...]) -> list[Space]:
        return [self.chunk.spaces[self.chunk.names.index(name)] for name in names]

    def current(self, names: tuple[str, ...], time: int) -> Array:
        """Return these columns of the row that is due."""
        return self.columns(names)[self.due_index(time)]
