"""A recorded topic and its undecoded messages."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from rosbags.interfaces import Qos, QosDurability, QosReliability


@dataclass(frozen=True)
class BagTopic:
    """A topic's message type, and the QoS of its publishers."""

    message_type: str
    reliable: bool = True
    latched: bool = False

    @classmethod
    def offered(cls, message_type: str, offers: Collection[Qos]) -> "BagTopic":
        return cls(
            full_type(message_type),
            reliable=not any(qos.reliability == QosReliability.BEST_EFFORT for qos in offers),
            latched=any(qos.durability == QosDurability.TRANSIENT_LOCAL for qos in offers),
        )


class Record(NamedTuple):
    """A CDR-serialized message, with its receive time in nanoseconds."""

    topic: str
    received: int
    data: bytes


def full_topic(name: str) -> str:
    return "/" + name.lstrip("/")


def full_type(name: str) -> str:
    parts = name.split("/")
    return f"{parts[0]}/msg/{parts[-1]}"
