"""What `vla-ros record` and `trials` note in a bag about how its commands are decoded."""

from typing import Any

from vla_ros.recordings.bag import Bag
from vla_ros.recordings.stream import topics_of
from vla_ros.robot.codecs.executor_state import OUTPUTS_TOPIC


def output_entries(bag: Bag) -> list[Any]:
    """Return the KeyValue messages for `CommandReader.note_extras`. Other bags have none."""
    if OUTPUTS_TOPIC not in topics_of(bag, ["diagnostic_msgs/msg/KeyValue"]):
        return []
    return [arrival.message for arrival in bag.messages([OUTPUTS_TOPIC])]
