"""The records that describe a sensor's codec, and access to the fields that many messages have."""

import array
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vla_ros.core.chunk import Space
from vla_ros.core.units import message_ns


class MessageError(ValueError):
    """A message cannot be used. `kind` is a fixed word to count such messages by."""

    def __init__(self, detail: str, kind: str = "malformed") -> None:
        super().__init__(detail)
        self.kind = kind


class Quantity(NamedTuple):
    """What one value of a message means. Its space is UNKNOWN if no action can be such a value."""

    unit: str
    space: Space = Space.UNKNOWN


@dataclass(frozen=True)
class SensorCodec:
    """A stamped message that measures one part of the robot, for the columns `PART.QUANTITY`."""

    kind: str
    """The part's name. Further parts of this kind have names that end in `_KIND`."""
    message_type: str
    quantities: Mapping[str, Quantity]
    fill: Callable[[Any, Mapping[str, float]], None]
    """Writes some quantities into an empty message. The others are 0."""
    read: Callable[[Any, Collection[str]], Mapping[str, float]]
    """Returns at least the quantities that are asked for, or raises MessageError."""
    is_in_base_link: bool = False
    """Whether the message's frame must be `base_link`."""


def set_numbers(message: Any, field: str, values: ArrayLike, dtype: str = "d") -> None:
    """Fill an array field. rclpy is quick only with array.array, and rosbags needs NumPy's."""
    numbers = np.ascontiguousarray(values, dtype).ravel()
    is_rclpy = isinstance(getattr(message, field), array.array)
    setattr(message, field, array.array(dtype, numbers.tobytes()) if is_rclpy else numbers)


def set_time(field: Any, nanoseconds: int) -> None:
    """Fill a Time or a Duration."""
    field.sec, field.nanosec = divmod(int(nanoseconds), 10**9)


def set_header(message: Any, stamp: int, frame_id: str = "") -> None:
    set_time(message.header.stamp, stamp)
    message.header.frame_id = frame_id


def header_stamp(message: Any) -> int:
    return message_ns(message.header.stamp)


def set_vector(field: Any, values: ArrayLike) -> None:
    """Fill a Vector3 or a Point."""
    field.x, field.y, field.z = np.asarray(values, np.float64).tolist()


def vector(field: Any) -> list[float]:
    """Read a Vector3 or a Point."""
    return [field.x, field.y, field.z]


def spell(value: object) -> str:
    """Return the text of a value in a KeyValue."""
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.6g}" if isinstance(value, float) else str(value)
