"""All that the policy node does, without ROS: messages in, chunks and health out."""

import contextlib
import logging
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from vla_ros.checks.same_robot import check_same_robot
from vla_ros.checks.training_monitor import TrainingMonitor
from vla_ros.core.chunk import Chunk, Stream
from vla_ros.core.errors import SettingsError, VlaError
from vla_ros.core.observation import Observation
from vla_ros.core.placement import Placement
from vla_ros.core.report import ExecutorReport
from vla_ros.core.status import Level, Status
from vla_ros.core.throttle import Throttle
from vla_ros.core.units import to_seconds
from vla_ros.pipeline.scheduler import Scheduler
from vla_ros.robot.chunk_layout import ChunkLayout, Inference
from vla_ros.robot.columns import Source
from vla_ros.robot.urdf import read_urdf
from vla_ros.runtime.supervisor import Result, Supervisor
from vla_ros.sensing.images import Decoder
from vla_ros.sensing.observer import CLOCK_JUMP, Observer
from vla_ros.settings.node import PolicyNodeSettings

_LOOK_PERIOD = 0.2  # seconds between the looks that a blind policy takes at its cameras
_STARTUP_GRACE = 2.0  # seconds that discovery may take, without warnings of silent topics
_BLIND = (
    "The policy is blind: every camera is flat or frozen. If that is as it should be, add "
    "`cameras` to `ignore_checks`."
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class _Pending:
    stream: Stream
    timing: Mapping[str, float]
    measured: Mapping[Source, float]
    observe_seconds: float
    guided: bool


class Pipeline:
    """Stores messages from the start, and infers while active. Times are ROS time."""

    def __init__(
        self,
        settings: PolicyNodeSettings,
        supervisor: Supervisor,
        resolve: Callable[[str], str] = str,
        other_encodings: Decoder | None = None,
    ) -> None:
        self.supervisor, self._resolve, self._other_encodings = supervisor, resolve, other_encodings
        self._robot_description = ""
        self._fit_to_policy(settings)
        supervisor.cameras, supervisor.task = settings.cameras, settings.task
        self.paused = False
        """Whether inference is suspended, whatever the task is."""
        self._stream: Stream | None = None
        self._pending: _Pending | None = None
        self.observation: Observation | None = None
        """The last one that the policy was given."""
        self._outbox: list[Chunk] = []
        self._timings: dict[str, float] = {}
        self._published: deque[float] = deque(maxlen=10)
        self._chunks, self._next_look = 0, 0.0
        self._last_problem: tuple[Level, str] | None = None
        self._throttle, self._created, self._was_unhealthy = Throttle(), time.monotonic(), False

    def _fit_to_policy(self, settings: PolicyNodeSettings) -> None:
        """Build all that depends on the checkpoint."""
        self.settings, self._info = settings, (info := self.supervisor.info)
        self.layout = ChunkLayout(settings, info)
        self._monitor = TrainingMonitor(settings, info, self.layout)
        self._observer = Observer(
            settings, info, self._restart_stream, self._resolve, self._other_encodings
        )
        rows = min(settings.rows_to_play, info.horizon)
        self._scheduler = Scheduler(
            settings,
            rows or info.horizon,
            rows or info.rows_to_play,
            info.history_gap,
            info.flow_steps,
        )
        for warning in self._setup_warnings():
            logger.warning(warning)

    @property
    def active(self) -> bool:
        return self._stream is not None

    def activate(self) -> None:
        self._stream = Stream()
        self._scheduler.restart()

    def deactivate(self, now: int, reason: str = "deactivated") -> None:
        if self._stream:
            self._outbox += self._stream.cancel(now, reason)
        self._stream, self._last_problem = None, None

    def close(self) -> None:
        """Free the buffered frames, which reference cycles would keep until a full collection."""
        self._observer.clear()
        self.observation = None

    def pause(self, now: int) -> None:
        """End the stream, and infer nothing while `paused`."""
        self.paused = True
        if self.active:
            self.deactivate(now, "paused")
            self.activate()

    def set_task(self, task: str, now: int) -> None:
        self.supervisor.task = task
        self._observer.set_task(task, now)

    def switch(self, settings: PolicyNodeSettings) -> None:
        """Load another placement, precision or checkpoint beside the running policy."""
        self.supervisor.switch(settings.policy, partial(check_same_robot, self.layout, settings))

    def set_robot_description(self, content: str) -> None:
        """Compare the columns with the URDF from the robot_description topic."""
        self._robot_description = content
        with contextlib.suppress(SettingsError):  # the executor reports it, and does not move
            self.layout.compare_urdf(read_urdf(content, "robot_description"))
            if self.layout.gaps:
                self._warn("robot_description", self._not_ready()[0])

    def feed(self, topic: str, message: Any, now: int) -> None:
        if problem := self._observer.feed(topic, message, now):
            self._warn((problem.source, problem.kind), str(problem))

    def note_published(self, seconds: float) -> None:
        """Record how long it took to build and publish a chunk."""
        self._timings["publish"] = seconds

    def note_report(self, report: ExecutorReport) -> None:
        self._scheduler.note_report(report, time.monotonic())

    def step(self, now: int) -> list[Chunk]:
        """Call after every message, and whenever the supervisor wakes. Returns what to publish."""
        self._observer.advance(now)
        outcome = self.supervisor.poll()
        if self.supervisor.info is not self._info:
            self._change_checkpoint(now)
        if outcome and self._pending and self._pending.stream is self._stream:
            if isinstance(outcome, VlaError):
                self._last_problem = (Level.ERROR, str(outcome))
                self._warn(type(outcome), str(outcome))
            else:
                self._outbox.append(self._make_chunk(outcome, self._pending, now))
        if self._monitor.is_blind:
            self._look(now)
        elif self._stream and self._observer.has_task and not self.paused and self.supervisor.idle:
            self._observe(self._stream, now)
        chunks, self._outbox = self._outbox, []
        return chunks

    def sensor_status(self, now: int) -> Status:
        """The sensors' diagnostics. It also logs their problems, so call it regularly."""
        problems = self._observer.problems(now)
        if self.active and self._past_startup:
            for problem in problems:
                self._warn((problem.source, problem.kind), str(problem))
            if self._was_unhealthy and not problems and self._throttle.allows("recovered"):
                logger.info("The sensors are healthy again.")
            self._was_unhealthy = bool(problems)
        blindness = [_BLIND] if self._monitor.is_blind else []
        doubts = self._monitor.sensor_warnings if self.active or blindness else []
        level = Level.ERROR if problems or blindness else Level.WARN if doubts else Level.OK
        message = " | ".join(map(str, [*problems, *blindness, *doubts])) or "OK"
        return Status(level, message, self._observer.measurements(now))

    def policy_status(self) -> Status:
        """The policy's diagnostics: its faults, placement and latency per stage."""
        supervisor, policy = self.supervisor, self.supervisor.policy
        running = supervisor.accepted
        is_remote = Placement.parse((policy or running).placement).is_remote
        notes = [self._last_problem] if self._last_problem else []
        if supervisor.fault or not policy:
            notes.append((Level.WARN if policy else Level.ERROR, supervisor.fault or "Loading."))
        if supervisor.switching:
            wanted, same_model = supervisor.wanted, supervisor.wanted.model == running.model
            target = wanted.placement if same_model else wanted.checkpoint
            notes.append((Level.OK, f"Switching to {target}."))
        if self.active and self.paused:
            notes.append((Level.OK, "Paused until a task is set."))
        elif self.active and not self._observer.has_task:
            notes.append((Level.WARN, "Waiting for a task. Set `task`, or publish one."))
            if self._past_startup:
                self._warn("task", notes[-1][1])
        notes += [(Level.WARN, warning) for warning in self._setup_warnings()]
        notes += [(Level.WARN, warning) for warning in (policy.warnings if policy else ())]
        elapsed = time.monotonic() - self._published[0] if self._published else 0.0
        values = {
            "state": "active" if self.active else "inactive",
            "policy": (policy or supervisor).info.family,
            "checkpoint": "" if is_remote else running.checkpoint,
            "switching": supervisor.switching,
            "placement": policy.placement if policy else "",
            "precision": policy.precision if policy else "",
            "device": policy.device if policy else "",
            "cosmos_device": policy.cosmos_device if policy else "",
            "worker_pid": policy.pid if policy else 0,
            "pacing": "stop_and_go" if self._scheduler.stop_and_go else "continuous",
            "restarts": supervisor.restarts,
            "stream_id": self._stream.id if self._stream else 0,
            "chunks": self._chunks,
            "chunk_rate_hz": (len(self._published) - 1) / elapsed if elapsed else 0.0,
            **{f"{stage}_ms": 1000 * seconds for stage, seconds in self._timings.items()},
        }
        notes.sort(key=lambda note: -note[0])
        level = notes[0][0] if notes else Level.OK
        return Status(level, " | ".join(text for _, text in notes) or "OK", values)

    @property
    def _past_startup(self) -> bool:
        return time.monotonic() - self._created > _STARTUP_GRACE

    def _change_checkpoint(self, now: int) -> None:
        """Start a new stream. The buffers stay, or the executor would fault on silent sensors."""
        observer, scheduler, monitor = self._observer, self._scheduler, self._monitor
        self._fit_to_policy(replace(self.settings, **vars(self.supervisor.accepted)))
        self._observer.inherit(observer)
        self._scheduler.inherit(scheduler)
        self._monitor.inherit(monitor)
        if self._robot_description:
            self.set_robot_description(self._robot_description)
        if self.active:
            self.deactivate(now, "new checkpoint")
            self.activate()

    def _restart_stream(self, reason: str, now: int) -> None:
        if reason == CLOCK_JUMP:
            self._scheduler.restart(clock_jumped=True)
        else:
            logger.info(f"New task: {self._observer.task!r}")
        if self.active:
            self.deactivate(now, reason)
            self.activate()

    def _look(self, now: int) -> None:
        """See whether the pictures are back. This needs no task, so it works in a pause too."""
        if time.monotonic() >= self._next_look and (observation := self._observer.observe(now)):
            self._next_look = time.monotonic() + _LOOK_PERIOD
            self._monitor.note(observation)

    def _observe(self, stream: Stream, now: int) -> None:
        start = time.monotonic()
        not_before = self._scheduler.not_before(start)
        if not_before is None:
            return
        if observation := self._observer.observe(now, not_before):
            self._monitor.note(observation, is_driven=self._scheduler.is_driving(start))
            for mismatch in (*self._monitor.sensor_warnings, *self._monitor.contradictions):
                self._warn(mismatch, str(mismatch))
            if self._monitor.is_blind:
                self._warn(_BLIND, _BLIND)
                return
            guidance = self._scheduler.begin(observation.stamp_ns, start)
            if not (self.supervisor.policy and self.supervisor.policy.info.flow_steps):
                guidance = None  # another project's server has taken over
            seconds = time.monotonic() - start
            timing, measured = self._observer.last_timing, self._observer.last_measured
            self._pending = _Pending(stream, timing, measured, seconds, bool(guidance))
            self.supervisor.submit(observation, guidance)
            self.observation = observation

    def _make_chunk(self, result: Result, pending: _Pending, now: int) -> Chunk:
        stamp, prediction, settings = result.observation.stamp_ns, result.prediction, self.settings
        self._timings = {"observe": pending.observe_seconds, **prediction.timings}
        self._published.append(steady := time.monotonic())
        self._chunks += 1
        timing = self._scheduler.finish(stamp, prediction.timings["total"], now, steady)
        warnings = list(prediction.warnings)
        if timing.valid_until < now and settings.pacing == "continuous":
            warnings.append(
                f"A chunk took {to_seconds(now - stamp):.2f} s, and has expired when it is "
                "published. Set `pacing` to auto, or use a faster `placement` or `precision`."
            )
            self._warn("late", warnings[-1])
        self._last_problem = (Level.WARN, " | ".join(warnings)) if warnings else None
        extras = {
            "guided": str(pending.guided).lower(),
            **{name: f"{seconds:.4f}" for name, seconds in pending.timing.items()},
        }
        actions = self.layout.to_ros(prediction.actions[: timing.rows], pending.measured)
        inference = Inference(
            result.family, result.placement, result.precision, self._timings["total"]
        )
        chunk = self.layout.chunk(stamp, result.observation.task, actions, inference)
        chunk = replace(
            chunk,
            control_ready=chunk.control_ready and not self._monitor.contradictions,
            start=timing.start,
            valid_until=timing.valid_until,
            extras={**chunk.extras, **extras},
            foresight=prediction.foresight,
        )
        chunk = pending.stream.number(chunk)
        self._scheduler.note_sent(chunk, prediction.actions, now, steady)
        return chunk

    def _not_ready(self) -> list[str]:
        """Why chunks are not control_ready. Empty if they are."""
        gaps = [f"{'; '.join(self.layout.gaps)}."] if self.layout.gaps else []
        reasons = [*gaps, *self._monitor.contradictions]
        return [f"Chunks are not control_ready: {reason}" for reason in reasons]

    def _setup_warnings(self) -> list[str]:
        return [*self._not_ready(), *self.layout.warnings, *map(str, self._monitor.setup_warnings)]

    def _warn(self, key: object, message: str) -> None:
        if self._throttle.allows(key):
            logger.warning(message)
