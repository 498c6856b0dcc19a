"""When the policy observes, how its chunk is guided, and when that chunk is due."""

import logging
import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from vla_ros.core.chunk import DELTAS, VELOCITIES, Chunk
from vla_ros.core.observation import Array, Guidance
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.core.report import ExecutorReport, Mode
from vla_ros.core.units import to_ns, to_seconds
from vla_ros.pipeline.ensemble import Ensemble, resample
from vla_ros.pipeline.joining import row_from_rest, row_to_join
from vla_ros.sensing.pacing import Pacer
from vla_ros.settings.node import PolicyNodeSettings

_EXECUTOR_TIMEOUT = 1.0  # steady seconds without a report, after which no executor is assumed
_ACK_TIMEOUT = 0.25  # steady seconds to wait for the executor to report a chunk as received
_HANDOVER = 0.15  # s that the arm needs to change from one chunk to the next
_LAST_ROWS = 3  # the next chunk comes before these, unless that cuts into the own loop's rows
_PAUSE = 0.1  # a chunk that covers less of its way in its first half begins with a pause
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
    departure: Array
    """How far the robot has got from its start, at most, by each row [rows]."""
    joined: float | None
    """The row at which it took over from a playing chunk, if it did."""

    @property
    def key(self) -> tuple[int, int]:
        return self.chunk.stream_id, self.chunk.sequence

    @property
    def ends(self) -> int:
        return self.began + len(self.chunk.actions) * self.chunk.step


class Scheduler:
    """Schedules inference by the executor's reports, or by the clock when there are none.

    The next observation waits until the arm has followed a chunk for as many rows as it would in
    the policy's own loop. It comes earlier only if the chunk would otherwise run out.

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
        self._followed: tuple[_Sent, float] | None = None
        """The chunk that was playing at the last observation, and its row."""
        self._joined: float | None = None
        coefficient = info.ensemble_coefficient
        self._ensemble = None if coefficient is None else Ensemble(coefficient)
        self._shift: float | None = None

    def inherit(self, other: "Scheduler") -> None:
        """Keep what the scheduler of the previous policy knew of the executor."""
        self._report, self._reported_at = other._report, other._reported_at
        self._moved_until = other._moved_until

    def restart(self, *, clock_jumped: bool = False) -> None:
        """Forget the chunks of the last stream."""
        self._pacer.restart()
        self._sent.clear()
        self._followed = self._shift = None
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
        if self.stop_and_go:
            moving = report and report.moving
            return None if moving else max(self._pacer.not_before, self._at_rest_since(steady))
        has_period = self._settings.inference_period or self._horizon == 1
        if has_period or not report or not (sent := self._playing(report)):
            return self._pacer.not_before
        if not (speed := report.speed_scale * report.scaling):
            return None
        # Half a row early, so that the frame that is nearest to that row is taken.
        row, since = report.row, report.stamp
        if not row and report.rate is None:  # another project's executor, which may not count rows
            since = sent.began
        rows = self._observation_row(sent, speed) - 0.5 - row
        return max(self._pacer.not_before, since + round(rows * self._step / speed))

    def begin(self, stamp: int, steady: float) -> Guidance | None:
        """Record that inference starts on an observation. Returns its real-time guidance."""
        self._pacer.record_observation(stamp)
        report = self._fresh_report(steady)
        self._observed_at_rest = stamp >= self._at_rest_since(steady) and not (
            report and report.moving
        )
        sent, last = self._playing(report), self._sent[-1] if self._sent else None
        self._followed = (sent, self._row(sent, stamp, steady)) if sent else None
        # In a dry run the arm does not follow, so each chunk would lead the next further from it.
        is_real = not (report and report.dry_run)
        self._shift = None
        if last and is_real and (last is sent or self.stop_and_go or not report):
            self._shift = self._row(last, stamp, steady)
        wanted = self._settings.real_time_chunking
        if self.stop_and_go or not self._flow_steps or wanted == "never" or not is_real:
            return None
        if report and self._followed:
            return self._guidance(*self._followed, report.speed_scale * report.scaling)
        if not report and wanted == "always" and last:
            return self._guidance(last, self._row(last, stamp, steady), 1.0)
        return None

    def ensemble(self, actions: Array) -> Array:
        """Return the actions for the observation last begun, averaged if the checkpoint asks."""
        return self._ensemble.add(actions, self._shift) if self._ensemble else actions

    def finish(self, chunk: Chunk, now: int, steady: float) -> ChunkTiming:
        """Return the timing of the chunk for the observation last begun."""
        stamp, self._joined = chunk.stamp, None
        self._pacer.record_latency(to_seconds(chunk.inference_time))
        self._latencies.append(now - stamp)
        report = self._fresh_report(steady)
        step = self._step / (report.speed_scale if report else 1)
        duration, elapsed = round(self._horizon * step), max(0.0, (now - stamp) / step)
        if self._settings.pacing == "auto":
            self._choose_pacing(now - stamp, duration)
        # Played from its first row, a chunk would pull back an arm that has moved on meanwhile.
        soon = now + max(self._step, to_ns(self._settings.max_age))
        if self._horizon == 1 or (self.stop_and_go and self._observed_at_rest):
            return ChunkTiming(0, soon, self._rows_to_play)
        waiting = report and report.mode == Mode.WAITING and not report.moving
        if report and waiting and self._observed_at_rest and stamp >= self._moved_until:
            row = row_from_rest(chunk, report.command, min(elapsed, self._horizon / 2))
            return ChunkTiming(now - round(row * step) if row else 0, soon, self._horizon)
        start = stamp
        if report and self._followed:
            sent, observed_at = self._followed
            reached = self._row(sent, now, steady)
            played = max(0.0, min(reached - observed_at, elapsed))
            rows, is_real = chunk.actions[: self._horizon], not report.dry_run
            self._joined = row_to_join(sent.chunk, reached, played, rows, is_real=is_real)
            start = now - round(self._joined * step)
        return ChunkTiming(start, start + duration, self._horizon)

    def note_sent(self, chunk: Chunk, actions: Array, now: int, steady: float) -> None:
        actions, began = actions[: len(chunk.actions)], chunk.start or now
        self._sent.append(_Sent(chunk, actions, began, steady, _departure(chunk), self._joined))

    def _playing(self, report: ExecutorReport | None) -> _Sent | None:
        if not report or report.mode != Mode.PLAYING:
            return None
        key = report.stream_id, report.sequence
        return next((sent for sent in self._sent if sent.key == key), None)

    def _row(self, sent: _Sent, time: int, steady: float) -> float:
        """Return the row of a chunk that is played at a time near the last report."""
        report, count = self._fresh_report(steady), len(sent.actions)
        if not report:
            return min((time - sent.began) / self._step, count)
        if self._playing(report) is not sent:
            return count
        rate = report.speed_scale if report.rate is None else report.rate
        return min(report.row + rate * (time - report.stamp) / self._step, count)

    def _observation_row(self, sent: _Sent, speed: float) -> float:
        """Return the row of the playing chunk at which to observe for the next."""
        count, handover = len(sent.actions), speed * to_ns(_HANDOVER) / self._step
        due: float = self._rows_to_play
        # An observation at this row would bring the next chunk just as this one ends.
        last = count - speed * max(self._latencies) / self._step
        # Until the handover ends, the arm follows the last chunk. An ensemble has no seams.
        if sent.joined is not None and not self._ensemble:
            due = max(due, min(due + sent.joined + handover, last - _LAST_ROWS))
        row, way = min(due, max(last - handover, count / 2)), sent.departure[: self._rows_to_play]
        # A policy that saw the robot still near its pause would begin that pause again.
        has_pause = way[len(way) // 2] < _PAUSE * way[-1]
        return max(row, self._rows_to_play) if has_pause else row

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
        # Only real rows: padding would drag the new chunk toward the mean action.
        if not len(leftover := resample(sent.actions, row)):
            return None
        delay = math.ceil(speed * max(self._latencies) / self._step)
        # A weight above the number of steps would overshoot.
        weight = min(_MAX_WEIGHT, self._flow_steps)
        return Guidance(leftover, delay, delay + _FADE_ROWS, "exp", weight)


def _departure(chunk: Chunk) -> Array:
    """Return how far any column has got from the first row, at most, by each row (rad or m)."""
    rows = chunk.actions.astype(np.float64)
    sums = np.cumsum(rows, axis=0)
    way = np.where(np.isin(chunk.spaces, DELTAS), sums, rows - rows[:1])
    way = np.where(np.isin(chunk.spaces, VELOCITIES), sums * to_seconds(chunk.step), way)
    return np.maximum.accumulate(np.abs(way).max(axis=1, initial=0))
