"""The running nodes as the trial loop's robot, and a topic as its judge."""

from collections.abc import Callable
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.srv import SetParameters
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import Bool, String

from vla_ros.core.errors import VlaError
from vla_ros.rollouts.loop import Ending
from vla_ros.ros.clients.executor_client import ExecutorClient
from vla_ros.ros.subscription import FollowingSubscription

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)

_ANSWER_TIMEOUT = 20.0  # s
_STALE_STATUSES = 3  # this many may have been published before the node began to switch


class TopicJudge:
    """Announces each trial's task on `~/task`, and takes the next Bool as its verdict."""

    def __init__(self, node: Node, topic: str) -> None:
        self._verdicts: list[bool] = []
        self._tasks = node.create_publisher(String, "~/task", LATCHED)
        self._subscription = FollowingSubscription(
            node, topic, [Bool], lambda message: self._verdicts.append(message.data), depth=10
        )
        node.create_timer(0.5, self._subscription.follow)

    def begin(self, task: str) -> None:
        if self._subscription.mismatch:
            raise VlaError(self._subscription.mismatch)
        self._verdicts.clear()
        self._tasks.publish(String(data=task))

    def verdict(self) -> bool | None:
        return self._verdicts[0] if self._verdicts else None


class RosTrialRobot:
    """A `TrialRobot` that sends goals to the executor. Each task may last `duration` seconds."""

    def __init__(
        self,
        client: ExecutorClient,
        policy_node: str,
        home: str,
        duration: float,
        *,
        until_settled: bool = False,
    ) -> None:
        self._client, self._spinner, self._home = client, client.spinner, home
        self._duration, self._until_settled = duration, until_settled
        node = client.spinner.node
        self._name = name = node.resolve_service_name(policy_node.rstrip("/"))
        self._no_answer = f"{name} does not answer. Start it, and wait until it has loaded."
        self._set = node.create_client(SetParameters, f"{name}/set_parameters")
        self._status: Any = None
        node.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 10)

    def go_home(self) -> Ending:
        return self._client.go_to(self._home)

    def run_task(self, task: str, is_judged: Callable[[], bool]) -> Ending:
        return self._client.run_task(
            task,
            self._duration,
            until_settled=self._until_settled,
            is_finished=lambda: self._client.has_played and is_judged(),
        )

    def wait(self, done: Callable[[], object]) -> None:
        self._spinner.wait(done)

    def checkpoint(self) -> str:
        return self._newest_status()["checkpoint"]

    def load(self, checkpoint: str) -> None:
        parameters = [Parameter("checkpoint", value=checkpoint).to_parameter_msg()]
        request = SetParameters.Request(parameters=parameters)
        (result,) = self._spinner.ask(self._set, request, _ANSWER_TIMEOUT, self._no_answer).results
        if not result.successful:
            raise VlaError(f"{checkpoint} was refused. {result.reason}")
        idle = 0
        while idle <= _STALE_STATUSES:
            self._status = None
            if (values := self._newest_status())["checkpoint"] == checkpoint:
                return
            idle = 0 if values["switching"] == "true" else idle + 1
        raise VlaError(f"{checkpoint} did not load. {self._status.message}")

    def _newest_status(self) -> dict[str, str]:
        self._spinner.wait(lambda: self._status, _ANSWER_TIMEOUT, self._no_answer)
        values = {each.key: each.value for each in self._status.values}
        if values.get("state") != "active":
            raise VlaError(f"{self._name} is not active. {self._status.message}")
        return values

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        for status in message.status:
            if status.name == f"{self._name[1:]}: policy":
                self._status = status
