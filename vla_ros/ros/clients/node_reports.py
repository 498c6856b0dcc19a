"""What the executor and its policy node say about themselves."""

import time
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node

from vla_ros.core.status import Level, Status
from vla_ros.msg import ActionChunk
from vla_ros.rollouts.watch import TaskWatch


class NodeReports:
    """Keeps both nodes' newest diagnostics, and passes them and the chunks on to a `TaskWatch`."""

    def __init__(self, node: Node, executor: str) -> None:
        """`executor` is that node's full name. It says which policy node it has."""
        self._node, self._executor = node, executor
        self.policy_node = ""
        self.statuses: dict[str, Status] = {}
        """Their keys are the executor's `motion`, and the policy node's `policy` and `sensors`."""
        self.heard: dict[tuple[str, str], tuple[Status, float]] = {}
        """The newest status of any of our nodes with its steady time (s), by node and part."""
        self._watch: TaskWatch | None = None
        self._chunks: Any = None
        node.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 50)

    def follow(self, watch: TaskWatch | None) -> None:
        """Begin with the newest statuses, from which a change is measured."""
        self._watch = watch
        if watch:
            for part, status in self.statuses.items():
                watch.note_status(part, status)

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        for each in message.status:
            name, _, part = each.name.rpartition(": ")
            values = {pair.key: pair.value for pair in each.values}
            status = Status(Level(min(ord(each.level), Level.ERROR)), each.message, values)
            if part in ("motion", "policy", "sensors"):
                self.heard[f"/{name}", part] = status, time.monotonic()
            if f"/{name}" in (self._executor, self.policy_node):
                self._take(part, status)

    def _take(self, part: str, status: Status) -> None:
        self.statuses[part] = status
        if self._watch:
            self._watch.note_status(part, status)
        if (policy := str(status.values.get("policy_node", self.policy_node))) != self.policy_node:
            self._listen_to(policy)

    def _listen_to(self, policy_node: str) -> None:
        if self._chunks:
            self._node.destroy_subscription(self._chunks)
        self.policy_node, topic = policy_node, f"{policy_node}/action_chunk"
        self._chunks = self._node.create_subscription(ActionChunk, topic, self._on_chunk, 10)
        for (name, part), (status, _) in self.heard.items():
            if name == policy_node and part != "motion":
                self._take(part, status)

    def _on_chunk(self, message: ActionChunk) -> None:
        if self._watch and message.horizon:
            self._watch.note_chunk(message.task)
