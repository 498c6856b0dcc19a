"""A configured executor's connections to the policy node, the robot's state and the controllers."""

import contextlib
import functools
import math
import time
from collections.abc import Callable
from typing import Any

from diagnostic_msgs.msg import DiagnosticStatus
from sensor_msgs.msg import JointState

from vla_ros.executor.feedback import Feedback
from vla_ros.executor.heartbeat import Heartbeat, HeartbeatMonitor
from vla_ros.executor.joint_history import JointHistory
from vla_ros.executor.outputs.output import Command
from vla_ros.executor.validation import in_action_frame, output_kind, watched_columns
from vla_ros.msg import ActionChunk
from vla_ros.robot.robot import Robot
from vla_ros.ros.executor.controllers import ControllerLink, TopicSender
from vla_ros.ros.executor.operator_inputs import Switch
from vla_ros.ros.executor.policy_client import PolicyClient
from vla_ros.ros.executor.watchdog import Watchdog
from vla_ros.ros.managed_node import ManagedNode
from vla_ros.ros.messages import message_class
from vla_ros.ros.subscription import FollowingSubscription
from vla_ros.sensing.state import StateReader
from vla_ros.sensing.state_source import Sampling
from vla_ros.settings.executor import ExecutorSettings

_DEPTH = 10


class ExecutorTopics:
    """Keeps `feedback` up to date. States count from their arrival, by the steady clock."""

    def __init__(
        self,
        node: ManagedNode,
        settings: ExecutorSettings,
        robot: Robot,
        histories: dict[str, JointHistory],
        takeover: Switch,
        on_chunk: Callable[[ActionChunk], None],
    ) -> None:
        self._node, self._settings, self._takeover = node, settings, takeover
        self.feedback = Feedback(HeartbeatMonitor(settings.heartbeat_timeout), histories=histories)
        policy = settings.policy_node.rstrip("/")
        self._heartbeat_topic = node.resolve(f"{policy}/heartbeat")
        sampling = Sampling(settings.joint_timeout, age_parameter="joint_timeout")
        given: dict[str, str] = {}  # by resolved name, which must not be remapped a second time

        def resolve(topic: str) -> str:
            given[resolved := node.resolve(topic)] = topic
            return resolved

        self._state = StateReader(watched_columns(robot), in_action_frame(robot), resolve, sampling)
        with contextlib.ExitStack() as stack:

            def subscribe(topic: str, kind: type, callback: Callable[[Any], None]) -> Any:
                subscription = FollowingSubscription(node, topic, [kind], callback, depth=_DEPTH)
                return stack.enter_context(contextlib.closing(subscription))

            self._links: dict[str, ControllerLink] = {}
            for name, output in robot.outputs.items():
                if interface := output_kind(name, robot).interface_for(output):
                    link = ControllerLink(node, output, interface, self.feedback.controllers[name])
                    self._links[name] = stack.enter_context(contextlib.closing(link))
            kinds = {name: output_kind(name, robot) for name in self._links}
            self._guarded = {
                name: link.sender
                for name, link in self._links.items()
                if kinds[name].keeps_moving and isinstance(link.sender, TopicSender)
            }
            self._watchdog: Watchdog | None = None
            if types := {each.status.topic: each.interface for each in self._guarded.values()}:
                self._watchdog = stack.enter_context(contextlib.closing(Watchdog(node, types)))
            self._chunks = subscribe(f"{policy}/action_chunk", ActionChunk, on_chunk)
            self._inputs = [subscribe(f"{policy}/heartbeat", DiagnosticStatus, self._on_heartbeat)]
            for topic, kind in self._state.topics.items():
                on_state = functools.partial(self._on_state, topic)
                self._inputs.append(subscribe(given[topic], message_class(kind), on_state))
            if any(kind.watches_all_joints for kind in kinds.values()):
                for topic in robot.all_joint_topics:
                    self._inputs.append(subscribe(topic, JointState, self._on_any_joints))
            self.policy = stack.enter_context(contextlib.closing(PolicyClient(node, policy)))
            self._deadman = stack.enter_context(contextlib.closing(Switch(node)))
            self._deadman.listen(settings.deadman_topic, settings.deadman_button)
            self.close = stack.pop_all().close

    @property
    def unheard_topics(self) -> list[str]:
        return [each.topic for each in self.feedback.controllers.values() if not each.listening]

    def update_feedback(self, *, spinning: bool = True) -> None:
        """Call before each tick. A caller that keeps the node from spinning must say so."""
        switches = self._deadman, self._takeover
        for link in self._links.values():
            link.poll()
        for source in () if spinning else (*self._inputs, *switches):
            source.poll()
        feedback, unreadable = self.feedback, [each.problem for each in switches if each.problem]
        feedback.note_state(self._state, time.monotonic_ns(), unreadable)
        if self._settings.deadman_topic:
            feedback.deadman_released = not self._deadman.is_on(self._settings.deadman_timeout)
        feedback.taken_over = self._takeover.is_on()

    def send(self, commands: dict[str, Command], owed_zeros: dict[str, Command]) -> None:
        """Send the commands, once the watchdog knows how to end the motion that they cause."""
        if self._watchdog:
            senders = [(self._guarded[name], zero) for name, zero in owed_zeros.items()]
            self._watchdog.owe({each.status.topic: each.message(zero) for each, zero in senders})
        for name, command in commands.items():
            self._links[name].sender.send(command)

    def refresh(self) -> None:
        """Follow changes in the graph. Call it about ten times a second."""
        for subscription in (self._chunks, *self._inputs):
            subscription.follow()
        self._deadman.follow()
        for link in self._links.values():
            link.refresh()
        if self._watchdog:
            self._watchdog.refresh()
            for sender in self._guarded.values():
                sender.status.guarded = self._watchdog.is_ready
        publishers = self._node.count_publishers(self._heartbeat_topic)
        self.feedback.heartbeat.has_publisher = publishers > 0

    def _on_state(self, topic: str, message: Any) -> None:
        self._state.feed(topic, message, time.monotonic_ns())

    def _on_any_joints(self, message: JointState) -> None:
        pairs = zip(message.name, message.position, strict=False)
        self.feedback.all_joints.update({name: x for name, x in pairs if math.isfinite(x)})

    def _on_heartbeat(self, message: DiagnosticStatus) -> None:
        self.policy.note_sign_of_life()
        values = {each.key: each.value for each in message.values}
        problem = message.message or "Its heartbeat gives no reason."
        stream_id = values.get("stream_id", "")
        heartbeat = Heartbeat(
            None if values.get("sensors_ok") == "true" else problem,
            int(stream_id) if stream_id.isdecimal() and len(stream_id) <= 20 else None,
            values.get("active") != "false",
        )
        self.feedback.heartbeat.note_heartbeat(heartbeat, time.monotonic())
