"""A data set's episode in the robot's own columns and ROS units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vla_ros.checks.dataset_fit import DatasetFit
from vla_ros.core.chunk import Chunk, Space
from vla_ros.core.errors import BagError, SettingsError
from vla_ros.core.observation import Array
from vla_ros.core.replay import recorded_chunk
from vla_ros.core.units import to_ns
from vla_ros.recordings.opening import open_dataset
from vla_ros.robot.columns import Column
from vla_ros.robot.robot import Robot


@dataclass(frozen=True, eq=False)
class Demonstration:
    """`states` is [rows, `robot.state`], and `chunk` has all rows of `robot.actions`."""

    robot: Robot
    states: Array
    chunk: Chunk
    warnings: Sequence[str] = ()

    @classmethod
    def read(cls, path: str, index: int, given: Robot) -> "Demonstration":
        """Read an episode for a robot that is to play it. It needs none of the videos."""
        with open_dataset(path) as dataset:
            if index not in dataset.episodes:
                known = f"{min(dataset.episodes)} to {max(dataset.episodes)}"
                raise BagError(f"{dataset.path} has no episode {index}. It has {known}.")
            fit = DatasetFit(dataset.meta, replace(given, camera_names=()))
            episode, robot = dataset.episode(index), fit.robot
        if not given.units and any(each.follows_units for each in (*robot.state, *robot.actions)):
            raise SettingsError("Set `units` to the data set's: radians or degrees.")
        if not (len(episode) and fit.action_columns and np.isfinite(episode.actions).all()):
            raise BagError(f"Episode {index} has missing actions. Choose another --episode.")
        states = in_ros_units(robot.state, episode.states[:, fit.state_columns])
        chunk = demonstrated_chunk(robot, robot.actions, episode.actions[:, fit.action_columns])
        return cls(robot, states, chunk, fit.warnings)

    @property
    def first_pose(self) -> dict[str, float]:
        """The first position of each of the arm's joints."""
        return {
            column.source.part: float(value)
            for column, value in zip(self.robot.state, self.states[0], strict=True)
            if column.source and column.space == Space.JOINT_POSITION and np.isfinite(value)
        }


def demonstrated_chunk(robot: Robot, columns: Sequence[Column], actions: Array) -> Chunk:
    """Make a chunk of a data set's actions [rows, columns], which are in its own units."""
    names, spaces = tuple(c.name for c in columns), tuple(c.space for c in columns)
    rows = in_ros_units(columns, actions).astype(np.float32)
    return recorded_chunk(rows, names, spaces, to_ns(robot.step), robot.action_frame)


def in_ros_units(columns: Sequence[Column], rows: Array) -> Array:
    """Convert [rows, columns]. A continuous joint goes the short way from row to row."""
    converted = rows.astype(np.float64)
    for values, column in zip(converted.T, columns, strict=True):
        values[:] = column.to_ros(values)
        if column.periodic and column.space == Space.JOINT_POSITION:
            values[:] = np.unwrap(values)
    return converted
