"""The action of each row, from the commands of whoever was driving."""

import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from vla_ros.core.chunk import Space
from vla_ros.core.errors import BagError, listing
from vla_ros.core.observation import Array
from vla_ros.core.report import Mode
from vla_ros.core.units import to_ns
from vla_ros.evaluation.ground_truth import ABSOLUTE_SPACES, GroundTruth
from vla_ros.recordings.bag import Bag
from vla_ros.recordings.recorded_outputs import output_entries
from vla_ros.recordings.spans import Stretch
from vla_ros.recordings.stream import (
    Arrival,
    is_named_like_a_command,
    missing_topics,
    resolve_topic,
    topics_of,
)
from vla_ros.robot.chunk_layout import ChunkLayout
from vla_ros.robot.codecs import command_readers
from vla_ros.robot.codecs.executor_state import EXECUTOR_STATE
from vla_ros.robot.columns import Column, Source
from vla_ros.robot.commands import CommandReader
from vla_ros.robot.joints import METRES_PER_RADIAN
from vla_ros.robot.robot import Robot

_STILL = 0.1  # rad, or a fifth as many metres, or this share of a gripper's travel
_FORGET_EVERY = to_ns(0.25)


class RecordedActions:
    """Reads a bag's commands as `eval` does. Values are in ROS units, and times in nanoseconds.

    The executor's are on its outputs' topics, or else in ExecutorState. A person's are on the
    `given` topics, or else on the outputs' too. A topic of the state gives the next state.
    """

    def __init__(self, bag: Bag, layout: ChunkLayout, given: Sequence[str]) -> None:
        self._bag, self._forgotten = bag, 0
        self._reports = topics_of(bag, [EXECUTOR_STATE])
        named = [topic for topic in map(resolve_topic, given) if topic in bag.topics]
        measured = {*map(resolve_topic, layout.state_topics)}
        commands = [topic for topic in named if topic not in measured]
        if fault := missing_topics(bag, dict.fromkeys(commands, tuple(command_readers()))):
            raise BagError(fault)
        reader = CommandReader(layout.robot, layout.actions)
        reader.note_extras(extras := self._first_extras())
        readable = topics_of(bag, command_readers())
        outputs = [topic for topic in readable if reader.output_of(topic)]

        def truth(topics: Sequence[str]) -> list[GroundTruth]:
            return [GroundTruth(layout, topics)] if topics else []

        of_outputs, of_person = truth(outputs), truth(commands)
        of_person += [GroundTruth(layout, ())] if len(commands) < len(named) else []
        self._for_person = [*of_person, *of_outputs]
        self._all = [*of_outputs, *truth(self._reports[:1]), *of_person]
        self._width = len(layout.actions)
        self.topics = {topic for each in self._all for topic in each.topics}
        self._unread = [topic for topic in readable if topic not in {*self.topics, *measured}]
        self._note_extras(extras)

    @property
    def hint(self) -> str:
        """Say where else the commands may be."""
        likely = [topic for topic in self._unread if is_named_like_a_command(topic)]
        return (
            f"Give their topic as --actions{f', such as {listing(likely, 3)}' if likely else ''}. "
            "For an arm that is guided by hand, give that of its joint states."
        )

    def feed(self, arrival: Arrival) -> None:
        if arrival.topic in self._reports:
            self._note_extras(arrival.message.extras)
            if arrival.message.dry_run:  # its commands were never sent
                return
        for truth in self._all:
            if arrival.topic in truth.topics:
                truth.feed(arrival, self._bag.topics[arrival.topic].message_type)

    def forget_before(self, stamp: int) -> None:
        if abs(stamp - self._forgotten) > _FORGET_EVERY:
            self._forgotten = stamp
            for truth in self._all:
                truth.forget_before(stamp)

    def reset(self) -> None:
        for truth in self._all:
            truth.reset()

    def at(self, stamp: int, stretch: Stretch) -> Array:
        """Return the commands [columns] of this time, with NaN where there is none."""
        row = np.full(self._width, np.nan)
        for truth in self._for_person if stretch.by_person else self._all:
            if np.isnan(row).any():
                row = np.where(np.isnan(row), truth.chunk(stamp, 1, stretch)[0], row)
        return row

    def last(self, name: str, stamp: int) -> tuple[int, float] | None:
        """Return the time and the value of a column's last command up to `stamp`, from anyone."""
        return max(filter(None, (each.last(name, stamp) for each in self._all)), default=None)

    def _first_extras(self) -> list[Any]:
        """The first commands may precede the first report that says how to read them."""
        pairs = []
        with closing(self._bag.messages(self._reports)) as reports:
            for report in reports:
                pairs = report.message.extras
                if report.message.mode == Mode.PLAYING:
                    break
        return [*output_entries(self._bag), *pairs]

    def _note_extras(self, pairs: Sequence[Any]) -> None:
        for truth in self._all:
            truth.commands.note_extras(pairs)


class Holding:
    """Completes one episode's rows where a column is not commanded, as when a joystick rests.

    A controller then keeps its last position, or a speed of zero. If the robot is seen to do
    anything else, its commands have been lost, and that raises BagError.
    """

    def __init__(self, actions: RecordedActions, layout: ChunkLayout, max_gap: int) -> None:
        self._actions, self._layout, self._max_gap = actions, layout, max_gap
        self._held: dict[str, tuple[float, float]] = {}
        """What each silent column holds, and what was measured when it fell silent."""
        self._commanded: set[str] = set()

    def complete(
        self, row: Array, stamp: int, measured: Mapping[Source, float]
    ) -> dict[str, float]:
        values = dict(zip(self._layout.names, row.tolist(), strict=True))
        for column in self._layout.actions:
            if math.isfinite(values[column.name]):
                self._commanded.add(column.name)
                self._held.pop(column.name, None)
            else:
                now = measured.get(column.source, math.nan) if column.source else math.nan
                values[column.name] = self._hold(column, stamp, now)
        return values

    def _hold(self, column: Column, stamp: int, measured: float) -> float:
        name, is_absolute = column.name, column.space in ABSOLUTE_SPACES
        time, last = self._actions.last(name, stamp) or (0, math.nan)
        if name not in self._commanded and column.space != Space.GRIPPER:
            last = math.nan  # something else may have moved it since
        if name not in self._commanded and math.isnan(last):
            last = measured if is_absolute or math.isnan(measured) else 0.0
        held, first = self._held.setdefault(name, (last, measured))
        if math.isnan(held) or (not is_absolute and held and stamp - time > self._max_gap):
            raise BagError(f"It lacks commands for {name}. {self._actions.hint}")
        from_first, from_held = (
            motion(self._layout.robot, column, each, measured) for each in (first, held)
        )
        if from_first * from_held > 0 and min(abs(from_first), abs(from_held)) > 1:
            raise BagError(f"{name} moves, and no command was recorded. {self._actions.hint}")
        return held


def motion(robot: Robot, column: Column, first: float, second: float) -> float:
    """Return the change between two ROS values. From -1 to 1, it counts as standing still."""
    change = math.remainder(second - first, math.tau) if column.periodic else second - first
    if column.space == Space.GRIPPER:
        return change / robot.joint(column.name).unit / _STILL
    return change / (METRES_PER_RADIAN if column.unit.startswith("m") else 1.0) / _STILL
