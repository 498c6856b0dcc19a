"""Sends a gripper's goals to its action server, until they have arrived."""

import functools
import logging
import math
import time
from typing import Any

from rclpy.action import ActionClient

from vla_ros.core.errors import SettingsError
from vla_ros.core.throttle import Throttle
from vla_ros.executor.outputs.output import Command
from vla_ros.ros.executor.controller_probe import optional_interface
from vla_ros.ros.managed_node import ManagedNode

_ABORTED = 6  # action_msgs/GoalStatus
_PAUSE = 0.5  # s without a command, after which something else may have moved the gripper
_RETRY, _RESULT_TIMEOUT = 0.5, 3.0  # s
_MOST_ABORTS = 3

logger = logging.getLogger(__name__)


class GripperClient:
    """The action's type is the server's: GripperCommand or ParallelGripperCommand.

    An inactive controller accepts a goal and forgets it, so a goal without a result is sent again.
    """

    def __init__(self, node: ManagedNode, action: str, default_type: str) -> None:
        if not optional_interface(default_type):
            raise SettingsError(
                "A gripper_action output needs control_msgs. Install ros-$ROS_DISTRO-control-msgs, "
                "or use a `gripper` output."
            )
        self._node, self._action, self._throttle = node, action, Throttle()
        self._type: Any = None
        self._client: Any = None
        self._goal: Command | None = None
        self._offered_at, self._due = -math.inf, 0.0
        self._attempt = self._aborts = 0
        self._connect(optional_interface(default_type))

    def look(self) -> tuple[bool, tuple[str, ...]]:
        """Whether there is a server, and the other commanders, which an action does not show."""
        feedback = f"{self._node.resolve(self._action)}/_action/feedback"
        for server in self._node.get_publishers_info_by_topic(feedback):
            name = server.topic_type.removesuffix("_FeedbackMessage")
            kind = optional_interface(name) if name.endswith("GripperCommand") else None
            if kind and kind is not self._type:
                self.close()
                self._connect(kind)
        return self._client.server_is_ready(), ()

    def send(self, command: Command) -> None:
        """Commands are repeated, and each new one becomes a goal."""
        now = time.monotonic()
        if command != self._goal or now - self._offered_at > _PAUSE:
            self._goal, self._due, self._aborts = command, 0.0, 0
        self._offered_at = now
        if now < self._due or not self._client.server_is_ready():
            return
        if self._due:
            self._warn("has not carried out a goal, which is sent again")
        self._attempt, self._due = self._attempt + 1, now + _RESULT_TIMEOUT
        command.fill(goal := self._type.Goal())
        answered = functools.partial(self._on_answer, self._attempt)
        self._client.send_goal_async(goal).add_done_callback(answered)

    def close(self) -> None:
        self._client.destroy()
        self._client = None  # the middleware keeps the topics' types until this is freed

    def _connect(self, kind: Any) -> None:
        self._type, self._client = kind, ActionClient(self._node, kind, self._action)

    def _on_answer(self, attempt: int, answer: Any) -> None:
        if attempt != self._attempt:
            return
        if (handle := answer.result()).accepted:
            handle.get_result_async().add_done_callback(functools.partial(self._on_result, attempt))
        else:
            self._due = time.monotonic() + _RETRY

    def _on_result(self, attempt: int, answer: Any) -> None:
        if attempt != self._attempt:
            return
        # A gripper that stalls has grasped something. A cancelled goal was someone's intention.
        self._due, outcome = math.inf, answer.result()
        if outcome.status == _ABORTED and not outcome.result.stalled:
            self._aborts += 1
            if self._aborts < _MOST_ABORTS:
                self._due = time.monotonic() + _RETRY
            else:
                logger.error(
                    f"{self._action} has aborted a goal {_MOST_ABORTS} times. See its log."
                )

    def _warn(self, what: str) -> None:
        if self._throttle.allows(what):
            logger.warning(f"{self._action} {what}. Check that its controller is active.")
