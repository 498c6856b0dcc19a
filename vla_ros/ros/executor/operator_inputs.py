"""A dead-man switch or a take-over button, from a Bool or a Joy topic."""

import math
import time
from typing import Any

from sensor_msgs.msg import Joy
from std_msgs.msg import Bool

from vla_ros.ros.managed_node import ManagedNode
from vla_ros.ros.subscription import FollowingSubscription


class Switch:
    """It is off until it listens to a topic, and keeps its position when that topic changes."""

    def __init__(self, node: ManagedNode) -> None:
        self._node, self._topic, self._button = node, "", -1
        self._is_on, self._heard_at = False, -math.inf
        self._missing_button: str | None = None
        self._subscription: FollowingSubscription | None = None

    @property
    def problem(self) -> str | None:
        """Why its messages cannot be read."""
        if self._subscription and self._subscription.mismatch:
            return f"{self._subscription.mismatch} For Joy, set its `*_button` parameter."
        return self._missing_button

    def listen(self, topic: str, button: int) -> None:
        """`button` is the index into a Joy's buttons. A negative one means a Bool topic."""
        resolved = topic and self._node.resolve(topic)
        if (resolved, button) == (self._topic, self._button):
            return
        self.close()
        self._topic, self._button, self._missing_button = resolved, button, None
        if topic:
            kind = Bool if button < 0 else Joy
            self._subscription = FollowingSubscription(
                self._node, topic, [kind], self._on_message, depth=10, take_latched=True
            )
        else:
            self._is_on = False

    def follow(self) -> None:
        if self._subscription:
            self._subscription.follow()

    def poll(self) -> None:
        if self._subscription:
            self._subscription.poll()

    def is_on(self, max_age: float = math.inf) -> bool:
        """A message older than `max_age` (s) counts as off."""
        return self._is_on and time.monotonic() - self._heard_at <= max_age

    def close(self) -> None:
        if self._subscription:
            self._subscription.close()
        self._subscription = None

    def _on_message(self, message: Any) -> None:
        self._heard_at, self._missing_button = time.monotonic(), None
        if self._button < 0:
            self._is_on = message.data
        elif self._button < len(message.buttons):
            self._is_on = bool(message.buttons[self._button])
        else:
            self._missing_button = (
                f"{self._topic} has {len(message.buttons)} buttons, so none has the index "
                f"{self._button}."
            )
