"""geometry_msgs/Twist and TwistStamped, the commands of a mobile base and of MoveIt Servo."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vla_ros.core.observation import Array
from vla_ros.robot.codecs.codec import header_stamp, set_header, set_vector, vector

TWISTS = ("geometry_msgs/msg/Twist", "geometry_msgs/msg/TwistStamped")
AXES = ("vx", "vy", "vz", "wx", "wy", "wz")
"""The names of a twist's six values."""


@dataclass(frozen=True, eq=False)
class TwistCommand:
    """`linear` (m/s) and `angular` (rad/s) are [3]. A plain Twist has no stamp and no frame."""

    stamp: int
    frame_id: str
    linear: Array
    angular: Array

    def fill(self, message: Any) -> None:
        if hasattr(message, "header"):
            set_header(message, self.stamp, self.frame_id)
            message = message.twist
        set_vector(message.linear, self.linear)
        set_vector(message.angular, self.angular)

    @classmethod
    def read(cls, message: Any) -> "TwistCommand":
        stamp, frame_id = 0, ""
        if hasattr(message, "header"):
            stamp, frame_id, message = header_stamp(message), message.header.frame_id, message.twist
        linear, angular = np.array([vector(message.linear), vector(message.angular)])
        return cls(stamp, frame_id, linear, angular)
