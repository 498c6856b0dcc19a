"""A chunk's joint columns as the reference for a Motion."""

import dataclasses
import math

import numpy as np

from vla_ros.core.chunk import Space
from vla_ros.core.observation import Array
from vla_ros.executor.blend import Blend
from vla_ros.executor.joint_group import JointGroup
from vla_ros.executor.motion import GRID, Reference
from vla_ros.executor.path import Path, travel
from vla_ros.executor.playback import Playback
from vla_ros.executor.retiming import Demand

# A velocity fades to 0 between these fractions of `max_following_error`.
_FULL_SPEED_LAG, _STANDSTILL_LAG = 0.2, 0.4


class ChunkReference:
    """Position columns are blended into. Velocity columns are integrated by the Motion itself.

    A `command` is the position and the velocity of the joints, each [joints].
    """

    def __init__(
        self,
        playback: Playback,
        names: tuple[str, ...],
        group: JointGroup,
        command: tuple[Array, Array],
        now: int,
    ) -> None:
        self.playback, self._rows, self._limits = playback, playback.columns(names), group.limits
        self._by_velocity = by_velocity = np.equal(playback.spaces(names), Space.JOINT_VELOCITY)
        position, limits = command[0], group.limits
        continuous = np.isinf(limits.lower) & np.isinf(limits.upper)
        rows = np.where(by_velocity, position, self._rows)
        rows = _short_way(rows, playback.due_index(now), position, continuous)
        reach = limits.including(position)
        self._path = Path(np.clip(rows, reach.lower, reach.upper), playback.step)
        self._clipped = rows != self._path.rows
        self.goal = np.where(by_velocity, np.nan, self._path.rows[-1])
        """The last row; NaN for a velocity column."""
        bounds = names, limits.velocity, limits.acceleration, group.units
        self.demands = [Demand(self._path, *bounds, self._of_positions(command))]
        if by_velocity.any():
            velocities = np.where(by_velocity, self._rows, 0)
            self.demands.append(Demand(travel(velocities, playback.step, limits.velocity), *bounds))
        self.lag = np.zeros_like(position)
        """Command minus state, as a fraction of `max_following_error`. Its owner updates it."""

    def join(self, start: int, command: tuple[Array, Array], blend_time: float) -> float:
        """Begin to follow from the `command` at the plan time `start`. Returns the seam."""
        position, velocity = self._of_positions(command)
        position = np.where(self._by_velocity, self._path.rows[0], position)
        self._blend = Blend(
            self.playback, self._path, start, (position, velocity), self._limits, blend_time
        )
        return float(np.abs(self._blend.gap).max())

    def due_positions(self, now: int, position: Array) -> Array:
        """The row that is due, within the limits; `position` for a velocity column."""
        return np.where(self._by_velocity, position, self._blend.curve_at(np.array([now]))[0][0])

    def at(self, times: Array, now: int, pace: float) -> Reference:
        """Return the reference for a Motion. From `now`, the playback runs `pace` times as fast."""
        times = now + ((times - now) * pace).astype(np.int64)
        reference, by_velocity = self._blend(times), self._by_velocity
        rows, rates = self.playback.at(times - GRID // 2)  # within the step to each sample
        due = np.clip(rows, 0, len(self._rows) - 1).astype(int)
        reference = dataclasses.replace(
            reference, velocities=reference.velocities * pace, clipped=self._clipped[due]
        )
        if not by_velocity.any():
            return reference
        rates = np.where((rows >= 0) & (rows < len(self._rows)), rates * pace, 0)
        velocities = self._faded(self._rows[due] * rates[:, None])
        return dataclasses.replace(
            reference,
            positions=np.where(by_velocity, np.nan, reference.positions),
            velocities=np.where(by_velocity, velocities, reference.velocities),
            lowest=np.where(by_velocity, -np.inf, reference.lowest),
            highest=np.where(by_velocity, np.inf, reference.highest),
        )

    def _of_positions(self, command: tuple[Array, Array]) -> tuple[Array, Array]:
        return command[0], np.where(self._by_velocity, 0, command[1])

    def _faded(self, velocities: Array) -> Array:
        # The command must not run away from a joint that is blocked.
        lag = self.lag * np.sign(velocities)
        fade = np.clip((_STANDSTILL_LAG - lag) / (_STANDSTILL_LAG - _FULL_SPEED_LAG), 0, 1)
        return velocities * fade


def _short_way(rows: Array, due: int, command: Array, continuous: Array) -> Array:
    """Take out the whole turns of continuous joints, between rows and from the command."""
    if not continuous.any():
        return rows
    unwrapped = np.unwrap(np.remainder(rows, math.tau), axis=0)
    turns = np.round((command - unwrapped[due]) / math.tau)
    return np.where(continuous, unwrapped + turns * math.tau, rows)
