"""Running statistics of a source's topics: rate, gaps, stamp age and joint positions."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from vla_ros.core.errors import ObservationError
from vla_ros.core.units import to_seconds
from vla_ros.recordings.message_types import IMAGES, JOINT_STATE, STRING
from vla_ros.recordings.source import Arrival, Source, topics_of
from vla_ros.sensing.images import decode_image
from vla_ros.sensing.jpeg import is_damaged_jpeg
from vla_ros.sensing.topic_monitor import header_stamp

_MAX_JOINTS = 500
_DECODE_ATTEMPTS = 5
_DESCRIPTION = "/robot_description"


@dataclass
class Spread:
    """Running statistics of finite numbers, by Welford's method."""

    count: int = 0
    mean: float = 0.0
    low: float = math.inf
    high: float = -math.inf
    _squares: float = 0.0

    def add(self, value: float) -> None:
        if abs(value) < 1e30:  # not NaN either
            self.count += 1
            distance = value - self.mean
            self.mean += distance / self.count
            self._squares += distance * (value - self.mean)
            self.low, self.high = min(self.low, value), max(self.high, value)

    @property
    def deviation(self) -> float:
        return math.sqrt(self._squares / self.count) if self.count else 0.0


@dataclass
class TopicSurvey:
    """One topic's statistics. `gaps` are the seconds between arrivals, and `rate` is in Hz."""

    messages: int = 0
    gaps: Spread = field(default_factory=Spread)
    skew: Spread = field(default_factory=Spread)
    """Seconds from a stamp to the message's arrival, where the stamp is not zero."""
    joints: dict[str, Spread] = field(default_factory=dict)
    frame: str = ""
    """Size and encoding, once a frame has been decoded."""
    frame_fault: str = ""
    damaged: int = 0
    """How many of the messages are JPEGs that have lost data."""
    has_text: bool = False
    last_arrival: int = 0

    @property
    def rate(self) -> float:
        return 1 / self.gaps.mean if self.gaps.mean else 0.0


def description_topics(source: Source) -> list[str]:
    """robot_description, if the source has it, or else that of its only robot in a namespace."""
    found = [name for name in topics_of(source, [STRING]) if name.endswith(_DESCRIPTION)]
    return [name for name in found if name == _DESCRIPTION or len(found) == 1]


class Survey:
    """Accumulates a `TopicSurvey` for each topic."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.topics: dict[str, TopicSurvey] = defaultdict(TopicSurvey)
        self._descriptions = description_topics(source)
        self.description = ""
        """The URDF from robot_description, if one has come."""

    def add(self, arrival: Arrival) -> None:
        if arrival.topic in self._descriptions:
            self.description = arrival.message.data
            return
        topic, message, now = self.topics[arrival.topic], arrival.message, arrival.now
        if 0 < topic.last_arrival <= now:
            topic.gaps.add(to_seconds(now - topic.last_arrival))
        topic.messages, topic.last_arrival = topic.messages + 1, now
        kind = self._source.topics[arrival.topic].message_type
        if kind == STRING:
            topic.has_text |= bool(message.data)
        elif now and header_stamp(message):
            topic.skew.add(to_seconds(now - header_stamp(message)))
        if kind == JOINT_STATE and len(topic.joints) < _MAX_JOINTS:
            for name, position in zip(message.name, message.position, strict=False):
                topic.joints.setdefault(name, Spread()).add(float(position))
        if kind in IMAGES and hasattr(message, "format"):
            topic.damaged += is_damaged_jpeg(bytes(message.data))
        has_attempts = topic.messages - topic.damaged <= _DECODE_ATTEMPTS
        if kind in IMAGES and not topic.frame and has_attempts:
            try:
                height, width, _ = decode_image(message).shape
            except ObservationError as error:
                topic.frame_fault = str(error)
            else:
                encoding = message.format if hasattr(message, "format") else message.encoding
                topic.frame = f"{width}x{height} {encoding.strip()}"
