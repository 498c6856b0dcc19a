"""predictions.mcap: the chunks as the node would publish them, and joint states to plot."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, BinaryIO

from vla_ros.evaluation.evaluation import Evaluation
from vla_ros.evaluation.metrics import Json
from vla_ros.evaluation.predicted_chunk import PredictedChunk
from vla_ros.evaluation.step_table import compared_label
from vla_ros.recordings.mcap_writer import McapWriter
from vla_ros.recordings.message_types import empty_message, new_message, serialize
from vla_ros.robot.chunk_layout import Inference
from vla_ros.robot.codecs.action_chunk import build_chunk
from vla_ros.robot.codecs.joint_state import JOINT_STATE, JointValues

_PREFIX = "/vla_eval"


class ChunkWriter:
    """Writes each observation's chunks, and the predicted and recorded joint curves."""

    def __init__(self, file: BinaryIO, evaluation: Evaluation, policies: Sequence[Json]) -> None:
        self._layout, self._policies = evaluation.layout, policies
        self._in_ros_units = evaluation.first.in_ros_units
        further = (f"{_PREFIX}/{compared_label(index)}" for index in range(1, len(policies)))
        self._prefixes = [_PREFIX, *further]
        self._writer = McapWriter(file)
        self._last: Sequence[PredictedChunk] = ()
        self._sequence = 0

    def add(self, chunks: Sequence[PredictedChunk]) -> None:
        goes_on = bool(self._last) and self._last[0].stream_id == chunks[0].stream_id
        self._sequence = self._sequence + 1 if goes_on else 0
        self._write_played_rows(until=chunks[0].stamp)
        self._last = chunks
        for prefix, policy, chunk in zip(self._prefixes, self._policies, chunks, strict=True):
            family, placement = policy["family"], policy["placement"]
            inference = Inference(family, placement, policy["precision"], chunk.latency)
            whole = replace(
                self._layout.chunk(chunk.stamp, chunk.task, chunk.predicted, inference),
                stream_id=chunk.stream_id,
                sequence=self._sequence,
                control_ready=self._in_ros_units,
            )
            self._write(f"{prefix}/action_chunk", whole.stamp, build_chunk(whole, new_message))

    def finish(self) -> None:
        self._write_played_rows(until=0)
        self._writer.finish()

    def _write_played_rows(self, until: int) -> None:
        """Write the last chunk's rows up to the next chunk, which gives one curve per joint."""
        if not self._last:
            return
        start, names, step = self._last[0].stamp, self._layout.names, self._layout.step
        curves = {f"{_PREFIX}/recorded": self._last[0].recorded}
        for prefix, chunk in zip(self._prefixes, self._last, strict=True):
            curves[f"{prefix}/predicted"] = chunk.predicted
        for row in range(len(self._last[0].recorded)):
            stamp = start + row * step
            if row and start < until <= stamp + step // 2:
                break
            for topic, rows in curves.items():
                state = empty_message(JOINT_STATE)
                JointValues(stamp, names, {"position": rows[row]}).fill(state)
                self._write(topic, stamp, state)

    def _write(self, topic: str, stamp: int, message: Any) -> None:
        self._writer.add(topic, message.__msgtype__, serialize(message), stamp)
