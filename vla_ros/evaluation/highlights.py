"""Select what the report plots: evenly spaced chunks, and those with the largest error."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vla_ros.core.observation import Array
from vla_ros.evaluation.metrics import Json, short_way
from vla_ros.evaluation.predicted_chunk import PredictedChunk
from vla_ros.pages.rendering import inline_jpeg

MAX_CHUNKS = 48
MAX_WORST = 5


class ChunkSample:
    """Keeps a bounded sample of the first policy's chunks, or of both if there are two."""

    def __init__(self) -> None:
        self._chunks: list[Json] = []
        self._seen, self._every = 0, 1

    def add(self, chunks: Sequence[PredictedChunk]) -> None:
        if self._seen % self._every == 0:
            shown = chunks if len(chunks) == 2 else chunks[:1]
            self._chunks.append(
                {
                    "time_s": chunks[0].time,
                    "recorded": _columns(chunks[0].recorded),
                    "predicted": [_columns(each.predicted) for each in shown],
                }
            )
            if len(self._chunks) > MAX_CHUNKS:  # the length is not known beforehand
                self._chunks, self._every = self._chunks[::2], 2 * self._every
        self._seen += 1

    def to_json(self) -> Json:
        return {"chunks": self._chunks, "one_chunk_in": self._every}


class WorstMoments:
    """Keeps the observations with the largest mean error, with their frames as JPEG."""

    def __init__(self, names: Sequence[str], turns: Array) -> None:
        self._names, self._turns = names, turns
        self.found: list[Json] = []

    def add(self, chunk: PredictedChunk) -> None:
        errors = np.abs(short_way(chunk.predicted - chunk.recorded, self._turns))
        if np.isnan(errors).all():
            return
        mae = float(np.nanmean(errors))
        if len(self.found) == MAX_WORST and mae <= self.found[-1]["mae"]:
            return
        step, column = np.unravel_index(np.nanargmax(errors), errors.shape)
        entry = {
            "time_s": chunk.time,
            "task": chunk.task,
            "mae": mae,
            "joint": self._names[int(column)],
            "step": int(step),
            "predicted": float(chunk.predicted[step, column]),
            "recorded": float(chunk.recorded[step, column]),
            "frames": {name: list(map(inline_jpeg, past)) for name, past in chunk.frames.items()},
        }
        self.found = sorted([*self.found, entry], key=lambda each: -each["mae"])[:MAX_WORST]


def _columns(rows: Array) -> list[list[Any]]:
    return [[None if np.isnan(v) else float(f"{v:.5g}") for v in column] for column in rows.T]
