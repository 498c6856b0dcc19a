"""The topics of a configured policy node that depend on its parameters."""

import functools
from collections.abc import Callable
from typing import Any

from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import String

from vla_ros.core.chunk import Chunk
from vla_ros.core.policy_info import camera_keys, short_camera_name
from vla_ros.core.units import to_ns
from vla_ros.msg import ExecutorState
from vla_ros.pipeline.pipeline import Pipeline
from vla_ros.robot.robot import Robot
from vla_ros.ros.managed_node import ManagedNode
from vla_ros.ros.messages import image_message, message_class
from vla_ros.ros.policy.preview import PolicyPreview
from vla_ros.ros.subscription import FollowingSubscription

# A deeper queue only delivers older frames when the processor is busy. The state's is polled.
_CAMERA_DEPTH, _STATE_DEPTH = 5, 50
_STATE_POLL = 0.01  # seconds; they are also read before every frame


def check_topics(node: ManagedNode, robot: Robot, executor_node: str) -> None:
    """Refuse invalid topic names, before the policy is loaded."""
    cameras = [camera.topic for camera in robot.cameras.values()]
    for topic in (*cameras, *robot.all_state_topics, robot.task_topic, executor_node):
        node.resolve(topic)


class PolicyTopics:
    """Subscriptions to the sensors and the executor's state, and the image publishers."""

    def __init__(
        self,
        node: ManagedNode,
        pipeline: Pipeline,
        on_sensor: Callable[[str, Any], None],
        on_state: Callable[[ExecutorState], None],
    ) -> None:
        settings, robot, info = pipeline.settings, pipeline.robot, pipeline.supervisor.info
        self._node, self._pipeline = node, pipeline

        def on_frame(topic: str, message: Any) -> None:
            self._poll_state()
            on_sensor(topic, message)

        def sensor(
            topic: str, types: list[type], callback: Callable[[str, Any], None], **qos: Any
        ) -> FollowingSubscription:
            named = functools.partial(callback, node.resolve(topic))
            return FollowingSubscription(node, topic, types, named, **qos)

        state_topics = {  # by their resolved names, which two spellings may share
            node.resolve(topic): (topic, message_class(kind))
            for topic, kind in pipeline.layout.state_topics.items()
        }
        state = f"{settings.executor_node}/state"
        self._subscriptions = [
            FollowingSubscription(node, state, [ExecutorState], on_state, depth=10)
        ]
        for camera in robot.cameras.values():
            compressed = node.resolve(camera.topic).endswith("compressed")
            types = [CompressedImage, Image] if compressed else [Image, CompressedImage]
            qos = {"depth": _CAMERA_DEPTH, "reliability": camera.reliability}
            self._subscriptions.append(sensor(camera.topic, types, on_frame, **qos))
        self._polled = [
            sensor(topic, [kind], on_sensor, depth=_STATE_DEPTH, polled=True)
            for topic, kind in state_topics.values()
        ]
        self._subscriptions += self._polled
        if robot.units == "degrees" and not robot.urdf_content:
            self._subscriptions.append(
                FollowingSubscription(
                    node,
                    "robot_description",
                    [String],
                    lambda message: pipeline.set_robot_description(message.data),
                    depth=1,
                    take_latched=True,
                )
            )
        self._timer = node.create_steady_timer(_STATE_POLL, self._poll_state)
        self.preview = PolicyPreview(node, pipeline)
        self._foresight = {
            name: node.create_publisher(Image, f"~/foresight/{short_camera_name(key)}", 1)
            for name, key in zip(robot.cameras, camera_keys(info, robot.cameras), strict=True)
            if settings.foresight
        }

    @property
    def mismatches(self) -> list[str]:
        return [each.mismatch for each in self._subscriptions if each.mismatch]

    def follow(self) -> None:
        for subscription in self._subscriptions:
            subscription.follow()

    def publish_foresight(self, chunk: Chunk) -> None:
        """Publish the predicted frames, stamped with the time that they predict."""
        robot, info = self._pipeline.robot, self._pipeline.supervisor.info
        stamp = chunk.stamp + to_ns(info.history_gap * robot.step)
        for name, key in zip(robot.cameras, camera_keys(info, robot.cameras), strict=True):
            if key in chunk.foresight:
                self._foresight[name].publish(image_message(chunk.foresight[key], stamp))

    def close(self) -> None:
        """Destroy the topics, and close the pipeline that they fed."""
        self._node.destroy_timer(self._timer)
        self._pipeline.close()
        self.preview.close()
        for subscription in self._subscriptions:
            subscription.close()
        for publisher in self._foresight.values():
            self._node.destroy_publisher(publisher)

    def _poll_state(self) -> None:
        for subscription in self._polled:
            subscription.poll()
