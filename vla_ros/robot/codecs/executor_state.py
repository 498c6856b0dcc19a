"""The commands in vla_ros/ExecutorState, and what it records of the outputs that sent them."""

import contextlib
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from vla_ros.core.report import RATE, SCALING, ExecutorReport
from vla_ros.robot.codecs.codec import MessageError, header_stamp, set_header, set_numbers, spell
from vla_ros.settings.executor import OutputSettings

EXECUTOR_STATE = "vla_ros/msg/ExecutorState"
OUTPUTS_TOPIC = "/vla_ros/outputs"
"""In the bags that we record, it has the outputs' entries as KeyValue, also with no executor."""

_PREFIX = "output."
_RECORDED = ("type", "topic", "joints", "axes")


@dataclass(frozen=True)
class ExecutorCommands:
    """What each column's controller is asked for. An end-effector delta is given as a speed."""

    stamp: int
    values: Mapping[str, float]

    def fill(self, message: Any) -> None:
        set_header(message, self.stamp)
        message.names = list(self.values)
        set_numbers(message, "command", list(self.values.values()))

    @classmethod
    def read(cls, message: Any) -> "ExecutorCommands":
        if len(message.command) != len(message.names):
            raise MessageError("`names` and `command` differ in length.")
        return cls(header_stamp(message), dict(zip(message.names, message.command, strict=True)))


def fill_report(message: Any, report: ExecutorReport, new_pair: Callable[..., Any]) -> None:
    """Write a report into an empty message. `new_pair` makes a KeyValue for it."""
    ExecutorCommands(report.stamp, report.command).fill(message)
    message.mode, message.reason, message.moving = int(report.mode), report.reason, report.moving
    message.stream_id, message.sequence = report.stream_id, report.sequence
    message.received_stream_id, message.received_sequence = report.received
    message.row, message.speed_scale = float(report.row), report.speed_scale
    message.dry_run = report.dry_run
    rate = report.speed_scale if report.rate is None else report.rate
    extras = {**report.extras, RATE: rate, SCALING: report.scaling}
    message.extras = [new_pair(key=key, value=spell(value)) for key, value in extras.items()]


def encode_output(name: str, output: OutputSettings) -> dict[str, str]:
    """Return the entry of `extras` that says how an output's messages are decoded, as JSON."""
    return {_PREFIX + name: json.dumps({key: getattr(output, key) for key in _RECORDED})}


def decode_outputs(extras: Iterable[Any]) -> dict[str, OutputSettings]:
    """Return the outputs that a message's `extras` record. Another executor may record none."""
    outputs = {}
    for pair in extras:
        if pair.key.startswith(_PREFIX):
            with contextlib.suppress(ValueError, TypeError, KeyError):  # it means something else
                kind, topic, joints, axes = itemgetter(*_RECORDED)(json.loads(pair.value))
                outputs[pair.key.removeprefix(_PREFIX)] = OutputSettings(
                    str(kind), topic, tuple(joints), axes=tuple(axes)
                )
    return outputs
