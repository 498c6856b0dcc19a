"""Where the policy node's task comes from, and who owns it."""

import logging
import time
from collections.abc import Callable

from diagnostic_msgs.msg import KeyValue
from std_msgs.msg import String

from vla_ros.ros.managed_node import ManagedNode
from vla_ros.ros.subscription import FollowingSubscription

_GOAL_TIMEOUT = 1.0  # s without a repetition, after which a goal's executor is taken to be gone

logger = logging.getLogger(__name__)


class TaskInputs:
    """Listens to the task topic and to the executor's goals, in every lifecycle state.

    A task from the topic lasts until it is replaced or paused. A goal's task lasts only while the
    executor repeats it on `~/goal`, so it ends with an executor that is killed.
    """

    def __init__(
        self, node: ManagedNode, start: Callable[[str], None], pause: Callable[[], None]
    ) -> None:
        self._node, self._start, self._pause = node, start, pause
        self.goal = ""
        """The id of the goal that owns the task, if one does."""
        self._ended_goal, self._goal_heard_at = "", 0.0
        self._topic, self._outdated_at = "", 0
        self._subscription: FollowingSubscription | None = None
        node.create_subscription(KeyValue, "~/goal", self._on_goal, 1)

    @property
    def mismatch(self) -> str:
        """Why the task topic's publishers cannot be heard, or empty."""
        return self._subscription.mismatch if self._subscription else ""

    def listen(self, topic: str) -> None:
        if (resolved := self._node.resolve(topic)) != self._topic:
            if self._subscription:
                self._subscription.close()
            self._topic = resolved
            self._subscription = FollowingSubscription(
                self._node, topic, [String], self._on_task, depth=10, take_latched=True, polled=True
            )

    def poll(self) -> None:
        """Take the tasks that have been published."""
        if self._subscription:
            self._subscription.poll(latched_after=self._outdated_at)

    def refresh(self) -> None:
        """Follow the graph, and end a goal that has gone silent. Call it ten times a second."""
        if self._subscription:
            self._subscription.follow()
        if self.goal and time.monotonic() - self._goal_heard_at > _GOAL_TIMEOUT:
            logger.warning("Pausing, because the executor whose goal set the task is silent.")
            self.goal = ""
            self._pause()

    def outdate_latched(self) -> None:
        """Ignore from now on the tasks that latched publishers have stored so far."""
        self._outdated_at = time.time_ns()

    def pause(self) -> None:
        """End the task for good, even if a repetition of its goal is still on the way."""
        self.outdate_latched()
        self._pause()
        self._ended_goal, self.goal = self.goal or self._ended_goal, ""

    def _on_task(self, message: String) -> None:
        self._start(message.data)

    def _on_goal(self, message: KeyValue) -> None:
        if message.key not in (self.goal, self._ended_goal):
            self.pause()
            self.goal = message.key
            self._start(message.value)
        if message.key == self.goal:
            self._goal_heard_at = time.monotonic()
