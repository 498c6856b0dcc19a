"""sensor_msgs/JointState, which holds measurements or, for some drivers, commands."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vla_ros.robot.codecs.codec import header_stamp, set_header, set_numbers

JOINT_STATE = "sensor_msgs/msg/JointState"

UNITS = {"position": ("rad", "m"), "velocity": ("rad/s", "m/s"), "effort": ("N m", "N")}
"""Each field's unit for a joint that turns, and for one that slides."""


@dataclass(frozen=True, eq=False)
class JointValues:
    """`fields` has those of position, velocity and effort that are given, each as [joints]."""

    stamp: int
    names: Sequence[str]
    fields: Mapping[str, Any]

    def fill(self, message: Any) -> None:
        set_header(message, self.stamp)
        message.name = list(self.names)
        for field, values in self.fields.items():
            set_numbers(message, field, values)

    @classmethod
    def read(cls, message: Any) -> "JointValues":
        """A faulty driver may give a field another length than `names`."""
        fields = {field: values for field in UNITS if len(values := getattr(message, field))}
        return cls(header_stamp(message), message.name, fields)
