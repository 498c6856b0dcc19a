"""A recorded motion that a client asks the executor to play, and its form in a goal's `extras`."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from vla_ros.core.chunk import Chunk, Space
from vla_ros.core.errors import VlaError, first_line
from vla_ros.core.observation import Array

REPLAY = "replay"
"""The key in the `extras` of a GoToPose goal that holds a `RecordedMotion`."""


@dataclass(frozen=True, eq=False)
class RecordedMotion:
    """All rows of a recording as one chunk, whose `stream_id` also names the client."""

    chunk: Chunk
    first_pose: Mapping[str, float]
    """Where the arm's joints were at the first row (rad or m)."""
    max_duration: float
    """The seconds of ROS time after which it ends, even if rows are left."""

    def to_json(self) -> str:
        chunk = self.chunk
        fields = ("stream_id", "step", "names", "spaces", "frame_id")
        return json.dumps(
            {name: getattr(chunk, name) for name in fields}
            | {"actions": chunk.actions.astype(np.float64).round(6).tolist()}
            | {"first_pose": dict(self.first_pose), "max_duration": self.max_duration}
        )

    @classmethod
    def from_json(cls, text: str) -> "RecordedMotion":
        """Raise VlaError for a text that `to_json` cannot have made."""
        try:
            given = json.loads(text)
            actions = np.array(given["actions"], np.float32)
            pose = {str(name): float(value) for name, value in given["first_pose"].items()}
            stream_id, step = int(given["stream_id"]), int(given["step"])
            if actions.ndim != 2 or not actions.size or not all(map(math.isfinite, pose.values())):
                raise ValueError("it needs rows and a finite first pose")
            if not (0 < stream_id < 2**64 and 10**5 <= step <= 10**11):
                raise ValueError("its stream_id or step is out of range")
            chunk = recorded_chunk(
                actions,
                tuple(map(str, given["names"])),
                tuple(map(Space, given["spaces"])),
                step,
                str(given["frame_id"]),
                stream_id,
            )
            return cls(chunk, pose, float(given["max_duration"]))
        except Exception as error:  # any client may send it, and the executor must live on
            raise VlaError(f"The goal's `{REPLAY}` cannot be read: {first_line(error)}.") from None


def recorded_chunk(
    actions: Array,
    names: tuple[str, ...],
    spaces: tuple[Space, ...],
    step: int,
    frame_id: str,
    stream_id: int = 0,
) -> Chunk:
    """Make a chunk of actions [rows, names] in ROS units, which starts when it is played."""
    return Chunk(
        stamp=0,
        start=0,
        valid_until=0,
        step=step,
        names=names,
        spaces=spaces,
        actions=actions,
        control_ready=True,
        task="",
        policy="",
        placement="",
        frame_id=frame_id,
        stream_id=stream_id,
    )
