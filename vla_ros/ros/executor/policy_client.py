"""Pauses the policy node and gives it tasks, for the executor's actions."""

import time
from typing import Any

from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from std_srvs.srv import Trigger

from vla_ros.ros.managed_node import ManagedNode

_ANSWER_TIMEOUT = 2.0  # s; DDS drops the reply to a client that is not yet discovered


class PolicyClient:
    """Makes one call at a time, and never blocks. Each request begins by pausing the node."""

    def __init__(self, node: ManagedNode, policy_node: str) -> None:
        self._node, self.name = node, policy_node.rstrip("/")
        self._pause = node.create_client(Trigger, f"{self.name}/pause")
        self._set = node.create_client(SetParameters, f"{self.name}/set_parameters")
        self._task: str | None = None
        self._call: tuple[Any, Any, float] | None = None
        self._is_outdated = False
        self.is_pausing = False
        """Whether chunks from before the last request may still be on their way."""
        self.refusal: str | None = None
        """Why the node did not take the task."""

    @property
    def is_available(self) -> bool:
        return self._pause.service_is_ready() and self._set.service_is_ready()

    def request(self, task: str | None) -> None:
        """End the policy's stream, and then start `task` if there is one."""
        self._task, self.refusal, self.is_pausing, self._is_outdated = task, None, True, True

    def poll(self) -> None:
        """Call on every tick."""
        if self._call:
            client, future, asked_at = self._call
            if not future.done() and time.monotonic() - asked_at < _ANSWER_TIMEOUT:
                return
            self._call = None
            if not future.done():
                client.remove_pending_request(future)
                self._is_outdated = True
            elif not self._is_outdated:
                self._take_answer(client, future.result())
        if self._is_outdated and not self._call:
            self._is_outdated, self.is_pausing = False, self.is_available
            if self.is_pausing:
                self._ask(self._pause, Trigger.Request())
            elif self._task is not None:
                self.refusal = f"{self.name} has gone."

    def close(self) -> None:
        if self.is_pausing and self.is_available:  # no answer can be waited for
            self._pause.call_async(Trigger.Request())
        self._node.destroy_client(self._pause)
        self._node.destroy_client(self._set)

    def _take_answer(self, client: Any, answer: Any) -> None:
        if client is self._set:
            self.refusal = None if answer.results[0].successful else answer.results[0].reason
            return
        self.is_pausing = False
        if self._task is not None:
            task = Parameter("task", value=self._task).to_parameter_msg()
            self._ask(self._set, SetParameters.Request(parameters=[task]))

    def _ask(self, client: Any, request: Any) -> None:
        self._call = (client, client.call_async(request), time.monotonic())
