"""Write an MCAP file that rosbag2 and Foxglove can open, without ROS."""

from typing import BinaryIO

from mcap.writer import CompressionType, Writer

from vla_ros.recordings.message_types import typestore


class McapWriter:
    """Writes serialized ROS 2 messages with their schemas. Call `finish` to write the index."""

    def __init__(self, file: BinaryIO, *, quick: bool = False) -> None:
        """`quick` is for live cameras, whose noise costs Zstandard much time for little gain."""
        self._writer = Writer(
            file, compression=CompressionType.LZ4 if quick else CompressionType.ZSTD
        )
        self._writer.start(profile="ros2", library="vla_ros")
        self._schemas: dict[str, int] = {}
        self._channels: dict[str, int] = {}

    def add(self, topic: str, message_type: str, cdr: bytes, stamp: int) -> None:
        """Append one CDR-serialized message. `stamp` is in nanoseconds."""
        if message_type not in self._schemas:
            text = typestore().generate_msgdef(message_type, ros_version=2)[0].encode()
            self._schemas[message_type] = self._writer.register_schema(
                message_type, "ros2msg", text
            )
        if topic not in self._channels:
            schema = self._schemas[message_type]
            self._channels[topic] = self._writer.register_channel(topic, "cdr", schema)
        self._writer.add_message(self._channels[topic], stamp, cdr, stamp)

    def finish(self) -> None:
        self._writer.finish()
