"""Write a lock-step episode as the bag that the nodes would have given."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vla_ros.core.chunk import Chunk
from vla_ros.core.report import ExecutorReport
from vla_ros.recordings.mcap_writer import McapWriter
from vla_ros.recordings.message_types import STRING, empty_message, new_message, serialize
from vla_ros.recordings.stream import resolve_topic
from vla_ros.robot.codecs.action_chunk import build_chunk
from vla_ros.robot.codecs.executor_state import EXECUTOR_STATE, fill_report
from vla_ros.robot.robot import Robot


class EpisodeBag:
    """It holds the state at every step, but only the frames that were rendered."""

    def __init__(self, writer: McapWriter, robot: Robot) -> None:
        self._writer, self._robot = writer, robot

    def add(self, topic: str, message: Any, now: int) -> None:
        self._writer.add(resolve_topic(topic), message.__msgtype__, serialize(message), now)

    def add_task(self, task: str, now: int) -> None:
        self.add(self._robot.task_topic, new_message(STRING, task), now)

    def add_chunk(self, chunk: Chunk, now: int) -> None:
        self.add("/vla_policy/action_chunk", build_chunk(chunk, new_message), now)

    def add_report(self, report: ExecutorReport) -> None:
        def pair(**fields: str) -> Any:
            return new_message("diagnostic_msgs/msg/KeyValue", **fields)

        fill_report(message := empty_message(EXECUTOR_STATE), report, pair)
        self.add("/vla_executor/state", message, report.stamp)


@contextmanager
def open_bag(path: Path, robot: Robot) -> Iterator[EpisodeBag]:
    with path.open("wb") as file:
        writer = McapWriter(file)
        yield EpisodeBag(writer, robot)
        writer.finish()
