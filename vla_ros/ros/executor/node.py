"""The `vla_executor` lifecycle node: a thin layer of ROS over executor/executor.py."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from rcl_interfaces.msg import SetParametersResult
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import String
from std_srvs.srv import SetBool, Trigger

from vla_ros.checkpoints.run_record import RunRecord
from vla_ros.core.errors import SettingsError
from vla_ros.core.report import RATE, SCALING, ExecutorReport, Mode
from vla_ros.core.status import Level, Status
from vla_ros.core.units import to_ns
from vla_ros.executor.clock import ClockReading
from vla_ros.executor.executor import Executor
from vla_ros.executor.joint_history import JointHistory
from vla_ros.executor.validation import check_settings
from vla_ros.msg import ActionChunk, ExecutorState
from vla_ros.robot.codecs.action_chunk import read_chunk
from vla_ros.robot.commands import output_extras
from vla_ros.robot.joints import MissingLimitsError
from vla_ros.robot.robot import Robot
from vla_ros.ros.command_line import CommandLine
from vla_ros.ros.executor.action_servers import ActionServers
from vla_ros.ros.executor.operator_inputs import Switch
from vla_ros.ros.executor.policy_client import PolicyClient
from vla_ros.ros.executor.preview import ExecutorPreview
from vla_ros.ros.executor.topics import ExecutorTopics
from vla_ros.ros.health import Diagnostics
from vla_ros.ros.managed_node import ManagedNode
from vla_ros.ros.messages import state_message
from vla_ros.ros.parameters import NodeParameters
from vla_ros.ros.subscription import take_message
from vla_ros.settings.building import build_settings
from vla_ros.settings.declaration import Declaration
from vla_ros.settings.executor import ExecutorSettings
from vla_ros.settings.parameter_file import check_sections_reach, warn_of_unknown

_STATE_PERIOD = 0.05
_DIAGNOSTICS_PERIOD = 0.1
# Seconds for a latched robot_description to come. Fast DDS often takes a round of 3 s to find it.
_DESCRIPTION_TIMEOUT = 5.0
_CLOCK_BRACKET = to_ns(0.0002)

logger = logging.getLogger(__name__)


class ExecutorNode(ManagedNode):
    def __init__(self, command_line: CommandLine, interrupted: Callable[[], bool]) -> None:
        super().__init__("vla_executor", command_line, interrupted)
        self._settings, self._files = ExecutorSettings(), command_line.files
        self._robot = Robot.from_settings(self._settings)
        self._topics: ExecutorTopics | None = None
        self._executor: Executor | None = None
        self._command_timer: Any = None
        # These two outlive every transition and change of the settings, as a grasp and a person do.
        self._takeover = Switch(self)
        self._histories: dict[str, JointHistory] = defaultdict(JointHistory)
        self._description: str | None = None
        self._awaits_description = False
        self._blocked_since: ClockReading | None = None
        self._last_state: tuple[object, float] = (None, 0.0)
        self._logged_warnings: list[str] = []
        self._live_values_changed = False
        self._state = self.create_publisher(ExecutorState, "~/state", 10)
        self._diagnostics = Diagnostics(self)
        self._preview = ExecutorPreview(self)
        self._values = NodeParameters(self, ExecutorSettings, self._accept_parameters)
        self.add_on_set_parameters_callback(_refuse_unsetting)
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._descriptions = self.create_subscription(
            String, "robot_description", self._on_description, latched
        )
        self.create_service(SetBool, "~/enable", self._on_enable)
        self.create_service(Trigger, "~/enable_paused", self._on_enable_paused)
        self._actions = ActionServers(self, self._executor_and_policy)
        self.create_steady_timer(_DIAGNOSTICS_PERIOD, self._publish_diagnostics)

    def configure(self) -> None:
        values = self._values.values()
        settings = build_settings(ExecutorSettings, values)
        self._robot = Robot.from_settings(settings)  # each time, since the URDF may be edited
        if self._topics and settings == self._settings:
            return
        warn_of_unknown(values)
        for file in self._files:
            check_sections_reach(file, self.get_fully_qualified_name())
        check_settings(settings, self._robot)
        self.release()
        self._takeover.listen(settings.takeover_topic, settings.takeover_button)
        self._topics = ExecutorTopics(
            self, settings, self._robot, self._histories, self._takeover, self._on_chunk
        )
        self._settings = settings

    def activate(self) -> None:
        self.configure()
        self._awaits_description = False
        try:
            self._executor = self._make_executor()
        except MissingLimitsError:
            if self._settings.urdf or not self._wait_for_description():
                self._awaits_description = self._settings.autostart and not self._settings.urdf
                raise
            self._executor = self._make_executor()
        self._command_timer = self.create_steady_timer(_STATE_PERIOD, self._command)
        logger.info(f"Active. Nothing moves until {self.resolve('~/enable')} is called.")

    def deactivate(self) -> None:
        """Returns only when the arm has been brought to rest."""
        if not self._executor or not self._topics:
            return
        self._executor.disable("Deactivated.")
        self._blocked_since = self._read_clock()
        while self._executor.state.is_commanding or not self._executor.has_stopped:
            self._topics.update_feedback(spinning=False)
            self._topics.send(self._executor.update(), self._executor.owed_zeros())
            time.sleep(1 / self._settings.command_rate)
        self._actions.update(self._executor, self._topics.policy)
        self._publish_report(dataclasses.replace(self._executor.report(), stamp=self.now()))
        self.destroy_timer(self._command_timer)
        self._executor = self._blocked_since = None

    def release(self) -> None:
        self.deactivate()
        topics, self._topics, self._awaits_description = self._topics, None, False
        if topics:
            topics.close()

    def destroy_node(self) -> None:
        self._actions.close()
        super().destroy_node()

    def _make_executor(self) -> Executor:
        assert self._topics
        robot = self._robot
        if not self._settings.urdf and self._description is not None:
            robot = robot.with_urdf(self._description)
        self._preview.set_robot(robot)
        return Executor(self._settings, robot, self._topics.feedback, self._read_clock)

    def _wait_for_description(self) -> bool:
        """Whether a new one has come. At start-up, DDS may not have found its publisher yet."""
        deadline = time.monotonic() + (_DESCRIPTION_TIMEOUT if self._description is None else 0)
        while time.monotonic() < deadline and not self.interrupted():
            if taken := take_message(self._descriptions):
                self._description = taken[0].data
                return True
            time.sleep(0.02)
        return False

    def _read_clock(self) -> ClockReading:
        simulated = self.get_clock().ros_time_is_active
        if simulated and (since := self._blocked_since):
            # No callback runs, so simulated time stands still. Go on from it at wall speed.
            steady = time.monotonic_ns()
            return ClockReading(since.ros + steady - since.steady, steady, simulated)
        for _ in range(10):  # being preempted between the two clocks would look like a step
            before, ros, steady = time.monotonic_ns(), self.now(), time.monotonic_ns()
            if steady - before < _CLOCK_BRACKET:
                break
        return ClockReading(ros, steady, simulated)

    def _accept_parameters(self, changes: dict[Declaration, Any]) -> None:
        if self._executor:
            self._values.refuse_unless_live(changes)
            self._live_values_changed = True

    def _on_description(self, message: String) -> None:
        self._description = message.data
        if self._awaits_description:
            self.trigger_activate()
        elif self._executor and not self._settings.urdf:
            self._executor.set_robot_description(message.data)
            with contextlib.suppress(SettingsError):  # the executor reports it
                self._preview.set_robot(self._robot.with_urdf(message.data))

    def _unread_description(self) -> str | None:
        """Refuse enabling while limits that may be tighter than the parameters' are on the way."""
        topic = self.resolve("robot_description")
        if self._settings.urdf or self._description is not None or not self.count_publishers(topic):
            return None
        return (
            f"{topic} has a publisher, but its limits have not come yet. Try again in a moment, "
            "have it publish as transient local, or set `urdf`."
        )

    def _on_enable(self, request: Any, response: Any) -> Any:
        if request.data:
            return self._enable(response, paused=False)
        response.success, response.message = True, "Disabled."
        if executor := self._prepared_executor():
            executor.disable()
            response.message = executor.with_dry_run_note(response.message)
        self._command()
        return response

    def _on_enable_paused(self, request: Any, response: Any) -> Any:
        return self._enable(response, paused=True)

    def _enable(self, response: Any, *, paused: bool) -> Any:
        """With `paused`, no task or stream from before this call is played."""
        if not (executor := self._prepared_executor()) or not self._topics:
            response.message = f"The executor is not active. {self.failure}".strip()
            return response
        self._topics.refresh()
        policy, refusal, answer = self._topics.policy, None, ["Enabled."]
        if not (paused and executor.state.is_enabled):
            refusal = self._unread_description() or executor.enable()
            if not refusal:
                policy.pauses_latecomer = False
            if paused and not refusal:
                executor.pass_over_chunks()
                policy.pause_even_if_late()
                answer.append("Nothing moves until a goal is sent or a task is set.")
        if executor.waiting_for:
            answer.append(executor.waiting_for)
        self._command()
        response.success = not refusal
        response.message = executor.with_dry_run_note(refusal or " ".join(answer))
        return response

    def _on_chunk(self, message: ActionChunk) -> None:
        if (executor := self._prepared_executor()) and self._topics:
            self._topics.policy.note_sign_of_life()
            if self._topics.policy.is_pausing:
                executor.pass_over_chunks()
            executor.offer(read_chunk(message))
            self._publish_state(executor)

    def _prepared_executor(self) -> Executor | None:
        """The executor, if the node is active, with the newest feedback and live parameters."""
        if self._executor and self._topics:
            self._topics.update_feedback()
            if self._live_values_changed:
                self._live_values_changed = False
                settings = build_settings(ExecutorSettings, self._values.values())
                self._executor.set_speed(settings.speed_scale)
                self._executor.set_dry_run(settings.dry_run)
        return self._executor

    def _executor_and_policy(self) -> tuple[Executor, PolicyClient] | None:
        executor = self._prepared_executor()
        return (executor, self._topics.policy) if executor and self._topics else None

    def _command(self) -> None:
        if (executor := self._prepared_executor()) and self._topics:
            self._topics.send(executor.update(), executor.owed_zeros())
            self._actions.update(executor, self._topics.policy)
            self._publish_state(executor)
            # Waking up is most of what an idle executor costs.
            is_busy = executor.state.is_commanding or executor.state.is_enabled
            period = to_ns(1 / self._settings.command_rate if is_busy else _STATE_PERIOD)
            if self._command_timer.timer_period_ns != period:
                self._command_timer.timer_period_ns = period
                self._command_timer.reset()
            self._preview.work(executor, self._command_timer)

    def _publish_state(self, executor: Executor) -> None:
        """Publish twenty times a second, and at once on a change."""
        key, steady = (executor.state_key(), executor.feedback.taken_over), time.monotonic()
        # A tick that comes a little early must not put it off for another.
        if key != self._last_state[0] or steady - self._last_state[1] >= 0.9 * _STATE_PERIOD:
            self._last_state = (key, steady)
            self._publish_report(executor.report())

    def _publish_report(self, report: ExecutorReport) -> None:
        assert self._executor
        outputs = output_extras(self._executor.outputs.robot, self._executor.feedback.controllers)
        self._state.publish(state_message(report, outputs))

    def _publish_diagnostics(self) -> None:
        self._takeover.follow()
        if self._topics:
            self._topics.refresh()
        self._diagnostics.publish({"motion": self._status()})

    def _status(self) -> Status:
        if not self._executor or not self._topics:
            level = Level.ERROR if self.failure else Level.WARN
            return Status(level, self.failure or "Not active.", {})
        report, warnings = self._executor.report(), self._executor.warnings
        for warning in warnings:
            if warning not in self._logged_warnings:
                logger.warning(warning)
        self._logged_warnings = warnings
        unheard = [f"Nothing listens on {topic}." for topic in self._topics.unheard_topics]
        warnings = [*warnings, *filter(None, [self._executor.last_refusal]), *unheard]
        level = Level.ERROR if report.mode == Mode.FAULT else Level.WARN if warnings else Level.OK
        message = " | ".join([f"{report.mode.name}. {report.reason}".strip(), *warnings])
        values = {"speed_scale": report.speed_scale, "dry_run": report.dry_run, **report.extras}
        values |= {
            "mode": report.mode.name,
            "reason": self._executor.reason,
            "waiting_for": self._executor.override or self._executor.waiting_for or "",
            "refusal": self._executor.last_refusal or "",
            RATE: report.rate,
            SCALING: report.scaling,
            "warnings": " | ".join(warnings),
            "policy_node": self.resolve(self._topics.policy.name),
            "record": json.dumps(_record(self._executor).to_json()),
        }
        return Status(level, message, values)


def _record(executor: Executor) -> RunRecord:
    """The URDF is the one whose limits are in use. A dry run is told by each goal's result."""
    settings = dataclasses.replace(
        executor.settings, speed_scale=executor.speed_scale, dry_run=False, urdf=""
    )
    urdf = _hash_of(executor.outputs.robot.urdf_content or "")
    return RunRecord({"executor's URDF": urdf}) | RunRecord.of_settings(settings, "executor.")


@functools.lru_cache(maxsize=1)
def _hash_of(content: str | bytes) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()[
        :16
    ]


def _refuse_unsetting(parameters: Sequence[Parameter]) -> SetParametersResult:
    """Their defaults would mean real motion at full speed."""
    for parameter in parameters:
        if parameter.name in ("dry_run", "speed_scale") and parameter.value is None:
            reason = f"`{parameter.name}` cannot be unset. Set it to the value that you mean."
            return SetParametersResult(successful=False, reason=reason)
    return SetParametersResult(successful=True)
