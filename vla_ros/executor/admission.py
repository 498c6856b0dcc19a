"""Which chunks may be played."""

import logging
from collections import Counter, deque
from collections.abc import Sequence

import numpy as np

from vla_ros.core.chunk import Chunk
from vla_ros.core.errors import listing
from vla_ros.core.finding import Finding
from vla_ros.core.report import GOAL
from vla_ros.core.throttle import Throttle
from vla_ros.core.units import to_ns, to_seconds
from vla_ros.executor.clock import Tick
from vla_ros.executor.outputs.output import Output
from vla_ros.executor.playback import Playback

_FURTHEST_START = to_ns(1.0)

logger = logging.getLogger(__name__)


class StreamOrder:
    """Ids are compared only for equality, so a publisher may choose them as it likes."""

    def __init__(self) -> None:
        self._stream_id: int | None = None
        self._sequence = 0
        self._replaced: deque[int] = deque(maxlen=100)

    def check(self, chunk: Chunk) -> Finding | None:
        if chunk.stream_id in self._replaced:
            detail = (
                f"its stream {chunk.stream_id} has been replaced by a playable chunk of another. "
                "Run only one policy node, and call ~/enable to take this stream again."
            )
            return Finding("chunk", "out_of_order", detail)
        if chunk.stream_id == self._stream_id and chunk.sequence <= self._sequence:
            detail = (
                f"sequence {chunk.sequence} came after {self._sequence}. To count from the start, "
                "use a new stream_id or call ~/enable."
            )
            return Finding("chunk", "out_of_order", detail)
        return None

    def note(self, chunk: Chunk) -> None:
        if chunk.stream_id != self._stream_id:
            if not len(chunk.actions):
                return
            if self._stream_id is not None:
                self._replaced.append(self._stream_id)
        self._stream_id, self._sequence = chunk.stream_id, chunk.sequence


class Admission:
    """A refused chunk is counted and logged, and changes nothing else."""

    def __init__(self) -> None:
        self.received = (0, 0)
        self.refusals: Counter[str] = Counter()
        self.last_refusal: str | None = None
        self._order, self._throttle = StreamOrder(), Throttle()
        self._is_closed, self._goal = False, ""
        self._last_stream: int | None = None
        self._ended_stream: int | None = None

    def close(self) -> None:
        """Pass over all chunks, without counting them as refused."""
        self._is_closed, self.last_refusal = True, None

    def open(self, goal: str) -> None:
        """Admit chunks again, except those of the stream that was running or of another goal."""
        self._goal = goal
        if self._is_closed:
            self._is_closed, self._ended_stream = False, self._last_stream

    def forget_streams(self) -> None:
        self._order, self._ended_stream = StreamOrder(), None

    def admit(self, playback: Playback, outputs: Sequence[Output], tick: Tick) -> bool:
        chunk = playback.chunk
        self.received = (chunk.stream_id, chunk.sequence)
        self._last_stream = chunk.stream_id
        if self._is_closed or chunk.extras.get(GOAL, self._goal) != self._goal:
            return False
        if chunk.stream_id == self._ended_stream:
            if len(chunk.actions) and self._throttle.allows("ended"):
                logger.warning(
                    f"Passing over the stream {chunk.stream_id}, which a goal or `vla-ros enable` "
                    "has ended. Start a new stream, or call ~/enable."
                )
            return False
        refusal = self._order.check(chunk)
        if not refusal and len(chunk.actions):  # a cancellation is never too late or malformed
            refusal = (
                check_content(chunk, outputs)
                or check_time(chunk, tick.ros, playback.speed)
                or check_targets(playback, outputs, tick)
            )
            self.last_refusal = None
        if not refusal:
            self._order.note(chunk)
            return True
        self.refusals[refusal.kind] += 1
        self.last_refusal = f"A chunk was refused: {refusal.message}"
        if self._throttle.allows(refusal.kind):
            logger.warning(self.last_refusal)
        return False


def check_content(chunk: Chunk, outputs: Sequence[Output]) -> Finding | None:
    if not chunk.control_ready:
        return Finding(
            "chunk", "not_ready", "it is not control_ready. The policy's diagnostics say why."
        )
    width = len(chunk.names)
    if chunk.step <= 0 or {len(chunk.spaces), len(set(chunk.names)), chunk.actions.shape[1]} != {
        width
    }:
        return Finding(
            "chunk", "malformed", "its step, names, spaces and actions do not fit each other."
        )
    if not np.isfinite(chunk.actions).all():
        return Finding("chunk", "not_finite", "it has actions that are not finite.")
    accepted = {
        n: s for output in outputs for n, s in zip(output.names, output.spaces, strict=True)
    }
    # A column that nothing plays, such as a gripper's, would leave the task half done.
    if set(chunk.names) != set(accepted):
        detail = (
            f"it is for {listing(chunk.names)}, and the outputs are for {listing(accepted)}. "
            "Make `output.NAME.joints` cover the policy's columns."
        )
        return Finding("chunk", "other_joints", detail)
    for name, space in zip(chunk.names, chunk.spaces, strict=True):
        if space not in accepted[name]:
            detail = (
                f"its {name} is {space.name}, and that output takes "
                f"{listing(each.name for each in accepted[name])}. "
                "Check `action_space`, `grippers` and `output.NAME.type`."
            )
            return Finding("chunk", "wrong_space", detail)
    for output in outputs:
        if problem := output.format_problem(chunk):
            return Finding("chunk", "malformed", problem)
    return None


def check_time(chunk: Chunk, now: int, speed: float) -> Finding | None:
    last_row_ends = chunk.start + round(len(chunk.actions) * chunk.step / speed)
    deadline = min(chunk.valid_until, last_row_ends) if chunk.start else chunk.valid_until
    if now > deadline:
        detail = (
            f"it expired {to_seconds(now - deadline):.3f} s ago. Check that both nodes use the "
            "same clock (`use_sim_time`), and that `pacing` is auto."
        )
        return Finding("chunk", "expired", detail)
    if max(chunk.start, chunk.stamp) > now + _FURTHEST_START:
        detail = (
            f"it is {to_seconds(max(chunk.start, chunk.stamp) - now):.3f} s in the future. Check "
            "that both nodes use the same clock (`use_sim_time`)."
        )
        return Finding("chunk", "future", detail)
    return None


def check_targets(playback: Playback, outputs: Sequence[Output], tick: Tick) -> Finding | None:
    for output in outputs:
        if detail := output.target_problem(playback, tick):
            return Finding("chunk", "too_far", detail)
    return None
