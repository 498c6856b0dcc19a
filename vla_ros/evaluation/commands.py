"""Read the action columns out of any message that the executor sends."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from vla_ros.core.chunk import Space
from vla_ros.core.errors import BagError, listing
from vla_ros.core.units import message_ns, to_ns
from vla_ros.recordings.message_types import (
    ACTION_CHUNK,
    EXECUTOR_STATE,
    FLOAT_ARRAY,
    JOINT_STATE,
    JOINT_TRAJECTORY,
    POSE,
    TWISTS,
)
from vla_ros.recordings.source import Arrival
from vla_ros.recordings.storage.base import full_topic
from vla_ros.robot.columns import BASE_QUANTITIES, TOOL_QUANTITIES, Column
from vla_ros.robot.rotations import from_matrix, to_matrix
from vla_ros.settings.executor import OutputSettings
from vla_ros.settings.node import PolicyNodeSettings

COMMAND_TYPES = (
    JOINT_STATE,
    JOINT_TRAJECTORY,
    FLOAT_ARRAY,
    *TWISTS,
    POSE,
    ACTION_CHUNK,
    EXECUTOR_STATE,
)
_OF_JOINTS = (Space.JOINT_POSITION, Space.GRIPPER, Space.JOINT_VELOCITY)
_DELTAS = (Space.TRANSLATION_DELTA, Space.ROTATION_DELTA)
_TWIST_ORDER = [quantity for names in BASE_QUANTITIES.values() for quantity in names]
_MAX_NAMES = 200


class Samples(NamedTuple):
    """By column, its value at `start` (ns) or, in a plan, a list of its values at `stamps`."""

    start: int
    values: Mapping[str, Any]
    replaces_plan: bool = False
    stamps: Sequence[int] = ()
    are_positions: bool = False
    """Whether these are the positions of velocity columns, from which those can be derived."""


def sample_stamp(message: Any, now: int, settings: PolicyNodeSettings) -> int:
    """The header's stamp where it is plausible. Commands often go unstamped."""
    stamp = message_ns(message.header.stamp) if hasattr(message, "header") else now
    by_arrival = settings.stamp_source == "receive" or abs(stamp - now) > to_ns(settings.max_age)
    return now if by_arrival else stamp


class CommandReader:
    """A message without names is read as the output with its topic says, if there is one."""

    def __init__(
        self,
        settings: PolicyNodeSettings,
        columns: Sequence[Column],
        outputs: Iterable[OutputSettings],
    ) -> None:
        self._settings, self._columns = settings, {column.name: column for column in columns}
        self._outputs = [output for output in outputs if output.topic]
        self._joints: dict[str, dict[str, list[Column]]] = {}
        """By any name that a message may use, the columns of each joint that has that name."""
        for column in columns:
            joint = column.source.part if column.source else column.name
            for name in {column.name, settings.joint_settings(column.name).ros_name or joint}:
                self._joints.setdefault(name, {}).setdefault(joint, []).append(column)
        self._commanded: dict[tuple[str, str], list[Column]] = {}
        self.other_names: dict[str, None] = {}
        """Names in the messages that are no column's."""

    def read(self, arrival: Arrival, message_type: str) -> list[Samples]:
        readers: dict[str, Callable[[str, Any, int], Iterator[Samples]]] = {
            JOINT_STATE: self._joint_state,
            FLOAT_ARRAY: self._array,
            JOINT_TRAJECTORY: self._trajectory,
            **dict.fromkeys(TWISTS, self._twist),
            POSE: self._pose,
            ACTION_CHUNK: self._chunk,
            EXECUTOR_STATE: self._executor_state,
        }
        return list(readers[message_type](arrival.topic, arrival.message, arrival.now))

    def note_names(self, names: Iterable[str]) -> None:
        if len(self.other_names) < _MAX_NAMES:
            self.other_names.update({name: None for name in names if name not in self._joints})

    def _joint_state(self, topic: str, message: Any, now: int) -> Iterator[Samples]:
        stamp = sample_stamp(message, now, self._settings)
        for index, column in self._of_joints(topic, message.name):
            for field, are_positions in _fields(column, "position", "velocity"):
                if len(values := getattr(message, field)) == len(message.name):
                    yield Samples(stamp, {column.name: values[index]}, are_positions=are_positions)

    def _trajectory(self, topic: str, message: Any, now: int) -> Iterator[Samples]:
        start = self._start(message.header.stamp, now)
        stamps = [start + message_ns(point.time_from_start) for point in message.points]
        if not stamps or any(later <= earlier for earlier, later in itertools.pairwise(stamps)):
            return  # a controller rejects it
        for index, column in self._of_joints(topic, message.joint_names):
            for field, are_positions in _fields(column, "positions", "velocities"):
                rows = [getattr(point, field) for point in message.points]
                if all(len(row) == len(message.joint_names) for row in rows):
                    values = {column.name: [float(row[index]) for row in rows]}
                    yield Samples(stamps[0], values, True, stamps, are_positions)

    def _array(self, topic: str, message: Any, now: int) -> Iterator[Samples]:
        """Without an output, its length selects all columns, the arm or the grippers."""
        if not (count := len(message.data)):
            return
        grippers = [name for name, c in self._columns.items() if c.space == Space.GRIPPER]
        arm = [name for name in self._columns if name not in grippers]
        output = self._output(topic)
        orders = [output.joints] if output else [list(self._columns), arm, grippers]
        if not (names := next((order for order in orders if len(order) == count), None)):
            expected = f"the actions are {len(arm)} for the arm and {len(grippers)} for grippers"
            expected = f"its output has {len(output.joints)} joints" if output else expected
            raise BagError(
                f"{topic} has arrays of {count} values, but {expected}. List their joints under "
                "`output`, or name another topic in --actions."
            )
        sends_positions = output is not None and output.type == "position"
        for index, column in self._named(names):
            are_positions = sends_positions and column.space == Space.JOINT_VELOCITY
            yield Samples(now, {column.name: message.data[index]}, are_positions=are_positions)

    def _twist(self, topic: str, message: Any, now: int) -> Iterator[Samples]:
        twist = getattr(message, "twist", message)
        speeds = [getattr(part, axis) for part in (twist.linear, twist.angular) for axis in "xyz"]
        columns, output = self._columns_in(topic, (*_DELTAS, *BASE_QUANTITIES)), self._output(topic)
        if output and output.axes:
            quantities = list(output.axes)
        elif all(column.space in _DELTAS for column in columns):
            quantities = _TWIST_ORDER
        else:
            quantities = [column.source.quantity for column in columns if column.source]
        if len(quantities) != len(columns):
            raise _ambiguous(topic, columns)
        values = {
            column.name: self._per_row(column, speeds[_TWIST_ORDER.index(quantity)])
            for column, quantity in zip(columns, quantities, strict=True)
        }
        yield Samples(sample_stamp(message, now, self._settings), values)

    def _pose(self, topic: str, message: Any, now: int) -> Iterator[Samples]:
        frame, wanted = message.header.frame_id, self._settings.action_frame
        if frame and frame != wanted:
            raise BagError(
                f"The poses on {topic} are in '{frame}', but `action_frame` is '{wanted}'. Name "
                "another topic in --actions."
            )
        point, turn = message.pose.position, message.pose.orientation
        try:
            rotation = to_matrix(Space.TOOL_QUATERNION, [turn.x, turn.y, turn.z, turn.w])
        except ValueError:
            return
        values, columns = {}, self._columns_in(topic, tuple(TOOL_QUANTITIES))
        if not columns:
            raise _ambiguous(topic, columns)
        for space in {column.space for column in columns}:
            is_position = space == Space.TOOL_POSITION
            given = [point.x, point.y, point.z] if is_position else from_matrix(space, rotation)
            if len(alike := [c for c in columns if c.space == space]) > len(given):
                raise _ambiguous(topic, columns)
            for index, column in enumerate(alike):
                named = (
                    TOOL_QUANTITIES[space].index(column.source.quantity) if column.source else None
                )
                values[column.name] = float(given[index if named is None else named])
        yield Samples(sample_stamp(message, now, self._settings), values)

    def _chunk(self, topic: str, message: Any, now: int) -> Iterator[Samples]:
        named = self._named(message.names)
        if not message.horizon:
            yield Samples(now, {column.name: [] for _, column in named}, replaces_plan=True)
            return
        if not message.control_ready:
            raise BagError(
                f"The chunks on {topic} are not control_ready, so their units are unknown. Name "
                "another topic in --actions."
            )
        start, step = self._start(message.start, now), message_ns(message.step)
        if step > 0 and len(message.actions) == message.horizon * len(message.names):
            rows = message.actions.reshape(message.horizon, len(message.names))
            values = {column.name: rows[:, index].tolist() for index, column in named}
            yield Samples(start, values, True, range(start, start + len(rows) * step, step))

    def _executor_state(self, topic: str, message: Any, now: int) -> Iterator[Samples]:
        if len(message.command) == len(message.names):
            values = {
                column.name: self._per_row(column, message.command[index])
                for index, column in self._named(message.names)
            }
            yield Samples(sample_stamp(message, now, self._settings), values)

    def _per_row(self, column: Column, value: float) -> float:
        """The executor sends a delta as a speed."""
        return value * self._settings.step if column.space in _DELTAS else value

    def _start(self, time: Any, now: int) -> int:
        start = message_ns(time)
        on_another_clock = self._settings.stamp_source == "receive" and abs(start - now) > to_ns(60)
        return now if not start or on_another_clock else start

    def _output(self, topic: str) -> OutputSettings | None:
        """An output's relative topic may have been recorded in a namespace."""
        exact = [each for each in self._outputs if full_topic(each.topic) == topic]
        relative = [each for each in self._outputs if topic.endswith(f"/{each.topic}")]
        return next(iter(exact or relative), None)

    def _columns_in(self, topic: str, spaces: Sequence[Space]) -> list[Column]:
        """The output's columns in its order, or else all columns, that are in these spaces."""
        names = output.joints if (output := self._output(topic)) else self._columns
        return [column for _, column in self._named(names) if column.space in spaces]

    def _named(self, names: Iterable[str]) -> list[tuple[int, Column]]:
        """The columns with these names, each with its index among them."""
        self.note_names(names)
        return [(n, self._columns[name]) for n, name in enumerate(names) if name in self._columns]

    def _of_joints(self, topic: str, names: Sequence[str]) -> Iterator[tuple[int, Column]]:
        """As `_named`, but a joint may also go by its name in ROS, which twin arms share."""
        self.note_names(names)
        for index, name in enumerate(names):
            if (joints := self._joints.get(name)) and (topic, name) not in self._commanded:
                joint = self._twin_on(topic, joints) if len(joints) > 1 else next(iter(joints))
                self._commanded[topic, name] = joints.get(joint, [])
            yield from ((index, column) for column in self._commanded.get((topic, name), ()))

    def _twin_on(self, topic: str, twins: Mapping[str, Sequence[Column]]) -> str:
        """Which of these joints a topic commands. Empty if its output commands none of them.

        Without an output, as for a leader arm, the topic must share a word such as `left` with the
        name or the state topic of one joint only.
        """
        if output := self._output(topic):
            found = [j for j, own in twins.items() if any(c.name in output.joints for c in own)]
            if not found:
                return ""
        else:
            words = {j: _words(f"{j} {self._settings.joint_settings(j).topic}") for j in twins}
            telling = _words(topic) - set.intersection(*words.values())
            found = [joint for joint in twins if words[joint] & telling]
        if len(found) != 1:
            raise BagError(
                f"It is not clear whether {topic} commands {' or '.join(twins)}, which have the "
                f"same name in ROS. Add -p output.NAME.topic:={topic} and "
                "-p output.NAME.joints:=[...], with any NAME."
            )
        return found[0]


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]+|[0-9]+", text.lower()))


def _fields(column: Column, positions: str, velocities: str) -> list[tuple[str, bool]]:
    """The fields of a message that bear on a column, each with its `Samples.are_positions`."""
    if column.space == Space.JOINT_VELOCITY:
        return [(velocities, False), (positions, True)]
    return [(positions, False)] if column.space in _OF_JOINTS else []


def _ambiguous(topic: str, columns: Sequence[Column]) -> BagError:
    return BagError(
        f"It is not clear which actions {topic} gives (those of its kind: "
        f"{listing(column.name for column in columns)}). List them under an `output` with this "
        "topic, or name another topic in --actions."
    )
