"""Runs trials on a robot: go home, run the task, and take a verdict."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import Bool, String

from vla_ros.core.errors import VlaError, listing
from vla_ros.rollouts.log import Trial, TrialLog
from vla_ros.ros.clients.bag_recorder import BagRecorder
from vla_ros.ros.clients.executor_client import ExecutorClient
from vla_ros.ros.subscription import FollowingSubscription

_ANSWER_TIMEOUT, _DISCOVERY_TIMEOUT = 20.0, 3.0  # s
_STALE_STATUSES = 3  # that may have been published before the node began to switch

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrialPlan:
    checkpoints: Sequence[str]
    """Empty: the one that is running."""
    tasks: Sequence[str]
    count: int
    """Of verdicts, for each checkpoint and task."""
    home: str
    duration: float
    until_settled: bool
    policy_node: str
    topics: Sequence[str]
    """To record."""


class Judge(Protocol):
    def begin(self, task: str) -> None:
        """Return when the trial may start."""

    def verdict(self) -> bool | None:
        """None until it has been given. One that comes during the task ends it."""

    def close(self) -> None: ...


class TopicJudge:
    """Announces each trial's task on `~/task`, and takes the next Bool as its verdict."""

    def __init__(self, client: ExecutorClient, topic: str) -> None:
        self._client, self._topic = client, topic
        self._verdicts: list[bool] = []
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._tasks = client.node.create_publisher(String, "~/task", latched)
        self._subscription = FollowingSubscription(
            client.node,
            topic,
            [Bool],
            lambda message: self._verdicts.append(message.data),
            depth=10,
        )
        client.node.create_timer(0.5, self._subscription.follow)

    def begin(self, task: str) -> None:
        if self._subscription.mismatch:
            raise VlaError(self._subscription.mismatch)
        self._verdicts.clear()
        self._tasks.publish(String(data=task))

    def verdict(self) -> bool | None:
        return self._verdicts[0] if self._verdicts else None

    def close(self) -> None:
        return


class TrialRunner:
    def __init__(
        self,
        client: ExecutorClient,
        plan: TrialPlan,
        log: TrialLog,
        judge: Judge,
        say: Callable[[str], None],
    ) -> None:
        self._client, self._plan, self._log, self._judge, self._say = client, plan, log, judge, say
        self._recorder, node = BagRecorder(client.node, plan.topics), client.node
        self._set = node.create_client(SetParameters, f"{plan.policy_node}/set_parameters")
        self._status_name = f"{node.resolve_service_name(plan.policy_node)[1:]}: policy"
        self._status: Any = None
        node.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 10)

    def run(self) -> None:
        """Run the trials that the log lacks. Tasks take turns, so that drift hits all alike."""
        self._find_topics()
        plan = self._plan
        running = self._checkpoint()
        if plan.checkpoints and not running:
            raise VlaError("The policy runs on a server, so --checkpoint cannot change it.")
        for checkpoint in plan.checkpoints or [running]:
            for number in range(1, plan.count + 1):
                for task in plan.tasks:
                    if len(self._log.judged(checkpoint, task)) < number:
                        self._go_home()
                        if plan.checkpoints and self._checkpoint() != checkpoint:
                            self._switch_to(checkpoint)
                        self._say(f"Trial {number} of {plan.count}: {task}")
                        self._try(checkpoint, task)
        self._go_home()

    def _try(self, checkpoint: str, task: str) -> None:
        client, plan, judge = self._client, self._plan, self._judge
        self._recorder.subscribe()
        judge.begin(task)
        # A trial must never be counted for another checkpoint than the one that ran.
        if (running := self._checkpoint()) != checkpoint:
            raise VlaError(f"The policy has changed to {running or 'a server'}. {_CONTINUE}")
        trial = self._log.begin(checkpoint, task)
        with self._recorder.recording(self._log.folder / trial.bag):
            result = client.run_task(
                task,
                plan.duration,
                until_settled=plan.until_settled,
                is_finished=lambda: client.has_played and judge.verdict() is not None,
            )
        trial.outcome, trial.reason, trial.elapsed_s = result[:3]
        self._log.save()
        if client.interrupted():
            raise KeyboardInterrupt
        if result.outcome in ("rejected", "cancelled"):
            raise VlaError(f"The trial was {result.outcome}. {result.reason} {_CONTINUE}")
        if not client.has_played:
            raise VlaError(f"The policy never ran. {result.reason} {_CONTINUE}")
        self._take_verdict(trial)

    def _take_verdict(self, trial: Trial) -> None:
        if self._judge.verdict() is None:
            self._say(f"  {trial.outcome}: {trial.reason} Waiting for the verdict.")
            self._client.wait(lambda: self._judge.verdict() is not None)
        trial.success = self._judge.verdict()
        self._log.save()
        self._say(f"  {'success' if trial.success else 'failure'} after {trial.elapsed_s:.1f} s")

    def _go_home(self) -> None:
        result = self._client.go_to(self._plan.home)
        if self._client.interrupted():
            raise KeyboardInterrupt
        if not result.succeeded:
            raise VlaError(f"The arm cannot go to {self._plan.home}. {result.reason} {_CONTINUE}")

    def _checkpoint(self) -> str:
        """The one that is running now. Empty for a server's."""
        return self._newest_status()["checkpoint"]

    def _switch_to(self, checkpoint: str) -> None:
        self._say(f"Loading {checkpoint}.")
        parameters = [Parameter("checkpoint", value=checkpoint).to_parameter_msg()]
        request = SetParameters.Request(parameters=parameters)
        (result,) = self._client.ask(
            self._set, request, _ANSWER_TIMEOUT, self._no_policy_node
        ).results
        if not result.successful:
            raise VlaError(f"{checkpoint} was refused. {result.reason}")
        idle = 0
        while (values := self._next_status())["checkpoint"] != checkpoint:
            idle = 0 if values["switching"] == "true" else idle + 1
            if idle > _STALE_STATUSES:
                raise VlaError(f"{checkpoint} did not load. {self._status.message}")

    def _next_status(self) -> dict[str, str]:
        self._status = None
        return self._newest_status()

    def _newest_status(self) -> dict[str, str]:
        self._client.wait(lambda: self._status, _ANSWER_TIMEOUT, self._no_policy_node)
        values = {each.key: each.value for each in self._status.values}
        if values.get("state") != "active":
            raise VlaError(f"{self._plan.policy_node} is not active. {self._status.message}")
        return values

    @property
    def _no_policy_node(self) -> str:
        return f"{self._plan.policy_node} does not answer. Start it, and wait until it has loaded."

    def _find_topics(self) -> None:
        def are_found() -> bool:
            self._recorder.subscribe()
            return not self._recorder.unfound or time.monotonic() > deadline

        deadline = time.monotonic() + _DISCOVERY_TIMEOUT
        self._client.wait(are_found)
        if self._recorder.unfound:
            logger.warning(f"Nothing to record on {listing(self._recorder.unfound)} so far.")

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        for status in message.status:
            if status.name == self._status_name:
                self._status = status


_CONTINUE = "The same command goes on from here."
