"""The running nodes as the trial loop's robot, and a topic as its judge."""

from collections.abc import Callable

from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import Bool, String, UInt32

from vla_ros.checkpoints.run_record import RunRecord
from vla_ros.core.errors import VlaError
from vla_ros.core.status import Level, Status
from vla_ros.rollouts.loop import Ending
from vla_ros.rollouts.watch import record_in
from vla_ros.ros.clients.executor_client import ExecutorClient
from vla_ros.ros.clients.spinner import Spinner
from vla_ros.ros.subscription import FollowingSubscription

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
SEED_TOPIC, READY_TOPIC = "vla_trials/seed", "vla_trials/ready"

_ANSWER_TIMEOUT = 20.0  # s
_RESET_TIMEOUT = 120.0  # s
_STALE_STATUSES = 3  # this many may have been published before the node began to switch


class TopicJudge:
    """Announces each trial's task on `vla_trials/task`, and takes the next Bool as its verdict.

    A judge that resets the scene gets a seed too. If it has a publisher on `READY_TOPIC`, the trial
    waits until the seed comes back there.
    """

    def __init__(self, spinner: Spinner, topic: str) -> None:
        self._spinner, node = spinner, spinner.node
        self._verdicts: list[bool] = []
        self._ready: list[UInt32] = []
        self._tasks = node.create_publisher(String, "vla_trials/task", LATCHED)
        self._seeds = node.create_publisher(UInt32, SEED_TOPIC, LATCHED)
        self._answers = node.create_subscription(UInt32, READY_TOPIC, self._ready.append, 10)
        self._subscription = FollowingSubscription(
            node, topic, [Bool], lambda message: self._verdicts.append(message.data), depth=10
        )
        node.create_timer(0.5, self._subscription.follow)

    def begin(self, task: str, seed: int) -> bool:
        if self._subscription.mismatch:
            raise VlaError(self._subscription.mismatch)
        self._ready.clear()
        self._tasks.publish(String(data=task))
        self._seeds.publish(announced := UInt32(data=seed))
        if self._spinner.node.count_publishers(topic := self._answers.topic_name):
            failure = f"The judge has not sent the seed {seed} back on {topic}. See its log."
            self._spinner.wait(lambda: announced in self._ready, _RESET_TIMEOUT, failure)
        self._verdicts.clear()
        return announced in self._ready

    def verdict(self) -> bool | None:
        return self._verdicts[0] if self._verdicts else None


class RosTrialRobot:
    """A `TrialRobot` that sends goals to the executor. Each task may last `duration` seconds."""

    def __init__(
        self, client: ExecutorClient, home: str, duration: float, *, until_settled: bool = False
    ) -> None:
        self._client, self._spinner, self._reports = client, client.spinner, client.reports
        self._home, self._duration, self._until_settled = home, duration, until_settled

    def go_home(self) -> Ending:
        return self._client.go_to(self._home)

    def run_task(self, task: str, is_judged: Callable[[], bool]) -> Ending:
        client = self._client
        return client.run_task(
            task,
            self._duration,
            until_settled=self._until_settled,
            is_finished=lambda: client.watch.trouble or (client.watch.has_played and is_judged()),
        )

    def wait(self, done: Callable[[], object]) -> None:
        self._spinner.wait(done)

    def checkpoint(self) -> str:
        return str(self._policy_status().values.get("checkpoint", ""))

    def setup(self) -> RunRecord:
        """Wait for a switch that is under way. Raise if the policy is down."""
        while (policy := self._policy_status()).values.get("switching") == "true":
            del self._reports.statuses["policy"]
        if policy.level == Level.ERROR:
            raise VlaError(f"The policy is down. {policy.message}")
        limits = {"--duration": self._duration, "--until-settled": self._until_settled}
        record = RunRecord({}, {**limits, "--home": self._home})
        for status in (self._reports.statuses["motion"], policy):
            record = (record_in(status) or RunRecord()) | record
        return record

    def load(self, checkpoint: str) -> None:
        node, service = self._spinner.node, f"{self._reports.policy_node}/set_parameters"
        parameters = [Parameter("checkpoint", value=checkpoint).to_parameter_msg()]
        request = SetParameters.Request(parameters=parameters)
        client = node.create_client(SetParameters, service)
        (result,) = self._spinner.ask(client, request, _ANSWER_TIMEOUT, self._no_answer).results
        node.destroy_client(client)
        if not result.successful:
            raise VlaError(f"{checkpoint} was refused. {result.reason}")
        idle = 0
        while idle <= _STALE_STATUSES:
            del self._reports.statuses["policy"]
            if (status := self._policy_status()).values["checkpoint"] == checkpoint:
                return
            idle = 0 if status.values["switching"] == "true" else idle + 1
        raise VlaError(f"{checkpoint} did not load. {status.message}")

    @property
    def _no_answer(self) -> str:
        name = self._reports.policy_node or "The executor"
        return f"{name} does not answer. Start it, and wait until it has loaded."

    def _policy_status(self) -> Status:
        statuses = self._reports.statuses
        self._spinner.wait(lambda: "motion" in statuses, _ANSWER_TIMEOUT, self._no_answer)
        if not self._reports.policy_node:
            raise VlaError(f"The executor is not active. {statuses['motion'].message}")
        self._spinner.wait(lambda: "policy" in statuses, _ANSWER_TIMEOUT, self._no_answer)
        if (status := statuses["policy"]).values.get("state") != "active":
            raise VlaError(f"{self._reports.policy_node} is not active. {status.message}")
        return status
