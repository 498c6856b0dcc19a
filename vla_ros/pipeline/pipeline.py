"""The policy node's loop, without ROS: messages come in, and chunks go out."""

import contextlib
import logging
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

from vla_ros.checkpoints.run_record import RunRecord
from vla_ros.checks.same_robot import check_kept_statistics, check_same_robot
from vla_ros.checks.training_monitor import TrainingMonitor
from vla_ros.core.chunk import Chunk, Stream
from vla_ros.core.errors import SettingsError, VlaError
from vla_ros.core.observation import Observation
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.core.report import FINGERPRINT, ExecutorReport
from vla_ros.core.status import Level, Status
from vla_ros.core.units import to_seconds
from vla_ros.pipeline.diagnostics import Reporter
from vla_ros.pipeline.scheduler import Scheduler
from vla_ros.robot.chunk_layout import ChunkLayout, Inference
from vla_ros.robot.robot import Robot
from vla_ros.runtime.supervisor import Result, Supervisor
from vla_ros.sensing.observer import CLOCK_JUMP, Observed, Observer
from vla_ros.settings.declaration import declarations
from vla_ros.settings.node import PolicyNodeSettings
from vla_ros.settings.policy import PolicySettings

_LOOK_PERIOD = 0.2  # seconds between the looks that a blind policy takes at its cameras

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class _Pending:
    stream: Stream
    observed: Observed
    observe_seconds: float
    guided: bool


class Pipeline:
    """Stores messages from the start, and infers while active.

    `now` is ROS time in nanoseconds. `steady` reads the clock for timeouts and latencies, in
    seconds. A simulator that runs in lock-step passes its own.
    """

    def __init__(
        self,
        settings: PolicyNodeSettings,
        robot: Robot,
        supervisor: Supervisor,
        resolve: Callable[[str], str] = str,
        *,
        steady: Callable[[], float] = time.monotonic,
    ) -> None:
        self._steady, self._reporter = steady, Reporter(supervisor, steady)
        self.robot, self.supervisor, self._resolve = robot, supervisor, resolve
        self._robot_description = ""
        self._fit_to_policy(settings)
        # The URDF is read now, since a later edit of the file does not reach the robot.
        self._own_record = RunRecord.of_settings(settings).without(
            ["task", *declarations(PolicySettings)]
        )
        supervisor.cameras, supervisor.task = robot.camera_names, settings.task
        self.paused = False
        """Whether inference is suspended, whatever the task is."""
        self._stream: Stream | None = None
        self._pending: _Pending | None = None
        self.observation: Observation | None = None
        """The last observation that the policy was given."""
        self._outbox: list[Chunk] = []
        self._next_look = 0.0

    def _fit_to_policy(self, settings: PolicyNodeSettings) -> None:
        """Build all that depends on the checkpoint."""
        self.settings, self._info = settings, (info := self.supervisor.info)
        self.layout = ChunkLayout(self.robot, info)
        self._monitor = TrainingMonitor(self.layout, info, settings.ignore_checks)
        self._observer = Observer(
            self.robot,
            info,
            self._on_restart,
            self._resolve,
            task=settings.task,
            allow_empty_task=settings.allow_empty_task,
        )
        self._scheduler = Scheduler(settings, self.robot.step, info)
        for warning in self._monitor.setup_warnings:
            logger.warning(warning)

    @property
    def active(self) -> bool:
        return self._stream is not None

    @property
    def topics(self) -> Collection[str]:
        """The topics that must be fed."""
        return self._observer.topics

    def may_use_frame(self, stamp: int) -> bool:
        """Whether the next observation may need a frame of this time."""
        history = (self._info.history - 1) * self._info.history_gap * self.layout.step
        not_before = self._scheduler.not_before(self._steady())
        if not_before is None or not self.supervisor.idle:
            return history > 0
        return stamp + history >= not_before

    def activate(self) -> None:
        self._stream = Stream()
        self._scheduler.restart()

    def deactivate(self, now: int, reason: str = "deactivated") -> None:
        if self._stream:
            self._outbox += self._stream.cancel(now, reason)
        self._stream, self._reporter.last_problem = None, None

    def close(self) -> None:
        """Free the buffered frames, which reference cycles would keep until a full collection."""
        self._observer.clear()
        self.observation = self._pending = None

    def pause(self, now: int) -> None:
        """End the stream, and infer nothing while `paused`."""
        self.paused = True
        self._renew_stream("paused", now)

    def set_task(self, task: str, now: int) -> None:
        self.supervisor.task = task
        self._observer.set_task(task, now)

    def switch(self, settings: PolicyNodeSettings, stated: Collection[str] = ()) -> None:
        """Load another placement, precision or checkpoint beside the running policy.

        `stated` names the parameters that the request has set, perhaps to the values they had.
        """
        policy, layout, running = settings.policy, self.layout, self.supervisor.info
        before = self.supervisor.accepted
        keeps_stats = policy.stats and policy.stats == before.stats and "stats" not in stated

        def check(info: PolicyInfo) -> None:
            check_same_robot(layout, policy, settings.ignore_checks, info)
            if keeps_stats and policy.checkpoint != before.checkpoint:
                check_kept_statistics(running, policy.stats, info)
                logger.warning(f"The new checkpoint keeps `stats`, which is {policy.stats}.")

        self.supervisor.switch(policy, check)

    def set_robot_description(self, content: str) -> None:
        """Compare the columns with the URDF from the robot_description topic."""
        self._robot_description = content
        with contextlib.suppress(SettingsError):  # the executor reports it, and does not move
            self.layout.compare_urdf(content)
            if self.layout.gaps:
                self._reporter.warn("robot_description", self._monitor.setup_warnings[0])

    def feed(self, topic: str, message: Any, now: int) -> None:
        if problem := self._observer.feed(topic, message, now):
            self._reporter.warn_of(problem)

    def note_published(self, seconds: float) -> None:
        """Record how long it took to build and publish a chunk."""
        self._reporter.timings["publish"] = seconds

    def note_report(self, report: ExecutorReport) -> None:
        self._scheduler.note_report(report, self._steady())

    def step(self, now: int) -> list[Chunk]:
        """Call after every message, and whenever the supervisor wakes. Returns what to publish."""
        self._observer.advance(now)
        outcome = self.supervisor.poll()
        if self.supervisor.info is not self._info:
            self._change_checkpoint(now)
        if outcome and self._pending and self._pending.stream is self._stream:
            if isinstance(outcome, VlaError):
                self._reporter.last_problem = (Level.ERROR, str(outcome))
                self._reporter.warn(type(outcome), str(outcome))
            else:
                self._outbox.append(self._make_chunk(outcome, self._pending, now))
        if self._monitor.is_blind:
            self._look(now)
        elif self._stream and self._observer.has_task and not self.paused and self.supervisor.idle:
            self._observe(self._stream, now)
            if self.supervisor.idle and self.robot.cameras and self._is_driving:
                self._look(now)  # a chunk may last for seconds, and a camera may fail meanwhile
        chunks, self._outbox = self._outbox, []
        return chunks

    def sensor_status(self, now: int) -> Status:
        """Return the sensors' diagnostics. This also logs their problems, so call it regularly."""
        return self._reporter.sensor_status(self._observer, self._monitor, now, active=self.active)

    def record(self) -> RunRecord:
        """Return the record of the model and the parameters that are in use, without the task."""
        supervisor = self.supervisor
        running, info = supervisor.accepted, supervisor.info
        if policy := supervisor.policy:  # after a fallback, or with `auto`, only it knows
            running = replace(running, placement=policy.placement, precision=policy.precision)
            info = policy.info
        return RunRecord.of_model(info) | RunRecord.of_settings(running) | self._own_record

    def policy_status(self) -> Status:
        """Return the policy's diagnostics: its faults, placement and latency per stage."""
        return self._reporter.policy_status(
            self._monitor,
            self.record(),
            stream_id=self._stream.id if self._stream else None,
            paused=self.paused,
            task=self._observer.task,
            has_task=self._observer.has_task,
            stop_and_go=self._scheduler.stop_and_go,
        )

    def _change_checkpoint(self, now: int) -> None:
        """Start a new stream. The buffers stay, or the executor would fault on silent sensors."""
        observer, scheduler, monitor = self._observer, self._scheduler, self._monitor
        self._fit_to_policy(replace(self.settings, **vars(self.supervisor.accepted)))
        self._observer.inherit(observer)
        self._scheduler.inherit(scheduler)
        self._monitor.inherit(monitor)
        if self._robot_description:
            self.set_robot_description(self._robot_description)
        self._renew_stream("new checkpoint", now)

    def _on_restart(self, reason: str, now: int) -> None:
        if reason == CLOCK_JUMP:
            self._scheduler.restart(clock_jumped=True)
        else:
            logger.info(f"New task: {self._observer.task!r}")
        self._renew_stream(reason, now)

    def _renew_stream(self, reason: str, now: int) -> None:
        if self.active:
            self.deactivate(now, reason)
            self.activate()

    @property
    def _is_driving(self) -> bool:
        return self._scheduler.is_driving(self._steady())

    def _look(self, now: int) -> None:
        """Check the pictures without inferring. This needs no task, so it works in a pause too."""
        if self._steady() >= self._next_look and (observed := self._observer.observe(now)):
            self._next_look = self._steady() + _LOOK_PERIOD
            self._monitor.note(observed.observation, is_driven=self._is_driving)

    def _observe(self, stream: Stream, now: int) -> None:
        start = self._steady()
        not_before = self._scheduler.not_before(start)
        if not_before is None:
            return
        if observed := self._observer.observe(now, not_before):
            observation = observed.observation
            self._monitor.note(observation, is_driven=self._is_driving)
            for mismatch in (*self._monitor.sensor_warnings, *self._monitor.contradictions):
                self._reporter.warn(mismatch, str(mismatch))
            if self._monitor.is_blind:
                return
            guidance = self._scheduler.begin(observation.stamp_ns, start)
            if not (self.supervisor.policy and self.supervisor.policy.info.flow_steps):
                guidance = None  # another project's server has replaced the policy
            seconds = self._steady() - start
            self._pending = _Pending(stream, observed, seconds, bool(guidance))
            self.supervisor.submit(observation, guidance)
            self.observation = observation

    def _make_chunk(self, result: Result, pending: _Pending, now: int) -> Chunk:
        stamp, prediction, settings = result.observation.stamp_ns, result.prediction, self.settings
        steady = self._steady()
        predicted = self._scheduler.ensemble(prediction.actions)
        actions = self.layout.to_ros(predicted, pending.observed.measured)
        seconds = prediction.timings["total"]
        inference = Inference(result.family, result.placement, result.precision, seconds)
        chunk = self.layout.chunk(stamp, result.observation.task, actions, inference)
        timing = self._scheduler.finish(chunk, now, steady)
        warnings = list(prediction.warnings)
        if timing.valid_until < now and settings.pacing == "continuous":
            warnings.append(
                f"A chunk took {to_seconds(now - stamp):.2f} s, and has expired when it is "
                "published. Set `pacing` to auto, or use a faster `placement` or `precision`."
            )
            self._reporter.warn("late", warnings[-1])
        timings = {"observe": pending.observe_seconds, **prediction.timings}
        self._reporter.note_chunk(timings, warnings)
        extras = {
            FINGERPRINT: result.fingerprint,
            "guided": str(pending.guided).lower(),
            **{name: f"{seconds:.4f}" for name, seconds in pending.observed.timing.items()},
        }
        chunk = replace(
            chunk,
            actions=actions[: timing.rows],
            control_ready=chunk.control_ready and not self._monitor.contradictions,
            start=timing.start,
            valid_until=timing.valid_until,
            extras={**chunk.extras, **extras},
            foresight=prediction.foresight,
        )
        chunk = pending.stream.number(chunk)
        self._scheduler.note_sent(chunk, predicted, now, steady)
        return chunk
