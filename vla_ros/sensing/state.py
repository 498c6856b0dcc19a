"""The measured value of each column, from whichever sources they need."""

from collections.abc import Iterable
from typing import Any

from vla_ros.core.finding import Finding
from vla_ros.robot.columns import Column
from vla_ros.robot.robot import Robot
from vla_ros.robot.sensors import Resolve, Sensors
from vla_ros.sensing.state_source import Sampling, StateSource


class StateReader:
    """Buffers the columns that have a source. Values are by column name, in ROS units."""

    def __init__(
        self,
        columns: Iterable[Column],
        robot: Robot,
        resolve: Resolve,
        sampling: Sampling,
        environment_width: int = 0,
    ) -> None:
        sensors = Sensors(robot, columns, resolve, environment_width)
        self.sources = [StateSource(sensor, sampling) for sensor in sensors.all]
        self.environment = sensors.environment
        self.topics = sensors.topics
        """The message type of each topic that must be fed."""
        self.monitors = {topic: m for each in self.sources for topic, m in each.monitors.items()}

    def feed(self, topic: str, message: Any, now: int) -> Finding | None:
        found = [each.feed(topic, message, now) for each in self.sources if topic in each.monitors]
        return next(filter(None, found), None)

    def problems(self, now: int) -> list[Finding]:
        return list(dict.fromkeys(each for source in self.sources for each in source.problems(now)))

    def state_at(self, stamp: int) -> dict[str, float] | Finding:
        state: dict[str, float] = {}
        for source in self.sources:
            if isinstance(values := source.state_at(stamp), Finding):
                return values
            state.update(values)
        return state

    def reset(self) -> None:
        for source in self.sources:
            source.reset()
