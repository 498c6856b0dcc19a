"""`position`: a stream of joint positions, for a forward position controller."""

from vla_ros.core.observation import Array
from vla_ros.executor.clock import StreamTimer, Tick
from vla_ros.executor.motion import Motion
from vla_ros.executor.outputs.joint_output import JointOutput
from vla_ros.executor.outputs.output import Command, OutputContext, OutputKind
from vla_ros.robot.joints import joint_positions

_STALL = 0.1  # s without a message, in which the arm has come to rest


class PositionOutput(JointOutput):
    """The controller goes at once to whatever it is sent, so each message is one small step."""

    def __init__(self, context: OutputContext) -> None:
        super().__init__(context)
        self._sent_at, self._is_silent = 0, True

    def start(self, tick: Tick, *, live: bool) -> None:
        super().start(tick, live=live)
        self._timer, self._sent_at = StreamTimer(self._settings.command_rate, tick), tick.now

    def release(self, tick: Tick) -> None:
        super().release(tick)
        self._halt()

    def update(self, tick: Tick) -> Command | None:
        if self._released:
            return None
        advance = self._timer.advance(tick)
        if self._timer.pause > _STALL + 1 / self._settings.command_rate:
            self._halt()
        # The hold is repeated for drivers that need it, but not against another publisher.
        was_at_rest = not (self._joining or self._chunk or self.is_moving(tick))
        self._is_silent = was_at_rest and bool(self.controller.other_publishers)
        self._motion.origin += tick.now - self._sent_at - advance
        self._sent_at = tick.now
        if tick.now >= self._due:
            self._replan(tick, lead=0)
        if self._is_silent:
            return None
        self._note_command(position := self._position(tick))
        return self._command_for(position, tick)

    def is_displaced(self, tick: Tick) -> bool:
        return self._is_silent and self._group.has_been_moved

    def _command_for(self, position: Array, tick: Tick) -> Command:
        return self._in_controller_order(position)

    def _time(self, tick: Tick) -> int:
        return self._sent_at

    def _halt(self) -> None:
        """Go on from rest, at the position that was last sent."""
        self.clamps += self._motion.forget(self._sent_at)
        position = self._motion.sample(self._sent_at)[0]
        self._motion, self._due = Motion(self._group.limits, position, self._sent_at), 0


KIND = OutputKind(
    "position",
    PositionOutput,
    "std_msgs/msg/Float64MultiArray",
    measures=joint_positions,
    uses_joint_limits=True,
)
