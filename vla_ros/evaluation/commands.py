"""To be removed once GroundTruth uses robot.commands."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from vla_ros.recordings.stream import Arrival
from vla_ros.robot import commands
from vla_ros.robot.codecs import command_readers
from vla_ros.robot.codecs.codec import header_stamp
from vla_ros.robot.columns import Column
from vla_ros.robot.commands import Samples as Samples
from vla_ros.robot.robot import Robot
from vla_ros.settings.executor import OutputSettings
from vla_ros.settings.node import PolicyNodeSettings

COMMAND_TYPES = tuple(command_readers())


def sample_stamp(message: Any, now: int, settings: PolicyNodeSettings) -> int:
    stamp = header_stamp(message)
    is_far = abs(stamp - now) > settings.max_age * 1e9
    return now if settings.stamp_source == "receive" or is_far else stamp


class CommandReader:
    def __init__(
        self,
        settings: PolicyNodeSettings,
        columns: Sequence[Column],
        outputs: Iterable[OutputSettings],
    ) -> None:
        named = {str(index): output for index, output in enumerate(outputs)}
        robot = replace(Robot.from_settings(settings), outputs=named)
        self._reader = reader = commands.CommandReader(robot, columns)
        self.note_names, self.other_names = reader.note_names, reader.other_names

    def read(self, arrival: Arrival, message_type: str) -> list[Samples]:
        return self._reader.read(arrival.topic, message_type, arrival.message, arrival.now)
