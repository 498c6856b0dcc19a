"""Diagnostics, and the policy node's heartbeat."""

import time
from collections.abc import Mapping

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.node import Node

from vla_ros.core.status import Level, Status
from vla_ros.ros.messages import status_message

_DIAGNOSTICS_PERIOD = 1.0


class Diagnostics:
    """Publishes a node's statuses on /diagnostics."""

    def __init__(self, node: Node) -> None:
        self._node, self._name = node, node.get_fully_qualified_name()
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._summary: dict[str, tuple[Level, object, object]] = {}
        self._due = 0.0

    def publish(self, statuses: Mapping[str, Status]) -> None:
        """Publish at 1 Hz, and at once when a level, a switch or the record changes."""
        summary = {
            part: (status.level, status.values.get("switching"), status.values.get("record"))
            for part, status in statuses.items()
        }
        if summary == self._summary and time.monotonic() < self._due:
            return
        self._summary, self._due = summary, time.monotonic() + _DIAGNOSTICS_PERIOD
        message = DiagnosticArray()
        message.header.stamp = self._node.get_clock().now().to_msg()
        message.status = [
            status_message(f"{self._name.lstrip('/')}: {part}", self._name, status)
            for part, status in statuses.items()
        ]
        self._publisher.publish(message)


def heartbeat(node: Node, sensors: Status, policy: Status) -> DiagnosticStatus:
    """Build the heartbeat, which tells a slow policy from a failed one or from missing sensors."""
    values = {
        "stream_id": policy.values["stream_id"],
        "active": policy.values["state"] == "active",
        "sensors_ok": sensors.level != Level.ERROR,
        "policy_ok": policy.level != Level.ERROR,
    }
    failing = [status.message for status in (sensors, policy) if status.level == Level.ERROR]
    status = Status(Level.ERROR if failing else Level.OK, " | ".join(failing) or "OK", values)
    name = node.get_fully_qualified_name()
    return status_message(name, name, status)
