"""The measured value of each column, from whichever sources they need."""

from collections.abc import Callable, Iterable
from typing import Any

from vla_ros.core.errors import SettingsError
from vla_ros.robot.columns import BASE, TOOL, Column, Source
from vla_ros.sensing.joints import JointMerger
from vla_ros.sensing.odometry import BaseOdometry
from vla_ros.sensing.problem import Problem
from vla_ros.sensing.state_source import Sampling, StateSource
from vla_ros.sensing.tool_pose import ToolKinematics, ToolPoseTopic
from vla_ros.sensing.topic_monitor import TopicMonitor
from vla_ros.settings.robot import RobotSettings


class StateReader:
    """Reads the columns that have a source. Values are by column name, in ROS units."""

    def __init__(
        self,
        columns: Iterable[Column],
        settings: RobotSettings,
        resolve: Callable[[str], str] = str,
        sampling: Sampling = Sampling(max_age=1.0),  # noqa: B008 (it is immutable)
    ) -> None:
        groups: dict[tuple[Callable[..., StateSource], str], dict[str, Source]] = {}
        for column in columns:
            if source := column.source:
                groups.setdefault(_group(source, settings), {})[column.name] = source
        self.sources = [
            build(sources, settings, resolve, sampling) for (build, _), sources in groups.items()
        ]
        self.topics: dict[str, str] = {}
        """The message type of each topic that must be fed."""
        for each in self.sources:
            for topic in each.monitors:
                if self.topics.setdefault(topic, each.message_type) != each.message_type:
                    raise topic_named_twice(topic)

    @property
    def monitors(self) -> dict[str, TopicMonitor]:
        return {topic: each for source in self.sources for topic, each in source.monitors.items()}

    def feed(self, topic: str, message: Any, now: int) -> Problem | None:
        found = [each.feed(topic, message, now) for each in self.sources if topic in each.monitors]
        return next(filter(None, found), None)

    def problems(self, now: int) -> list[Problem]:
        return list(dict.fromkeys(each for source in self.sources for each in source.problems(now)))

    def state_at(self, stamp: int) -> dict[str, float] | Problem:
        state: dict[str, float] = {}
        for source in self.sources:
            if isinstance(values := source.state_at(stamp), Problem):
                return values
            state.update(values)
        return state

    def values_in(self, topic: str, message: Any) -> dict[str, float]:
        """The columns that a message updates, for statistics and scores. Some may be NaN."""
        sources = (each for each in self.sources if topic in each.monitors)
        return {name: x for each in sources for name, x in each.values_in(topic, message).items()}

    def reset(self) -> None:
        for source in self.sources:
            source.reset()


def topic_named_twice(topic: str) -> SettingsError:
    return SettingsError(f"The topic {topic} is named twice. Give each sensor its own.")


def _group(source: Source, settings: RobotSettings) -> tuple[Callable[..., StateSource], str]:
    """The class that measures a source, and what tells its instances apart."""
    if source.kind == TOOL:
        return ToolPoseTopic if settings.tool_source(source.part)[
            0
        ] else ToolKinematics, source.part
    return BaseOdometry if source.kind == BASE else JointMerger, ""
