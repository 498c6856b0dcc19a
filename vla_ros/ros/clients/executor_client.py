"""A blocking client of the executor's services and actions, for the commands and the demo."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

from action_msgs.msg import GoalStatus
from lifecycle_msgs.srv import GetState
from rclpy.action import ActionClient
from std_srvs.srv import SetBool, Trigger

from vla_ros.action import GoToPose, RunTask
from vla_ros.core.errors import VlaError
from vla_ros.core.report import NO_POLICY_NODE, TAKEN_OVER, Mode
from vla_ros.core.units import message_ns, to_ns, to_seconds
from vla_ros.rollouts.loop import Ending
from vla_ros.rollouts.watch import TaskWatch
from vla_ros.ros.clients.node_reports import NodeReports
from vla_ros.ros.clients.spinner import Spinner, spinning_node
from vla_ros.ros.messages import duration_message, key_values

_SILENCE = 10.0  # s without an answer or feedback, after which the executor is taken to be gone
_DISCOVERY_WAITS = (0.5, 1.0, 3.5)  # s; Fast DDS repeats a lost announcement after 3 s


class ExecutorClient:
    """Each call returns once the executor has answered, or its goal has ended."""

    def __init__(self, spinner: Spinner, executor: str) -> None:
        self.spinner, node, name = spinner, spinner.node, executor.rstrip("/")
        self.name = spinner.executor_name(executor)
        self._run_task = ActionClient(node, RunTask, f"{name}/run_task")
        self._go_to_pose = ActionClient(node, GoToPose, f"{name}/go_to_pose")
        self._enable = node.create_client(Trigger, f"{name}/enable_paused")
        self._disable = node.create_client(SetBool, f"{name}/enable")
        self._finish = node.create_client(Trigger, f"{name}/finish_task")
        self._get_state = node.create_client(GetState, f"{name}/get_state")
        self._heard_at = 0.0
        self.reports = NodeReports(node, self.name)
        self.watch = TaskWatch("")
        """What has been seen of the newest task."""

    def connect(self, timeout: float) -> None:
        """Wait until the executor answers. DDS drops a reply to a client that it has not found."""
        failure = (
            f"{self.name} does not answer. Check that it runs, its namespace, and ROS_DOMAIN_ID."
        )
        self.spinner.ask(self._get_state, GetState.Request(), timeout, failure)
        actions = (self._run_task, self._go_to_pose)
        self.spinner.wait(lambda: all(each.server_is_ready() for each in actions), timeout, failure)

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
        on_warning: Callable[[str], None] = lambda text: None,
    ) -> Ending:
        """`is_finished` is a judge that may end the task early."""
        duration = duration_message(min(to_ns(seconds), to_ns(2**31 - 1)))
        goal = RunTask.Goal(task=task, max_duration=duration, until_settled=until_settled)
        self.watch = watch = TaskWatch(task, on_warning)
        self.reports.follow(watch)
        try:
            ending = self._run_goal(self._run_task, goal, is_finished)
            for wait in _DISCOVERY_WAITS:  # a rejected goal has started nothing
                if ending.reason.startswith(NO_POLICY_NODE):
                    self.spinner.spin_for(wait)
                    ending = self._run_goal(self._run_task, goal, is_finished)
        finally:
            self.reports.follow(None)
        return ending._replace(
            played=watch.has_played, voided=watch.conclusion(), warnings=watch.warnings
        )

    def go_to(self, name: str, extras: Mapping[str, str] | None = None) -> Ending:
        goal = GoToPose.Goal(name=name, extras=key_values(extras or {}))
        return self._run_goal(self._go_to_pose, goal, lambda: False)

    def close(self) -> None:
        self._run_task.destroy()
        self._go_to_pose.destroy()

    def _run_goal(
        self, client: ActionClient, goal: Any, is_finished: Callable[[], object]
    ) -> Ending:
        """An interruption cancels the goal, and its result still comes once the arm is at rest."""
        interrupted = self.spinner.interrupted
        handle = self._answer_of(client.send_goal_async(goal, self._on_feedback))
        result = handle.get_result_async()
        try:
            self._spin_until(lambda: result.done() or interrupted() or is_finished())
            if not result.done() and not interrupted():
                self._finish.call_async(Trigger.Request())
                self._spin_until(lambda: result.done() or interrupted())
        finally:  # also after an error of ours, which must not leave the arm moving
            if not result.done():
                self._cancel(handle, result)
        if not result.done():
            raise KeyboardInterrupt
        answer = result.result()
        given, succeeded = answer.result, answer.status == GoalStatus.STATUS_SUCCEEDED
        flags = {each.key for each in given.extras if each.value == "true"}
        return Ending(
            given.outcome,
            given.reason,
            to_seconds(message_ns(given.elapsed)),
            succeeded,
            dry_run="dry_run" in flags,
            interrupted=interrupted(),
            taken_over=TAKEN_OVER in flags,
            blocked="blocked" in flags,
        )

    def _cancel(self, handle: Any, result: Any) -> None:
        """Wait only so long for the result, since an arm in a paused simulator never stops."""
        handle.cancel_goal_async()
        deadline = time.monotonic() + _SILENCE
        while not result.done() and time.monotonic() < deadline:
            with suppress(VlaError, OSError):  # the first error is the one to report
                self.spinner.spin()

    def _answer_of(self, future: Any) -> Any:
        self._spin_until(future.done)
        return future.result()

    def _spin_until(self, done: Callable[[], object]) -> None:
        self._heard_at = time.monotonic()
        while not done():
            if time.monotonic() - self._heard_at > _SILENCE:
                raise VlaError(f"{self.name} has stopped answering. See its log.")
            self.spinner.spin()

    def _on_feedback(self, message: Any) -> None:
        self._heard_at = time.monotonic()
        if isinstance(feedback := message.feedback, RunTask.Feedback):
            elapsed = to_seconds(message_ns(feedback.elapsed))
            self.watch.note_progress(elapsed, is_playing=feedback.mode == Mode.PLAYING)


@contextmanager
def connected_client(
    name: str, executor: str, timeout: float, ros_args: Sequence[str]
) -> Iterator[ExecutorClient]:
    """Start a node called `name`, and connect it to the executor within `timeout` seconds."""
    with (
        spinning_node(name, ros_args) as spinner,
        closing(ExecutorClient(spinner, executor)) as client,
    ):
        client.connect(timeout)
        yield client
