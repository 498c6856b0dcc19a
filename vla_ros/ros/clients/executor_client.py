"""A blocking client of the executor's services and actions, for the commands and the demo."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from action_msgs.msg import GoalStatus
from lifecycle_msgs.srv import GetState
from rclpy.action import ActionClient
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from std_srvs.srv import SetBool, Trigger

from vla_ros.action import GoToPose, RunTask
from vla_ros.core.errors import VlaError
from vla_ros.core.report import Mode
from vla_ros.core.units import message_ns, to_ns, to_seconds
from vla_ros.ros.messages import duration_message
from vla_ros.ros.process import plain_node

_ASK_AGAIN = 1.0  # s
_SILENCE = 10.0  # s without an answer or feedback, after which the executor is taken to be gone


class Result(NamedTuple):
    """The end of a goal. See action/RunTask.action and GoToPose.action."""

    outcome: str
    reason: str
    elapsed_s: float
    succeeded: bool
    dry_run: bool
    """Whether any part of the goal was a dry run."""


class ExecutorClient:
    """`spin` must process the node's callbacks for a moment, and may raise to end a wait."""

    def __init__(
        self,
        node: Node,
        executor: str,
        spin: Callable[[], None],
        interrupted: Callable[[], bool] = lambda: False,
    ) -> None:
        self.node, self.spin, self.interrupted = node, spin, interrupted
        self._name = name = executor.rstrip("/")
        self._run_task = ActionClient(node, RunTask, f"{name}/run_task")
        self._go_to_pose = ActionClient(node, GoToPose, f"{name}/go_to_pose")
        self._enable = node.create_client(Trigger, f"{name}/enable_paused")
        self._disable = node.create_client(SetBool, f"{name}/enable")
        self._finish = node.create_client(Trigger, f"{name}/finish_task")
        self._get_state = node.create_client(GetState, f"{name}/get_state")
        self._heard_at = 0.0
        self.has_played = False
        """Whether the executor has been seen PLAYING during the newest goal."""

    def connect(self, timeout: float) -> None:
        """Wait until the executor answers. DDS drops a reply to a client that it has not found."""
        name = self.node.resolve_service_name(self._name)
        failure = f"{name} does not answer. Check that it runs, its namespace, and ROS_DOMAIN_ID."
        self.ask(self._get_state, GetState.Request(), timeout, failure)
        actions = (self._run_task, self._go_to_pose)
        self.wait(lambda: all(each.server_is_ready() for each in actions), timeout, failure)

    def wait(
        self, done: Callable[[], object], timeout: float = math.inf, failure: str = ""
    ) -> None:
        """Spin until `done()`. Raises VlaError(failure) after `timeout` s, or KeyboardInterrupt."""
        deadline = time.monotonic() + timeout
        while not done():
            if self.interrupted():
                raise KeyboardInterrupt
            if time.monotonic() > deadline:
                raise VlaError(failure)
            self.spin()

    def ask(self, client: Any, request: Any, timeout: float, failure: str) -> Any:
        """Call a service until it answers. The request must be safe to repeat."""
        futures: list[Any] = []
        due = 0.0

        def is_answered() -> bool:
            nonlocal due
            if time.monotonic() >= due and client.service_is_ready():
                futures.append(client.call_async(request))
                due = time.monotonic() + _ASK_AGAIN
            return any(future.done() for future in futures)

        self.wait(is_answered, timeout, failure)
        return next(future for future in futures if future.done()).result()

    def set_enabled(self, enabled: bool) -> tuple[bool, str]:
        """Return whether it worked, and the executor's answer. Enabling starts no task."""
        if enabled:
            answer = self._answer_of(self._enable.call_async(Trigger.Request()))
        else:
            answer = self._answer_of(self._disable.call_async(SetBool.Request(data=False)))
        return answer.success, answer.message

    def run_task(
        self,
        task: str,
        seconds: float,
        *,
        until_settled: bool,
        is_finished: Callable[[], object] = lambda: False,
    ) -> Result:
        """`is_finished` is a judge that may end the task early."""
        duration = duration_message(min(to_ns(seconds), to_ns(2**31 - 1)))
        goal = RunTask.Goal(task=task, max_duration=duration, until_settled=until_settled)
        return self._run_goal(self._run_task, goal, is_finished)

    def go_to(self, name: str) -> Result:
        return self._run_goal(self._go_to_pose, GoToPose.Goal(name=name), lambda: False)

    def close(self) -> None:
        self._run_task.destroy()
        self._go_to_pose.destroy()

    def _run_goal(
        self, client: ActionClient, goal: Any, is_finished: Callable[[], object]
    ) -> Result:
        """An interruption cancels the goal, and its result still comes once the arm is at rest."""
        self.has_played = False
        handle = self._answer_of(client.send_goal_async(goal, self._on_feedback))
        result = handle.get_result_async()
        try:
            self._spin_until(lambda: result.done() or self.interrupted() or is_finished())
            if not result.done() and not self.interrupted():
                self._finish.call_async(Trigger.Request())
                self._spin_until(lambda: result.done() or self.interrupted())
        finally:  # also after an error of ours, which must not leave the arm moving
            if not result.done():
                self._cancel(handle, result)
        if not result.done():
            raise KeyboardInterrupt
        answer = result.result()
        given, succeeded = answer.result, answer.status == GoalStatus.STATUS_SUCCEEDED
        dry_run = any((each.key, each.value) == ("dry_run", "true") for each in given.extras)
        elapsed = to_seconds(message_ns(given.elapsed))
        return Result(given.outcome, given.reason, elapsed, succeeded, dry_run)

    def _cancel(self, handle: Any, result: Any) -> None:
        """Wait only so long for the result, since an arm in a paused simulator never stops."""
        handle.cancel_goal_async()
        deadline = time.monotonic() + _SILENCE
        while not result.done() and time.monotonic() < deadline:
            with suppress(VlaError, OSError):  # the first error is the one to report
                self.spin()

    def _answer_of(self, future: Any) -> Any:
        self._spin_until(future.done)
        return future.result()

    def _spin_until(self, done: Callable[[], object]) -> None:
        self._heard_at = time.monotonic()
        while not done():
            if time.monotonic() - self._heard_at > _SILENCE:
                raise VlaError(f"{self._name} has stopped answering. See its log.")
            self.spin()

    def _on_feedback(self, message: Any) -> None:
        self._heard_at = time.monotonic()
        self.has_played |= message.feedback.mode == Mode.PLAYING


@contextmanager
def connected_client(
    name: str, executor: str, timeout: float, ros_args: Sequence[str]
) -> Iterator[ExecutorClient]:
    """Start a node called `name`, and connect it to the executor within `timeout` seconds."""
    with plain_node(name, ros_args) as (node, interrupted):
        spinner = SingleThreadedExecutor()
        spinner.add_node(node)
        try:
            node.resolve_service_name(executor.rstrip("/"))
        except Exception:  # rclpy's kinds differ between distributions
            raise VlaError(f"'{executor}' is not a node's name. Correct --executor.") from None
        client = ExecutorClient(node, executor, lambda: spinner.spin_once(0.05), interrupted)
        try:
            client.connect(timeout)
            yield client
        finally:
            client.close()
            spinner.shutdown()
