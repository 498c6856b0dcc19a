"""The topics of a configured policy node that depend on its parameters."""

import functools
from collections.abc import Callable
from typing import Any

from sensor_msgs.msg import CompressedImage, Image, JointState

from vla_ros.checkpoints.info import PolicyInfo
from vla_ros.control.chunk import Chunk
from vla_ros.core.settings import Settings
from vla_ros.core.units import to_ns
from vla_ros.msg import ExecutorState
from vla_ros.ros.managed_node import ManagedNode
from vla_ros.ros.messages import image_message
from vla_ros.ros.subscription import FollowingSubscription

# Deeper queues only deliver older data when the processor is busy.
_CAMERA_DEPTH, _JOINT_DEPTH = 5, 10


def check_topics(node: ManagedNode, settings: Settings) -> None:
    cameras = [settings.camera_settings(name).topic for name in settings.cameras]
    for topic in (*cameras, *settings.joint_topics, settings.task_topic, settings.executor_node):
        node.resolve(topic)


class PolicyTopics:
    def __init__(
        self,
        node: ManagedNode,
        settings: Settings,
        info: PolicyInfo,
        on_sensor: Callable[[str, Any], None],
        on_state: Callable[[ExecutorState], None],
    ) -> None:
        self._node, self._lookahead = node, to_ns(info.history_gap * settings.step)

        def sensor(topic: str, types: list[type], **qos: Any) -> FollowingSubscription:
            callback = functools.partial(on_sensor, node.resolve(topic))
            return FollowingSubscription(node, topic, types, callback, **qos)

        state = f"{settings.executor_node}/state"
        self._subscriptions = [
            FollowingSubscription(node, state, [ExecutorState], on_state, depth=10)
        ]
        for camera in map(settings.camera_settings, settings.cameras):
            compressed = node.resolve(camera.topic).endswith("compressed")
            types = [CompressedImage, Image] if compressed else [Image, CompressedImage]
            qos = {"depth": _CAMERA_DEPTH, "reliability": camera.reliability}
            self._subscriptions.append(sensor(camera.topic, types, **qos))
        for topic in settings.joint_topics if info.state_width else ():
            self._subscriptions.append(sensor(topic, [JointState], depth=_JOINT_DEPTH))
        self._foresight = {
            key: node.create_publisher(Image, f"~/foresight/{key.split('.')[-1]}", 1)
            for key in info.camera_keys(settings.cameras)
            if settings.foresight
        }

    @property
    def mismatches(self) -> list[str]:
        return [each.mismatch for each in self._subscriptions if each.mismatch]

    def follow(self) -> None:
        for subscription in self._subscriptions:
            subscription.follow()

    def publish_foresight(self, chunk: Chunk) -> None:
        """Stamped with the time that it foresees."""
        for camera, image in chunk.foresight.items():
            self._foresight[camera].publish(image_message(image, chunk.stamp + self._lookahead))

    def close(self) -> None:
        for subscription in self._subscriptions:
            subscription.close()
        for publisher in self._foresight.values():
            self._node.destroy_publisher(publisher)
