"""The executor's connection to the controller of each output."""

import logging

from rclpy.duration import Duration
from rclpy.node import Node

from vla_ros.core.errors import listing
from vla_ros.core.throttle import Throttle
from vla_ros.executor.feedback import ControllerStatus
from vla_ros.executor.outputs.output import Command
from vla_ros.ros.executor.controller_probe import ControllerProbe, no_controller_warning
from vla_ros.ros.executor.gripper_client import GripperClient
from vla_ros.ros.managed_node import ManagedNode
from vla_ros.ros.messages import message_class
from vla_ros.settings.executor import OutputSettings

_OBSERVERS = (
    "rosbag2_recorder",
    "vla_trials",
    "_ros2cli",
    "foxglove_bridge",
    "plotjuggler",
    "rviz",
)

logger = logging.getLogger(__name__)


def endpoints(node: Node, topic: str) -> tuple[set[str], tuple[str, ...]]:
    """The types that a topic is received as, recorders aside, and the other nodes that publish."""
    subscribers = node.get_subscriptions_info_by_topic(topic)
    types = {each.topic_type for each in subscribers if not each.node_name.startswith(_OBSERVERS)}
    publishers = node.get_publishers_info_by_topic(topic)
    names = sorted(f"{each.node_namespace.rstrip('/')}/{each.node_name}" for each in publishers)
    if (own := node.get_fully_qualified_name()) in names:
        names.remove(own)
    return types, tuple(names)


def controller_node(given: str, resolved_topic: str) -> str:
    """The node that `output.NAME.controller` stands for. Empty where none is to be checked."""
    controller = given or resolved_topic.rpartition("/")[0]
    return "" if controller.lower() == "none" else controller


class TopicSender:
    """Publishes commands as messages of the type `interface`."""

    def __init__(self, node: ManagedNode, topic: str, interface: str) -> None:
        self._node, self._topic, self._interface = node, topic, interface
        self._type, self._throttle = message_class(interface), Throttle()
        # Only the newest command matters; an older one that is sent again would be a step back.
        self._publisher = node.create_publisher(self._type, topic, 1)

    def look(self) -> tuple[bool, tuple[str, ...]]:
        """Whether more than a recorder listens, and the other nodes that publish."""
        types, others = endpoints(self._node, self._topic)
        listening = self._interface in types and self._publisher.get_subscription_count() > 0
        if types and self._interface not in types and self._throttle.allows("type"):
            logger.warning(
                f"{self._topic} is received as {listing(types)}, but its output sends "
                f"{self._interface}. Check `output.NAME.type` and, for a base, `stamped`."
            )
        return listening, others

    def send(self, command: Command) -> None:
        command.fill(message := self._type())
        self._publisher.publish(message)

    def close(self) -> None:
        self._publisher.wait_for_all_acked(Duration(seconds=1))  # the last one ends the braking
        self._node.destroy_publisher(self._publisher)


class ControllerLink:
    """Sends one output's commands, and keeps its ControllerStatus up to date."""

    def __init__(
        self, node: ManagedNode, settings: OutputSettings, interface: str, status: ControllerStatus
    ) -> None:
        self._status, status.topic = status, node.resolve(settings.topic)
        controller = controller_node(settings.controller, status.topic)
        controller = controller and node.resolve(controller)
        kind = GripperClient if "/action/" in interface else TopicSender
        self.sender = kind(node, settings.topic, interface)
        self._probe = ControllerProbe(node, controller, status) if controller else None
        if not controller and not settings.controller:
            logger.warning(no_controller_warning(f"{status.topic} is under no node", status.topic))
        self.refresh()

    def poll(self) -> None:
        """Take the controller's messages. Call it before each tick."""
        if self._probe:
            self._probe.poll()

    def refresh(self) -> None:
        """Look at the graph. Call it about ten times a second."""
        self._status.listening, self._status.other_publishers = self.sender.look()
        if self._probe:
            self._probe.refresh()

    def close(self) -> None:
        self.sender.close()
        if self._probe:
            self._probe.close()
