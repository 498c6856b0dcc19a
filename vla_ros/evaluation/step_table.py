"""steps.csv: one line per observation and step of the horizon."""

import csv
import math
from collections.abc import Sequence
from typing import TextIO

import numpy as np

from vla_ros.evaluation.predicted_chunk import PredictedChunk

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def compared_label(index: int) -> str:
    """Name the policy with this index, from 1 on, for the output files."""
    return "compared" if index == 1 else f"compared_{index}"


class StepTable:
    """Writes the recorded, baseline and predicted values. `step` is in seconds."""

    def __init__(self, file: TextIO, names: Sequence[str], policies: int, step: float) -> None:
        self._writer, self._step = csv.writer(file), step
        kinds = ["recorded", "hold_still", "predicted", *map(compared_label, range(1, policies))]
        # The apostrophe keeps a spreadsheet from running a name as a formula.
        names = [f"'{name}" if name.startswith(_FORMULA_STARTS) else name for name in names]
        columns = [f"{name}.{kind}" for name in names for kind in kinds]
        self._writer.writerow(["stamp_ns", "step", "time_s", *columns])

    def add(self, chunks: Sequence[PredictedChunk]) -> None:
        first = chunks[0]
        still = np.broadcast_to(first.still, first.recorded.shape)
        rows = np.stack([first.recorded, still, *(each.predicted for each in chunks)], axis=2)
        for step, row in enumerate(rows.reshape(len(rows), -1).tolist()):
            values = ["" if math.isnan(value) else f"{value:.9g}" for value in row]
            time = f"{first.time + step * self._step:.4f}"
            self._writer.writerow([first.stamp, step, time, *values])
