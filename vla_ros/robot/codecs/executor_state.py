"""The commands in vla_ros/ExecutorState, and what it records of the outputs that sent them."""

import contextlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from vla_ros.robot.codecs.codec import (
    CommandCodec,
    MessageError,
    header_stamp,
    set_header,
    set_numbers,
)

EXECUTOR_STATE = "vla_ros/msg/ExecutorState"

_PREFIX = "output."


class RecordedOutput(NamedTuple):
    """An output's parameters, with `topic` resolved and `joints` in the order that is sent."""

    type: str
    topic: str
    joints: tuple[str, ...]
    axes: tuple[str, ...]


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


def encode_outputs(outputs: Mapping[str, RecordedOutput]) -> dict[str, str]:
    """Return the `extras` that say how each output's messages are decoded, as JSON."""
    return {_PREFIX + name: json.dumps(output._asdict()) for name, output in outputs.items()}


def decode_outputs(extras: Iterable[Any]) -> dict[str, RecordedOutput]:
    """Return the outputs that a message's `extras` record. Another executor may record none."""
    outputs = {}
    for pair in extras:
        if pair.key.startswith(_PREFIX):
            with contextlib.suppress(ValueError, TypeError, KeyError):  # it means something else
                given = json.loads(pair.value)
                outputs[pair.key.removeprefix(_PREFIX)] = RecordedOutput(
                    given["type"], given["topic"], tuple(given["joints"]), tuple(given["axes"])
                )
    return outputs


COMMAND = CommandCodec((EXECUTOR_STATE,), ExecutorCommands.read)
