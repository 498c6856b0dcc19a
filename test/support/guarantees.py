"""Checks the guarantees of docs/controllers.md on what a controller was asked to do.

It imports nothing from vla_ros, and goes by the true state of the world and the documented numbers.
"""

import numpy as np

SLACK = 1e-6
STOPPING = 0.2 + 0.03 + 0.03 + 0.02  # `window`, `command_delay`, the clock's offset, two ticks
START_DISTANCE, RELIEF_SPEED = 1.0, 0.2


class Checker:
    """Feed it the user's actions as they happen, and one sample per tick. Times are seconds."""

    def __init__(self, position, limits, *, is_stream):
        self.lower, self.upper, self.velocity, self.acceleration = limits
        self._is_stream, self._last = is_stream, (None, np.array(position), np.zeros(len(position)))
        self._allowed, self._revoked_at, self._faulted_at = False, -np.inf, -np.inf
        self._scales, self._was_blocked = [(-np.inf, 1.0)], np.zeros(len(position), bool)
        self._reach = self._last[1], self._last[1]
        self._free_at = self._unheard_at = -np.inf
        self.enabled, self.implausible = False, set()

    def offered(self, sequence, rows, reading):
        """A chunk of positions that starts now, or None for velocities, which may lead anywhere."""
        if rows is None:
            rows = np.array([reading, reading - np.inf, reading + np.inf])
        if np.abs(rows[0] - reading).max() > START_DISTANCE + SLACK:
            self.implausible.add(sequence)
        elif self.enabled:
            _, position, speed = self._last
            speed = np.abs(speed) + self.acceleration * STOPPING * self._allowed
            coast = speed * STOPPING + speed**2 / (2 * self.acceleration)
            span = np.vstack([rows, position - coast, position + coast])
            if self._allowed:
                span = np.vstack([span, *self._reach])
            self._allowed, self._reach = True, (span.min(axis=0), span.max(axis=0))

    def revoked(self, time):
        """The chunk was cancelled or has ended, or the executor was disabled or faulted."""
        if self._allowed:
            self._allowed, self._revoked_at = False, time

    def speed_scale_set(self, time, scale):
        self._scales.append((time, scale))

    def controller_restarted(self, position):
        self._last = (None, np.array(position), np.zeros(len(position)))

    def sample(self, time, command, true_position, blocked, *, faulted, playing):
        """`playing` is the sequence number that the executor says it plays, or None."""
        assert playing not in self.implausible, "it plays a chunk that it must refuse"
        (then, before, last_velocity), self._was_blocked = self._last, self._was_blocked | blocked
        self._faulted_at = time if faulted else self._faulted_at
        if then is None:
            self._last = (time, command, last_velocity)
            return
        change = command - before
        if self._is_stream and not self._allowed and np.allclose(command, true_position):
            change = np.where(
                self._was_blocked, 0, change
            )  # it stops pushing when it takes command
        # A stream's message that comes late may make up half a tick.
        seconds = 0.015 if self._is_stream and not last_velocity.any() else time - then
        velocity = change / seconds
        self._last = (time, command, velocity)
        speed, speeding_up = np.abs(velocity), np.abs(velocity) > np.abs(last_velocity) + SLACK

        assert speed.max() <= self.velocity + SLACK, "2: a step"
        if not self._is_stream:
            most = self.acceleration * 0.01 + SLACK
            assert np.abs(velocity - last_velocity).max() <= most, "2: a step in velocity"
        scale = self._largest_scale_since(time - STOPPING)
        if not self._is_stream or last_velocity.any():
            assert not (speeding_up & (speed > scale * self.velocity + SLACK)).any(), "2: too fast"

        outward = ((command > self.upper + SLACK) & (change > SLACK)) | (
            (command < self.lower - SLACK) & (change < -SLACK)
        )
        assert not outward.any(), "3: a joint moves further outside its limits"
        if self._allowed:
            is_within = (self._reach[0] - 1e-3 <= command) & (command <= self._reach[1] + 1e-3)
            assert (is_within | ~speeding_up).all(), "3: a joint goes where no chunk has asked"
        elif time > self._revoked_at + STOPPING:
            is_braking = ~speeding_up & (velocity * last_velocity >= 0)
            is_relief = (
                self._was_blocked
                & (time <= self._faulted_at + STOPPING)
                & (speed <= RELIEF_SPEED * self._largest_scale_since(-np.inf) + SLACK)
                & (change * (true_position - before) >= 0)
            )
            may_brake = time < self._revoked_at + STOPPING + self.velocity / self.acceleration
            is_innocent = (speed < SLACK) | (is_braking & may_brake) | is_relief
            assert is_innocent.all(), "1: motion without a command"

    def sending(self, time, *, sent, taken_over):
        if not taken_over:
            self._free_at = time
        assert not sent or time < self._free_at + 0.025, "it commands a robot that a person has"

    def velocity_latched(self, time, velocity, *, is_heard, is_guarded):
        """`velocity` is the last that the controller got, which it keeps."""
        if not is_heard:
            self._unheard_at = time
        if velocity.any():
            assert is_guarded, "a killed executor would leave the robot moving"
            deadline = self._revoked_at + STOPPING + self.velocity / self.acceleration
            if self._unheard_at >= self._revoked_at:
                deadline = self._unheard_at + 0.025
            assert self._allowed or time < deadline, "the controller has not been sent its zero"

    def _largest_scale_since(self, time):
        first = max(index for index, (set_at, _) in enumerate(self._scales) if set_at <= time)
        return max(scale for _, scale in self._scales[first:])


class GripperChecker:
    """A gripper that someone else has moved is sent nothing until a chunk plays."""

    def __init__(self):
        self._is_ours = False

    def moved_by_someone(self):
        self._is_ours = False

    def sample(self, sent, asked, *, is_playing):
        assert asked in (None, sent), "a gripper is sent elsewhere than the executor reports"
        self._is_ours |= is_playing
        assert sent is None or self._is_ours, "a gripper moves without a command"
