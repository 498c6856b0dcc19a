"""Running statistics of a stream's topics: rate, gaps, stamp age and joint positions."""

from collections import defaultdict
from dataclasses import dataclass, field

from vla_ros.checks.spread import Spread
from vla_ros.core.errors import BagError, ObservationError
from vla_ros.core.units import to_seconds
from vla_ros.recordings.bag_files import natural_order
from vla_ros.recordings.message_types import STRING
from vla_ros.recordings.replay import likely_task_topics
from vla_ros.recordings.stream import Arrival, MessageStream, describe_topics, topics_of
from vla_ros.robot.codecs import SENSORS
from vla_ros.robot.codecs.array import FLOAT_ARRAY
from vla_ros.robot.codecs.codec import header_stamp
from vla_ros.robot.codecs.image import IMAGES, decode_image
from vla_ros.robot.codecs.joint_state import JOINT_STATE
from vla_ros.robot.codecs.jpeg import is_damaged_jpeg
from vla_ros.robot.columns import BASE

_MAX_JOINTS = 500
_DECODE_ATTEMPTS = 5
_DESCRIPTION = "/robot_description"


@dataclass
class TopicSurvey:
    """One topic's statistics. `gaps` are the seconds between arrivals, and `rate` is in Hz."""

    messages: int = 0
    gaps: Spread = field(default_factory=Spread)
    skew: Spread = field(default_factory=Spread)
    """The seconds from a stamp to the message's arrival, where the stamp is not zero."""
    joints: dict[str, Spread] = field(default_factory=dict)
    frame: str = ""
    """The size and the encoding, once a frame has been decoded."""
    frame_fault: str = ""
    damaged: int = 0
    """How many of the messages are JPEGs that have lost data."""
    has_text: bool = False
    last_arrival: int = 0

    @property
    def rate(self) -> float:
        return 1 / self.gaps.mean if self.gaps.mean else 0.0


def description_topics(stream: MessageStream) -> list[str]:
    """Find robot_description, or else that of the stream's only robot in a namespace."""
    found = [name for name in topics_of(stream, [STRING]) if name.endswith(_DESCRIPTION)]
    return [name for name in found if name == _DESCRIPTION or len(found) == 1]


class Survey:
    """Accumulates a `TopicSurvey` for each topic."""

    def __init__(self, stream: MessageStream) -> None:
        self._stream = stream
        self.topics: dict[str, TopicSurvey] = defaultdict(TopicSurvey)
        self._descriptions = description_topics(stream)
        self.description = ""
        """The URDF from robot_description, if one has come."""

    @property
    def odometry_topics(self) -> list[str]:
        return topics_of(self._stream, [SENSORS[BASE].message_type])

    def add(self, arrival: Arrival) -> None:
        if arrival.topic in self._descriptions:
            self.description = arrival.message.data
            return
        topic, message, now = self.topics[arrival.topic], arrival.message, arrival.now
        if 0 < topic.last_arrival <= now:
            topic.gaps.add(to_seconds(now - topic.last_arrival))
        topic.messages, topic.last_arrival = topic.messages + 1, now
        kind = self._stream.topics[arrival.topic].message_type
        if kind == STRING:
            topic.has_text |= bool(message.data)
        elif now and kind != FLOAT_ARRAY and header_stamp(message):
            topic.skew.add(to_seconds(now - header_stamp(message)))
        if kind == JOINT_STATE and len(topic.joints) < _MAX_JOINTS:
            for name, position in zip(message.name, message.position, strict=False):
                topic.joints.setdefault(name, Spread()).add(float(position))
        if kind in IMAGES and hasattr(message, "format") and is_damaged_jpeg(bytes(message.data)):
            topic.damaged += 1
        has_attempts = topic.messages - topic.damaged <= _DECODE_ATTEMPTS
        if kind in IMAGES and not topic.frame and has_attempts:
            try:
                height, width, _ = decode_image(message).shape
            except ObservationError as error:
                topic.frame_fault = str(error)
            else:
                encoding = message.format if hasattr(message, "format") else message.encoding
                topic.frame = f"{width}x{height} {encoding.strip()}"


def survey_stream(stream: MessageStream, seconds: float) -> Survey:
    """Collect statistics of the image, joint state and task topics for up to `seconds`."""
    survey = Survey(stream)
    sensors = topics_of(stream, [*IMAGES, JOINT_STATE])
    for arrival in stream.messages(
        [*sensors, *likely_task_topics(stream), *description_topics(stream)]
    ):
        if arrival.elapsed > seconds:
            break
        survey.add(arrival)
    if survey.topics.keys().isdisjoint(sensors):
        raise BagError(
            "No image or joint state arrived, so nothing can be drafted. Start the robot's "
            f"drivers, or give a recording of them as --bag. Topics: {describe_topics(stream)}."
        )
    return survey


def colour_topics(survey: Survey) -> list[str]:
    """Choose one topic for each camera, and put the grey ones last."""
    usable = {name: topic.frame for name, topic in survey.topics.items() if topic.frame}
    single = [n for n in usable if not (n.endswith("/compressed") and n[:-11] in usable)]
    return sorted(single, key=lambda name: (" mono" in usable[name], natural_order(name)))
