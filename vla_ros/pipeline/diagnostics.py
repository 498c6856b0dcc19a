"""What the policy node says about itself, in its log and in its diagnostics."""

import json
import logging
from collections import deque
from collections.abc import Callable, Mapping

from vla_ros.checkpoints.run_record import RunRecord
from vla_ros.checks.training_monitor import TrainingMonitor
from vla_ros.core.finding import Finding
from vla_ros.core.placement import Placement
from vla_ros.core.status import Level, Status
from vla_ros.core.throttle import Throttle
from vla_ros.runtime.supervisor import Supervisor
from vla_ros.sensing.observer import Observer

_STARTUP_GRACE = 2.0  # seconds that discovery may take, without warnings of silent topics
_BLIND = (
    "The policy is blind: every camera is flat or frozen. If that is as it should be, add "
    "`cameras` to `ignore_checks`."
)

logger = logging.getLogger(__name__)


class Reporter:
    """Logs a pipeline's problems, each at a limited rate, and words its two statuses."""

    def __init__(self, supervisor: Supervisor, steady: Callable[[], float]) -> None:
        self._supervisor, self._steady, self._created = supervisor, steady, steady()
        self._throttle, self._was_unhealthy = Throttle(), False
        self._chunks, self._chunk_times = 0, deque[float](maxlen=10)
        self.timings: dict[str, float] = {}
        """The time that each stage of the last chunk took (s)."""
        self.last_problem: tuple[Level, str] | None = None
        """What was wrong with the last inference."""

    def warn(self, key: object, message: str) -> None:
        if self._throttle.allows(key):
            logger.warning(message)

    def warn_of(self, problem: Finding) -> None:
        self.warn((problem.subject, problem.kind), str(problem))

    def note_chunk(self, timings: Mapping[str, float], warnings: list[str]) -> None:
        self.timings = dict(timings)
        self._chunks += 1
        self._chunk_times.append(self._steady())
        self.last_problem = (Level.WARN, " | ".join(warnings)) if warnings else None

    def sensor_status(
        self, observer: Observer, monitor: TrainingMonitor, now: int, *, active: bool
    ) -> Status:
        problems = observer.problems(now)
        errors = [*map(str, problems)]
        if monitor.is_blind:
            errors.append(_BLIND)
            self.warn(_BLIND, _BLIND)
        if active and self._steady() - self._created > _STARTUP_GRACE:
            for problem in problems:
                self.warn_of(problem)
            if self._was_unhealthy and not errors and self._throttle.allows("recovered"):
                logger.info("The sensors are healthy again.")
            self._was_unhealthy = bool(errors)
        warnings = [*map(str, monitor.sensor_warnings)] if active or monitor.is_blind else []
        level = Level.ERROR if errors else Level.WARN if warnings else Level.OK
        return Status(level, " | ".join(errors + warnings) or "OK", observer.measurements(now))

    def policy_status(
        self,
        monitor: TrainingMonitor,
        record: RunRecord,
        *,
        stream_id: int | None,
        paused: bool,
        task: str,
        has_task: bool,
        stop_and_go: bool,
    ) -> Status:
        """`stream_id` is None while the node is not active."""
        supervisor, active = self._supervisor, stream_id is not None
        policy, running = supervisor.policy, supervisor.accepted
        notes = [self.last_problem] if self.last_problem else []
        if supervisor.fault or not policy:
            notes.append((Level.WARN if policy else Level.ERROR, supervisor.fault or "Loading."))
        if supervisor.switching:
            wanted, same_model = supervisor.wanted, supervisor.wanted.model == running.model
            target = wanted.placement if same_model else wanted.checkpoint
            notes.append((Level.OK, f"Switching to {target}."))
        if active and paused:
            notes.append((Level.OK, "Paused until a task is set."))
        elif active and not has_task:
            notes.append((Level.OK, "Waiting for a task. Use `vla-ros run`, or publish one."))
        warnings = [*monitor.setup_warnings, *(policy.warnings if policy else ())]
        notes += [(Level.WARN, warning) for warning in warnings]
        is_remote = Placement.parse((policy or running).placement).is_remote
        elapsed = self._steady() - self._chunk_times[0] if self._chunk_times else 0.0
        values = {
            "state": "active" if active else "inactive",
            "task": "" if paused else task,
            "has_task": has_task and not paused,
            "policy": (policy or supervisor).info.family,
            "checkpoint": "" if is_remote else running.checkpoint,
            "fingerprint": (policy or supervisor).info.fingerprint,
            "record": json.dumps(record.to_json()),
            "warnings": " | ".join(text for level, text in notes if level == Level.WARN),
            "switching": supervisor.switching,
            "placement": policy.placement if policy else "",
            "precision": policy.precision if policy else "",
            "device": policy.device if policy else "",
            "cosmos_device": policy.cosmos_device if policy else "",
            "worker_pid": policy.pid if policy else 0,
            "pacing": "stop_and_go" if stop_and_go else "continuous",
            "restarts": supervisor.restarts,
            "stream_id": stream_id or 0,
            "chunks": self._chunks,
            "chunk_rate_hz": (len(self._chunk_times) - 1) / elapsed if elapsed else 0.0,
            **{f"{stage}_ms": 1000 * seconds for stage, seconds in self.timings.items()},
        }
        notes.sort(key=lambda note: -note[0])
        level = notes[0][0] if notes else Level.OK
        return Status(level, " | ".join(text for _, text in notes) or "OK", values)
