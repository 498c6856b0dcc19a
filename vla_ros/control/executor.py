"""Plays chunks on outputs, and decides when the arm must stop."""

import logging
import math
from collections import Counter
from collections.abc import Mapping

from vla_ros.control.admission import Refusal, StreamOrder, check_content, check_time
from vla_ros.control.chunk import Chunk
from vla_ros.control.commands import Command
from vla_ros.control.joint_outputs import JointOutput
from vla_ros.control.motion import CLAMPS
from vla_ros.control.outputs import build_outputs
from vla_ros.control.playback import Playback
from vla_ros.control.report import ExecutorReport, Mode
from vla_ros.control.urdf import UrdfJoint
from vla_ros.control.watchdogs import Watchdogs
from vla_ros.core.executor_settings import ExecutorSettings
from vla_ros.core.throttle import Throttle
from vla_ros.core.units import to_ns, to_seconds

_JUMP_BACK, _JUMP_FORWARD = to_ns(0.01), to_ns(1.0)
_LINEAR_SHARE = 0.2  # of `max_following_error`, for a joint that slides: 0.5 rad, or 0.1 m
_ENABLED = (Mode.WAITING, Mode.PLAYING)

logger = logging.getLogger(__name__)


class Executor:
    """`now` is ROS time in nanoseconds; `steady` is seconds on the steady clock."""

    def __init__(
        self, settings: ExecutorSettings, urdf: Mapping[str, UrdfJoint], watchdogs: Watchdogs
    ) -> None:
        self._settings, self._urdf, self._watchdogs = settings, urdf, watchdogs
        self._outputs = build_outputs(settings, urdf)
        self._joint_outputs = [o for o in self._outputs.values() if isinstance(o, JointOutput)]
        self.mode, self.reason = Mode.DISABLED, "Call ~/enable to allow motion."
        self._speed, self._dry_run = settings.speed_scale, settings.dry_run
        # Apart from the mode, since an arm must still be braked after it is disabled.
        self._sending = False
        self._playback: Playback | None = None
        self._order, self._received = StreamOrder(), (0, 0)
        self._anchored_at = self._updated_at = 0
        self._refusals: Counter[str] = Counter()
        self.last_refusal = ""
        self._throttle = Throttle()

    def enable(self, now: int, steady: float) -> str:
        """Returns why not, or nothing."""
        if self.mode in _ENABLED:
            return ""
        self._watchdogs.forget_lost_policy(steady)
        if alarm := self._watchdogs.alarm(steady):
            return alarm
        if not now:
            return "The time is 0. Publish /clock, or unset `use_sim_time`."
        if self._sending and self.is_moving(now):
            return "The arm is still braking. Try again in a moment."
        self._anchor(now)
        self._enter(Mode.WAITING, "Enabled.")
        return ""

    def disable(self, now: int, reason: str = "Disabled.") -> None:
        if self.mode != Mode.DISABLED:
            self._stop(now, Mode.DISABLED, reason)

    def set_speed(self, speed: float, now: int) -> None:
        self._speed = speed
        if self._playback and speed != self._playback.speed:
            self._playback.set_speed(speed, now)
            for output in self._outputs.values():
                output.play(self._playback, now)

    def set_dry_run(self, dry_run: bool, now: int) -> None:
        if dry_run != self._dry_run and self.mode in _ENABLED:
            self._stop(now, Mode.WAITING, f"`dry_run` is now {str(dry_run).lower()}.")
        self._dry_run = dry_run

    def offer(self, chunk: Chunk, now: int, steady: float) -> None:
        self._received, same_stream = (
            (chunk.stream_id, chunk.sequence),
            chunk.stream_id == self._order.stream_id,
        )
        if refusal := self._order.admit(chunk):
            self._refuse(refusal)
            return
        cancels = not len(chunk.actions)
        if self.mode == Mode.PLAYING and (cancels or not same_stream):
            self._stop(now, Mode.WAITING, "The stream was cancelled.")
        if cancels:
            return
        # Also while disabled, so that a mistake shows before anyone enables the arm.
        if refusal := check_content(chunk, self._outputs.values()) or check_time(
            chunk, now, self._speed
        ):
            self._refuse(refusal)
            return
        self.last_refusal = ""
        # The arm may have been moved by hand since an older observation was made.
        seen_before_enabling = 0 < chunk.stamp < self._anchored_at
        if self.mode not in _ENABLED or seen_before_enabling or self._sending == self._dry_run:
            return
        self._watchdogs.expect_heartbeat(steady)
        self._playback = Playback(chunk, now, self._speed)
        for output in self._outputs.values():
            output.play(self._playback, now)
        self.mode, self.reason = Mode.PLAYING, ""

    def update(self, now: int, steady: float) -> dict[str, Command]:
        """Call at the command rate. Returns what to send, by output."""
        jump, self._updated_at = now - self._updated_at, now
        if (self._sending or self.mode in _ENABLED) and not -_JUMP_BACK <= jump <= _JUMP_FORWARD:
            self._survive_clock_jump(jump, now)
        if self.mode in _ENABLED:
            self._watch(now, steady)
        if not self._sending and self.mode not in _ENABLED:
            return {}
        commands = {name: output.update(now) for name, output in self._outputs.items()}
        sent = {name: command for name, command in commands.items() if command and self._sending}

        over = self._playback and self._playback.is_over(now)
        if over and all(output.has_arrived(now) for output in self._outputs.values()):
            self._stop(now, Mode.WAITING, "The chunk has been played to its end.")
        if self._sending and (self._dry_run or self.mode == Mode.DISABLED):
            self._sending = self.is_moving(now)  # then the controller is free for others
        elif self.mode in _ENABLED and not self._sending and not self._dry_run:
            self._anchor(now)
        return sent

    def is_moving(self, now: int) -> bool:
        return any(output.is_moving(now) for output in self._outputs.values())

    @property
    def is_sending(self) -> bool:
        return self._sending

    def report(self, now: int) -> ExecutorReport:
        clamps = sum((output.clamps for output in self._outputs.values()), Counter())
        extras: dict[str, object] = {f"{kind}_clamps": clamps[kind] for kind in CLAMPS}
        extras |= {f"refused_{kind}": count for kind, count in self._refusals.items()}
        extras["seam"] = max((output.seam for output in self._joint_outputs), default=0.0)
        playback, commanding = self._playback, self._sending or self.mode in _ENABLED
        return ExecutorReport(
            stamp=now,
            mode=self.mode,
            reason=self.reason,
            stream_id=playback.chunk.stream_id if playback else 0,
            sequence=playback.chunk.sequence if playback else 0,
            row=playback.row(now) if playback else 0.0,
            received=self._received,
            moving=commanding and (bool(playback) or self.is_moving(now)),
            speed_scale=self._speed,
            dry_run=self._dry_run,
            command=self._command(now) if commanding else {},
            extras=extras,
        )

    def _command(self, now: int) -> dict[str, float]:
        return {n: v for output in self._outputs.values() for n, v in output.command(now).items()}

    def _anchor(self, now: int) -> None:
        for output in self._outputs.values():
            output.reset(self._watchdogs.measured, now)
        self._anchored_at = self._updated_at = now
        self._sending = not self._dry_run

    def _watch(self, now: int, steady: float) -> None:
        if alarm := self._watchdogs.alarm(steady):
            self._stop(now, Mode.FAULT, alarm)
        elif self._sending and (lag := self._following_error(now)):
            self._stop(now, Mode.FAULT, lag)
            arm = {
                n: v
                for n, v in self._measured_near(now).items()
                if n not in self._settings.grippers
            }
            for output in self._joint_outputs:
                output.yield_to(arm, now)

    def _measured_near(self, now: int) -> dict[str, float]:
        """The commanded joints, with whole turns of an endless one taken out."""
        near = {}
        for output in self._joint_outputs:
            for name, commanded in output.command(now).items():
                difference = self._watchdogs.measured[name] - commanded
                endless = name in self._urdf and self._urdf[name].kind == "continuous"
                near[name] = commanded + (
                    math.remainder(difference, math.tau) if endless else difference
                )
        return near

    def _following_error(self, now: int) -> str:
        command = self._command(now)
        for name, measured in self._measured_near(now).items():
            slides = name in self._urdf and self._urdf[name].kind == "prismatic"
            limit = self._settings.max_following_error * (_LINEAR_SHARE if slides else 1)
            # A gripper that holds something never reaches its command.
            if abs(measured - command[name]) > limit and name not in self._settings.grippers:
                return (
                    f"{name} is at {measured:.3f} but is commanded to {command[name]:.3f} (the "
                    f"limit from `max_following_error` is {limit:g}). Check for a collision, and "
                    "that its controller is active and takes these joints."
                )
        return ""

    def _survive_clock_jump(self, jump: int, now: int) -> None:
        """The plan's times mean nothing now, and a simulator's reset has moved the arm."""
        known = (
            self._command(now - jump) if self._watchdogs.joint_problem else self._watchdogs.measured
        )
        for output in self._outputs.values():
            output.reset(known, now)
        if self.mode in _ENABLED:
            self._stop(now, Mode.FAULT, f"The clock jumped by {to_seconds(jump):.2f} s.")

    def _stop(self, now: int, mode: Mode, reason: str) -> None:
        self._playback = None
        for output in self._outputs.values():
            output.stop(now)
        self._enter(mode, reason)

    def _enter(self, mode: Mode, reason: str) -> None:
        if mode == Mode.FAULT:
            logger.error(f"FAULT: {reason} The arm holds until it is enabled again.")
        elif (mode in _ENABLED) != (self.mode in _ENABLED):
            logger.info(reason)
        self.mode, self.reason = mode, reason

    def _refuse(self, refusal: Refusal) -> None:
        self._refusals[refusal.kind] += 1
        self.last_refusal = f"A chunk was refused: {refusal.detail}"
        if self._throttle.allows(refusal.kind):
            logger.warning(self.last_refusal)
