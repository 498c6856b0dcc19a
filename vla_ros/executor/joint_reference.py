"""A chunk's joint columns as the reference for a Motion."""

import dataclasses

import numpy as np

from vla_ros.core.chunk import Space
from vla_ros.core.observation import Array
from vla_ros.executor.blend import Blend
from vla_ros.executor.joint_group import JointGroup
from vla_ros.executor.motion import Reference
from vla_ros.executor.playback import Playback

# A velocity fades to 0 between these fractions of `max_following_error`.
_FULL_SPEED_LAG, _STANDSTILL_LAG = 0.2, 0.4


class ChunkReference:
    """Position columns are blended into. Velocity columns are integrated by the Motion itself.

    A velocity has no target to catch up with, so motion that a limit held back is not made up.
    """

    def __init__(
        self,
        playback: Playback,
        names: tuple[str, ...],
        start: int,
        command: tuple[Array, Array],
        group: JointGroup,
        blend_time: float,
    ) -> None:
        """`command` is the position and velocity at the plan time `start`."""
        (position, velocity), self._rows = command, playback.columns(names)
        self._playback = playback
        self._by_velocity = by_velocity = np.equal(playback.spaces(names), Space.JOINT_VELOCITY)
        rows, velocity = (
            np.where(by_velocity, position, self._rows),
            np.where(by_velocity, 0, velocity),
        )
        self._blend = Blend(playback, rows, start, (position, velocity), group.limits, blend_time)
        self.goal = np.where(by_velocity, np.nan, self._blend.goal)
        """The last row; NaN for a velocity column."""
        self.seam = float(np.abs(self._blend.gap).max())
        self.lag = np.zeros_like(position)
        """Command minus state, as a fraction of `max_following_error`. Its owner updates it."""

    def due_positions(self, now: int, position: Array) -> Array:
        """The row that is due, within the limits; `position` for a velocity column."""
        return np.where(self._by_velocity, position, self._blend.curve_at(np.array([now]))[0][0])

    def __call__(self, times: Array) -> Reference:
        reference, by_velocity = self._blend(times), self._by_velocity
        if not by_velocity.any():
            return reference
        return dataclasses.replace(
            reference,
            positions=np.where(by_velocity, np.nan, reference.positions),
            velocities=np.where(by_velocity, self._velocities(times), reference.velocities),
            lowest=np.where(by_velocity, -np.inf, reference.lowest),
            highest=np.where(by_velocity, np.inf, reference.highest),
        )

    def _velocities(self, times: Array) -> Array:
        rows, count = self._playback.rows(times), len(self._rows)
        is_due = (rows >= 0) & (rows < count)
        velocities = np.where(
            is_due[:, None], self._rows[np.clip(rows, 0, count - 1).astype(int)], 0
        )
        # The command must not run away from a joint that is blocked.
        lag = self.lag * np.sign(velocities)
        fade = np.clip((_STANDSTILL_LAG - lag) / (_STANDSTILL_LAG - _FULL_SPEED_LAG), 0, 1)
        return velocities * fade * self._playback.speed
