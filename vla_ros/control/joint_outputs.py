"""Joint positions, as trajectories or as a stream."""

from collections.abc import Callable, Mapping

import numpy as np

from vla_ros.control.chunk import Space
from vla_ros.control.commands import PositionCommand, TrajectoryCommand
from vla_ros.control.motion import GRID, Limits, Motion, Wish
from vla_ros.control.output import Output
from vla_ros.control.playback import Blend, Playback, RowCurve
from vla_ros.core.executor_settings import ExecutorSettings
from vla_ros.core.observation import Array
from vla_ros.core.units import to_ns

_ARRIVED = 1e-4  # radians or metres
_STALL = to_ns(0.1)


class JointOutput(Output):
    """`lead` is how far ahead the plan is fixed, because the controller may already have it."""

    def __init__(
        self, names: tuple[str, ...], limits: Limits, settings: ExecutorSettings, lead: int
    ) -> None:
        super().__init__(names, [(Space.JOINT_POSITION, Space.GRIPPER)] * len(names))
        self._limits, self._lead, self._blend_time = limits, lead, settings.blend_time
        self._window = to_ns(settings.window)
        self.seam = 0.0
        """The largest gap between the last command and the chunk that took over from it."""
        self.reset(dict.fromkeys(names, 0.0), 0)

    def reset(self, measured: Mapping[str, float], now: int) -> None:
        self._motion = Motion(self._limits, np.array([measured[name] for name in self.names]), now)
        self._wish: Callable[[Array], Wish] | None = None
        self._goal, self._yielding = self._motion.positions[0], False
        self._due = now

    def play(self, playback: Playback, now: int) -> None:
        join = self._motion.join_time(now + self._lead)
        curve = RowCurve(playback.columns(self.names))
        command = self._motion.sample(join)
        self._wish = blend = Blend.joining(
            playback, curve, join, command, self._limits, self._blend_time
        )
        self._goal = np.clip(curve.rows[-1], self._limits.lower, self._limits.upper)
        self._due, self.seam = now, float(np.abs(blend.gap).max())

    def stop(self, now: int) -> None:
        self._wish, self._due, self._yielding = None, now, False

    def yield_to(self, measured: Mapping[str, float], now: int) -> None:
        """Bring the command back to where the arm is, so that it stops pushing."""
        where = np.array([measured.get(n, now_at) for n, now_at in self.command(now).items()])
        self._goal = np.clip(where, self._limits.lower, self._limits.upper)
        self._yielding = True

        def stay(times: Array) -> Wish:
            positions = np.tile(self._goal, (len(times), 1))
            return Wish(positions, np.zeros_like(positions), self._goal, self._goal)

        self._wish, self._due = stay, now

    def command(self, now: int) -> dict[str, float]:
        return dict(zip(self.names, self._motion.sample(now)[0].tolist(), strict=True))

    def is_moving(self, now: int) -> bool:
        return self._motion.end > now and bool(self._motion.velocities.any())

    def has_arrived(self, now: int) -> bool:
        position, velocity = self._motion.sample(now)
        return bool(np.abs([position - self._goal, velocity / 10]).max() < _ARRIVED)

    def _replan(self, now: int) -> bool:
        """Four times a window, so that only a stalled executor reaches the braking at its end."""
        if now < self._due:
            return False
        self.clamps += self._motion.forget(now)
        if self._yielding and self.has_arrived(now):
            self.stop(now)
        if self._wish:
            self._motion.follow(now + self._lead, self._window, self._wish)
        else:
            self._motion.stop(now + self._lead)
        self._due = now + self._window // 4
        return True


class TrajectoryOutput(JointOutput):
    """For joint_trajectory_controller."""

    def __init__(self, names: tuple[str, ...], limits: Limits, settings: ExecutorSettings) -> None:
        super().__init__(names, limits, settings, lead=to_ns(settings.command_delay))

    def update(self, now: int) -> TrajectoryCommand | None:
        if not self._replan(now):
            return None
        # The first waypoint has just passed, so the controller stays on this curve and does not
        # bridge to it from the measured state. A hold lasts a window, or it would end in the past.
        motion = self._motion
        count = max(len(motion.positions), self._window // GRID)
        kept = np.minimum(np.arange(count), len(motion.positions) - 1)
        return TrajectoryCommand(
            self.names, motion.origin, GRID, motion.positions[kept], motion.velocities[kept]
        )


class StreamOutput(JointOutput):
    """For forward_position_controller, which goes at once to whatever it is sent."""

    def __init__(self, names: tuple[str, ...], limits: Limits, settings: ExecutorSettings) -> None:
        self._longest_step = to_ns(1.5 / settings.command_rate)
        super().__init__(names, limits, settings, lead=0)

    def reset(self, measured: Mapping[str, float], now: int) -> None:
        super().reset(measured, now)
        self._sent_at = now

    def update(self, now: int) -> PositionCommand:
        self._skip_lateness(now)
        self._replan(now)
        self._sent_at = now
        return PositionCommand(self._motion.sample(now)[0])

    def play(self, playback: Playback, now: int) -> None:
        self._skip_lateness(now)
        super().play(playback, now)

    def command(self, now: int) -> dict[str, float]:
        return super().command(self._sent_at)

    def is_moving(self, now: int) -> bool:
        return super().is_moving(self._sent_at)

    def _skip_lateness(self, now: int) -> None:
        """The arm has waited for a late command, so the plan must wait too, or it would leap."""
        late = now - self._sent_at - self._longest_step
        if late > _STALL:  # long enough for the arm to have stopped
            self.clamps += self._motion.forget(self._sent_at)
            self._motion = Motion(self._limits, self._motion.sample(self._sent_at)[0], now)
            self._sent_at, self._due = now, now
        elif late > 0:
            self._motion.origin += late
            self._sent_at += late
