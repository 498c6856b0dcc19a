"""The live ROS graph as a stream of messages for `init` and `check`. It sends no commands."""

import functools
import time
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from rclpy.exceptions import NameValidationException
from rclpy.parameter import Parameter
from rclpy.validate_full_topic_name import validate_full_topic_name
from std_msgs.msg import String

from vla_ros.core.errors import SettingsError
from vla_ros.executor.feedback import ControllerStatus
from vla_ros.recordings.stream import Arrival, BagTopic, resolve_topic
from vla_ros.robot.codecs.array import FLOAT_ARRAY
from vla_ros.robot.codecs.trajectory import JOINT_TRAJECTORY
from vla_ros.ros.clients.spinner import Spinner, spinning_node
from vla_ros.ros.executor.controller_probe import ControllerProbe
from vla_ros.ros.executor.controllers import controller_node, endpoints
from vla_ros.ros.messages import message_class
from vla_ros.ros.subscription import FollowingSubscription

# Times in seconds. DDS does not signal the end of discovery, so it counts as done when no topic has
# appeared for longer than Fast DDS's 3 s announcement period, or three periods in an empty graph.
_QUIET, _QUIET_WHEN_EMPTY, _LONGEST_DISCOVERY = 3.5, 10.0, 20.0
_FEEDBACK = "/_action/feedback"


class LiveGraph:
    """A `MessageStream` that waits for discovery, and then yields messages for `seconds`."""

    def __init__(self, spinner: Spinner, seconds: float) -> None:
        self._spinner, self._node, self._seconds = spinner, spinner.node, seconds
        self.topics: dict[str, BagTopic] = {}
        self.warnings: list[str] = []
        began = time.monotonic()
        deadline = began + _QUIET_WHEN_EMPTY
        while time.monotonic() < min(deadline, began + _LONGEST_DISCOVERY):
            self._spin()
            if (topics := self._published()) != self.topics:
                self.topics, deadline = topics, time.monotonic() + _QUIET

    def messages(self, topics: Collection[str]) -> Iterator[Arrival]:
        began, arrivals = time.monotonic(), deque[Arrival]()

        def receive(topic: str, message: Any) -> None:
            now = self._node.get_clock().now().nanoseconds
            arrivals.append(Arrival(topic, message, now, time.monotonic() - began))

        with ExitStack() as subscriptions:
            for topic in topics:
                kind = message_class(self.topics[topic].message_type)
                callback = functools.partial(receive, topic)
                subscription = FollowingSubscription(
                    self._node, topic, [kind], callback, depth=10, take_latched=kind is String
                )
                subscriptions.callback(subscription.close)
            while time.monotonic() - began < self._seconds:
                self._spin()
                while arrivals:
                    yield arrivals.popleft()

    def follow_clock(self) -> None:
        """Time the messages by /clock. Until that is heard, every stamp would seem to be ahead."""
        self._node.set_parameters([Parameter("use_sim_time", value=True)])
        deadline = time.monotonic() + _QUIET_WHEN_EMPTY  # for a simulator that is paused
        while not self._node.get_clock().now().nanoseconds and time.monotonic() < deadline:
            self._spin()

    def publishers(self, topic: str) -> list[str]:
        """Return the names of the nodes that publish a topic."""
        return [each.node_name for each in self._node.get_publishers_info_by_topic(topic)]

    def command_topics(self) -> dict[str, str]:
        """Return the ROS type of each topic or action on which a controller may take commands."""
        found = {}
        for topic, _ in self._node.get_topic_names_and_types():
            types, _ = endpoints(self._node, topic)
            if JOINT_TRAJECTORY in types:
                found[topic] = JOINT_TRAJECTORY
            elif FLOAT_ARRAY in types and topic.endswith("/commands"):
                found[topic] = FLOAT_ARRAY
            elif action := self._gripper_action(topic):
                found[topic.removesuffix(_FEEDBACK)] = action
        return found

    def probe(self, outputs: Mapping[str, tuple[str, str, str]]) -> dict[str, ControllerStatus]:
        """Ask for each output's controller's state, given its topic, ROS type and `controller`.

        No publisher is created, so a running executor sees no rival.
        """
        statuses, probes = {}, []
        with ExitStack() as stack:
            for name, (topic, interface, given) in outputs.items():
                statuses[name] = status = ControllerStatus(_valid_name(topic))
                if "/action/" in interface:
                    status.listening = bool(self._gripper_action(status.topic + _FEEDBACK))
                else:
                    types, status.other_publishers = endpoints(self._node, status.topic)
                    status.listening = interface in types
                if controller := controller_node(given, status.topic):
                    probe = ControllerProbe(self._node, _valid_name(controller), status)
                    probes.append(stack.enter_context(closing(probe)))
            while probes:  # a probe gives up by itself
                self._spin()
                for probe in probes:
                    probe.poll()
                    probe.refresh()
                if not any(status.pending for status in statuses.values()):
                    break
        return statuses

    def _gripper_action(self, feedback_topic: str) -> str:
        """Return the type of the gripper action whose server publishes this topic, if one does."""
        published = self.topics.get(feedback_topic)
        action = published.message_type.removesuffix("_FeedbackMessage") if published else ""
        return action if action.endswith("GripperCommand") else ""

    def _spin(self) -> None:
        if self._spinner.interrupted():
            raise KeyboardInterrupt
        self._spinner.spin()

    def _published(self) -> dict[str, BagTopic]:
        """List topics with their publishers' type, since a subscriber may have guessed another."""
        return {
            name: BagTopic(publishers[0].topic_type)
            for name, _ in self._node.get_topic_names_and_types()
            if (publishers := self._node.get_publishers_info_by_topic(name))
            and name != "/parameter_events"
        }


def _valid_name(name: str) -> str:
    try:
        validate_full_topic_name(resolved := resolve_topic(name))
    except NameValidationException:
        raise SettingsError(f"'{name}' is not a ROS name. Use letters, digits, _ and /.") from None
    return resolved


@contextmanager
def live_graph(seconds: float, ros_args: Sequence[str]) -> Iterator[LiveGraph]:
    with spinning_node("vla_listener", ros_args, enable_rosout=False) as spinner:
        yield LiveGraph(spinner, seconds)
