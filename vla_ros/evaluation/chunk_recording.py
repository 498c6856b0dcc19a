"""predictions.mcap: the chunks as the node would publish them, and joint states to plot."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from vla_ros.evaluation.metrics import Json
from vla_ros.evaluation.moment import Moment
from vla_ros.evaluation.plan import Study
from vla_ros.evaluation.step_table import compared_label
from vla_ros.recordings.mcap_writer import McapWriter
from vla_ros.recordings.message_types import JOINT_STATE, new_header, new_message, serialize
from vla_ros.robot.chunk_layout import Inference

_PREFIX = "/vla_eval"


class ChunkRecording:
    """Writes each observation's chunks, and the predicted and recorded joint curves."""

    def __init__(self, file: BinaryIO, study: Study, policies: Sequence[Json]) -> None:
        self._layout, self._policies, self._step = study.layout, policies, study.layout.step
        self._in_ros_units = not study.dataset
        further = (f"{_PREFIX}/{compared_label(index)}" for index in range(1, len(policies)))
        self._prefixes = [_PREFIX, *further]
        self._writer = McapWriter(file)
        self._last: Sequence[Moment] = ()
        self._sequence = 0

    def add(self, moments: Sequence[Moment]) -> None:
        goes_on = bool(self._last) and self._last[0].stream == moments[0].stream
        self._sequence = self._sequence + 1 if goes_on else 0
        self._write_played_rows(until=moments[0].stamp)
        self._last = moments
        for prefix, policy, moment in zip(self._prefixes, self._policies, moments, strict=True):
            family, placement = policy["family"], policy["placement"]
            inference = Inference(family, placement, policy["precision"], moment.latency)
            chunk = replace(
                self._layout.chunk(moment.stamp, moment.task, moment.predicted, inference),
                stream_id=moment.stream,
                sequence=self._sequence,
                control_ready=self._in_ros_units,
            )
            self._write(f"{prefix}/action_chunk", chunk.stamp, chunk.to_message(new_message))

    def finish(self) -> None:
        self._write_played_rows(until=0)
        self._writer.finish()

    def _write_played_rows(self, until: int) -> None:
        """Of the last chunk, those before the next one takes over: one curve per joint."""
        if not self._last:
            return
        start, names = self._last[0].stamp, list(self._layout.names)
        curves = {f"{_PREFIX}/recorded": self._last[0].recorded}
        for prefix, moment in zip(self._prefixes, self._last, strict=True):
            curves[f"{prefix}/predicted"] = moment.predicted
        for row in range(len(self._last[0].recorded)):
            stamp = start + row * self._step
            if row and start < until <= stamp + self._step // 2:
                break
            for topic, rows in curves.items():
                fields = rows[row], np.zeros(0), np.zeros(0)
                state = new_message(JOINT_STATE, new_header(stamp), names, *fields)
                self._write(topic, stamp, state)

    def _write(self, topic: str, stamp: int, message: Any) -> None:
        self._writer.add(topic, message.__msgtype__, serialize(message), stamp)
