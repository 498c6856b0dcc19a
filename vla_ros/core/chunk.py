"""An ActionChunk without ROS, and the streams that chunks belong to."""

import enum
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from vla_ros.core.observation import Array


class Space(enum.IntEnum):
    """What a column holds. The numbers are those of the message."""

    UNKNOWN = 0
    JOINT_POSITION = 1
    JOINT_VELOCITY = 2
    TRANSLATION_DELTA = 3
    ROTATION_DELTA = 4
    GRIPPER = 5
    BASE_LINEAR_VELOCITY = 6
    BASE_ANGULAR_VELOCITY = 7
    TOOL_POSITION = 8
    TOOL_AXIS_ANGLE = 9
    TOOL_ROLL_PITCH_YAW = 10
    TOOL_QUATERNION = 11
    TOOL_ROTATION_6D = 12


DELTAS = (Space.TRANSLATION_DELTA, Space.ROTATION_DELTA)
VELOCITIES = (Space.JOINT_VELOCITY, Space.BASE_LINEAR_VELOCITY, Space.BASE_ANGULAR_VELOCITY)


@dataclass(frozen=True, eq=False)
class Chunk:
    """A chunk as in msg/ActionChunk.msg. Times are in ns, and `actions` is [horizon, names]."""

    stamp: int
    start: int
    valid_until: int
    step: int
    names: tuple[str, ...]
    spaces: tuple[Space, ...]
    actions: Array
    control_ready: bool
    task: str
    policy: str
    placement: str
    inference_time: int = 0
    frame_id: str = ""
    stream_id: int = 0
    sequence: int = 0
    extras: Mapping[str, str] = field(default_factory=dict)
    foresight: Mapping[str, Array] = field(default_factory=dict)


class Stream:
    """Numbers the chunks of one activation, task and stretch of time."""

    _last_id = 0

    def __init__(self) -> None:
        # From the wall clock, so that a restarted node does not repeat an id.
        self.id = Stream._last_id = max(Stream._last_id + 1, time.time_ns())
        self._last: Chunk | None = None

    def number(self, chunk: Chunk) -> Chunk:
        """Return the chunk with this stream's id, and the next sequence number."""
        sequence = self._last.sequence + 1 if self._last else 0
        self._last = replace(chunk, stream_id=self.id, sequence=sequence)
        return self._last

    def cancel(self, now: int, reason: str) -> list[Chunk]:
        """Return a chunk without rows, which cancels the stream. An unused stream needs none."""
        if not (last := self._last):
            return []
        empty = replace(
            last,
            stamp=now,
            start=0,
            valid_until=max(now, last.valid_until),
            actions=last.actions[:0],
            inference_time=0,
            extras={"cancelled": reason},
            foresight={},
        )
        return [self.number(empty)]
