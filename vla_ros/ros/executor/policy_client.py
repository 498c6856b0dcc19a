"""Pauses the policy node, and lends it the task of a goal."""

import math
import time
from typing import Any

from diagnostic_msgs.msg import KeyValue
from std_srvs.srv import Trigger

from vla_ros.ros.managed_node import ManagedNode

_ANSWER_TIMEOUT = 2.0  # s; DDS drops the reply to a client that is not yet discovered
_GOAL_PERIOD = 0.1  # s
_SILENCE = 0.5  # s without a heartbeat, after which the node is not known to be up


class PolicyClient:
    """Makes one call at a time, and never blocks. Each request begins by pausing the node."""

    def __init__(self, node: ManagedNode, policy_node: str) -> None:
        self._node, self.name = node, policy_node.rstrip("/")
        self._pause = node.create_client(Trigger, f"{self.name}/pause")
        self._goals = node.create_publisher(KeyValue, f"{self.name}/goal", 1)
        self._goal: KeyValue | None = None
        self._call: tuple[Any, float] | None = None
        self._needs_pause, self._goal_due = False, 0.0
        self._heard_at = -math.inf
        self.pauses_latecomer = False
        """Whether the node is paused at its next heartbeat or chunk."""

    @property
    def is_available(self) -> bool:
        return self._pause.service_is_ready()

    @property
    def is_pausing(self) -> bool:
        """Whether chunks from before the last request may still be on their way."""
        return self._needs_pause or bool(self._call)

    def pause(self) -> None:
        self._goal, self._needs_pause = None, True

    def pause_even_if_late(self) -> None:
        """Pause the node, and again later if it has yet to start or load with its own task."""
        self.pause()
        self.pauses_latecomer = time.monotonic() - self._heard_at > _SILENCE

    def note_sign_of_life(self) -> None:
        """Call with each heartbeat and chunk."""
        self._heard_at = time.monotonic()
        if self.pauses_latecomer and self.is_available:
            self.pauses_latecomer = False
            self._needs_pause |= not self._goal  # a goal's task replaces the node's anyway

    def start(self, goal: str, task: str) -> None:
        """Run `task` in a new stream, until the next request. `goal` is the goal's id."""
        self.pause()
        self._goal, self._goal_due = KeyValue(key=goal, value=task), 0.0

    def poll(self) -> None:
        """Call on every tick."""
        now = time.monotonic()
        if self._call:
            future, asked_at = self._call
            if future.done():
                self._call = None
            elif now - asked_at > _ANSWER_TIMEOUT:
                self._pause.remove_pending_request(future)
                self._call, self._needs_pause = None, True
        if self._needs_pause and not self._call:
            self._needs_pause = False
            if self.is_available:
                self._call = self._pause.call_async(Trigger.Request()), now
        if self._goal and not self.is_pausing and now >= self._goal_due:
            self._goal_due = now + _GOAL_PERIOD
            self._goals.publish(self._goal)

    def close(self) -> None:
        if self.is_pausing and self.is_available:  # no answer can be waited for
            self._pause.call_async(Trigger.Request())
        self._node.destroy_client(self._pause)
        self._node.destroy_publisher(self._goals)
