"""Records topics into MCAP files, without rosbag2."""

import functools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy

from vla_ros.recordings.mcap_writer import McapWriter
from vla_ros.recordings.message_types import typestore
from vla_ros.ros.messages import message_class

_DEPTH = 100


class BagRecorder:
    """Its subscriptions last from one bag to the next, so that none begins with a gap."""

    def __init__(self, node: Node, topics: Iterable[str]) -> None:
        self._node, self._types = node, typestore().types
        self.unfound = dict.fromkeys(topics)
        """The topics that have had no publisher so far."""
        self._writer: McapWriter | None = None

    def subscribe(self) -> None:
        """Subscribe to the topics whose publishers have appeared, with their type and QoS."""
        for topic in list(self.unfound):
            publishers = self._node.get_publishers_info_by_topic(topic)
            if not publishers or (kind := publishers[0].topic_type) not in self._types:
                continue
            reliable = ReliabilityPolicy.RELIABLE
            if any(each.qos_profile.reliability != reliable for each in publishers):
                reliable = ReliabilityPolicy.BEST_EFFORT
            add = functools.partial(self._add, self._node.resolve_topic_name(topic), kind)
            qos = QoSProfile(depth=_DEPTH, reliability=reliable)
            self._node.create_subscription(message_class(kind), topic, add, qos, raw=True)
            del self.unfound[topic]

    @contextmanager
    def recording(self, path: Path) -> Iterator[None]:
        with path.open("xb") as file:
            self._writer = writer = McapWriter(file)
            try:
                yield
            finally:
                self._writer = None
                writer.finish()

    def _add(self, topic: str, kind: str, message: bytes) -> None:
        if self._writer:
            self._writer.add(topic, kind, message, self._node.get_clock().now().nanoseconds)
