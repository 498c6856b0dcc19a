"""The action columns in any recorded command, and what the executor records to decode them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from vla_ros.core.chunk import Chunk, Space
from vla_ros.core.errors import BagError, listing
from vla_ros.core.units import to_ns
from vla_ros.robot.codecs import command_readers
from vla_ros.robot.codecs.array import ArrayCommand
from vla_ros.robot.codecs.codec import MessageError
from vla_ros.robot.codecs.executor_state import ExecutorCommands, decode_outputs, encode_output
from vla_ros.robot.codecs.joint_state import JointValues
from vla_ros.robot.codecs.pose import TOOL_QUANTITIES, PoseCommand, pose_quantities
from vla_ros.robot.codecs.trajectory import TrajectoryCommand
from vla_ros.robot.codecs.twist import AXES, TwistCommand
from vla_ros.robot.column_builder import DELTAS
from vla_ros.robot.columns import Column
from vla_ros.robot.robot import Robot
from vla_ros.settings.executor import OutputSettings

_COMMANDED_BY_JOINT = (Space.JOINT_POSITION, Space.GRIPPER, Space.JOINT_VELOCITY)
_TWIST_SPACES = (*DELTAS, Space.BASE_LINEAR_VELOCITY, Space.BASE_ANGULAR_VELOCITY)
_MAX_NAMES = 200


class Controller(Protocol):
    """What the executor knows of an output's controller."""

    topic: str
    joints: tuple[str, ...] | None
    pending: bool


def output_extras(robot: Robot, controllers: Mapping[str, Controller]) -> dict[str, str]:
    """Return the `extras` of ExecutorState with which a bag's commands can be decoded.

    Each output has its topic resolved, and its joints in the order that is sent. It is left out
    until its controller has answered, since that order may yet change.
    """
    extras: dict[str, str] = {}
    for name, output in robot.outputs.items():
        if output.topic and not (controller := controllers[name]).pending:
            joints = robot.in_controller_order(output.joints, controller.joints)
            extras |= encode_output(name, replace(output, topic=controller.topic, joints=joints))
    return extras


class Samples(NamedTuple):
    """Each column's value at `start` (ns) or, in a plan, the list of its values at `stamps`."""

    start: int
    values: Mapping[str, Any]
    replaces_plan: bool = False
    stamps: Sequence[int] = ()
    are_positions: bool = False
    """Whether these are the positions of velocity columns, from which those can be derived."""


class CommandReader:
    """Reads commands as samples of the action columns, in ROS units.

    A message without names is read as the output with its topic says. What the executor recorded
    of its outputs comes before the robot's own, which may have been edited since.
    """

    def __init__(self, robot: Robot, columns: Sequence[Column]) -> None:
        self._robot, self._columns = robot, {column.name: column for column in columns}
        self._recorded: dict[str, OutputSettings] = {}
        self._joints: dict[str, dict[str, list[Column]]] = {}
        """The columns of each joint, under every name that a message may use for that joint."""
        for column in columns:
            joint = column.source.part if column.source else column.name
            for name in {column.name, robot.entry(column.name).ros_name or joint}:
                self._joints.setdefault(name, {}).setdefault(joint, []).append(column)
        self._commanded: dict[tuple[str, str], list[Column]] = {}
        self.other_names: dict[str, None] = {}
        """The names in the messages that are no column's."""
        self._decoders = command_readers()
        self._readers: dict[type, Callable[[str, Any, int], Iterator[Samples]]] = {
            JointValues: self._joint_state,
            ArrayCommand: self._array,
            TrajectoryCommand: self._trajectory,
            TwistCommand: self._twist,
            PoseCommand: self._pose,
            Chunk: self._chunk,
            ExecutorCommands: self._executor_state,
        }

    def read(self, topic: str, message_type: str, message: Any, now: int) -> list[Samples]:
        """A message that its controller would reject gives no samples."""
        try:
            command = self._decoders[message_type](message)
        except MessageError:
            return []
        return list(self._readers[type(command)](topic, command, now))

    def note_outputs(self, state: Any) -> None:
        """Take note of the outputs that an ExecutorState message records."""
        self.note_extras(state.extras)

    def note_extras(self, pairs: Iterable[Any]) -> None:
        """Do the same for KeyValue messages, such as those of a bag's `OUTPUTS_TOPIC`."""
        self._recorded |= {each.topic: each for each in decode_outputs(pairs).values()}

    def note_names(self, names: Iterable[str]) -> None:
        if len(self.other_names) < _MAX_NAMES:
            self.other_names.update({name: None for name in names if name not in self._joints})

    def _joint_state(self, topic: str, command: JointValues, now: int) -> Iterator[Samples]:
        stamp = self._robot.timing.plausible_stamp(command.stamp, now)
        for index, column in self._of_joints(topic, command.names):
            fields = command.fields.get("position", ()), command.fields.get("velocity", ())
            for values, are_positions in _bearing_on(column, *fields):
                if len(values) == len(command.names):
                    yield Samples(stamp, {column.name: values[index]}, are_positions=are_positions)

    def _trajectory(self, topic: str, command: TrajectoryCommand, now: int) -> Iterator[Samples]:
        start = self._start(command.stamp, now)
        stamps = [start + time for time in command.times]
        for index, column in self._of_joints(topic, command.names):
            for rows, are_positions in _bearing_on(column, command.positions, command.velocities):
                if rows.size:
                    values = {column.name: rows[:, index].tolist()}
                    yield Samples(stamps[0], values, True, stamps, are_positions)

    def _array(self, topic: str, command: ArrayCommand, now: int) -> Iterator[Samples]:
        """Without an output, its length selects all columns, the arm or the grippers."""
        if not (count := len(command.values)):
            return
        grippers = [name for name, c in self._columns.items() if c.space == Space.GRIPPER]
        arm = [name for name in self._columns if name not in grippers]
        output = self.output_of(topic)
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
            yield Samples(now, {column.name: command.values[index]}, are_positions=are_positions)

    def _twist(self, topic: str, command: TwistCommand, now: int) -> Iterator[Samples]:
        speeds = dict(zip(AXES, [*command.linear, *command.angular], strict=True))
        columns, output = self._columns_in(topic, _TWIST_SPACES), self.output_of(topic)
        if output and output.axes:
            axes = output.axes
        elif all(column.space in DELTAS for column in columns):
            axes = AXES
        else:
            axes = tuple(column.source.quantity for column in columns if column.source)
        if len(axes) != len(columns):
            raise _ambiguous(topic, columns)
        values = {
            column.name: self._per_row(column, speeds[axis])
            for column, axis in zip(columns, axes, strict=True)
        }
        yield Samples(self._robot.timing.plausible_stamp(command.stamp, now), values)

    def _pose(self, topic: str, command: PoseCommand, now: int) -> Iterator[Samples]:
        if command.frame_id not in ("", wanted := self._robot.action_frame):
            raise BagError(
                f"The poses on {topic} are in '{command.frame_id}', but `action_frame` is "
                f"'{wanted}'. Name another topic in --actions."
            )
        if not (columns := self._columns_in(topic, tuple(TOOL_QUANTITIES))):
            raise _ambiguous(topic, columns)
        quantities = {}
        for space, names in TOOL_QUANTITIES.items():
            if len(alike := [column for column in columns if column.space == space]) > len(names):
                raise _ambiguous(topic, columns)
            for column, by_order in zip(alike, names, strict=False):
                quantities[column.name] = column.source.quantity if column.source else by_order
        given = pose_quantities(command.position, command.rotation, quantities.values())
        values = {name: given[quantity] for name, quantity in quantities.items()}
        yield Samples(self._robot.timing.plausible_stamp(command.stamp, now), values)

    def _chunk(self, topic: str, chunk: Chunk, now: int) -> Iterator[Samples]:
        named, (horizon, width) = self._named(chunk.names), chunk.actions.shape
        if not horizon:
            yield Samples(now, {column.name: [] for _, column in named}, replaces_plan=True)
        elif not chunk.control_ready:
            raise BagError(
                f"The chunks on {topic} are not control_ready, so their units are unknown. Name "
                "another topic in --actions."
            )
        elif chunk.step > 0 and width:
            start, step = self._start(chunk.start, now), chunk.step
            values = {column.name: chunk.actions[:, index].tolist() for index, column in named}
            yield Samples(start, values, True, range(start, start + horizon * step, step))

    def _executor_state(self, topic: str, command: ExecutorCommands, now: int) -> Iterator[Samples]:
        values = {
            column.name: self._per_row(column, command.values[column.name])
            for _, column in self._named(list(command.values))
        }
        yield Samples(self._robot.timing.plausible_stamp(command.stamp, now), values)

    def _per_row(self, column: Column, value: float) -> float:
        """The executor sends a delta as a speed."""
        return value * self._robot.step if column.space in DELTAS else value

    def _start(self, start: int, now: int) -> int:
        is_on_another_clock = not self._robot.timing.by_header and abs(start - now) > to_ns(60)
        return now if not start or is_on_another_clock else start

    def output_of(self, topic: str) -> OutputSettings | None:
        """An output's relative topic may have been recorded in a namespace."""
        if topic in self._recorded:
            return self._recorded[topic]
        outputs = [each for each in self._robot.outputs.values() if each.topic]
        exact = [each for each in outputs if each.topic.strip("/") == topic.strip("/")]
        relative = [each for each in outputs if topic.endswith(f"/{each.topic}")]
        return next(iter(exact or relative), None)

    def _columns_in(self, topic: str, spaces: Sequence[Space]) -> list[Column]:
        """Return the output's columns in its order, or else all columns, in these spaces."""
        names = output.joints if (output := self.output_of(topic)) else list(self._columns)
        return [column for _, column in self._named(names) if column.space in spaces]

    def _named(self, names: Sequence[str]) -> list[tuple[int, Column]]:
        """Return the columns with these names, each with its index among them."""
        self.note_names(names)
        return [(n, self._columns[name]) for n, name in enumerate(names) if name in self._columns]

    def _of_joints(self, topic: str, names: Sequence[str]) -> Iterator[tuple[int, Column]]:
        """Do as `_named`, but a joint may also go by its name in ROS, which twin arms share."""
        self.note_names(names)
        for index, name in enumerate(names):
            if (joints := self._joints.get(name)) and (topic, name) not in self._commanded:
                joint = self._twin_on(topic, joints) if len(joints) > 1 else next(iter(joints))
                self._commanded[topic, name] = joints.get(joint, [])
            yield from ((index, column) for column in self._commanded.get((topic, name), ()))

    def _twin_on(self, topic: str, twins: Mapping[str, Sequence[Column]]) -> str:
        """Return which of these joints a topic commands, or "" if its output commands none.

        Without an output, as for a leader arm, the topic must share a word such as `left` with the
        name or the state topic of one joint only.
        """
        if output := self.output_of(topic):
            found = [j for j, own in twins.items() if any(c.name in output.joints for c in own)]
            if not found:
                return ""
        else:
            words = {j: _words(f"{j} {self._robot.entry(j).topic}") for j in twins}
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


def _bearing_on(column: Column, positions: Any, velocities: Any) -> list[tuple[Any, bool]]:
    """Return the values that bear on a column, each with its `Samples.are_positions`."""
    if column.space == Space.JOINT_VELOCITY:
        return [(velocities, False), (positions, True)]
    return [(positions, False)] if column.space in _COMMANDED_BY_JOINT else []


def _ambiguous(topic: str, columns: Sequence[Column]) -> BagError:
    return BagError(
        f"It is not clear which actions {topic} gives (those of its kind: "
        f"{listing(column.name for column in columns)}). List them under an `output` with this "
        "topic, or name another topic in --actions."
    )
