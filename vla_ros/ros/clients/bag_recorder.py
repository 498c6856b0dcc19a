"""Records a robot's topics into MCAP files, without rosbag2."""

import functools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from diagnostic_msgs.msg import KeyValue
from rclpy.clock import Clock, ClockType
from rclpy.serialization import deserialize_message, serialize_message
from std_msgs.msg import String

from vla_ros.core.errors import SettingsError
from vla_ros.core.report import TAKEN_OVER
from vla_ros.msg import ExecutorState
from vla_ros.recordings.message_types import typestore
from vla_ros.robot.codecs.executor_state import OUTPUTS_TOPIC
from vla_ros.robot.robot import Robot
from vla_ros.rollouts.bag_writer import BagWriter
from vla_ros.rollouts.completeness import Completeness
from vla_ros.rollouts.loop import Recorded
from vla_ros.rollouts.topics import RecordedTopics
from vla_ros.ros.clients.output_survey import OutputSurvey
from vla_ros.ros.clients.spinner import Spinner
from vla_ros.ros.messages import optional_interface, type_name
from vla_ros.ros.subscription import FollowingSubscription, Taken

_FRAMES_DEPTH, _DEPTH = 100, 2000  # the messages that may queue up between two polls
_POLL_PERIOD, _FOLLOW_PERIOD = 0.01, 0.2  # s


class BagRecorder:
    """Keeps its subscriptions from one bag to the next, so that none begins with a gap.

    It polls them, and times each message by when the middleware received it. So a moment in which
    this process gets no processor neither loses a message nor makes one late.
    """

    def __init__(self, spinner: Spinner, robot: Robot, topics: RecordedTopics) -> None:
        self._spinner, self._node, self._types = spinner, spinner.node, typestore().types
        self._cameras = {name: self._resolve(each.topic) for name, each in robot.cameras.items()}
        self._sensors, self._commands, self._standing, reports = (
            [*dict.fromkeys(map(self._resolve, names))]
            for names in (topics.sensors, topics.commands, topics.standing, topics.reports)
        )
        self._task_topic = self._resolve(topics.task)
        self._state_topic = self._resolve(topics.executor_state)
        self._subscriptions: dict[str, FollowingSubscription | None] = dict.fromkeys(
            [*self._sensors, *self._commands, *self._standing, *reports]
        )
        self._heard: set[str] = set()
        self._first_messages: dict[str, tuple[str, str, bytes]] = {}
        self._outputs = OutputSurvey(self._node, robot, self._commands)
        self._writer: BagWriter | None = None
        self._completeness: Completeness | None = None
        self.is_taken_over = False
        """Whether the executor, if one runs, says that a person has taken over."""
        self._taken: list[tuple[Taken, str, str]] = []
        steady = Clock(clock_type=ClockType.STEADY_TIME)  # simulated time may stand still
        self._node.create_timer(_POLL_PERIOD, self._poll, clock=steady)
        self._node.create_timer(_FOLLOW_PERIOD, self._follow, clock=steady)

    def wait_for_sensors(self, timeout: float) -> list[str]:
        """Wait until every sensor has sent a message. Return those that have not by `timeout`."""
        deadline = time.monotonic() + timeout
        self._follow()
        self._spinner.wait(
            lambda: (
                time.monotonic() > deadline
                or (self._heard >= {*self._sensors} and not self._outputs.is_pending)
            )
        )
        return [topic for topic in self._sensors if topic not in self._heard]

    @contextmanager
    def recording(self, path: Path) -> Iterator[None]:
        """Record into a new file. Raise OSError, also from a spin, if it cannot be written."""
        self._poll()  # what has queued up is from before this bag
        self._writer = writer = BagWriter(path)
        try:
            for message in self._first_messages.values():
                self._write(*message, self._now())
            yield
            self._poll()
            self._writer = None
            writer.end()
            while writer.is_writing:  # the node has other work, too
                self._spinner.spin()
        finally:
            self._writer = None
            writer.finish()

    @contextmanager
    def episode(self, path: Path, task: str, *, needs_commands: bool = False) -> Iterator[Recorded]:
        """Record one task into a new file, and find out what that file lacks."""
        recorded = Recorded()
        with self.recording(path):
            self.add_task(task)
            counts = Completeness(self._cameras, self._sensors, self._commands, self._now())
            self._completeness = counts
            try:
                yield recorded
                self._poll()
            finally:
                self._completeness = None
            vars(recorded).update(vars(counts.conclude(self._now(), needs_commands=needs_commands)))

    def add_task(self, task: str) -> None:
        """Put a task into the open bag without publishing it. An empty one ends the last."""
        self._write(self._task_topic, *_serialized(String(data=task)), self._now())

    def _follow(self) -> None:
        """Subscribe to the topics whose publishers have appeared, and match new publishers."""
        self._poll()
        for topic, subscription in self._subscriptions.items():
            if subscription:
                subscription.follow()
            elif kinds := self._published_types(topic):
                self._subscriptions[topic] = FollowingSubscription(
                    self._node,
                    topic,
                    kinds[:1],
                    functools.partial(self._take, topic, type_name(kinds[0])),
                    depth=_FRAMES_DEPTH if topic in self._cameras.values() else _DEPTH,
                    take_latched=topic in self._standing,
                    polled=True,
                    raw=True,
                )
        for key, value in self._outputs.extras().items():
            self._keep(key, OUTPUTS_TOPIC, *_serialized(KeyValue(key=key, value=value)))

    def _published_types(self, topic: str) -> list[type]:
        """A controller's type counts too, so that a late publisher's first commands are heard."""
        endpoints = self._node.get_publishers_info_by_topic(topic)
        if not endpoints and topic in self._commands:
            endpoints = self._node.get_subscriptions_info_by_topic(topic)
        names = [each.topic_type for each in endpoints if each.topic_type in self._types]
        return [*filter(None, map(optional_interface, names))]

    def _poll(self) -> None:
        for subscription in filter(None, self._subscriptions.values()):
            subscription.poll()
        taken, self._taken, now = self._taken, [], self._now()
        is_simulated = self._node.get_clock().ros_time_is_active
        for (cdr, _, received_at), topic, kind in sorted(taken, key=lambda x: x[0].received_at):
            self._receive(topic, kind, cdr, now if is_simulated else received_at or now)

    def _take(self, topic: str, kind: str, taken: Taken) -> None:
        self._taken.append((taken, topic, kind))

    def _receive(self, topic: str, kind: str, cdr: bytes, now: int) -> None:
        self._heard.add(topic)
        if topic in self._standing:
            self._first_messages[topic] = (topic, kind, cdr)
        self._write(topic, kind, cdr, now)
        if topic == self._state_topic and kind == type_name(ExecutorState):
            extras = deserialize_message(cdr, ExecutorState).extras
            self.is_taken_over = any((x.key, x.value) == (TAKEN_OVER, "true") for x in extras)
            if self._completeness:
                self._completeness.note_takeover(self.is_taken_over, now)

    def _keep(self, key: str, topic: str, kind: str, cdr: bytes) -> None:
        if self._first_messages.get(key) != (topic, kind, cdr):
            self._first_messages[key] = (topic, kind, cdr)
            self._write(topic, kind, cdr, self._now())

    def _write(self, topic: str, kind: str, cdr: bytes, now: int) -> None:
        if self._writer and self._writer.add(topic, kind, cdr, now) and self._completeness:
            self._completeness.note_message(topic, cdr, now)

    def _now(self) -> int:
        return int(self._node.get_clock().now().nanoseconds)

    def _resolve(self, topic: str) -> str:
        try:
            return str(self._node.resolve_topic_name(topic))
        except Exception:  # rclpy's kinds differ between distributions
            raise SettingsError(f"'{topic}' is not a topic's name. Correct it.") from None


def _serialized(message: Any) -> tuple[str, bytes]:
    return type_name(type(message)), serialize_message(message)
