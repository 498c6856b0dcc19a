"""A dead-man switch or a take-over button, from a Bool or a Joy topic."""

import math
import time
from typing import Any

from sensor_msgs.msg import Joy
from std_msgs.msg import Bool

from vla_ros.ros.managed_node import ManagedNode
from vla_ros.ros.subscription import FollowingSubscription


class Switch:
    """`button` is the index into a Joy's buttons. A negative one means a Bool topic."""

    def __init__(self, node: ManagedNode, topic: str, button: int) -> None:
        self.topic, self._button = node.resolve(topic), button
        self._is_on, self._heard_at = False, -math.inf
        self._missing_button: str | None = None
        kind = Bool if button < 0 else Joy
        self.subscription = FollowingSubscription(
            node, topic, [kind], self._on_message, depth=10, take_latched=True
        )

    @property
    def problem(self) -> str | None:
        """Why its messages cannot be read."""
        if self.subscription.mismatch:
            return f"{self.subscription.mismatch} For Joy, set its `*_button` parameter."
        return self._missing_button

    def is_on(self, max_age: float = math.inf) -> bool:
        """A message older than `max_age` (s) counts as off."""
        return self._is_on and time.monotonic() - self._heard_at <= max_age

    def close(self) -> None:
        self.subscription.close()

    def _on_message(self, message: Any) -> None:
        self._heard_at, self._missing_button = time.monotonic(), None
        if self._button < 0:
            self._is_on = message.data
        elif self._button < len(message.buttons):
            self._is_on = bool(message.buttons[self._button])
        else:
            self._missing_button = (
                f"{self.topic} has {len(message.buttons)} buttons, so none has the index "
                f"{self._button}."
            )
