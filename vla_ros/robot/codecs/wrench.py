"""geometry_msgs/WrenchStamped, from a force and torque sensor, in the frame that it states."""

from collections.abc import Collection, Mapping
from typing import Any

from vla_ros.robot.codecs.codec import Quantity, SensorCodec, set_vector, vector

_QUANTITIES = {
    **dict.fromkeys(("fx", "fy", "fz"), Quantity("N")),
    **dict.fromkeys(("tx", "ty", "tz"), Quantity("N m")),
}


def _fill(message: Any, values: Mapping[str, float]) -> None:
    six = [values.get(name, 0.0) for name in _QUANTITIES]
    set_vector(message.wrench.force, six[:3])
    set_vector(message.wrench.torque, six[3:])


def _read(message: Any, wanted: Collection[str]) -> dict[str, float]:
    six = vector(message.wrench.force) + vector(message.wrench.torque)
    return dict(zip(_QUANTITIES, six, strict=True))


SENSOR = SensorCodec("wrench", "geometry_msgs/msg/WrenchStamped", _QUANTITIES, _fill, _read)
