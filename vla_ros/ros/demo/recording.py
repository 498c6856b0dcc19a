"""A bag of the demo, for machines without rosbag2."""

from typing import Any, BinaryIO

from mcap.writer import Writer
from rclpy.serialization import serialize_message

from vla_ros.evaluation.message_types import typestore


class Recording:
    def __init__(self, file: BinaryIO) -> None:
        self._writer = Writer(file)
        self._writer.start(profile="ros2", library="vla_ros")
        self._channels: dict[str, int] = {}

    def add(self, topic: str, message: Any, now: int) -> None:
        if topic not in self._channels:
            kind = f"{type(message).__module__.split('.')[0]}/msg/{type(message).__name__}"
            definition = typestore().generate_msgdef(kind, ros_version=2)[0].encode()
            schema = self._writer.register_schema(kind, "ros2msg", definition)
            self._channels[topic] = self._writer.register_channel(topic, "cdr", schema)
        self._writer.add_message(self._channels[topic], now, serialize_message(message), now)

    def finish(self) -> None:
        self._writer.finish()
