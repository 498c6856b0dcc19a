"""The faults that only joint states have: two publishers of a joint, and unknown names."""

import math
from collections.abc import Mapping
from typing import Any

from vla_ros.core.errors import listing
from vla_ros.core.finding import Finding
from vla_ros.robot.sensors import JointSensor, Sensor
from vla_ros.sensing.conflicts import ConflictWatch
from vla_ros.sensing.state_source import Sampling, StateSource

_MAX_NAMES = 200


class JointSource(StateSource):
    """Buffers joint states, which are merged by name across messages and topics."""

    def __init__(self, sensor: Sensor, sampling: Sampling) -> None:
        assert isinstance(sensor, JointSensor)
        super().__init__(sensor, sampling)
        self._ros_names = sensor.ros_names
        self._fields = {name: source.quantity for name, source in sensor.signals.items()}
        self._conflicts = ConflictWatch(sensor.grippers)
        self._conflict: tuple[Finding, int] | None = None
        self._heard_names: set[str] = set()

    def feed(self, topic: str, message: Any, now: int) -> Finding | None:
        if len(self._heard_names) < _MAX_NAMES:
            self._heard_names.update(message.name)
        return super().feed(topic, message, now)

    def reset(self) -> None:
        super().reset()
        self._conflict = None
        self._conflicts.reset()

    def _cross_check(
        self, topic: str, values: Mapping[str, float], stamp: int, now: int
    ) -> Finding | None:
        problem = None
        for name, value in values.items():
            is_position = self._fields[name] == "position" and math.isfinite(value)
            if is_position and (conflict := self._conflicts.note(name, value, topic, stamp)):
                self._conflict, problem = (conflict, now), conflict
        return problem

    def _faults(self, now: int) -> list[Finding]:
        conflict = self._conflict
        recent = [conflict[0]] if conflict and now - conflict[1] <= self._max_age else []
        return super()._faults(now) + recent

    def _missing(self, missing: list[str], now: int) -> Finding:
        if any(monitor.is_silent(now) for monitor in self.monitors.values()):
            return super()._missing(missing, now)
        used = {x for name, own in self._ros_names.items() if name not in missing for x in own}
        fields = " or ".join(dict.fromkeys(self._fields[name] for name in missing))
        detail = (
            f"no {fields} for {len(missing)} of {len(self._fields)} joints: {listing(missing)}. "
            f"Other names there: {listing(sorted(self._heard_names - used))}. Correct `joints`, "
            "or add to `joint_topics`."
        )
        return Finding(listing(self.monitors), "missing_joint", detail)
