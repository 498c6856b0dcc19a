"""One module per message type, with its encoding (`fill`) and its decoding (`read`) side by side.

Messages are used only through their fields, so those of rclpy and those of a bag both work. Values
are in ROS units, and times in nanoseconds.
"""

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

_COMMANDS = (
    joint_state.COMMAND,
    trajectory.COMMAND,
    array.COMMAND,
    twist.COMMAND,
    pose.COMMAND,
    action_chunk.COMMAND,
    executor_state.COMMAND,
)


def command_readers() -> dict[str, Callable[[Any], object]]:
    """Return the decoder of each type of command, with those in the group `vla_ros.codecs`."""
    codecs = (*registered("vla_ros.codecs").values(), *_COMMANDS)
    return {message_type: codec.read for codec in codecs for message_type in codec.message_types}
