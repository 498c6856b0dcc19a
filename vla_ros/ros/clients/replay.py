"""Have the executor play a demonstration, and watch how the robot follows it."""

import functools
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from rclpy.clock import Clock, ClockType
from std_msgs.msg import String

from vla_ros.checks.demonstration import Demonstration
from vla_ros.checks.tracking import Tracking
from vla_ros.core.chunk import Stream
from vla_ros.core.replay import REPLAY, RecordedMotion
from vla_ros.msg import ExecutorState
from vla_ros.robot.codecs.codec import header_stamp
from vla_ros.robot.sensors import Sensors
from vla_ros.rollouts.loop import Ending
from vla_ros.ros.clients.executor_client import ExecutorClient
from vla_ros.ros.messages import message_class
from vla_ros.ros.subscription import FollowingSubscription

_KEEP_ALIVE_PERIOD, _FOLLOW_PERIOD = 0.05, 0.5  # s
_DEPTH = 100
_DISCOVERY = 5.0  # s that it waits for the state's topics, before it plays without some


class ReplayClient:
    """Plays one demonstration, and gives `tracking` what it sees."""

    def __init__(self, client: ExecutorClient, demonstration: Demonstration) -> None:
        self._client, self._robot, self.tracking = (
            client,
            demonstration.robot,
            Tracking(demonstration),
        )
        self._chunk = replace(demonstration.chunk, stream_id=Stream().id)
        self._first_pose = demonstration.first_pose
        self._sensors = Sensors(self._robot, self._robot.state)
        self._unheard = set(self._sensors.topics)
        self._clock_offset: int | None = None
        """The executor's ROS time minus our steady time (ns). It may be a simulator's."""

    def play(self, max_duration: float, timeout: float) -> Ending:
        """Both are in seconds. `timeout` is for the executor's topics to connect."""
        client, spinner, node = self._client, self._client.spinner, self._client.spinner.node
        motion = RecordedMotion(self._chunk, self._first_pose, max_duration).to_json()
        alive = node.create_publisher(String, f"{client.name}/keep_alive", 1)
        node.create_subscription(ExecutorState, f"{client.name}/state", self._on_report, _DEPTH)
        with ExitStack() as stack:
            for topic, kind in self._sensors.topics.items():
                on_state = functools.partial(self._on_state, topic)
                each = FollowingSubscription(
                    node, topic, [message_class(kind)], on_state, depth=_DEPTH
                )
                stack.enter_context(closing(each))
                stack.callback(node.destroy_timer, node.create_timer(_FOLLOW_PERIOD, each.follow))
            spinner.wait(
                lambda: self._clock_offset is not None and alive.get_subscription_count(),
                timeout,
                f"{client.name} is not active, or too old to replay. See its log.",
            )
            deadline = time.monotonic() + _DISCOVERY
            spinner.wait(lambda: not self._unheard or time.monotonic() > deadline)
            sign = String(data=str(self._chunk.stream_id))
            steady = Clock(clock_type=ClockType.STEADY_TIME)
            timer = node.create_timer(_KEEP_ALIVE_PERIOD, lambda: alive.publish(sign), clock=steady)
            stack.callback(node.destroy_timer, timer)
            ending = client.go_to("", {REPLAY: motion})
        warnings = [f"Nothing came on {topic}, so it is not compared." for topic in self._unheard]
        return ending._replace(warnings=warnings)

    def _on_report(self, message: ExecutorState) -> None:
        self._clock_offset = (stamp := header_stamp(message)) - time.monotonic_ns()
        if message.stream_id == self._chunk.stream_id and not message.dry_run:
            self.tracking.note_row(stamp, message.sequence + message.row)

    def _on_state(self, topic: str, message: Any) -> None:
        self._unheard.discard(topic)
        if self._clock_offset is not None:
            now = time.monotonic_ns() + self._clock_offset
            stamp = self._robot.timing.plausible_stamp(header_stamp(message), now)
            self.tracking.note_state(stamp, self._sensors.values_in(topic, message))
