"""The policy node's `~/preview/CAMERA` topics: each camera's frame as the model sees it."""

import re
from dataclasses import replace

from rclpy.node import Node
from sensor_msgs.msg import Image

from vla_ros.core.observation import Observation
from vla_ros.core.policy_info import short_camera_name
from vla_ros.pipeline.pipeline import Pipeline
from vla_ros.ros.messages import image_message
from vla_ros.sensing.resize import as_the_model_sees


class PolicyPreview:
    """Resizes a frame only if its topic has a subscriber."""

    def __init__(self, node: Node, pipeline: Pipeline) -> None:
        self._node, self._pipeline = node, pipeline
        self._shown: Observation | None = None
        self._publishers = {
            camera: node.create_publisher(Image, f"~/preview/{token}", 1)
            for camera, token in topic_tokens(pipeline.robot.camera_names).items()
        }

    def publish(self) -> None:
        """Publish the newest frames of the observation that the policy was last given, once."""
        if (observation := self._pipeline.observation) is self._shown or not observation:
            return
        self._shown = observation
        watched = {
            camera: observation.images[camera][-1:]
            for camera, publisher in self._publishers.items()
            if publisher.get_subscription_count()
        }
        seen = as_the_model_sees(
            replace(observation, images=watched), self._pipeline.supervisor.info
        )
        for camera, (frame,) in seen.items():
            self._publishers[camera].publish(image_message(frame, observation.stamp_ns))

    def close(self) -> None:
        self._shown = None
        for publisher in self._publishers.values():
            self._node.destroy_publisher(publisher)


def topic_tokens(cameras: tuple[str, ...]) -> dict[str, str]:
    """Each camera's last part, or its whole name if that is shared, as a valid part of a topic."""
    shorts = [short_camera_name(camera) for camera in cameras]
    tokens = {}
    for camera, short in zip(cameras, shorts, strict=True):
        token = re.sub(r"[^A-Za-z0-9]+", "_", short if shorts.count(short) == 1 else camera)
        tokens[camera] = token if token[:1].isalpha() else f"camera_{token.lstrip('_')}"
    return tokens
