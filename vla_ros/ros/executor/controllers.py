"""The executor's connection to the controller of each output."""

import logging
from typing import Any

from rclpy.duration import Duration
from rclpy.node import Node

from vla_ros.core.errors import listing
from vla_ros.core.throttle import Throttle
from vla_ros.executor.feedback import ControllerStatus
from vla_ros.executor.outputs.output import Command
from vla_ros.ros.executor.controller_probe import ControllerProbe, no_controller_warning
from vla_ros.ros.executor.gripper_client import GripperClient
from vla_ros.ros.executor.watchdog import SUFFIX
from vla_ros.ros.managed_node import ManagedNode
from vla_ros.ros.messages import message_class
from vla_ros.settings.executor import OutputSettings

_OBSERVERS = (
    "rosbag2_recorder",
    "vla_trials",
    "vla_record",
    "vla_status",
    "_ros2cli",
    "foxglove_bridge",
    "plotjuggler",
    "rviz",
)

_UNNAMED = "_NODE_NAME_UNKNOWN_"  # until a node's name has been discovered
_PROCESS_BYTES = 12  # of an endpoint's id, which all endpoints of one process share

logger = logging.getLogger(__name__)


def endpoints(node: Node, topic: str) -> tuple[set[str], tuple[str, ...]]:
    """The types that a topic is received as, recorders aside, and the other nodes that publish."""
    types = {each.topic_type for each in _receivers(node, topic)}
    publishers = node.get_publishers_info_by_topic(topic)
    names = sorted(
        _node_of(each) for each in publishers if not each.node_name.endswith((SUFFIX, _UNNAMED))
    )
    if (own := node.get_fully_qualified_name()) in names:
        names.remove(own)
    return types, tuple(names)


def _receivers(node: Node, topic: str) -> list[Any]:
    subscribers = node.get_subscriptions_info_by_topic(topic)
    return [each for each in subscribers if not each.node_name.startswith(_OBSERVERS)]


def _node_of(endpoint: Any) -> str:
    return f"{endpoint.node_namespace.rstrip('/')}/{endpoint.node_name}"


def controller_node(given: str, resolved_topic: str) -> str:
    """The node that `output.NAME.controller` stands for. Empty where none is to be checked."""
    controller = given or resolved_topic.rpartition("/")[0]
    return "" if controller.lower() == "none" else controller


class TopicSender:
    """Publishes commands as messages of the type `interface`, and watches who receives them."""

    def __init__(
        self, node: ManagedNode, topic: str, interface: str, status: ControllerStatus
    ) -> None:
        self._node, self.interface, self.status = node, interface, status
        self._type, self._throttle = message_class(interface), Throttle()
        # Only the newest command matters; an older one that is sent again would be a step back.
        self._publisher = node.create_publisher(self._type, topic, 1)
        self._matched = 0
        self._last_receivers: set[bytes] = set()
        self._receivers_by_node: dict[str, set[bytes]] = {}

    @property
    def has_changed(self) -> bool:
        """Whether a subscriber has come or gone since the last `refresh`."""
        return self._publisher.get_subscription_count() != self._matched

    def refresh(self) -> None:
        status, self._matched = self.status, self._publisher.get_subscription_count()
        types, status.other_publishers = endpoints(self._node, status.topic)
        status.listening = self.interface in types and self._matched > 0
        if self._has_a_receiver_returned():
            status.restarts += 1
        if types and self.interface not in types and self._throttle.allows("type"):
            logger.warning(
                f"{status.topic} is received as {listing(types)}, but its output sends "
                f"{self.interface}. Check `output.NAME.type` and, for a base, `stamped`."
            )

    def message(self, command: Command) -> Any:
        command.fill(message := self._type())
        return message

    def send(self, command: Command) -> None:
        self._publisher.publish(self.message(command))

    def _has_a_receiver_returned(self) -> bool:
        """Whether a node has subscribed anew, or other nodes have replaced all that listened.

        A count does not show that: a restart can be quick, and a killed driver stays in the graph.
        """
        receivers = _receivers(self._node, self.status.topic)
        present = {bytes(each.endpoint_gid): each for each in receivers}
        has_returned = bool(present and self._last_receivers) and self._last_receivers.isdisjoint(
            present
        )
        self._last_receivers = set(present) or self._last_receivers
        for gid, endpoint in present.items():
            known = self._receivers_by_node.setdefault(_node_of(endpoint), set())
            if known and gid not in known and endpoint.node_name != _UNNAMED:
                processes = {other[:_PROCESS_BYTES] for other in known & present.keys()}
                has_returned |= gid[:_PROCESS_BYTES] not in processes
            known.add(gid)
        return has_returned

    def close(self) -> None:
        self._publisher.wait_for_all_acked(Duration(seconds=1))  # the last one ends the braking
        self._node.destroy_publisher(self._publisher)


class ControllerLink:
    """Sends one output's commands, and keeps its ControllerStatus up to date."""

    def __init__(
        self, node: ManagedNode, settings: OutputSettings, interface: str, status: ControllerStatus
    ) -> None:
        status.topic = node.resolve(settings.topic)
        controller = controller_node(settings.controller, status.topic)
        controller = controller and node.resolve(controller)
        kind = GripperClient if "/action/" in interface else TopicSender
        self.sender = kind(node, settings.topic, interface, status)
        self._probe = ControllerProbe(node, controller, status) if controller else None
        if not controller and not settings.controller:
            logger.warning(no_controller_warning(f"{status.topic} is under no node", status.topic))
        self.refresh()

    def poll(self) -> None:
        """Take the controller's messages. Call it before each tick."""
        if self.sender.has_changed:  # before the next command reaches a new receiver
            self.refresh()
        if self._probe:
            self._probe.poll()

    def refresh(self) -> None:
        """Look at the graph. Call it about ten times a second."""
        self.sender.refresh()
        if self._probe:
            self._probe.refresh()

    def close(self) -> None:
        self.sender.close()
        if self._probe:
            self._probe.close()
