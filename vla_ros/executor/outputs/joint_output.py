"""What the outputs that command joint positions share: one limited Motion, and its checks."""

import functools
import logging
import math
from collections.abc import Iterator, Sequence

import numpy as np

from vla_ros.core.chunk import Space
from vla_ros.core.errors import listing
from vla_ros.core.observation import Array
from vla_ros.core.units import to_ns
from vla_ros.executor.clock import Tick
from vla_ros.executor.joint_reference import ChunkReference
from vla_ros.executor.motion import Motion
from vla_ros.executor.outputs.output import Output, OutputContext
from vla_ros.executor.playback import Playback
from vla_ros.executor.relief import Relief, plan_relief
from vla_ros.executor.retiming import Demand
from vla_ros.robot.joints import require_limits

_ARRIVED = 1e-4  # rad or m
_BEHIND = 0.1  # rad from the row that is due
# The playback slows down between these fractions of `max_following_error`, to this pace.
_FULL_PACE_LAG, _SLOWEST_LAG, _SLOWEST_PACE = 0.6, 0.9, 0.3
_LAG_SHOWN = 10.0  # s
_OLDEST_STATE = 0.1  # s; beyond this, a state's age counts as following error
_SPACES = (Space.JOINT_POSITION, Space.JOINT_VELOCITY, Space.GRIPPER)

logger = logging.getLogger(__name__)


class JointOutput(Output):
    """Plans a short way ahead, several times a `window`. Subclasses send the plan."""

    def __init__(self, context: OutputContext) -> None:
        joints = context.joints()
        require_limits(joints, context.robot.urdf)
        super().__init__(context, [_SPACES] * len(joints), joints)
        self.positioned_joints = joints
        self._window = to_ns(context.executor.window)
        self._joining: ChunkReference | None = None
        """A chunk that becomes `_chunk` with the next plan."""
        self._chunk: ChunkReference | None = None
        self._relief: Relief | None = None
        self._reset(np.zeros(len(joints)), 0)
        self._started_at, self._scaling = 0.0, 1.0
        """How fast the controller runs through the plan."""
        self._lag, self._lagging = 0.0, ("", -math.inf)
        """The largest following error, the joint that began to slow the playback, and when one
        last did. The name stays, so that the warning is logged once."""

    def start(self, tick: Tick, *, live: bool) -> None:
        super().start(tick, live=live)
        held = self._held_commands()
        self._reset(np.where(np.isnan(held), self._group.measured, held), tick.now)
        self._started_at = tick.steady
        if live:
            self._group.note_start(held)

    def demands(self, playback: Playback, tick: Tick) -> Sequence[Demand]:
        command = self._motion.sample(self._time(tick) + self.lead)
        self._joining = ChunkReference(playback, self.names, self._group, command, tick.now)
        return self._joining.demands

    def play(self, playback: Playback) -> None:
        self._due = 0

    def stop(self) -> None:
        self._joining, self._chunk, self._relief, self._due = None, None, None, 0

    def release(self, tick: Tick) -> None:
        self.stop()
        self._released = True
        self._group.forget_command()

    def relieve(self, tick: Tick, speed_scale: float) -> None:
        if self._released:
            return
        self._relief = plan_relief(
            self._group,
            self._settings,
            command=self._position(tick),
            commanded_range=self._commanded_range,
            since=self._started_at,
            speed_scale=speed_scale,
        )
        self._due = 0

    def observe(self, tick: Tick) -> None:
        super().observe(tick)
        self._lag = 0.0
        if self._chunk and self._live and not self._feedback.problem:
            errors = self._group.distances(self._position(tick), self._group.measured)
            self._lag = float(errors.max()) / self._settings.max_following_error
            if self._lag > _FULL_PACE_LAG:
                self._lagging = self._lagging[0] or self.names[errors.argmax()], tick.steady
        if tick.steady - self._lagging[1] > _LAG_SHOWN:
            self._lagging = "", -math.inf
        if self._relief and (moved := self._relief.moved_joints()):
            logger.warning(f"Backing off has stopped, because {listing(moved)} moved.")
            self.stop()

    def pace(self, tick: Tick) -> float:
        """An arm that only lags is waited for. One that is blocked still ends in a FAULT."""
        excess = min(max(self._lag - _FULL_PACE_LAG, 0) / (_SLOWEST_LAG - _FULL_PACE_LAG), 1)
        return 1 - excess * (1 - _SLOWEST_PACE)

    def warnings(self) -> Iterator[str]:
        yield from super().warnings()
        if name := self._lagging[0]:
            yield (
                f"{name} lags so far behind its command that the playback slows down. If that is "
                "usual for this robot, raise `max_following_error`."
            )

    def command(self, tick: Tick) -> dict[str, float]:
        return dict(zip(self.names, self._position(tick).tolist(), strict=True))

    def progress(self, tick: Tick) -> Array:
        return self._position(tick) / self._group.units

    def is_moving(self, tick: Tick) -> bool:
        return bool(self._relief) or self._motion.is_moving(self._time(tick))

    def has_arrived(self, tick: Tick) -> bool:
        position, velocity = self._motion.sample(self._time(tick))
        reach = self._group.limits.including(position)
        goal = self._relief.goal if self._relief else self._chunk.goal if self._chunk else position
        errors = np.nan_to_num(np.clip(goal, reach.lower, reach.upper) - position)
        return not self._joining and bool(np.abs([errors, velocity / 10]).max() < _ARRIVED)

    def is_behind(self, tick: Tick) -> bool:
        if not self._chunk:
            return self._joining is not None  # it has not begun to follow
        position = self._position(tick)
        due = self._chunk.due_positions(tick.now, position)
        return bool(self._group.distances(due, position).max() > _BEHIND)

    def target_problem(self, playback: Playback, tick: Tick) -> str | None:
        rows = playback.columns(self.names)[: playback.due_index(tick.now) + 1]
        by_velocity = np.equal(playback.spaces(self.names), Space.JOINT_VELOCITY)
        return self._group.target_problem(np.where(by_velocity, self._group.measured, rows))

    def controller_problem(self, tick: Tick) -> str | None:
        return super().controller_problem(tick) or self._joints_problem()

    def following_problem(self, tick: Tick) -> str | None:
        """The state is compared with the command of its own time, within reason."""
        age = max(0.0, tick.steady - self._feedback.measured_at)
        then = self._time(tick) - to_ns(min(age, _OLDEST_STATE) * self._scaling)
        problem = self._group.following_problem(self._motion.sample(then)[0])
        if problem and age > _OLDEST_STATE:
            return f"No joint state has come for {age:.2f} s. In the last one, {problem}"
        return problem

    def _time(self, tick: Tick) -> int:
        """The time in the Motion that the controller has reached."""
        return tick.now

    def _position(self, tick: Tick) -> Array:
        return self._motion.sample(self._time(tick))[0]

    def _reset(self, position: Array, now: int) -> None:
        self._motion = Motion(self._group.limits, position, now)
        self._commanded_range = position, position
        self._joining = self._chunk = self._relief = None
        self._released, self._due = False, 0

    def _note_command(self, position: Array) -> None:
        """Call with each position that the controller is known to have."""
        lowest, highest = self._commanded_range
        self._commanded_range = np.minimum(lowest, position), np.maximum(highest, position)
        if self._live:
            self._group.note_command(position)

    def _replan(self, tick: Tick, lead: int) -> None:
        """Plan a window from `lead` ns ahead. Up to there, the controller may have the old plan.

        The next plan is due after a quarter of the window, so only an executor that has stalled
        or died reaches the braking at its end.
        """
        now = tick.now
        self.clamps += self._motion.forget(now)
        if self._joining:
            start = self._motion.join_time(now + lead)
            self._chunk, self._joining = self._joining, None
            self.seam = self._chunk.join(
                start, self._motion.sample(start), self._settings.blend_time
            )
        if self._relief and self.has_arrived(tick):
            self._relief = None
        if self._chunk and self._live:
            lag = self._group.differences(self._position(tick), self._group.measured)
            self._chunk.lag = lag / self._settings.max_following_error
        if self._relief:
            self._motion.follow(now + lead, self._window, self._relief)
        elif self._chunk and self._chunk.playback.scaling:  # or it would brake, and then go back
            pace = min(self._chunk.playback.scaling / self._scaling, 1.0) if self._live else 1.0
            reference = functools.partial(self._chunk.at, now=now, pace=pace)
            self._motion.follow(now + lead, self._window, reference)
        else:
            self._motion.stop(now + lead)
        self._due = now + self._window // 4
