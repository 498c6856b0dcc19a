"""One observation, with what a policy predicted from it and what was recorded after it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import msgpack
import numpy as np

from vla_ros.core.observation import Array


@dataclass(eq=False)
class PredictedChunk:
    """Actions are in the recording's units. `stamp` is in nanoseconds, and `latency` in seconds."""

    stream_id: int
    stamp: int
    time: float
    """Seconds into the recording."""
    task: str
    latency: float
    predicted: Array
    """The policy's actions, [horizon, columns]."""
    still: Array
    """The baseline, [columns]."""
    recorded: Array
    """The recorded actions, [horizon, columns], with NaN where there are none."""
    frames: dict[str, list[Array]] = field(default_factory=dict)
    """Each camera's history at the model's input size, RGB uint8 [H, W, 3]. It is not stored."""

    def write(self, file: BinaryIO) -> None:
        values = np.vstack([self.still, self.predicted, self.recorded]).astype("<f8")
        labels = [self.stream_id, self.stamp, self.time, self.task, self.latency]
        file.write(msgpack.packb([*labels, len(self.still), values.tobytes()]))


def read_chunks(path: Path) -> Iterator[PredictedChunk]:
    with path.open("rb") as file:
        for stream_id, stamp, time, task, latency, width, data in msgpack.Unpacker(file):
            values = np.frombuffer(data, "<f8").reshape(-1, width)
            predicted, recorded = np.split(values[1:], 2)
            yield PredictedChunk(
                stream_id, stamp, time, task, latency, predicted, values[0], recorded
            )
