"""Joint states merged by name, across messages and topics."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from vla_ros.core.errors import SettingsError, listing
from vla_ros.robot.columns import Source
from vla_ros.sensing.conflicts import ConflictWatch
from vla_ros.sensing.problem import Problem
from vla_ros.sensing.state_source import Sampling, StateSource
from vla_ros.settings.robot import RobotSettings

_MAX_NAMES = 200


class _Lookup(NamedTuple):
    column: str
    joint: str
    """The name in the message."""
    field: str
    may_be_literal: bool
    """Whether a message may also have the column's whole name, such as `pan.pos`, as a joint."""


class JointMerger(StateSource):
    """Joints' positions, velocities and efforts, each from its own topic or `joint_topics`."""

    message_type = "sensor_msgs/msg/JointState"
    _topic_parameter = "joint_topics"

    def __init__(
        self,
        sources: Mapping[str, Source],
        settings: RobotSettings,
        resolve: Callable[[str], str],
        sampling: Sampling,
    ) -> None:
        self._lookups: dict[str, list[_Lookup]] = {}
        for name, source in sources.items():
            topic, ros_name = settings.joint_source(name)
            if not topic and not settings.joint_topics:
                raise SettingsError("`joint_topics` is empty. Name the robot's JointState topics.")
            joint = source.part if ros_name == name else ros_name
            lookup = _Lookup(name, joint, source.quantity, ros_name != joint)
            for each in dict.fromkeys(map(resolve, [topic] if topic else settings.joint_topics)):
                self._lookups.setdefault(each, []).append(lookup)
        super().__init__(sources, self._lookups, sampling)
        self._fields = {name: source.quantity for name, source in sources.items()}
        self._conflicts = ConflictWatch([name for name in sources if settings.is_gripper(name)])
        self._conflict: tuple[Problem, int] | None = None
        self._heard_names: set[str] = set()

    def reset(self) -> None:
        super().reset()
        self._conflict = None
        self._conflicts.reset()

    def _read(self, topic: str, message: Any) -> Mapping[str, float] | Problem:
        names, values = message.name, {}
        indices = {name: index for index, name in enumerate(names)}
        if len(self._heard_names) < _MAX_NAMES:
            self._heard_names.update(names)
        for column, joint, field, may_be_literal in self._lookups[topic]:
            if may_be_literal and column in indices:
                joint, field = column, "position"
            if joint in indices and len(given := getattr(message, field)):
                if len(given) != len(names):
                    plural = "velocities" if field == "velocity" else f"{field}s"
                    detail = f"{len(names)} names for {len(given)} {plural}. Fix its driver."
                    return Problem(topic, "malformed", detail)
                values[column] = given[indices[joint]]
        return values

    def _cross_check(
        self, topic: str, values: Mapping[str, float], stamp: int, now: int
    ) -> Problem | None:
        problem = None
        for name, value in values.items():
            is_position = self._fields[name] == "position" and math.isfinite(value)
            if is_position and (conflict := self._conflicts.note(name, value, topic, stamp)):
                self._conflict, problem = (conflict, now), conflict
        return problem

    def _faults(self, now: int) -> list[Problem]:
        conflict = self._conflict
        recent = [conflict[0]] if conflict and now - conflict[1] <= self._max_age else []
        return super()._faults(now) + recent

    def _missing(self, missing: list[str], now: int) -> Problem:
        if any(monitor.is_silent(now) for monitor in self.monitors.values()):
            return super()._missing(missing, now)
        lookups = [each for on_topic in self._lookups.values() for each in on_topic]
        used = {name for each in lookups if each.column not in missing for name in each[:2]}
        fields = " or ".join(dict.fromkeys(self._fields[name] for name in missing))
        detail = (
            f"no {fields} for {len(missing)} of {len(self._fields)} joints: {listing(missing)}. "
            f"Other names there: {listing(sorted(self._heard_names - used))}. Correct `joints`, "
            "or add to `joint_topics`."
        )
        return Problem(listing(self.monitors), "missing_joint", detail)
