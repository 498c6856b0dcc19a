"""When the policy observes, how its chunk is guided, and when that chunk is due."""

import logging
import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from vla_ros.core.chunk import Chunk
from vla_ros.core.observation import Array, Guidance
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.core.report import ExecutorReport, Mode
from vla_ros.core.units import to_ns, to_seconds
from vla_ros.sensing.pacing import Pacer
from vla_ros.settings.node import PolicyNodeSettings

_EXECUTOR_TIMEOUT = 1.0  # steady seconds without a report, after which no executor is assumed
_ACK_TIMEOUT = 0.25  # steady seconds to wait for the executor to report a chunk as received
_FADE_ROWS = 10
_MAX_WEIGHT = 10.0

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ChunkTiming:
    """A chunk's `start` and `valid_until` (ns), and how many of its rows to publish."""

    start: int
    valid_until: int
    rows: int


@dataclass(frozen=True, eq=False)
class _Sent:
    chunk: Chunk
    actions: Array
    """The shape is [rows, action width], in the checkpoint's units."""
    began: int
    steady: float

    @property
    def key(self) -> tuple[int, int]:
        return self.chunk.stream_id, self.chunk.sequence

    @property
    def ends(self) -> int:
        return self.began + len(self.chunk.actions) * self.chunk.step


class Scheduler:
    """Schedules inference by the executor's reports, or by the clock when there are none.

    `now` and stamps are ROS time in nanoseconds; `steady` is seconds on the steady clock.
    """

    def __init__(self, settings: PolicyNodeSettings, step: float, info: PolicyInfo) -> None:
        self._settings, self._step, self._flow_steps = settings, to_ns(step), info.flow_steps
        rows = min(settings.rows_to_play, info.horizon)
        self._horizon, self._rows_to_play = rows or info.horizon, rows or info.rows_to_play
        # A single row is one control step, so a faster policy must not replace it early.
        period = settings.inference_period or (step if self._horizon == 1 else 0.0)
        self._pacer = Pacer(step, info.history_gap, period)
        self.stop_and_go = settings.pacing == "stop_and_go"
        self._latencies: deque[int] = deque(maxlen=5)
        self._sent: deque[_Sent] = deque(maxlen=4)
        self._report: ExecutorReport | None = None
        self._reported_at = -math.inf
        self._moved_until = 0
        self._observed_at_rest = True

    def inherit(self, other: "Scheduler") -> None:
        """Keep what the scheduler of the previous policy knew of the executor."""
        self._report, self._reported_at = other._report, other._reported_at
        self._moved_until = other._moved_until

    def restart(self, *, clock_jumped: bool = False) -> None:
        """Forget the chunks of the last stream."""
        self._pacer.restart()
        self._sent.clear()
        if clock_jumped:
            self._moved_until = 0

    def note_report(self, report: ExecutorReport, steady: float) -> None:
        if report.moving or (self._report and self._report.moving):
            self._moved_until = report.stamp
        self._report, self._reported_at = report, steady

    def is_driving(self, steady: float) -> bool:
        """Whether an executor says that it moves the real arm."""
        report = self._fresh_report(steady)
        return bool(report and report.moving and not report.dry_run)

    def not_before(self, steady: float) -> int | None:
        """Return the earliest stamp for the next observation, or None while none may be taken."""
        report, last = self._fresh_report(steady), self._sent[-1] if self._sent else None
        if report and last and report.received != last.key and steady - last.steady < _ACK_TIMEOUT:
            return None
        if not self.stop_and_go:
            return self._pacer.not_before
        if report and report.moving:
            return None
        return max(self._pacer.not_before, self._at_rest_since(steady))

    def begin(self, stamp: int, steady: float) -> Guidance | None:
        """Record that inference starts on an observation. Returns its real-time guidance."""
        self._pacer.record_observation(stamp)
        report = self._fresh_report(steady)
        self._observed_at_rest = stamp >= self._at_rest_since(steady) and not (
            report and report.moving
        )
        wanted = self._settings.real_time_chunking
        if self.stop_and_go or not self._flow_steps or wanted == "never":
            return None
        # In a dry run the arm does not follow, so each chunk would lead the next further from it.
        if report and report.mode == Mode.PLAYING and not report.dry_run:
            for sent in self._sent:
                if sent.key == (report.stream_id, report.sequence):
                    row = report.row + report.speed_scale * (stamp - report.stamp) / self._step
                    return self._guidance(sent, row, report.speed_scale)
        if not report and wanted == "always" and self._sent:
            return self._guidance(self._sent[-1], (stamp - self._sent[-1].began) / self._step, 1.0)
        return None

    def finish(self, stamp: int, inference_seconds: float, now: int, steady: float) -> ChunkTiming:
        """Return the timing of the chunk for the observation last begun."""
        self._pacer.record_latency(inference_seconds)
        self._latencies.append(now - stamp)
        report = self._fresh_report(steady)
        duration = round(self._horizon * self._step / (report.speed_scale if report else 1))
        if self._settings.pacing == "auto":
            self._choose_pacing(now - stamp, duration)
        # Played from its first row, a chunk would pull back an arm that has moved on meanwhile.
        soon = now + max(self._step, to_ns(self._settings.max_age))
        if self._horizon == 1 or (self.stop_and_go and self._observed_at_rest):
            return ChunkTiming(0, soon, self._rows_to_play)
        waiting = report and report.mode == Mode.WAITING and not report.moving
        if waiting and self._observed_at_rest and stamp >= self._moved_until:
            return ChunkTiming(0, soon, self._horizon)
        return ChunkTiming(stamp, stamp + duration, self._horizon)

    def note_sent(self, chunk: Chunk, actions: Array, now: int, steady: float) -> None:
        self._sent.append(_Sent(chunk, actions[: len(chunk.actions)], chunk.start or now, steady))

    def _fresh_report(self, steady: float) -> ExecutorReport | None:
        return self._report if steady - self._reported_at < _EXECUTOR_TIMEOUT else None

    def _at_rest_since(self, steady: float) -> int:
        if self._fresh_report(steady):
            return self._moved_until
        return self._sent[-1].ends if self._sent else 0

    def _choose_pacing(self, latency: int, duration: int) -> None:
        # A chunk must last at least twice the inference latency.
        budget = duration if self._horizon == 1 else duration // 2
        slow = latency > budget or (self.stop_and_go and max(self._latencies) > 0.7 * budget)
        if slow == self.stop_and_go:
            return
        self.stop_and_go = slow
        figures = (
            f"A chunk takes {to_seconds(latency):.2f} s and lasts {to_seconds(duration):.2f} s"
        )
        if slow:
            logger.warning(
                f"{figures}, so pacing is stop-and-go: the arm plays each chunk, then stands still "
                "for the next. For continuous motion, use a faster `placement` or `precision`, or "
                "a lower `speed_scale`."
            )
        else:
            logger.info(f"{figures}, so pacing is continuous again.")

    def _guidance(self, sent: _Sent, row: float, speed: float) -> Guidance | None:
        count = len(sent.actions)
        # Only real rows: padding would drag the new chunk toward the mean action.
        rows = row + np.arange(max(0, math.floor(count - 1 - row + 1e-6) + 1))[:count]
        if not rows.size:
            return None
        leftover = np.stack([np.interp(rows, np.arange(count), c) for c in sent.actions.T], axis=1)
        delay = math.ceil(speed * max(self._latencies) / self._step)
        # A weight above the number of steps would overshoot.
        weight = min(_MAX_WEIGHT, self._flow_steps)
        return Guidance(leftover, delay, delay + _FADE_ROWS, "exp", weight)
