"""The transition from the last command onto a chunk's curve."""

import numpy as np

from vla_ros.core.observation import Array
from vla_ros.executor.motion import Limits, Reference
from vla_ros.executor.path import Path, hermite
from vla_ros.executor.playback import Playback
from vla_ros.executor.retiming import travel_seconds


class Blend:
    """The curve plus an offset that starts as the gap to the last command, and fades away.

    The gap in velocity goes quickly. The gap in position is travel, so the speed scale slows it.
    Each takes equally long for all joints, so that the path is straight.
    """

    def __init__(
        self,
        playback: Playback,
        path: Path,
        start: int,
        command: tuple[Array, Array],
        limits: Limits,
        min_seconds: float,
    ) -> None:
        """`command` is the position and velocity at the time `start`."""
        position, velocity = command
        self._playback, self._path, self._start = playback, path, start - playback.delay
        self._max_speed = limits.velocity * playback.speed
        positions, velocities = self.curve_at(np.array([start]))
        self.gap = position - positions[0]
        velocity_gap = velocity - np.clip(velocities[0], -self._max_speed, self._max_speed)
        self._matching = max(min_seconds / 2, *np.abs(velocity_gap / limits.acceleration))
        left = self.gap + velocity_gap * self._matching / 2
        needed = travel_seconds(left, limits.velocity, limits.acceleration)
        self._seconds = max(min_seconds, self._matching, needed / playback.speed)
        # Velocity that already closes the gap is kept, or frequent chunks would each start anew.
        most = -1.5 * left / self._seconds
        self._closing = np.clip(velocity_gap, np.minimum(most, 0), np.maximum(most, 0))
        self._surplus = velocity_gap - self._closing
        self._drift = self._surplus * self._matching / 2
        # The offset must not lead anywhere that neither the arm nor the chunk was going.
        due = playback.due_index(start)
        braked = position + velocity * np.abs(velocity) / (2 * limits.acceleration)
        reach = np.vstack([path.rows[due:], positions, position, braked])
        self._reach = reach.min(axis=0), reach.max(axis=0)

    def curve_at(self, times: Array) -> tuple[Array, Array]:
        """Return the path's positions and velocities, each [times, joints]."""
        rows, rates = self._playback.at(times)
        positions, slopes = self._path.at(rows)
        return positions, slopes * rates[:, None]

    def __call__(self, times: Array) -> Reference:
        positions, velocities = self.curve_at(times)
        elapsed = ((times - self._playback.delay - self._start) / 1e9)[:, None]
        drift, nothing = self._drift, np.zeros_like(self.gap)
        offsets, fading = hermite(
            np.minimum(elapsed / self._seconds, 1),
            self.gap + drift,
            self._closing * self._seconds,
            nothing,
            nothing,
        )
        unmatched = np.maximum(1 - elapsed / self._matching, 0)
        positions = positions + offsets - drift * unmatched**2
        velocities = velocities + fading / self._seconds + self._surplus * unmatched
        rows = self._path.rows
        next_row = int(np.clip(np.ceil(self._playback.row(times[0])), 0, len(rows) - 1))
        to_come = np.clip(np.vstack([positions, rows[next_row:]]), *self._reach)
        lowest, highest = to_come.min(axis=0), to_come.max(axis=0)
        return Reference(positions, velocities, lowest, highest, self._max_speed)
