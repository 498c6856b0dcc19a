"""Pauses the policy node, and lends it the task of a goal."""

import math
import time

from diagnostic_msgs.msg import KeyValue
from std_srvs.srv import Trigger

from vla_ros.ros.managed_node import ManagedNode
from vla_ros.ros.service_call import ServiceCall

_ANSWER_TIMEOUT = 2.0  # s
_GOAL_PERIOD = 0.1  # s
_SILENCE = 0.5  # s without a heartbeat, after which the node is not known to be up


class PolicyClient:
    """It never blocks. Each request begins by pausing the node."""

    def __init__(self, node: ManagedNode, policy_node: str) -> None:
        self._node, self.name = node, policy_node.rstrip("/")
        self._pause = ServiceCall(node, Trigger, f"{self.name}/pause", _ANSWER_TIMEOUT)
        self._goals = node.create_publisher(KeyValue, f"{self.name}/goal", 1)
        self._goal: KeyValue | None = None
        self._goal_due, self._heard_at = 0.0, -math.inf
        self.is_pausing = False
        """Whether chunks from before the last request may still be on their way."""
        self.pauses_latecomer = False
        """Whether the node is paused at its next heartbeat or chunk."""

    @property
    def is_available(self) -> bool:
        return self._pause.client.service_is_ready()

    def pause(self) -> None:
        self._goal, self.is_pausing = None, True
        self._pause.restart()

    def pause_even_if_late(self) -> None:
        """Pause the node, and again later if it has yet to start or load with its own task."""
        self.pause()
        self.pauses_latecomer = time.monotonic() - self._heard_at > _SILENCE

    def note_sign_of_life(self) -> None:
        """Call with each heartbeat and chunk."""
        self._heard_at = time.monotonic()
        if self.pauses_latecomer and self.is_available:
            self.pauses_latecomer = False
            if not self._goal:  # whose task replaces the node's anyway
                self.pause()

    def start(self, goal: str, task: str) -> None:
        """Run `task` in a new stream, until the next request. `goal` is the goal's id."""
        self.pause()
        self._goal, self._goal_due = KeyValue(key=goal, value=task), 0.0

    def poll(self) -> None:
        """Call on every tick."""
        now = time.monotonic()
        if self.is_pausing and (self._pause.ask() or not self.is_available):
            self.is_pausing = False
        if self._goal and not self.is_pausing and now >= self._goal_due:
            self._goal_due = now + _GOAL_PERIOD
            self._goals.publish(self._goal)

    def close(self) -> None:
        if self.is_pausing:  # no answer can be waited for
            self._pause.restart()
            self._pause.ask()
        self._node.destroy_client(self._pause.client)
        self._node.destroy_publisher(self._goals)
