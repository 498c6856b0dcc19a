"""The `vla_policy` lifecycle node: a thin layer of ROS over the pipeline."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable
from typing import Any

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.duration import Duration
from std_srvs.srv import Trigger

from vla_ros.core.errors import SettingsError
from vla_ros.core.input_limits import check_task
from vla_ros.core.placement import Placement
from vla_ros.core.report import GOAL
from vla_ros.core.status import Level, Status
from vla_ros.families.registry import check_placement
from vla_ros.msg import ActionChunk, ExecutorState
from vla_ros.pipeline.pipeline import Pipeline
from vla_ros.robot.chunk_layout import ChunkLayout
from vla_ros.robot.robot import Robot
from vla_ros.ros.command_line import CommandLine
from vla_ros.ros.health import Diagnostics, heartbeat
from vla_ros.ros.managed_node import ManagedNode
from vla_ros.ros.messages import chunk_message, report_from
from vla_ros.ros.parameters import NodeParameters
from vla_ros.ros.policy.tasks import TaskInputs
from vla_ros.ros.policy.topics import PolicyTopics, check_topics
from vla_ros.runtime.supervisor import Supervisor
from vla_ros.settings.building import build_settings
from vla_ros.settings.declaration import Declaration, declarations
from vla_ros.settings.node import PolicyNodeSettings
from vla_ros.settings.parameter_file import NODE_NAME, warn_of_unknown
from vla_ros.settings.policy import PolicySettings

_TICK = 0.1
_LIVE = {name for name, each in declarations(PolicyNodeSettings).items() if each.live}

logger = logging.getLogger(__name__)


class PolicyNode(ManagedNode):
    """Feeds sensor topics to a `Pipeline`, and publishes its chunks and its health."""

    def __init__(self, command_line: CommandLine, interrupted: Callable[[], bool]) -> None:
        super().__init__(NODE_NAME, command_line, interrupted)
        self._supervisor: Supervisor | None = None
        self._pipeline: Pipeline | None = None
        self._topics: PolicyTopics | None = None
        self._changed: set[str] = set()
        # It outlasts the pipeline, or activating would resume the task of a goal that has ended.
        self._paused = False
        self._chunks = self.create_publisher(ActionChunk, "~/action_chunk", 10)
        self._heartbeat = self.create_publisher(DiagnosticStatus, "~/heartbeat", 1)
        self._diagnostics = Diagnostics(self)
        self._values = NodeParameters(self, PolicyNodeSettings, self._accept_parameters)
        self._wake = self.create_guard_condition(self._step)
        self.create_service(Trigger, "~/pause", self._on_pause)
        self.create_steady_timer(_TICK, self._tick)
        self._tasks = TaskInputs(self, self._start_task, self._pause)
        with contextlib.suppress(SettingsError):  # configure will say what is wrong with it
            self._tasks.listen(self._current("task_topic"))

    def configure(self) -> None:
        self._apply_parameters()

    def activate(self) -> None:
        pipeline = self._apply_parameters()
        pipeline.paused = self._paused
        pipeline.activate()

    def deactivate(self) -> None:
        if self._pipeline:
            self._pipeline.deactivate(self.now())
            self._tick()  # its heartbeat tells the executor that the silence to come is no crash

    def release(self) -> None:
        try:
            self.deactivate()
            self._close_topics()
            self._chunks.wait_for_all_acked(Duration(seconds=1))  # the cancellation
        finally:
            self._close_supervisor()

    def _apply_parameters(self) -> Pipeline:
        """Validate everything again, and load only if the policy's own parameters changed."""
        self._changed.clear()
        values = self._values.values()
        settings = build_settings(PolicyNodeSettings, values)
        if self._pipeline and self._pipeline.supervisor.wanted == settings.policy:
            live = {name: getattr(settings, name) for name in _LIVE}
            if dataclasses.replace(self._pipeline.settings, **live) == settings:
                self._pipeline.set_task(settings.task, self.now())
                return self._pipeline
        warn_of_unknown(values)
        robot = Robot.from_settings(settings)
        check_topics(self, robot, settings.executor_node)
        self._tasks.listen(settings.task_topic)
        self._close_topics()
        try:
            supervisor = self._load(settings, robot)
            self._pipeline = Pipeline(settings, robot, supervisor, self.resolve)
            self._topics = PolicyTopics(self, self._pipeline, self._on_sensor, self._on_state)
        except BaseException:
            self.release()
            raise
        return self._pipeline

    def _load(self, settings: PolicyNodeSettings, robot: Robot) -> Supervisor:
        # A switch that is under way validates its checkpoint against the previous parameters.
        old = self._supervisor
        if not old or old.wanted != settings.policy or old.accepted.model != settings.model:
            self._close_supervisor()
            if settings.parsed_placement.is_remote:
                logger.info(f"Connecting to {settings.placement}.")
            else:
                logger.info(f"Loading {settings.checkpoint or 'nothing'}.")
            self._supervisor = Supervisor(
                settings.policy, robot.camera_names, settings.task, self._wake.trigger
            )
            self._supervisor.start(lambda info: ChunkLayout(robot, info), self.interrupted)
        assert self._supervisor
        return self._supervisor

    def _current(self, name: str) -> Any:
        return declarations(PolicyNodeSettings)[name].coerce(self.get_parameter_or(name).value)

    def _close_topics(self) -> None:
        topics, self._topics, self._pipeline = self._topics, None, None
        if topics:
            topics.close()

    def _close_supervisor(self) -> None:
        supervisor, self._supervisor = self._supervisor, None
        if supervisor:
            supervisor.close()

    def _accept_parameters(self, changes: dict[Declaration, Any]) -> None:
        if sets_task := any(declaration.name == "task" for declaration in changes):
            self._tasks.outdate_latched()
        if not self._pipeline or not self._pipeline.active:
            self._paused &= not sets_task
            return
        self._values.refuse_unless_live(changes)
        for declaration, value in changes.items():
            if declaration.name == "placement":
                check_placement(Placement.parse(value), self._pipeline.supervisor.info.family)
        # They are not applied yet, and may still be refused. `_step` reads what became of them.
        self._changed.update(declaration.name for declaration in changes if declaration.live)
        self._wake.trigger()

    def _start_task(self, task: str) -> None:
        try:
            check_task(task)
        except SettingsError as error:
            logger.error(f"Stopping, since the new task cannot be used: {error}")
            task = ""  # going on with the old task is not what was asked either
        self._values.write(task=task)
        self._changed.add("task")
        self._paused = False
        self._wake.trigger()

    def _pause(self) -> None:
        if not self._paused and not self._tasks.goal and (task := self._current("task")):
            logger.info(f"Paused. The task {task!r} runs only once it is set again.")
        self._paused = True
        self._changed.discard("task")  # a task that has just been set must not end this pause
        if self._pipeline:
            self._pipeline.pause(self.now())
            self._step()

    def _on_pause(self, request: Any, response: Any) -> Any:
        self._tasks.poll()
        self._tasks.pause()
        response.success, response.message = True, "Paused until a task is set."
        return response

    def _on_state(self, message: ExecutorState) -> None:
        if self._pipeline:
            self._pipeline.note_report(report_from(message))
            self._step()

    def _on_sensor(self, topic: str, message: Any) -> None:
        # After a load, simulated time is old or still 0, and sound stamps would seem to be ahead.
        if self._pipeline and (now := self.newest_time()):
            self._pipeline.feed(topic, message, now)
            self._step()

    def _step(self) -> None:
        self._tasks.poll()
        if not self._pipeline or not self._topics:
            return
        now, supervisor = self.now(), self._pipeline.supervisor
        changed, self._changed = self._changed, set()
        if changed and self._pipeline.active:
            settings = build_settings(PolicyNodeSettings, self._values.values())
            self._pipeline.set_task(settings.task, now)
            self._paused &= "task" not in changed
            self._pipeline.paused = self._paused
            if changed - {"task"}:
                self._pipeline.switch(settings, changed)
        wanted, began = supervisor.wanted, time.monotonic()
        for chunk in self._pipeline.step(now):
            extras = {**chunk.extras, GOAL: self._tasks.goal} if self._tasks.goal else chunk.extras
            self._chunks.publish(chunk_message(dataclasses.replace(chunk, extras=extras)))
            self._pipeline.note_published(time.monotonic() - began)
            self._topics.publish_foresight(chunk)
        self._topics.preview.publish()
        if supervisor.wanted is not wanted:  # a switch has failed
            self._revert(wanted, supervisor.wanted)

    def _revert(self, failed: PolicySettings, running: PolicySettings) -> None:
        for name in _LIVE & declarations(PolicySettings).keys():
            if self._current(name) == getattr(failed, name):  # or a newer value has been set
                self._values.write(**{name: getattr(running, name)})

    def _tick(self) -> None:
        self._tasks.refresh()
        self._tasks.poll()
        if not self._pipeline or not self._topics:
            level = Level.ERROR if self.failure else Level.WARN
            self._diagnostics.publish(
                {"policy": Status(level, self.failure or "Not configured.", {})}
            )
            return
        self._topics.follow()
        self._step()
        sensors, policy = self._pipeline.sensor_status(self.now()), self._pipeline.policy_status()
        if mismatches := [*filter(None, [self._tasks.mismatch]), *self._topics.mismatches]:
            sensors = dataclasses.replace(
                sensors, message=" | ".join([*mismatches, sensors.message])
            )
        if self.failure:
            policy = dataclasses.replace(policy, level=Level.ERROR, message=self.failure)
        self._diagnostics.publish({"sensors": sensors, "policy": policy})
        self._heartbeat.publish(heartbeat(self, sensors, policy))
