"""Publish a recording's messages and /clock, for `vla-ros play`."""

import logging
import time
from collections.abc import Callable, Sequence

from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rosgraph_msgs.msg import Clock

from vla_ros.core.errors import BagError, SettingsError, listing
from vla_ros.core.units import to_ns, to_seconds
from vla_ros.recordings.bag import Bag
from vla_ros.recordings.dataset_topics import DatasetTopics
from vla_ros.recordings.playable import playable_topics
from vla_ros.recordings.stream import BagTopic
from vla_ros.robot.robot import Robot
from vla_ros.ros.messages import message_class, time_message
from vla_ros.ros.process import plain_node

_CLOCK = "/clock"
_CLOCK_PERIOD = 0.01

logger = logging.getLogger(__name__)


class _Player:
    def __init__(
        self,
        node: Node,
        bag: Bag | DatasetTopics,
        topics: Sequence[str],
        interrupted: Callable[[], bool],
    ) -> None:
        self._bag, self._interrupted = bag, interrupted
        self.publishers, skipped = {}, []
        for name in topics:
            try:
                kind = message_class(bag.topics[name].message_type)
            except (SettingsError, AttributeError):  # no such package, or no such type in it
                skipped.append(f"{name} ({bag.topics[name].message_type})")
            else:
                self.publishers[name] = node.create_publisher(kind, name, _qos(bag.topics[name]))
        if skipped:
            logger.warning(f"Skipping topics whose types are not installed: {listing(skipped)}.")
        if not self.publishers:
            raise BagError(f"{bag.path} holds no message that can be played.")
        # A simulation's stamps are on the clock that it recorded, not on the receive times.
        self._clock = None if _CLOCK in bag.topics else node.create_publisher(Clock, _CLOCK, 1)

    def hold(self, seconds: float) -> None:
        """Publish the bag's start time, while subscribers connect or notice the jump back."""
        self._wait(time.monotonic() + seconds, lambda: self._bag.start_ns)

    def play(self, rate: float) -> int:
        began, start, count = time.monotonic(), self._bag.start_ns, 0
        for topic, received, data in self._bag.serialized(self.publishers):

            def bag_time(limit: int = received) -> int:
                return min(limit, start + to_ns((time.monotonic() - began) * rate))

            self._wait(began + to_seconds(received - start) / rate, bag_time)
            if self._interrupted():
                break
            self._publish_clock(received)
            self.publishers[topic].publish(data)
            count += 1
        return count

    def _wait(self, until: float, bag_time: Callable[[], int]) -> None:
        while (left := until - time.monotonic()) > 0 and not self._interrupted():
            self._publish_clock(bag_time())
            time.sleep(min(left, _CLOCK_PERIOD))

    def _publish_clock(self, nanoseconds: int) -> None:
        if self._clock:
            self._clock.publish(Clock(clock=time_message(nanoseconds)))


def play(
    bag: Bag | DatasetTopics,
    robot: Robot,
    also: Sequence[str],
    rate: float,
    loop: bool,
    delay: float,
    ros_args: Sequence[str],
) -> int:
    """Play at `rate` times real time, after `delay` seconds. Returns the message count."""
    with plain_node("vla_player", ros_args) as (node, interrupted):
        topics = playable_topics(bag, robot, also, node.get_namespace())
        if left_out := sorted(bag.topics.keys() - topics):
            logger.warning(
                f"Leaving out what might command a robot: {', '.join(left_out)}. Give the robot's "
                "--params-file for its sensors, or name a topic with --also TOPIC (also:=TOPIC in "
                "the launch file)."
            )
        player = _Player(node, bag, topics, interrupted)
        for warning in (known := list(bag.warnings)):
            logger.warning(warning)
        print(f"Playing {listing(player.publishers)} at {rate:g}x.", flush=True)
        player.hold(delay)
        count = player.play(rate)
        for warning in bag.warnings[len(known) :]:
            logger.warning(warning)
        while loop and not interrupted():
            time.sleep(0.1)  # so that the last messages arrive before time jumps back
            player.hold(0.1)
            count += player.play(rate)
        for publisher in player.publishers.values():
            publisher.wait_for_all_acked(Duration(seconds=1))
        return count


def _qos(topic: BagTopic) -> QoSProfile:
    return QoSProfile(
        depth=20,
        reliability=ReliabilityPolicy.RELIABLE if topic.reliable else ReliabilityPolicy.BEST_EFFORT,
        durability=DurabilityPolicy.TRANSIENT_LOCAL if topic.latched else DurabilityPolicy.VOLATILE,
    )
