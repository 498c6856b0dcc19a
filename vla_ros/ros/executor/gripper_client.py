"""Sends a gripper's goals to its action server, and notes their results."""

import functools
import time
from typing import Any

from action_msgs.msg import GoalStatus
from rclpy.action import ActionClient

from vla_ros.core.errors import SettingsError
from vla_ros.executor.feedback import ControllerStatus, GripperResult
from vla_ros.executor.outputs.output import Command
from vla_ros.ros.managed_node import ManagedNode
from vla_ros.ros.messages import optional_interface

_STATUSES = {
    GoalStatus.STATUS_SUCCEEDED: "succeeded",
    GoalStatus.STATUS_ABORTED: "aborted",
    GoalStatus.STATUS_CANCELED: "canceled",
}


class GripperClient:
    """The action's type is the server's: GripperCommand or ParallelGripperCommand."""

    def __init__(
        self, node: ManagedNode, action: str, default_type: str, status: ControllerStatus
    ) -> None:
        if not optional_interface(default_type):
            raise SettingsError(
                "A gripper_action output needs control_msgs. Install ros-$ROS_DISTRO-control-msgs, "
                "or use a `gripper` output."
            )
        self._node, self._action, self._status = node, action, status
        self._type: Any = None
        self._client: Any = None
        self._attempt = 0
        self._connect(optional_interface(default_type))

    @property
    def has_changed(self) -> bool:
        return self._client.server_is_ready() != self._status.listening

    def refresh(self) -> None:
        """Find the server, and take its type."""
        feedback = f"{self._status.topic}/_action/feedback"
        for server in self._node.get_publishers_info_by_topic(feedback):
            name = server.topic_type.removesuffix("_FeedbackMessage")
            kind = optional_interface(name) if name.endswith("GripperCommand") else None
            if kind and kind is not self._type:
                self.close()
                self._connect(kind)
        self._status.listening = self._client.server_is_ready()

    def send(self, command: Command) -> None:
        """Send a goal. Only the result of the newest one is noted."""
        self._attempt, self._status.result = self._attempt + 1, None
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
            self._status.result = GripperResult("lost", time.monotonic())

    def _on_result(self, attempt: int, answer: Any) -> None:
        if attempt == self._attempt:
            status, result = answer.result().status, answer.result().result
            positions = result.state.position if hasattr(result, "state") else [result.position]
            self._status.result = GripperResult(
                _STATUSES.get(status, "lost"), time.monotonic(), result.stalled, *positions[:1]
            )
