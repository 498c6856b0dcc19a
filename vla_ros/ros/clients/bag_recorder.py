"""Records topics into MCAP files, without rosbag2."""

import functools
import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.serialization import serialize_message

from vla_ros.core.errors import listing
from vla_ros.recordings.mcap_writer import McapWriter
from vla_ros.recordings.message_types import typestore
from vla_ros.ros.clients.spinner import Spinner
from vla_ros.ros.messages import message_class, type_name

_DEPTH = 100
_DISCOVERY_TIMEOUT = 3.0  # s

logger = logging.getLogger(__name__)


class BagRecorder:
    """Keeps its subscriptions from one bag to the next, so that none begins with a gap."""

    def __init__(self, spinner: Spinner, topics: Iterable[str]) -> None:
        """Wait a moment for the topics' publishers, and warn of those that do not appear."""
        self._node, self._types = spinner.node, typestore().types
        self._unfound = dict.fromkeys(topics)
        self._writer: McapWriter | None = None
        deadline = time.monotonic() + _DISCOVERY_TIMEOUT
        spinner.wait(lambda: self._subscribe() or time.monotonic() > deadline)
        if self._unfound:
            logger.warning(f"Nothing to record on {listing(self._unfound)} so far.")
            self._node.create_timer(0.5, self._subscribe)

    @contextmanager
    def recording(self, path: Path) -> Iterator[None]:
        with path.open("xb") as file:
            self._writer = writer = McapWriter(file)
            try:
                yield
            finally:
                self._writer = None
                writer.finish()

    def add(self, topic: str, message: Any) -> None:
        """Put a message into the open bag without publishing it."""
        self._write(topic, type_name(type(message)), serialize_message(message))

    def _subscribe(self) -> bool:
        """Subscribe to the topics whose publishers have appeared. Return whether all have."""
        for topic in list(self._unfound):
            publishers = self._node.get_publishers_info_by_topic(topic)
            if not publishers or (kind := publishers[0].topic_type) not in self._types:
                continue
            reliable = ReliabilityPolicy.RELIABLE
            if any(each.qos_profile.reliability != reliable for each in publishers):
                reliable = ReliabilityPolicy.BEST_EFFORT
            write = functools.partial(self._write, self._node.resolve_topic_name(topic), kind)
            qos = QoSProfile(depth=_DEPTH, reliability=reliable)
            self._node.create_subscription(message_class(kind), topic, write, qos, raw=True)
            del self._unfound[topic]
        return not self._unfound

    def _write(self, topic: str, kind: str, message: bytes) -> None:
        if self._writer:
            self._writer.add(topic, kind, message, self._node.get_clock().now().nanoseconds)
