"""trajectory_msgs/JointTrajectory, the command of joint_trajectory_controller."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vla_ros.core.observation import Array
from vla_ros.core.units import message_ns
from vla_ros.robot.codecs.codec import MessageError, header_stamp, set_header, set_numbers, set_time

JOINT_TRAJECTORY = "trajectory_msgs/msg/JointTrajectory"


def _rclpy_point() -> Any:
    from trajectory_msgs.msg import JointTrajectoryPoint

    return JointTrajectoryPoint()


@dataclass(frozen=True, eq=False)
class TrajectoryCommand:
    """Waypoint i is due at `stamp` + `times[i]`. A stamp of 0 means on receipt.

    `positions` and `velocities` are [waypoints, joints], or [waypoints, 0] if they are not given.
    """

    names: tuple[str, ...]
    stamp: int
    times: Sequence[int]
    positions: Array
    velocities: Array

    def fill(self, message: Any, new_point: Callable[[], Any] = _rclpy_point) -> None:
        set_header(message, self.stamp)
        message.joint_names = list(self.names)
        for index, time in enumerate(self.times):
            message.points.append(point := new_point())
            set_time(point.time_from_start, time)
            set_numbers(point, "positions", self.positions[index])
            set_numbers(point, "velocities", self.velocities[index])

    @classmethod
    def read(cls, message: Any) -> "TrajectoryCommand":
        names = tuple(message.joint_names)
        times = [message_ns(point.time_from_start) for point in message.points]
        if not times or any(later <= earlier for earlier, later in itertools.pairwise(times)):
            raise MessageError("its times do not increase, so a controller rejects it.")

        def table(field: str) -> Array:
            rows = [getattr(point, field) for point in message.points]
            is_given = all(len(row) == len(names) for row in rows)
            return np.array(rows, np.float64) if is_given else np.zeros((len(rows), 0))

        return cls(names, header_stamp(message), times, table("positions"), table("velocities"))
