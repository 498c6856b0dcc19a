"""The state machine that plays chunks on outputs, and decides when the arm must stop."""

import logging
from collections import Counter
from collections.abc import Callable

from vla_ros.core.chunk import Chunk
from vla_ros.core.errors import SettingsError
from vla_ros.core.report import DRY_RUN, SLOWED, SLOWED_BY, TAKEN_OVER, ExecutorReport, Mode
from vla_ros.core.units import to_ns
from vla_ros.executor.admission import Admission, check_targets, check_time
from vla_ros.executor.clock import Clock, ClockReading
from vla_ros.executor.feedback import Feedback
from vla_ros.executor.motion import CLAMPS
from vla_ros.executor.output_group import OutputGroup
from vla_ros.executor.outputs.output import Command
from vla_ros.executor.playback import Playback
from vla_ros.executor.preview import Preview
from vla_ros.executor.slowdown import Slowdown
from vla_ros.executor.state import AFTER_BRAKING, State
from vla_ros.executor.validation import limited_joints
from vla_ros.robot.joints import limit_sources
from vla_ros.robot.robot import Robot
from vla_ros.settings.executor import ExecutorSettings

_HARMLESS_STEPS = (-0.01, 1.0)  # s; the arm stops for these too, but needs no enabling
_STANDBY_PATIENCE = to_ns(1.0)  # how long before taking command a chunk may have been observed
_LONGEST_SETTLING = 1.0  # s that a stop waits for the robot to be seen at rest
_LONGEST_PAUSE = 10.0  # s of a controller's pause, after which a chunk's observation is too old
_SLOWDOWN_SHOWN = 10.0  # s after a motion for which the limit that slowed it is a warning

logger = logging.getLogger(__name__)


class Executor:
    """See state.py for the states. Each call that can cause motion first checks all feedback."""

    def __init__(
        self,
        settings: ExecutorSettings,
        robot: Robot,
        feedback: Feedback,
        read_clock: Callable[[], ClockReading],
    ) -> None:
        self.settings, self.feedback, self._clock = settings, feedback, Clock(read_clock)
        # New limits wait for the next enabling, since a moving arm must brake within the old ones.
        self.outputs = self._next_outputs = self._build(robot)
        self._earlier_clamps: Counter[str] = Counter()
        self._description_problem: str | None = None
        self.state, self.reason = State.DISABLED, "Call ~/enable to allow motion."
        self.speed_scale, self.dry_run = settings.speed_scale, settings.dry_run
        self._live = False
        """Whether commands are sent. It follows `dry_run` each time that it takes command."""
        self._admission, self.tick = Admission(), self._clock.tick()
        self._playback: Playback | None = None
        self._queued: Playback | None = None
        self._observed_after = 0
        """The arm may have been moved since an observation before this plan time."""
        self._rested_at: float | None = None
        self._moved_at = self.tick.steady
        self._is_pose = False
        self.completed: Playback | None = None
        """What has just been played to its end."""
        self.slowdown, self._slowed_stream = Slowdown(), 0
        """What the limits have cost the stream that was played last."""
        self.is_blocked = False
        """Whether the FAULT is that the robot did not follow its commands, as in a collision."""
        for history in feedback.histories.values():
            history.jump = 0.0
        if self.dry_run:
            logger.warning(DRY_RUN)

    @property
    def warnings(self) -> list[str]:
        """What is amiss with the settings or the robot, short of a fault."""
        is_recent = self.tick.steady - self._moved_at < _SLOWDOWN_SHOWN
        own = [self._description_problem, self.slowdown.cause if is_recent else None]
        return [*filter(None, own), *self.outputs.warnings()]

    @property
    def rate(self) -> float:
        """How fast a chunk is being played. 1 is the speed of the training data."""
        return self._playback.rate(self.tick.now) if self._playback else 0.0

    @property
    def last_refusal(self) -> str | None:
        return self._admission.last_refusal

    @property
    def override(self) -> str | None:
        """Why a person keeps the executor from moving the arm."""
        if self.feedback.taken_over:
            return "A person has taken over."
        return "The dead-man switch is released." if self.feedback.deadman_released else None

    @property
    def waiting_for(self) -> str | None:
        """What keeps an enabled executor from taking command."""
        return self.reason if self.state is State.STANDBY else None

    @property
    def has_stopped(self) -> bool:
        """Whether our motion has ended, so that another node may begin its own."""
        if self.state_key()[1]:
            return False
        return not self.owed_zeros() or self.tick.steady - self._moved_at > _LONGEST_SETTLING

    def with_dry_run_note(self, text: str) -> str:
        """Add to a message for the user that this is a dry run, if it is."""
        return f"{text} {DRY_RUN}".strip() if self.dry_run else text

    def enable(self) -> str | None:
        """Allow motion. Returns the reason if that is refused."""
        self._supervise()
        if not self.state.is_enabled:
            self.feedback.heartbeat.forget_if_lost(self.tick.steady)
            if not self.tick.ros:
                return "The time is 0. Publish /clock, or unset `use_sim_time`."
            if problem := self._input_problem():
                return problem
            if self.state.is_commanding:
                if self.outputs.is_moving(self.tick):
                    return "The arm is still braking. Try again in a moment."
                self._enter(AFTER_BRAKING[self.state], self.reason)
            self._use_new_limits()
            if problem := self._start_problem():
                return problem
            self._enter(State.STANDBY, "Enabled.")
            self._take_command()
        self._admission.forget_streams()
        return None

    def disable(self, reason: str = "Disabled.") -> None:
        if self.state.mode != Mode.DISABLED:
            self._brake(State.DISABLING, reason)

    def set_robot_description(self, description: str) -> None:
        """Take the limits of a new robot_description."""
        try:
            robot = self._next_outputs.robot.with_urdf(description)
            if changed := robot.urdf != self._next_outputs.robot.urdf:
                self._next_outputs = self._build(robot)
            self._description_problem = None
        except SettingsError as error:
            self._description_problem = f"The new robot_description cannot be used. {error}"
            changed = True
        if changed and self.state.is_enabled:
            self._brake(State.FAULTING, "A new robot_description has changed the limits.")

    def set_speed(self, speed: float) -> None:
        self._supervise()
        self.speed_scale = speed
        if self._playback and speed != self._playback.speed:
            self._playback.speed = speed
            self.outputs.play(self._playback, self.tick)

    def set_dry_run(self, dry_run: bool) -> None:
        changed, self.dry_run = dry_run != self.dry_run, dry_run
        if changed:
            reason = f"`dry_run` is now {str(dry_run).lower()}."
            logger.warning(self.with_dry_run_note(reason))
            self._stop(State.RESTARTING, reason)
            self._queued, self._observed_after = None, self.tick.now

    def offer(self, chunk: Chunk) -> None:
        """Play a chunk if it and the state allow. One without rows cancels."""
        self._supervise()
        playback = Playback(chunk, self.tick, self.speed_scale)
        # Also while disabled, so that a mistake shows before anyone enables the arm.
        if not self._admission.admit(playback, self.outputs.outputs, self.tick):
            return
        cancels, self._queued = not len(chunk.actions), None
        if self._playback and (cancels or chunk.stream_id != self._playback.chunk.stream_id):
            self._brake(State.HOLDING, "The stream was cancelled.")
        if not cancels and self.state is State.STANDBY:
            self._queued = playback
        elif not cancels and self.state in (State.HOLDING, State.PLAYING):
            self._play(playback)

    def interrupt(self, reason: str) -> None:
        """Brake, and pass over chunks until `accept_chunks`."""
        self.pass_over_chunks()
        if self.state is State.PLAYING:
            self._brake(State.HOLDING, reason)

    def pass_over_chunks(self) -> None:
        """Play no chunk that comes before `accept_chunks`."""
        self._admission.close()
        self._queued = None

    def accept_chunks(self, goal: str = "") -> None:
        """Accept chunks again, but none of the interrupted stream or of a goal other than this."""
        self._admission.open(goal)

    def play_own(self, chunk: Chunk, reason: str) -> Playback:
        """Play a chunk that a goal has checked, while HOLDING or PLAYING. A pose has no stream."""
        self._enter(State.PLAYING, reason)
        self._is_pose = not chunk.stream_id
        self._begin(playback := Playback(chunk, self.tick, self.speed_scale))
        return playback

    def update(self) -> dict[str, Command]:
        """Call at the command rate. Returns what to send, by output."""
        self._supervise()
        tick, zeros = self.tick, self.owed_zeros()
        if not self.state.is_commanding:
            return zeros
        commands = zeros | self.outputs.update(tick, live=self._live)
        if self.state_key()[1]:
            self._moved_at = tick.steady
        if self.feedback.taken_over and self._live:  # those commands were the last
            for output in self.outputs:
                output.release(tick)
        if self._playback and self._playback.is_over(tick.now):
            if all(output.has_arrived(tick) for output in self.outputs):
                playback = self._playback
                self._brake(State.HOLDING, "The chunk has been played to its end.")
                self.completed = playback
        elif self.state in AFTER_BRAKING and not self.outputs.is_moving(tick):
            self._finish_braking()
        return commands

    def owed_zeros(self) -> dict[str, Command]:
        """What would stop each output whose velocity may still be moving the robot.

        `update` repeats these in every state, until the robot is seen at rest.
        """
        return self.outputs.owed_zeros(self.tick)

    def state_key(self) -> tuple[Mode, bool, tuple[int, int]]:
        """The mode, `moving` and `received`: what must be reported at once when it changes."""
        moving = self.state.is_commanding and self.outputs.is_moving(self.tick)
        return self.state.mode, moving or bool(self._playback), self._admission.received

    def report(self) -> ExecutorReport:
        """Report the state as of the last tick."""
        clamps = self._earlier_clamps + self.outputs.clamps
        extras: dict[str, object] = {f"{kind}_clamps": clamps[kind] for kind in CLAMPS}
        extras |= {f"refused_{kind}": count for kind, count in self._admission.refusals.items()}
        extras["seam"] = max(output.seam for output in self.outputs)
        extras[TAKEN_OVER] = self.feedback.taken_over
        extras |= {SLOWED: self.slowdown.lost, SLOWED_BY: self.slowdown.cause}
        tick, playback, (mode, moving, received) = self.tick, self._playback, self.state_key()
        return ExecutorReport(
            stamp=tick.ros,
            mode=mode,
            reason=self.with_dry_run_note(self.reason),
            stream_id=playback.chunk.stream_id if playback else 0,
            sequence=playback.chunk.sequence if playback else 0,
            row=playback.row(tick.now) if playback else 0.0,
            received=received,
            moving=moving,
            speed_scale=self.speed_scale,
            dry_run=self.dry_run,
            rate=self.rate,
            scaling=self.outputs.pace(tick),
            command=self.outputs.command(tick) if self.state.is_commanding else {},
            extras=extras,
        )

    def preview(self) -> Preview:
        """Where the chunk that is playing leads, as of the last tick."""
        return self.outputs.previewer.preview(self._playback, self.tick)

    def _supervise(self) -> None:
        """Read the clock and the feedback, and make every transition that they call for."""
        self.tick = tick = self._clock.tick()
        for output in self.outputs:
            output.observe(tick)
        if playback := self._playback:
            played = playback.scale(self.outputs.pace(tick), tick.now)
            if not self._is_pose:
                self.slowdown.follow(playback, played, tick.now)
            if playback.chunk.stamp and playback.paused_for > _LONGEST_PAUSE:
                self._brake(State.HOLDING, "The controller has been paused for too long.")
        if tick.step:
            self._handle_clock_step()
        if reason := self.override:
            self._stop(State.RESTARTING, reason)
        # A person may switch controllers, and move the arm away from our command.
        if self._is_sending and not self.feedback.taken_over:
            for output in self.outputs:
                if problem := output.control_problem(tick):
                    output.release(tick)
                    self._fault(problem)
        if problem := self._input_problem():
            self._fault(problem)
        may_be_displaced = self._live and self.state is State.HOLDING
        if may_be_displaced and any(output.is_displaced(tick) for output in self.outputs):
            self._brake(State.RESTARTING, "Something else is moving the arm.")
        if self.state.is_enabled and (problem := self._following_problem()):
            self._fault(problem)
            self.is_blocked = True
        if self.state is State.STANDBY:
            self._take_command()

    @property
    def _is_sending(self) -> bool:
        return self._live and self.state.is_commanding

    def _handle_clock_step(self) -> None:
        step, reason = self.tick.step, f"The clock jumped by {self.tick.step:.3f} s."
        if _HARMLESS_STEPS[0] <= step <= _HARMLESS_STEPS[1]:
            if self.state.is_enabled:
                self._brake(State.RESTARTING, reason)
            return
        if self.tick.simulated:  # a reset, which has also moved the robot
            for output in self.outputs:
                output.release(self.tick)
        self._fault(reason)

    def _input_problem(self) -> str | None:
        if problem := self.feedback.problem:
            return f"An input cannot be trusted. {problem}"
        return self._description_problem or self.feedback.heartbeat.problem(self.tick.steady)

    def _start_problem(self) -> str | None:
        tick, live = self.tick, not self.dry_run
        return self.outputs.first(lambda output: output.start_problem(tick, live=live))

    def _following_problem(self) -> str | None:
        if not self._is_sending or self.feedback.problem or self.feedback.taken_over:
            return None
        return self.outputs.first(lambda output: output.following_problem(self.tick))

    def _take_command(self) -> None:
        """Go from STANDBY to HOLDING, as soon as every output can start without a step."""
        tick, live = self.tick, not self.dry_run
        if reason := self.override:
            self.reason, self._observed_after, self._queued = reason, tick.now, None
        elif problem := self._start_problem():
            self._fault(problem)
        elif live and (reason := self.outputs.first(lambda output: output.wait_reason(tick))):
            self.reason = reason
        else:
            for output in self.outputs:
                output.start(tick, live=live)
            self._live, queued = live, self._queued
            self._observed_after = max(self._observed_after, tick.now - _STANDBY_PATIENCE)
            self._enter(State.HOLDING, "Enabled.")
            if queued:
                self._play_queued(queued.chunk)

    def _play_queued(self, chunk: Chunk) -> None:
        tick, playback = self.tick, Playback(chunk, self.tick, self.speed_scale)
        is_late = check_time(chunk, tick.ros, self.speed_scale) or not chunk.stamp
        if not is_late and not check_targets(playback, self.outputs.outputs, tick):
            self._play(playback)

    def _play(self, playback: Playback) -> None:
        stamp = playback.chunk.stamp
        if stamp and stamp - self.tick.offset < self._observed_after:
            return
        self._enter(State.PLAYING, "")
        self.feedback.heartbeat.note_playing(playback.chunk.stream_id, self.tick.steady)
        self._begin(playback)

    def _begin(self, playback: Playback) -> None:
        self._playback = playback
        self.outputs.play(playback, self.tick)
        if not self._is_pose and playback.chunk.stream_id != self._slowed_stream:
            self.slowdown, self._slowed_stream = Slowdown(), playback.chunk.stream_id

    def _fault(self, reason: str) -> None:
        self._stop(State.FAULTING, reason)

    def _stop(self, state: State, reason: str) -> None:
        """Brake into `state` if the executor is enabled. A relief ends too."""
        if self.state is State.RELIEVING:
            self._brake(State.RELIEVING, self.reason)
        elif self.state.is_enabled and (self.state.is_commanding or state is State.FAULTING):
            self._brake(state, reason)

    def _brake(self, state: State, reason: str) -> None:
        """Stop the outputs and enter `state`, or at once the one after it if nothing moves."""
        for output in self.outputs:
            output.stop()
        if not (self._is_sending and self.outputs.is_moving(self.tick)):
            state = AFTER_BRAKING.get(state, state)
        self._enter(state, reason)

    def _finish_braking(self) -> None:
        tick = self.tick
        if self.state is State.FAULTING and not (
            self._input_problem() or self.dry_run or self.override
        ):
            # An older reading is from before the braking, and would seem to be blocked.
            if self._rested_at is None:
                self._rested_at = tick.steady
            if self.feedback.measured_at <= self._rested_at:
                return
            for output in self.outputs:
                output.relieve(tick, self.speed_scale)
            if self.outputs.is_moving(tick):
                self._enter(State.RELIEVING, self.reason)
                return
        if self.state is State.DISABLING and (problem := self._following_problem()):
            logger.warning(f"The arm may still be pushing on something. {problem}")
        self._enter(AFTER_BRAKING[self.state], self.reason)

    def _enter(self, state: State, reason: str) -> None:
        if state.mode == Mode.FAULT and self.state.mode != Mode.FAULT:
            logger.error(f"FAULT: {reason} The arm stays stopped until it is enabled again.")
        elif state is State.STANDBY or (self.state.is_enabled and not state.is_enabled):
            logger.info(self.with_dry_run_note(reason))
        if state is State.STANDBY:
            self._observed_after, self.is_blocked = self.tick.now, False
        self.feedback.heartbeat.note_stopped()
        self.state, self.reason, self._is_pose = state, reason, False
        self._playback = self._queued = self._rested_at = self.completed = None

    def _build(self, robot: Robot) -> OutputGroup:
        outputs = OutputGroup(self.settings, robot, self.feedback)
        if sources := limit_sources(robot, limited_joints(robot)):
            logger.info(sources)
        return outputs

    def _use_new_limits(self) -> None:
        if self.outputs is not self._next_outputs:
            self._earlier_clamps += self.outputs.clamps
            self.outputs = self._next_outputs
            for output in self.outputs:
                output.observe(self.tick)
