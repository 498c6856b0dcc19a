"""A recording's topics and messages, read with `rosbags`."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rosbags.highlevel import AnyReader
from rosbags.interfaces import Connection, ConnectionExtRosbag1, QosDurability, QosReliability
from rosbags.typesys import Stores, get_typestore

from vla_ros.core.errors import BagError, VlaError


@dataclass(frozen=True)
class BagTopic:
    message_type: str
    reliable: bool
    latched: bool


class Bag:
    """A ROS 2 bag's folder or storage file, or a ROS 1 bag. Topic names start with a slash."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        if not self.path.exists():
            raise BagError(f"The bag {self.path} does not exist.")
        with self._explaining_faults():
            # Bags from before Iron carry no message definitions.
            types = get_typestore(Stores.ROS2_HUMBLE)
            self._reader = AnyReader([self.path], default_typestore=types)
            self._reader.open()
        connections = self._reader.connections
        self.topics = {_topic(each): _describe(each) for each in connections if each.msgcount}

    @property
    def start_ns(self) -> int:
        return self._reader.start_time

    def serialized(self, topics: Collection[str]) -> Iterator[tuple[str, int, bytes]]:
        """Topic, receive time and ROS 2's serialization, in time order."""
        reader = self._reader
        connections = [each for each in reader.connections if _topic(each) in topics]
        with self._explaining_faults():
            for connection, received, data in reader.messages(connections):
                if not reader.is2:
                    data = bytes(reader.typestore.ros1_to_cdr(data, connection.msgtype))
                yield _topic(connection), received, bytes(data)

    def __enter__(self) -> "Bag":
        return self

    def __exit__(self, *exception: object) -> None:
        self._reader.close()

    @contextmanager
    def _explaining_faults(self) -> Iterator[None]:
        try:
            yield
        except VlaError:
            raise
        except Exception as error:  # the reader lets those of each storage and codec through
            raise BagError(
                f"Cannot read the bag {self.path}: {str(error).rstrip('.')}. Give the folder that "
                "holds metadata.yaml and all the files it lists, or a ROS 1 .bag file."
            ) from None


def _topic(connection: Connection) -> str:
    return "/" + connection.topic.lstrip("/")


def _describe(connection: Connection) -> BagTopic:
    package, *_, name = connection.msgtype.split("/")
    message_type = f"{package}/msg/{name}"
    if isinstance(connection.ext, ConnectionExtRosbag1):
        return BagTopic(message_type, reliable=True, latched=bool(connection.ext.latching))
    offers = connection.ext.offered_qos_profiles
    return BagTopic(
        message_type,
        reliable=not any(qos.reliability == QosReliability.BEST_EFFORT for qos in offers),
        latched=any(qos.durability == QosDurability.TRANSIENT_LOCAL for qos in offers),
    )
