"""A joint trajectory that keeps within limits whatever it is asked to follow.

It is a run of samples with constant acceleration between them. A controller's cubic interpolation
reproduces that exactly, so the limits hold between waypoints too. It always ends at rest.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from vla_ros.core.observation import Array
from vla_ros.core.units import to_ns

DT = 0.01
GRID = to_ns(DT)
HISTORY = 130 * GRID
"""How much of the past a Motion keeps (ns), for a controller whose clock is behind."""
CLAMPS = ("position", "velocity", "acceleration")

_GAIN = 20.0  # per second, on what remains of a position error
_SLACK = 1e-9


@dataclass(frozen=True, eq=False)
class Limits:
    """One value per joint. Position limits may be infinite."""

    lower: Array
    upper: Array
    velocity: Array
    acceleration: Array

    def including(self, position: Array) -> "Limits":
        """Widen them as far as needed, so that a joint that stands outside is not pulled in."""
        return replace(
            self, lower=np.minimum(self.lower, position), upper=np.maximum(self.upper, position)
        )


@dataclass(frozen=True, eq=False)
class Reference:
    """What a Motion should follow."""

    positions: Array
    """The positions [samples, joints] are NaN for a joint that follows only its velocity."""
    velocities: Array
    """The velocities are [samples, joints]."""
    lowest: Array
    highest: Array
    """These two [joints] are the furthest that the reference will ever go each way."""
    max_speed: Array
    """These speeds [joints] are at most the velocity limits."""
    clipped: Array | bool = False
    """This mask [samples, joints] is true where a position limit has already changed it."""


class Motion:
    """Samples are `GRID` apart. Times are nanoseconds of plan time."""

    def __init__(self, limits: Limits, position: Array, now: int) -> None:
        self.limits = limits
        self.origin = now - HISTORY
        """The time of the first sample."""
        self.positions = np.array([position], np.float64)
        self.velocities = np.zeros_like(self.positions)
        self._clamped = np.zeros((1, len(CLAMPS)), int)
        self._moving_samples = 0
        """The number of samples up to and including the last that has a velocity."""

    @property
    def end(self) -> int:
        """From this time on it is at rest."""
        return self.origin + self._moving_samples * GRID

    def is_moving(self, time: int) -> bool:
        """Whether any motion is still to come after `time`."""
        return self._moving_samples > 0 and self.end > time

    def sample(self, time: int) -> tuple[Array, Array]:
        """Return the position and the velocity, each [joints]."""
        index, rest = divmod(max(0, time - self.origin), GRID)
        if index >= len(self.positions) - 1:
            return self.positions[-1], self.velocities[-1]
        if not rest:
            return self.positions[index], self.velocities[index]
        first, second = self.velocities[index], self.velocities[index + 1]
        velocity = first + (second - first) * rest / GRID
        return self.positions[index] + (first + velocity) / 2 * rest / 1e9, velocity

    def waypoints(self, earliest: int, latest: int) -> tuple[int, Array, Array]:
        """Return the start time, positions and velocities that cover this span and the stop."""
        first = max(0, earliest - self.origin) // GRID
        last = max(len(self.positions) - 1, (self.join_time(latest) - self.origin) // GRID)
        kept = np.minimum(np.arange(first, last + 1), len(self.positions) - 1)
        return self.origin + first * GRID, self.positions[kept], self.velocities[kept]

    def forget(self, now: int) -> Counter[str]:
        """Drop what is older than `HISTORY`. Returns the clamps since the last call."""
        passed = max(0, now - self.origin) // GRID + 1
        counts = self._clamped[:passed].sum(axis=0)
        self._clamped[:passed] = 0
        dropped = max(0, now - HISTORY - self.origin) // GRID
        first = min(dropped, len(self.positions) - 1)
        self.origin += dropped * GRID
        self.positions, self.velocities = self.positions[first:], self.velocities[first:]
        self._clamped = self._clamped[first:]
        self._moving_samples = max(0, self._moving_samples - first)
        return Counter(dict(zip(CLAMPS, map(int, counts), strict=True)))

    def join_time(self, earliest: int) -> int:
        """The first sample time from `earliest` on."""
        return self.origin + max(0, -((self.origin - earliest) // GRID)) * GRID

    def follow(
        self, earliest: int, window: int, reference_at: Callable[[Array], Reference]
    ) -> None:
        """Keep all up to `earliest`, follow the reference for `window`, and then brake."""
        join = self._cut(earliest)
        reference = reference_at(join + GRID * np.arange(1, max(1, window // GRID) + 1))
        self._append(*_track(self.limits, self.positions[-1], self.velocities[-1], reference))
        self._brake()

    def stop(self, earliest: int) -> None:
        """Keep all up to `earliest`, and then brake."""
        self._cut(earliest)
        self._brake()

    def _cut(self, earliest: int) -> int:
        join = self.join_time(earliest)
        kept = np.minimum(np.arange((join - self.origin) // GRID + 1), len(self.positions) - 1)
        padding = np.arange(len(kept)) != kept
        self.positions, self.velocities = self.positions[kept], self.velocities[kept]
        self._clamped = np.where(padding[:, None], 0, self._clamped[kept])
        return join

    def _brake(self) -> None:
        start = self.velocities[-1]
        slowing = self.limits.acceleration * DT
        steps = np.arange(1, math.ceil((np.abs(start) / slowing).max()) + 2)[:, None]
        velocities = np.sign(start) * np.maximum(np.abs(start) - steps * slowing, 0)
        self._append(velocities, np.zeros((len(steps), len(CLAMPS)), int))
        moving = np.flatnonzero(self.velocities.any(axis=1))
        self._moving_samples = int(moving[-1]) + 1 if moving.size else 0

    def _append(self, velocities: Array, clamped: Array) -> None:
        before = np.vstack([self.velocities[-1], velocities[:-1]])
        positions = self.positions[-1] + np.cumsum((before + velocities) * DT / 2, axis=0)
        self.positions = np.vstack([self.positions, positions])
        self.velocities = np.vstack([self.velocities, velocities])
        self._clamped = np.vstack([self._clamped, clamped])


def _track(
    limits: Limits, position: Array, velocity: Array, reference: Reference
) -> tuple[Array, Array]:
    """The velocity of each next sample, and how many joints each kind of limit held back."""
    by_position = ~np.isnan(reference.positions[0])
    targets = np.where(by_position, reference.positions, position)
    reach = limits.including(position)
    outside = (targets < reach.lower - _SLACK) | (targets > reach.upper + _SLACK)
    targets = np.clip(targets, reach.lower, reach.upper)
    feedforward = np.where(outside, 0, reference.velocities)
    # Stopping short of the reference's own extremes keeps the arm from overshooting its last row.
    ceiling = np.minimum(reference.highest, limits.upper)
    floor = np.maximum(reference.lowest, limits.lower)
    bounds = np.stack([floor, ceiling, reference.max_speed, limits.acceleration], axis=1)
    courses = np.stack([np.where(by_position, targets, np.nan).T, feedforward.T], axis=2)
    joints = position.tolist(), velocity.tolist(), courses.tolist(), bounds.tolist()
    wanted, allowed, velocities = np.array([_track_joint(*j) for j in zip(*joints, strict=True)]).T
    held_back = (
        outside | reference.clipped | (~by_position & (np.abs(wanted - feedforward) > _SLACK)),
        np.abs(wanted - allowed) > _SLACK,
        np.abs(allowed - velocities) > _SLACK,
    )
    return velocities, np.stack([each.sum(axis=1) for each in held_back], axis=1)


def _track_joint(
    position: float, velocity: float, course: list[list[float]], bounds: list[float]
) -> list[tuple[float, float, float]]:
    """Return each sample's velocity: as wanted, within the speed limit, and within all limits.

    `course` has each sample's target, which may be NaN, and its velocity. Each step depends on the
    last, so plain floats are several times as fast here as arrays of a few joints.
    """
    floor, ceiling, max_speed, acceleration = bounds
    change, samples = acceleration * DT, []

    def fastest(room: float) -> float:
        """The speed from which braking, step by step, still ends within `room`."""
        return math.sqrt(change * change + 2 * acceleration * room) - change if room > 0 else 0.0

    for target, wanted in course:
        coasted = position + velocity * DT / 2
        error = target - coasted - wanted * DT / 2
        if (size := abs(error)) > 0:
            wanted += math.copysign(min(_GAIN * size, math.sqrt(acceleration * size)), error)
        room = ceiling - coasted if wanted > 0 else coasted - floor
        wanted = math.copysign(min(abs(wanted), fastest(room)), wanted)
        allowed = min(max(wanted, -max_speed), max_speed)
        # Last, so that nothing overrides it. Each earlier step left room to brake at this rate.
        velocity = min(max(allowed, velocity - change), velocity + change)
        position = coasted + velocity * DT / 2
        samples.append((wanted, allowed, velocity))
    return samples
