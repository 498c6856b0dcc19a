"""One sensor's recent values, and the reasons why a value is missing."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from vla_ros.core.errors import listing
from vla_ros.core.finding import Finding
from vla_ros.core.units import to_ns, to_seconds
from vla_ros.robot.codecs.codec import MessageError
from vla_ros.robot.sensors import Sensor
from vla_ros.sensing.conflicts import ConflictWatch
from vla_ros.sensing.timeline import Timeline
from vla_ros.sensing.topic_monitor import TopicMonitor

_CAPACITY = 4096  # samples per signal and second of its buffer
_MAX_NAMES = 200


class Sampling(NamedTuple):
    """How samples are timed. Durations are in seconds."""

    max_age: float
    tolerance: float = 0.0
    """The maximum time between a sample and the stamp that it is taken for."""
    history: float = 0.0
    """How far before the newest state older ones are asked for."""
    by_header: bool = False
    """Whether samples are timed by their header's stamp, or else by their arrival."""
    age_parameter: str = "max_age"
    """The name of `max_age` in messages to the user."""


class _Sample(NamedTuple):
    value: float
    topic: str


class StateSource:
    """Buffers one sensor's signals by time. Values are in ROS units, and times in nanoseconds."""

    def __init__(self, sensor: Sensor, sampling: Sampling) -> None:
        self._sensor = sensor
        self._sampling, self._max_age = sampling, to_ns(sampling.max_age)
        by_header = sampling.by_header and sensor.has_header
        self.monitors = {
            topic: TopicMonitor(topic, sampling.max_age, by_header=by_header)
            for topic in sensor.topics
        }
        span = 2 * sampling.max_age + sampling.tolerance + sampling.history
        self._signals = {
            name: Timeline[_Sample](to_ns(span), _CAPACITY * max(1, span))
            for name in sensor.signals
        }
        self._conflicts = ConflictWatch(sensor.grippers)
        self._conflict: tuple[Finding, int] | None = None
        self._heard_names: set[str] = set()

    def feed(self, topic: str, message: Any, now: int) -> Finding | None:
        """Buffer a message, and return what is wrong with it, if anything."""
        monitor = self.monitors[topic]
        monitor.note_arrival(now)
        if len(self._heard_names) < _MAX_NAMES:
            self._heard_names.update(getattr(message, "name", ()))
        try:
            if not (values := self._sensor.read(topic, message)):
                return None
        except MessageError as error:
            return monitor.reject(Finding(topic, error.kind, str(error)), now)
        if isinstance(stamp := monitor.stamp(message, now), Finding):
            return monitor.reject(stamp, now)
        monitor.accept()
        problem = conflict = None
        for name, value in values.items():
            sample = _Sample(float(value), topic)
            self._signals[name].add(stamp, sample)
            if not math.isfinite(value):
                problem = monitor.reject(_not_finite(name, sample), now)
            elif self._sensor.signals[name].quantity == "position":
                conflict = self._conflicts.note(name, value, topic, stamp) or conflict
        if conflict:
            self._conflict = (conflict, now)
        return conflict or problem

    def inherit(self, other: "StateSource") -> None:
        """Copy the samples of another source of the same signals."""
        for name, timeline in self._signals.items():
            timeline.extend(other._signals[name])

    @property
    def timeline(self) -> Timeline[Any]:
        """The first signal's samples, whose stamps stand for the sensor's."""
        return next(iter(self._signals.values()))

    @property
    def newest_complete(self) -> int:
        """The latest time that every signal has reached."""
        return min(timeline.stamps[-1] for timeline in self._signals.values())

    @property
    def oldest_complete(self) -> int:
        """The earliest time for which every signal is still buffered."""
        return max(timeline.stamps[0] for timeline in self._signals.values())

    def problems(self, now: int) -> list[Finding]:
        """Return the reasons why there is no current state, if there is none."""
        found = [fault for monitor in self.monitors.values() if (fault := monitor.fault(now))]
        if self._conflict and now - self._conflict[1] <= self._max_age:
            found.append(self._conflict[0])
        if found:
            return found
        if missing := [name for name, timeline in self._signals.items() if not timeline]:
            return [self._missing(missing, now)]
        for name, timeline in self._signals.items():
            age, sample = now - timeline.stamps[-1], timeline.values[-1]
            if age > self._max_age:
                detail = (
                    f"{name} was last heard {to_seconds(age):.2f} s ago. Check the robot's driver, "
                    f"or raise `{self._sampling.age_parameter}` from {self._sampling.max_age:g}."
                )
                return [Finding(sample.topic, "stale", detail)]
            if not math.isfinite(sample.value):
                return [_not_finite(name, sample)]
        return []

    def state_at(self, stamp: int) -> Mapping[str, float] | Finding:
        """Return the columns from each signal's nearest sample. Call `problems` first."""
        values, tolerance = {}, self._sampling.tolerance
        for name, timeline in self._signals.items():
            index = timeline.nearest(stamp)
            distance, sample = abs(timeline.stamps[index] - stamp), timeline.values[index]
            if distance > to_ns(tolerance):
                detail = (
                    f"the nearest sample of {name} is {to_seconds(distance):.3f} s from the frames "
                    f"(`joint_tolerance` is {tolerance:g}). Publish it faster, or raise "
                    "`joint_tolerance`."
                )
                return Finding(sample.topic, "unsynchronized", detail)
            if not math.isfinite(sample.value):
                return _not_finite(name, sample)
            values[name] = sample.value
        return self._sensor.columns(values)

    def newest(self) -> dict[str, float]:
        """Return the columns from each signal's newest sample. Call `problems` first."""
        return self._sensor.columns(
            {name: each.values[-1].value for name, each in self._signals.items()}
        )

    def reset(self) -> None:
        for monitor in self.monitors.values():
            monitor.reset()
        for timeline in self._signals.values():
            timeline.clear()
        self._conflict = None
        self._conflicts.reset()

    def _missing(self, missing: list[str], now: int) -> Finding:
        """Say why signals have no value. Only a JointState can arrive and yet lack some."""
        sensor = self._sensor
        if silent := [topic for topic, monitor in self.monitors.items() if monitor.is_silent(now)]:
            detail = (
                f"0 messages lately, and so no {listing(missing)}. Start the robot's driver, or "
                f"correct `{sensor.topic_parameter}`."
            )
            return Finding(listing(silent), "silent", detail)
        used = {x for name, own in sensor.ros_names.items() if name not in missing for x in own}
        fields = " or ".join(dict.fromkeys(sensor.signals[name].quantity for name in missing))
        detail = (
            f"no {fields} for {len(missing)} of {len(sensor.signals)} joints: {listing(missing)}. "
            f"Other names there: {listing(sorted(self._heard_names - used))}. Correct `joints`, "
            "or add to `joint_topics`."
        )
        return Finding(listing(self.monitors), "missing_joint", detail)


def _not_finite(name: str, sample: _Sample) -> Finding:
    detail = f"{name} is {sample.value}. Check its encoder and driver."
    return Finding(sample.topic, "not_finite", detail)
