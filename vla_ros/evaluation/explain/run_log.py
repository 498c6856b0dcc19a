"""Read a recorded run once, and note what happened in it. Times are seconds into the bag."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from vla_ros.core.chunk import Space
from vla_ros.core.errors import BagError, listing
from vla_ros.core.report import SLOWED_BY, Mode
from vla_ros.core.status import Level
from vla_ros.core.units import to_seconds
from vla_ros.evaluation.explain.events import Curve, Event, Events, Silences, Span
from vla_ros.evaluation.metrics import Latencies
from vla_ros.recordings.bag import Bag
from vla_ros.recordings.message_types import DIAGNOSTICS, STRING
from vla_ros.recordings.replay import likely_task_topics
from vla_ros.recordings.stream import (
    Arrival,
    describe_topics,
    is_named_like_a_command,
    resolve_topic,
    topics_of,
)
from vla_ros.robot.codecs.action_chunk import ACTION_CHUNK, read_chunk
from vla_ros.robot.codecs.executor_state import EXECUTOR_STATE
from vla_ros.robot.codecs.image import IMAGES
from vla_ros.robot.codecs.joint_state import JOINT_STATE
from vla_ros.robot.codecs.odometry import ODOMETRY
from vla_ros.robot.robot import Robot

TASK, EXECUTOR = "task", "executor"
POLICY, REFUSALS, CLAMPS, SENSORS, REPORTS = EVENT_LANES = (
    "policy",
    "refusals",
    "clamps",
    "dropouts",
    "diagnostics",
)

_HEARTBEAT, _LOG = "diagnostic_msgs/msg/DiagnosticStatus", "rcl_interfaces/msg/Log"
_LOG_ERROR = 40
_OWN_STATUSES = (": sensors", ": policy", ": motion")
_NOT_SENSED = re.compile("/(preview|foresight)/")  # our nodes' own pictures and poses
_MAX_CURVES = 100
_LONG_WAIT = 2.0
_SLOW_RATIO, _SLOW_MARGIN_MS = 2.5, 50


class RunLog:
    """The `robot` may be empty. It tells which topics are sensors, and the joints' ROS names."""

    def __init__(self, bag: Bag, robot: Robot) -> None:
        self.bag, self._robot = bag, robot
        self.events, self._notes = Events(), list[str]()
        self.tasks: list[Span] = []
        self.modes: list[Span] = []
        self.commands: dict[str, Curve] = {}
        self.spaces: dict[str, int] = {}
        self.inference, self.age = Curve(bag.duration), Curve(bag.duration)
        """These are each chunk's inference time and its time from capture to recording, in ms."""
        self.latencies, self._ages, self.chunks = Latencies(), Latencies(), 0
        self._measured: dict[tuple[str, str, str], Curve] = {}
        self._silences: dict[str, Silences] = defaultdict(Silences)
        self._counters: Counter[str] | None = None
        self._facts: dict[str, str] = {}
        self._state_topic = self._one_topic(EXECUTOR_STATE, "modes, refusals and commands")
        self._chunk_topic = self._one_topic(ACTION_CHUNK, "latency")
        self._joint_topics = self._find_joint_topics()
        self.cameras = self._find_cameras()
        self._read()

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys([*self.bag.warnings, *self._notes]))

    def measured(self, name: str) -> Curve | None:
        """Return what the robot reported for a commanded column, if that is a joint's."""
        space = self.spaces.get(name, Space.JOINT_POSITION)
        field = "velocity" if space == Space.JOINT_VELOCITY else "position"
        given = self._robot.entry(name)
        topics = [resolve_topic(given.topic)] if given.topic else self._joint_topics
        joints = self._robot.ros_names(name)
        found = (self._measured.get((topic, joint, field)) for topic in topics for joint in joints)
        return next(filter(None, found), None)

    def _one_topic(self, kind: str, gives: str) -> list[str]:
        topics, name = sorted(topics_of(self.bag, [kind])), kind.rpartition("/")[2]
        if not topics:
            self._notes.append(f"The bag has no {name} topic, which would show {gives}.")
        elif len(topics) > 1:
            self._notes.append(f"Of its {name} topics, {listing(topics[1:])} is left out.")
        return topics[:1]

    def _find_joint_topics(self) -> list[str]:
        """Without parameters, a plain /joint_states comes first, and commands are left out."""
        found = sorted(self._sensor_topics([JOINT_STATE]), key=len)
        stated = {*map(resolve_topic, self._robot.all_joint_topics)}
        known = [topic for topic in found if topic in stated and self._robot.state_names]
        return known or [topic for topic in found if not is_named_like_a_command(topic)]

    def _find_cameras(self) -> list[str]:
        found = sorted(self._sensor_topics(IMAGES))
        stated = (resolve_topic(camera.topic) for camera in self._robot.cameras.values())
        return [topic for topic in stated if topic in found] or found

    def _sensor_topics(self, kinds: Sequence[str]) -> list[str]:
        return [topic for topic in topics_of(self.bag, kinds) if not _NOT_SENSED.search(topic)]

    def _read(self) -> None:
        bag = self.bag
        stated = {resolve_topic(self._robot.task_topic)} & {*topics_of(bag, [STRING])}
        task_topics = [*stated] or likely_task_topics(bag)[:1]
        heartbeats = [each for each in topics_of(bag, [_HEARTBEAT]) if each.endswith("/heartbeat")]
        handlers: dict[str, Callable[[Arrival], None]] = {
            **dict.fromkeys(self._joint_topics, self._joint_state),
            **dict.fromkeys(self._state_topic, self._executor_state),
            **dict.fromkeys(self._chunk_topic, self._chunk),
            **dict.fromkeys(task_topics, lambda each: self._task(each.elapsed, each.message.data)),
            **dict.fromkeys(heartbeats, lambda each: self._status(each.elapsed, each.message)),
            **dict.fromkeys(topics_of(bag, [DIAGNOSTICS]), self._diagnostics),
            **dict.fromkeys(topics_of(bag, [_LOG]), self._log),
        }
        sensors = [*self.cameras, *self._joint_topics, *topics_of(bag, [ODOMETRY])]
        periodic = {*sensors, *self._state_topic, *heartbeats}
        if not handlers and not periodic:
            raise BagError(
                f"{bag.path} holds nothing of a run. Record one with `ros2 bag record -a`. Its "
                f"topics: {describe_topics(bag)}."
            )
        before = None
        for arrival in bag.messages({*handlers, *periodic}):
            if before is not None and arrival.now < before - 10**7:
                text = f"ROS time went back by {to_seconds(before - arrival.now):.2f} s."
                self._event(arrival.elapsed, Level.WARN, REPORTS, text)
            before = arrival.now
            if arrival.topic in periodic:
                self._silences[arrival.topic].add(arrival.elapsed)
            if handler := handlers.get(arrival.topic):
                handler(arrival)
        self._add_dropouts()
        self._add_slow_chunks()
        self._add_long_waits()

    def _event(self, time: float, level: Level, lane: str, text: str, count: int = 1) -> None:
        subject = re.sub(r"(?<![\w/])[0-9][0-9.e+-]*", "", text)  # figures vary between repeats
        event = Event(time, time, level, lane, subject if level else text, text, count)
        self.events.add(event, merge=lane != EXECUTOR and level != Level.OK)

    def _changed(self, fact: str, value: str, usual: str | None = None) -> bool:
        """Note a fact's value. The first one is a change only if it is not the `usual` one."""
        before, self._facts[fact] = self._facts.get(fact, usual or value), value
        return before != value

    def _task(self, time: float, task: str) -> None:
        if self.tasks and self.tasks[-1].label == task:
            return
        if self.tasks:
            self.tasks[-1].end = time
        self.tasks.append(Span(time, self.bag.duration, task))
        self._event(time, Level.OK, TASK, f'Task: "{task}"' if task else "The task is cleared.")

    def _joint_state(self, arrival: Arrival) -> None:
        for field in ("position", "velocity"):
            values = getattr(arrival.message, field).tolist()
            for name, value in zip(arrival.message.name, values, strict=False):
                key = (arrival.topic, name, field)
                if key not in self._measured and len(self._measured) < 4 * _MAX_CURVES:
                    self._measured[key] = Curve(self.bag.duration)
                if curve := self._measured.get(key):
                    curve.add(arrival.elapsed, value)
                if field == "position" and not math.isfinite(value):
                    text = f"{arrival.topic} reports {name} as {value}."
                    self._event(arrival.elapsed, Level.WARN, SENSORS, text, count=0)

    def _executor_state(self, arrival: Arrival) -> None:
        state, time = arrival.message, arrival.elapsed
        mode = Mode(state.mode).name if state.mode in set(Mode) else f"mode {state.mode}"
        last = self.modes[-1] if self.modes else None
        if last:
            last.end = time
        if not last or (last.label, last.detail) != (mode, state.reason):
            self.modes.append(Span(time, time, mode, state.reason))
            if mode == Mode.FAULT.name:
                self._event(time, Level.ERROR, EXECUTOR, f"FAULT: {state.reason}")
            elif last and last.label != mode and mode == Mode.DISABLED.name:
                self._event(time, Level.OK, EXECUTOR, f"DISABLED: {state.reason}")
            elif last and last.label != mode and last.label in ("DISABLED", "FAULT"):
                self._event(time, Level.OK, EXECUTOR, "The executor is enabled.")
        if self._changed("dry_run", str(state.dry_run), usual="False"):
            text = "A dry run: nothing is sent." if state.dry_run else "The dry run ends."
            self._event(time, Level.OK, EXECUTOR, text)
        if self._changed("speed_scale", scale := f"{state.speed_scale:g}", usual="1"):
            self._event(time, Level.OK, EXECUTOR, f"`speed_scale` is {scale}.")
        for name, value in zip(state.names, state.command.tolist(), strict=False):
            if name not in self.commands and len(self.commands) < _MAX_CURVES:
                self.commands[name] = Curve(self.bag.duration)
            if curve := self.commands.get(name):
                curve.add(time, value)
        self._count(time, extras := {each.key: each.value for each in state.extras})
        if self._changed(SLOWED_BY, cause := extras.get(SLOWED_BY, ""), usual="none") and cause:
            self._event(time, Level.WARN, CLAMPS, cause)

    def _count(self, time: float, extras: dict[str, str]) -> None:
        """The counts in the first message are from before the recording."""
        counters = Counter({key: int(text) for key, text in extras.items() if text.isdecimal()})
        before = counters if self._counters is None else self._counters
        for key, count in (counters - before).items():
            if key.startswith("refused_"):
                text = f"Chunks were refused as {key.removeprefix('refused_')}."
                self._event(time, Level.WARN, REFUSALS, text, count)
            elif key.endswith("_clamps"):
                text = f"Commands were clamped by {key.removesuffix('_clamps')} limits."
                self._event(time, Level.WARN, CLAMPS, text, count)
        self._counters = counters

    def _chunk(self, arrival: Arrival) -> None:
        chunk, time = read_chunk(arrival.message), arrival.elapsed
        if not len(chunk.actions):
            reason = chunk.extras.get("cancelled", "none")
            self._event(time, Level.OK, POLICY, f"Chunks are cancelled: {reason}.")
            return
        self.chunks += 1
        self.spaces = dict(zip(chunk.names, chunk.spaces, strict=False))
        if self._changed("task", chunk.task) or not self.tasks:  # also when set as a parameter
            self._task(time, chunk.task)
        if self._changed("placement", chunk.placement):
            self._event(time, Level.WARN, POLICY, f"The policy has moved to {chunk.placement}.")
        if not chunk.control_ready:
            self._event(time, Level.WARN, POLICY, "Chunks are not control_ready.")
        self.latencies.add(seconds := to_seconds(chunk.inference_time))
        self.inference.add(time, 1000 * seconds)
        if 0 <= (age := to_seconds(arrival.now - chunk.stamp)) < seconds + 60:
            self.age.add(time, 1000 * age)  # unless the stamps are on another clock
            self._ages.add(age)

    def _diagnostics(self, arrival: Arrival) -> None:
        for status in arrival.message.status:
            if status.name.endswith(_OWN_STATUSES):
                self._status(arrival.elapsed, status)
            elif status.level == Level.ERROR:
                text = f"{status.name}: {status.message}"
                self._event(arrival.elapsed, Level.WARN, REPORTS, text, count=0)

    def _status(self, time: float, status: Any) -> None:
        """Our nodes join their problems with ` | `. The executor's first part is its mode."""
        if _is_policy_failure(status):
            self._event(
                time, Level.ERROR, POLICY, f"FAULT of the policy: {status.message}", count=0
            )
            return
        reason = self.modes[-1].detail if self.modes else ""
        for part in status.message.split(" | ") if status.level else ():
            mode = part.partition(".")[0]
            if mode == Mode.FAULT.name and not self._state_topic:
                self._event(time, Level.ERROR, REPORTS, part.replace(".", ":", 1), count=0)
            elif mode not in Mode.__members__ and part not in reason:
                self._event(time, Level.WARN, REPORTS, part, count=0)

    def _log(self, arrival: Arrival) -> None:
        entry = arrival.message
        is_known = entry.msg.startswith("FAULT:") and self._state_topic
        if entry.level >= _LOG_ERROR and not is_known:
            self._event(arrival.elapsed, Level.WARN, REPORTS, f"{entry.name} logs: {entry.msg}")

    def _add_dropouts(self) -> None:
        end = self.bag.duration
        for topic, silences in self._silences.items():
            for start, stop in silences.dropouts(end):
                length = "until the bag ends" if stop == end else f"for {stop - start:.2f} s"
                text = f"{topic} is silent {length}."
                self.events.add(Event(start, stop, Level.WARN, SENSORS, topic, text), merge=False)

    def _add_long_waits(self) -> None:
        for span in self.modes:
            if span.label == Mode.WAITING.name and span.end - span.start > _LONG_WAIT:
                text = f"WAITING for {span.end - span.start:.1f} s. {span.detail}".strip()
                event = Event(span.start, span.end, Level.OK, EXECUTOR, f"wait {span.detail}", text)
                self.events.add(event, merge=False)

    def _add_slow_chunks(self) -> None:
        """A chunk may also be late after a quick inference, as over a slow network."""
        explained = set()
        for curve, all_values, wording in (
            (self.inference, self.latencies, "Inference took"),
            (self.age, self._ages, "From capture to chunk took"),
        ):
            usual = 1000 * (all_values.percentile(50) or 0.0)
            for time, milliseconds in curve.points():
                is_slow = milliseconds > max(_SLOW_RATIO * usual, usual + _SLOW_MARGIN_MS)
                if is_slow and time not in explained:
                    explained.add(time)
                    text = f"{wording} {milliseconds:.0f} ms, against {usual:.0f} usually."
                    start = max(0.0, time - milliseconds / 1000)
                    event = Event(start, time, Level.WARN, POLICY, wording, text)
                    self.events.add(event, merge=False)


def _is_policy_failure(status: Any) -> bool:
    """Tell whether a status or heartbeat of the policy node reports that its policy has failed."""
    values = {each.key: each.value for each in status.values}
    in_heartbeat = (values.get("policy_ok"), values.get("sensors_ok")) == ("false", "true")
    is_failing = status.level == Level.ERROR and not status.message.startswith("Loading.")
    return is_failing and (in_heartbeat or status.name.endswith(": policy"))
