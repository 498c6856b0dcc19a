"""The executor's RunTask and GoToPose actions, of which one goal runs at a time."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rclpy.action import ActionServer, CancelResponse
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.task import Future
from std_msgs.msg import String
from std_srvs.srv import Trigger

from vla_ros.action import GoToPose, RunTask
from vla_ros.core.errors import VlaError
from vla_ros.core.replay import REPLAY, RecordedMotion
from vla_ros.core.report import NO_POLICY_NODE
from vla_ros.core.units import message_ns
from vla_ros.executor.executor import Executor
from vla_ros.executor.goals import Ending, Goal, PoseGoal, TaskGoal
from vla_ros.executor.replay_goal import ReplayGoal
from vla_ros.ros.executor.policy_client import PolicyClient
from vla_ros.ros.managed_node import ManagedNode
from vla_ros.ros.messages import duration_message, key_values

_FEEDBACK_PERIOD = 0.1
_CANCELLED = Ending("cancelled", "The client has cancelled the goal.")

logger = logging.getLogger(__name__)


@dataclass
class _Running:
    action: Any
    handle: Any
    goal: Goal
    done: Future
    ending: Ending | None = None
    """Set while the arm brakes, before the result is sent."""
    elapsed: int = 0


class ActionServers:
    """A rejection in ROS has no reason, so a goal is accepted and then ends as `rejected`."""

    def __init__(
        self, node: ManagedNode, current: Callable[[], tuple[Executor, PolicyClient] | None]
    ) -> None:
        """`current` gives the executor and its policy client, while the node is active."""
        self._node, self._current = node, current
        self._running: _Running | None = None
        self._feedback_due = 0.0
        self._servers = [
            ActionServer(
                node,
                action,
                name,
                self._execute,
                cancel_callback=lambda handle: CancelResponse.ACCEPT,
                callback_group=ReentrantCallbackGroup(),
            )
            for action, name in ((RunTask, "~/run_task"), (GoToPose, "~/go_to_pose"))
        ]
        node.create_service(Trigger, "~/finish_task", self._on_finish)
        node.create_subscription(String, "~/keep_alive", self._on_keep_alive, 10)

    def update(self, executor: Executor, policy: PolicyClient) -> None:
        """Call after each tick of the executor."""
        running = self._running
        if running and not running.ending:
            cancelled = running.handle.is_cancel_requested and _CANCELLED
            if ending := cancelled or running.goal.update():
                self._end(running, ending, executor, policy)
        policy.poll()
        if policy.is_pausing or (running and running.goal.task is None):
            executor.pass_over_chunks()
        else:
            executor.accept_chunks(running.goal.id if running and not running.ending else "")
        if running and running.ending and executor.has_stopped:
            self._send_result(running)
        elif running and time.monotonic() >= self._feedback_due:
            self._feedback_due = time.monotonic() + _FEEDBACK_PERIOD
            elapsed, mode = duration_message(running.goal.elapsed), int(executor.state.mode)
            running.handle.publish_feedback(running.action.Feedback(elapsed=elapsed, mode=mode))

    def close(self) -> None:
        for server in self._servers:
            server.destroy()

    async def _execute(self, handle: Any) -> Any:
        action = RunTask if isinstance(handle.request, RunTask.Goal) else GoToPose
        if isinstance(running := self._begin(action, handle), str):
            logger.warning(f"A goal was rejected. {running}")
            handle.abort()
            current = self._current()
            reason = current[0].with_dry_run_note(running) if current else running
            extras = key_values({"dry_run": reason != running})
            return action.Result(outcome="rejected", reason=reason, extras=extras)
        return await running.done

    def _begin(self, action: Any, handle: Any) -> _Running | str:
        """Returns the reason if the goal is rejected."""
        if not (current := self._current()):
            return f"The executor is not active. {self._node.failure}".strip()
        executor, policy = current
        try:
            goal = _goal_for(handle.request, executor)
        except VlaError as error:
            return str(error)
        if rejection := goal.rejection():
            return rejection
        if goal.task is not None and not policy.is_available:
            return f"{NO_POLICY_NODE} Start {policy.name}, or set `policy_node`."
        if earlier := self._running:
            if not earlier.ending:
                preempted = Ending("cancelled", "A new goal has replaced it.")
                self._end(earlier, preempted, executor, policy)
            self._send_result(earlier)
        executor.interrupt("A goal is starting.")
        if goal.task is None:
            policy.pause()
        else:
            policy.start(goal.id, goal.task)
        self._running = _Running(action, handle, goal, Future(executor=self._node.executor))
        return self._running

    def _on_keep_alive(self, message: String) -> None:
        if self._running and isinstance(self._running.goal, ReplayGoal):
            self._running.goal.note_client(message.data)

    def _on_finish(self, request: Any, response: Any) -> Any:
        running, current = self._running, self._current()
        response.message = "No task is running."
        if current and running and running.goal.task is not None and not running.ending:
            finished = Ending("finished", "~/finish_task was called.", succeeded=True)
            self._end(running, finished, *current)
            response.success, response.message = True, "Finished."
        return response

    def _end(
        self, running: _Running, ending: Ending, executor: Executor, policy: PolicyClient
    ) -> None:
        running.ending, running.elapsed = running.goal.reported(ending), running.goal.elapsed
        executor.interrupt(f"The goal has ended as {ending.outcome}.")
        if isinstance(running.goal, ReplayGoal):  # which may run while the policy node starts
            policy.pause_even_if_late()
        else:
            policy.pause()

    def _send_result(self, running: _Running) -> None:
        assert running.ending
        (outcome, reason, succeeded), handle = running.ending, running.handle
        if handle.is_cancel_requested:
            handle.canceled()
        elif succeeded:
            handle.succeed()
        else:
            handle.abort()
        elapsed, self._running = duration_message(running.elapsed), None
        extras = key_values(running.goal.extras)
        running.done.set_result(
            running.action.Result(outcome=outcome, reason=reason, elapsed=elapsed, extras=extras)
        )


def _goal_for(request: Any, executor: Executor) -> Goal:
    if isinstance(request, RunTask.Goal):
        duration = message_ns(request.max_duration)
        return TaskGoal(executor, request.task, duration, request.until_settled)
    for pair in request.extras:
        if pair.key == REPLAY:
            return ReplayGoal(executor, RecordedMotion.from_json(pair.value))
    return PoseGoal(executor, request.name)
