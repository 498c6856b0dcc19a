"""The recorded actions that predicted chunks are scored against."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from vla_ros.core.chunk import Space
from vla_ros.core.errors import listing
from vla_ros.core.observation import Array
from vla_ros.core.units import to_ns, to_seconds
from vla_ros.evaluation.metrics import short_way
from vla_ros.evaluation.track import Track
from vla_ros.recordings.played_clock import PlayedClock
from vla_ros.recordings.spans import Stretch
from vla_ros.recordings.stream import Arrival, resolve_topic
from vla_ros.robot.chunk_layout import ChunkLayout
from vla_ros.robot.codecs import command_readers
from vla_ros.robot.codecs.action_chunk import ACTION_CHUNK
from vla_ros.robot.codecs.codec import header_stamp
from vla_ros.robot.codecs.pose import TOOL_QUANTITIES
from vla_ros.robot.columns import JOINT, TOOL, Column, Source, as_trained
from vla_ros.robot.commands import CommandReader, Samples
from vla_ros.robot.robot import Robot
from vla_ros.robot.sensors import Sensors

ABSOLUTE_SPACES = (Space.JOINT_POSITION, Space.GRIPPER, *TOOL_QUANTITIES)
"""Spaces in which holding still repeats the state. In the others it is zero."""


class GroundTruth:
    """The commands on the `actions` topics, or else the later states.

    Values are in ROS units, and times in nanoseconds.
    """

    def __init__(self, layout: ChunkLayout, actions: Sequence[str]) -> None:
        self._robot = robot = layout.robot
        self._step = layout.step
        self._max_age, self._actions = to_ns(robot.timing.max_age), layout.actions
        self.commands = CommandReader(robot, layout.actions)
        self.topics = {resolve_topic(topic): tuple(command_readers()) for topic in actions}
        self._tools = [c for c in layout.actions if c.source and c.source.kind == TOOL]
        measured = [] if actions else _measured_columns(layout.actions, robot)
        self._state = Sensors(robot, measured, resolve_topic)
        as_positions = [
            replace(column, source=replace(column.source, quantity="position"))
            for column in measured
            if column.source and column.space == Space.JOINT_VELOCITY
        ]
        self._positions = Sensors(robot, as_positions, resolve_topic)
        self.topics.update({topic: (kind,) for topic, kind in self._state.topics.items()})
        # What a row commands shows in the state only once its step is over.
        self._lead = 0 if actions else self._step
        self._given_by: dict[str, set[str]] = {name: set() for name in layout.names}
        """The topics on which each column has been recorded."""
        self._reads_chunks = False
        self.reset()

    def reset(self) -> None:
        self._tracks = {
            column.name: Track(self._max_age, self._step // 2, math.tau if column.periodic else 0.0)
            for column in self._actions
        }
        # The positions of velocity columns, for recordings without velocities.
        self._integrals = {
            column.name: Track(self._max_age, 0, math.tau if column.unit.startswith("rad") else 0.0)
            for column in self._actions
            if column.space == Space.JOINT_VELOCITY
        }

    def feed(self, arrival: Arrival, message_type: str) -> None:
        if arrival.topic in self._state.topics:
            found = self._state_samples(arrival)
        else:
            self._reads_chunks |= message_type == ACTION_CHUNK
            found = self.commands.read(arrival.topic, message_type, arrival.message, arrival.now)
        for samples in found:
            tracks = self._integrals if samples.are_positions else self._tracks
            values = samples.values
            if not samples.replaces_plan:
                values = self._with_trained_orientations(values)
            for name, column in values.items():
                if samples.replaces_plan:
                    tracks[name].replace_from(samples.start, samples.stamps, column)
                else:
                    tracks[name].add(samples.start, float(column))
                self._given_by[name].add(arrival.topic)

    def forget_before(self, stamp: int) -> None:
        for track in (*self._tracks.values(), *self._integrals.values()):
            track.forget_before(stamp - self._step)

    def complete_at(self, stamp: int, horizon: int, stretch: Stretch) -> int:
        """Return the time by which every message for the chunk at `stamp` has arrived."""
        rows_end, _ = self._clock(stretch).after(
            stamp, to_seconds(self._lead + horizon * self._step)
        )
        return rows_end + 2 * self._max_age

    def chunk(self, stamp: int, horizon: int, stretch: Stretch | None = None) -> Array:
        """Return the recorded actions from `stamp`, [horizon, columns], with NaN for none.

        They end with the stretch, and are as they would have been at full speed.
        """
        clock = self._clock(stretch := stretch or Stretch(stamp))
        # Not a sum of rounded steps, which would drift off the recording's own samples.
        offsets = (np.arange(horizon + 1) * self._robot.step).tolist()
        edges = np.array([clock.after(stamp, offset)[0] for offset in offsets], np.int64)
        due = [clock.after(stamp, offset + to_seconds(self._lead)) for offset in offsets[:-1]]
        times, rates = np.array([time for time, _ in due], np.int64), [rate for _, rate in due]
        columns = {name: track.at(times) for name, track in self._tracks.items()}
        for column in self._actions:
            if column.space not in ABSOLUTE_SPACES:
                columns[column.name] /= rates
        for name, track in self._integrals.items():
            derived = short_way(np.diff(track.at(edges)), track.turn) / self._robot.step
            columns[name] = np.where(np.isnan(columns[name]), derived, columns[name])
        rows = np.stack(list(columns.values()), axis=1)
        rows[times >= stretch.end] = np.nan
        return rows

    def last(self, name: str, stamp: int) -> tuple[int, float] | None:
        """Return the time and the value of a column's last command up to `stamp`."""
        return self._tracks[name].last(stamp)

    def holding_still(self, stamp: int, measured: Mapping[Source, float]) -> Array:
        """Return the baseline action [columns], which keeps the robot where it was observed."""
        row, last = {}, np.array([stamp + self._lead - self._step])
        for column in self._actions:
            if column.space not in ABSOLUTE_SPACES:
                row[column.name] = 0.0
            elif column.source and column.source in measured:
                row[column.name] = measured[column.source]
            else:  # not measured, so it stays at its last command
                row[column.name] = self._tracks[column.name].at(last)[0]
        return np.array(list(self._with_trained_orientations(row).values()))

    def describe_missing(self) -> str:
        """Warn of the columns that have no recorded value, or return "" if there are none."""
        if not (missing := [name for name, topics in self._given_by.items() if not topics]):
            return ""
        if not self.topics:
            return "These actions are not joint states. To score them, name a topic in --actions."
        names = self.commands.other_names
        others = f" Other names there: {listing(names)}." if names else ""
        return (
            f"Nothing on {listing(self.topics)} gives {listing(missing)}, which goes unscored."
            f"{others} Add a topic with --actions, or correct `action_names`."
        )

    def describe_mixed(self) -> str:
        """Warn of the columns that several command topics give, or return "" if there are none."""
        mixed = {name: topics for name, topics in self._given_by.items() if len(topics) > 1}
        if not mixed or self._state.topics:
            return ""
        topics = listing(sorted(set().union(*mixed.values())))
        return (
            f"{listing(mixed)} is on several topics ({topics}), whose values are mixed. Keep one "
            "in --actions, or list each one's joints under `output`."
        )

    def _clock(self, stretch: Stretch) -> PlayedClock:
        """A recorded chunk is a plan at full speed, whereas the robot plays it at its own."""
        return PlayedClock() if self._reads_chunks else stretch.clock

    def _state_samples(self, arrival: Arrival) -> list[Samples]:
        topic, message = arrival.topic, arrival.message
        self.commands.note_names(getattr(message, "name", ()))
        stamp = self._robot.timing.plausible_stamp(header_stamp(message), arrival.now)
        return [
            Samples(stamp, self._state.values_in(topic, message)),
            Samples(stamp, self._positions.values_in(topic, message), are_positions=True),
        ]

    def _with_trained_orientations(self, values: Mapping[str, float]) -> dict[str, float]:
        tools = [column for column in self._tools if column.name in values]
        trained = zip(tools, as_trained(tools, values), strict=True)
        return {**values, **{column.name: value for column, value in trained}}


def _measured_columns(actions: Sequence[Column], robot: Robot) -> list[Column]:
    """Return the actions of the parts that the state measures. One joint stands for all joints."""
    parts = {Source.named(name).part for name in robot.state_names}
    sources = [(column, column.source) for column in actions if column.source]
    has_joints = any(source.kind == JOINT and source.part in parts for _, source in sources)
    return [
        c for c, source in sources if (has_joints if source.kind == JOINT else source.part in parts)
    ]
