"""A stream of ROS messages, from a recording or from the live graph."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from vla_ros.core.errors import listing
from vla_ros.settings.parameter_file import NODE_NAME

_COMMAND_WORDS = re.compile(
    "command|cmd|ctrl|action|target|desired|goal|leader|master|teleop", re.I
)


class BagTopic(NamedTuple):
    """A topic's message type, and the QoS of its publishers."""

    message_type: str
    reliable: bool = True
    latched: bool = False


class Record(NamedTuple):
    """A CDR-serialized message, with its receive time in nanoseconds."""

    topic: str
    received: int
    data: bytes


class Arrival(NamedTuple):
    """A decoded message, and when it was received."""

    topic: str
    message: Any
    now: int
    """The node's ROS time on receipt, in nanoseconds."""
    elapsed: float
    """Seconds since the stream began."""


class MessageStream(Protocol):
    """A bag, a data set as messages, or the live ROS graph."""

    warnings: list[str]

    @property
    def topics(self) -> dict[str, BagTopic]: ...

    def messages(self, topics: Collection[str]) -> Iterator[Arrival]: ...


def full_topic(name: str) -> str:
    return "/" + name.lstrip("/")


def resolve_topic(name: str, namespace: str = "") -> str:
    """Resolve a topic name as the policy node does in `namespace`."""
    name = NODE_NAME + name[1:] if name.startswith("~") else name
    return full_topic(name if name.startswith("/") else f"{namespace}/{name}")


def is_named_like_a_command(topic: str) -> bool:
    return bool(_COMMAND_WORDS.search(topic))


def topics_of(stream: MessageStream, types: Collection[str]) -> list[str]:
    return [name for name, topic in stream.topics.items() if topic.message_type in types]


def describe_topics(stream: MessageStream) -> str:
    return listing(
        f"{name} ({topic.message_type.rpartition('/')[2]})"
        for name, topic in sorted(stream.topics.items())
    )


def missing_topics(stream: MessageStream, needed: Mapping[str, Sequence[str]]) -> str:
    """Describe the needed topics that are absent or have a wrong type. Empty if there are none."""
    faults = []
    if absent := [name for name in needed if name not in stream.topics]:
        faults.append(f"There is no message on {listing(absent)}.")
    for name, types in needed.items():
        if name in stream.topics and (found := stream.topics[name].message_type) not in types:
            faults.append(f"{name} carries {found}, not {' or '.join(types)}.")
    if not faults:
        return ""
    return f"{' '.join(faults)} Name other topics. Those with messages: {describe_topics(stream)}."
