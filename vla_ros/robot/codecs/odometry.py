"""nav_msgs/Odometry, whose twist is a mobile base's velocity in the base's own frame."""

from collections.abc import Collection, Mapping
from typing import Any

from vla_ros.core.chunk import Space
from vla_ros.robot.codecs.codec import Quantity, SensorCodec, set_vector, vector
from vla_ros.robot.codecs.twist import AXES

ODOMETRY = "nav_msgs/msg/Odometry"

_QUANTITIES = {
    **dict.fromkeys(AXES[:3], Quantity("m/s", Space.BASE_LINEAR_VELOCITY)),
    **dict.fromkeys(AXES[3:], Quantity("rad/s", Space.BASE_ANGULAR_VELOCITY)),
}


def _fill(message: Any, values: Mapping[str, float]) -> None:
    message.header.frame_id, message.child_frame_id = "odom", "base_link"
    message.pose.pose.orientation.w = 1.0
    speeds = [values.get(axis, 0.0) for axis in AXES]
    set_vector(message.twist.twist.linear, speeds[:3])
    set_vector(message.twist.twist.angular, speeds[3:])


def _read(message: Any, wanted: Collection[str]) -> dict[str, float]:
    twist = message.twist.twist
    return dict(zip(AXES, vector(twist.linear) + vector(twist.angular), strict=True))


SENSOR = SensorCodec("base", ODOMETRY, _QUANTITIES, _fill, _read)
