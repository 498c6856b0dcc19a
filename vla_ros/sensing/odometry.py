"""A mobile base's velocity as state."""

from collections.abc import Callable, Mapping
from typing import Any

from vla_ros.robot.columns import Source
from vla_ros.sensing.state_source import Sampling, StateSource
from vla_ros.settings.robot import RobotSettings


class BaseOdometry(StateSource):
    """The twist of an Odometry message, which is in the base's own frame."""

    message_type = "nav_msgs/msg/Odometry"
    _topic_parameter = "odometry_topic"

    def __init__(
        self,
        sources: Mapping[str, Source],
        settings: RobotSettings,
        resolve: Callable[[str], str],
        sampling: Sampling,
    ) -> None:
        self._sources = sources
        super().__init__(sources, [resolve(settings.odometry_topic)], sampling)

    def _read(self, topic: str, message: Any) -> Mapping[str, float]:
        twist = message.twist.twist
        vectors = {"v": twist.linear, "w": twist.angular}
        return {
            name: getattr(vectors[source.quantity[0]], source.quantity[1])
            for name, source in self._sources.items()
        }
