"""The former name of `stream`, until its last importers have moved."""

from vla_ros.recordings.stream import (
    Arrival,
    describe_topics,
    missing_topics,
    resolve_topic,
    topics_of,
)
from vla_ros.recordings.stream import MessageStream as Source

__all__ = ["Arrival", "Source", "describe_topics", "missing_topics", "resolve_topic", "topics_of"]
