"""`velocity`: a stream of joint velocities, for a forward velocity controller."""

from collections.abc import Sequence

import numpy as np

from vla_ros.core.chunk import Space
from vla_ros.core.observation import Array
from vla_ros.executor.clock import Tick
from vla_ros.executor.joint_history import NOISE
from vla_ros.executor.outputs.output import OutputContext, OutputKind
from vla_ros.executor.outputs.velocity_stream import VelocityStream
from vla_ros.executor.playback import Playback
from vla_ros.robot.codecs.array import ArrayCommand
from vla_ros.robot.joints import joint_positions, require_limits

_REACTION_TIME = 0.1  # s that a state and a command are under way, beyond the state's age here
_SLOWEST_FOLLOWING = 0.25  # of its command; a slower joint falls ever further behind


class VelocityOutput(VelocityStream):
    """Position limits are kept by the joint states, so it stops when those cannot be right."""

    def __init__(self, context: OutputContext) -> None:
        joints = context.joints()
        require_limits(joints, context.robot.urdf)
        spaces = [(Space.JOINT_VELOCITY,)] * len(joints)
        limits = [joint.velocity for joint in joints], [joint.acceleration for joint in joints]
        super().__init__(context, spaces, *limits, components=1, joints=joints)
        self._units = self._group.units[:, None]
        self._anchor, self._shortfall = np.zeros((2, len(joints)))
        """Where each joint last followed to, and how far it has been commanded beyond that."""

    def start(self, tick: Tick, *, live: bool) -> None:
        super().start(tick, live=live)
        if live:
            self._group.note_start(np.full(len(self.names), np.nan))
        # The shortfall outlasts each pause, but not the FAULT that it has caused.
        if self._group.following_problem(self._anchor + self._shortfall):
            self._shortfall = np.zeros_like(self._shortfall)

    def observe(self, tick: Tick) -> None:
        was_ours = self._zeros_since is not None
        super().observe(tick)
        is_ours, measured = self._zeros_since is not None, self._group.measured
        direction = np.sign(self._shortfall)
        moved = (measured - self._anchor) * direction
        # At the end of a motion, even a small one counts. After it, others may move the joints.
        has_followed = was_ours & (moved > (NOISE * self._group.units if is_ours else 0))
        left = np.maximum(np.abs(self._shortfall) - moved / _SLOWEST_FOLLOWING, 0)
        self._shortfall = np.where(has_followed, left * direction, self._shortfall)
        self._anchor = np.where(has_followed | (not is_ours), measured, self._anchor)

    def controller_problem(self, tick: Tick) -> str | None:
        return super().controller_problem(tick) or self._joints_problem()

    def following_problem(self, tick: Tick) -> str | None:
        if not self.is_moving(tick) and not self._playback:
            return None
        expected = self._anchor + self._shortfall
        return self._group.jump_problem() or self._group.following_problem(expected)

    @property
    def _vector_names(self) -> Sequence[str]:
        return self.names

    def _wanted(self, playback: Playback, tick: Tick) -> Array:
        limits, measured = self._group.limits, self._group.measured
        # The speeds from which a joint still stops within its limits, downward and upward.
        room = np.maximum([measured - limits.lower, limits.upper - measured], 0)
        delayed = limits.acceleration * (_REACTION_TIME + tick.steady - self._feedback.measured_at)
        down, up = np.sqrt(delayed**2 + 2 * limits.acceleration * room) - delayed
        wanted = self._due_velocity(playback, tick)[:, 0]
        allowed = np.clip(wanted, -down, up)
        self.clamps.update(position=int((allowed != wanted).sum()))
        return allowed[:, None]

    def _integrate(self, seconds: float) -> None:
        if self._live:
            self._shortfall = self._shortfall + self._velocity[:, 0] * seconds

    def _command_for(self, velocity: Array, tick: Tick) -> ArrayCommand:
        return self._in_controller_order(velocity[:, 0])

    def _is_at_rest(self, tick: Tick) -> bool:
        return not self._feedback.problem and all(each.is_still for each in self._group.histories)


KIND = OutputKind(
    "velocity",
    VelocityOutput,
    "std_msgs/msg/Float64MultiArray",
    measures=joint_positions,
    uses_joint_limits=True,
    keeps_moving=True,
)
