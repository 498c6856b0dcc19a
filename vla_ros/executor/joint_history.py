"""What one joint's readings have done lately, and what it was last commanded."""

import math

from vla_ros.robot.joints import Joint

STILL_TIME = 0.3
"""How long something must stay in place to count as still (s)."""
NOISE = 0.02
"""A change that is no motion, in multiples of `Joint.unit`."""

_FASTEST = 3.0  # rad/s that a true reading may change by, beyond `max_state_jump`
_USUAL_GAP = 0.1  # s between two readings
_BURST = 0.15  # s after a gap, in which the readings may still catch up
_OUTAGE = 0.5  # s without a reading, after which the joint may be anywhere


class JointHistory:
    """Times are seconds on the steady clock."""

    def __init__(self) -> None:
        self.position = 0.0
        """The newest reading. A continuous joint's wraps since our first command are undone."""
        self.jump = 0.0
        """The sum of the reading's jumps, which is 0 again once it has jumped back."""
        self.jumped_at = -math.inf
        """When the reading last changed by more than a joint can move."""
        self._reading = self._rest_position = 0.0
        self._measured_at = self._read_at = self._moved_at = -math.inf
        self._gap, self._gap_ended_at = 0.0, -math.inf
        self._turns, self._has_left_zero = 0, False
        self.last_command: float | None = None
        """The position that its controller was last sent."""
        self._expected: tuple[float, float] | None = None

    @property
    def has_reading(self) -> bool:
        return self._read_at > -math.inf

    @property
    def is_still(self) -> bool:
        return self._measured_at - self._moved_at >= STILL_TIME

    def note_reading(
        self, joint: Joint, reading: float, measured_at: float, steady: float, max_jump: float
    ) -> None:
        """Call on every tick. `max_jump` is `max_state_jump`."""
        gap = max(measured_at - self._measured_at, steady - self._read_at)
        # After a gap, readings come in a burst, or one topic's after another's.
        if gap >= self._gap or steady - self._gap_ended_at > _BURST:
            self._gap, self._gap_ended_at = gap, steady
        slack, change = max_jump or math.inf, reading - self._reading
        usual = (slack + _FASTEST * min(self._gap, _USUAL_GAP)) * joint.unit
        if joint.kind == "continuous" and abs(math.remainder(change, math.tau)) <= min(usual, 1):
            self._turns -= round(change / math.tau)
            change = math.remainder(change, math.tau)
        # Without a command of ours, nothing says that another turn is the controller's.
        if self._expected is None:
            self._turns = 0
        self.position = reading + self._turns * math.tau
        if abs(change) > usual:
            self.jumped_at = steady
        if gap > _OUTAGE:
            self._moved_at = measured_at
        is_jump = abs(change) > (slack + _FASTEST * min(self._gap, _OUTAGE)) * joint.unit
        # Many drivers publish 0 until they have heard from the motor.
        if (is_jump and gap <= _OUTAGE and self._has_left_zero) or (
            self.jump and abs(change) > usual
        ):
            self.jump += change
            if abs(self.jump) <= max_jump * joint.unit:
                self.jump = 0.0
        if abs(self.position - self._rest_position) > NOISE * joint.unit:
            self._rest_position, self._moved_at = self.position, measured_at
        self._has_left_zero |= reading != 0
        self._reading, self._measured_at, self._read_at = reading, measured_at, steady

    def note_command(self, command: float, *, sent: bool) -> None:
        """From now on, the joint should stay between where it is and `command`."""
        self.last_command, self._has_left_zero = command if sent else None, True
        self._expected = min(command, self.position), max(command, self.position)

    def forget_command(self) -> None:
        self.last_command = self._expected = None

    def has_been_moved(self, joint: Joint) -> bool:
        """Whether it has gone anywhere since its last command, other than toward that command."""
        if not self._expected:
            return False
        (low, high), noise = self._expected, NOISE * joint.unit
        return not low - noise <= self.position <= high + noise
