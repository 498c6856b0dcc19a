"""One module per message type, with its encoding (`fill`) and its decoding (`read`) side by side.

Messages are used only through their fields, so those of rclpy and those of a bag both work. Values
are in ROS units, and times in nanoseconds.
"""

from collections import ChainMap
from collections.abc import Callable
from typing import Any

from vla_ros.core.plugins import registered
from vla_ros.robot.codecs import (
    action_chunk,
    array,
    executor_state,
    joint_state,
    odometry,
    pose,
    trajectory,
    twist,
    wrench,
)

SENSORS = {codec.kind: codec for codec in (pose.SENSOR, odometry.SENSOR, wrench.SENSOR)}
"""The sources of state other than joints, by the kind of part that they measure."""

_COMMANDS: dict[str, Callable[[Any], object]] = {
    joint_state.JOINT_STATE: joint_state.JointValues.read,
    trajectory.JOINT_TRAJECTORY: trajectory.TrajectoryCommand.read,
    array.FLOAT_ARRAY: array.ArrayCommand.read,
    **dict.fromkeys(twist.TWISTS, twist.TwistCommand.read),
    pose.POSE: pose.PoseCommand.read,
    action_chunk.ACTION_CHUNK: action_chunk.read_chunk,
    executor_state.EXECUTOR_STATE: executor_state.ExecutorCommands.read,
}


def command_readers() -> dict[str, Callable[[Any], object]]:
    """Return each command type's decoder. An entry point in `vla_ros.codecs` is such a dict too.

    A decoder returns one of this package's records, such as `ArrayCommand`, or raises MessageError.
    """
    return dict(ChainMap(_COMMANDS, *registered("vla_ros.codecs").values()))
