"""Conversions for time and memory."""

from typing import Any

GIB = 2**30


def to_ns(seconds: float) -> int:
    return round(seconds * 1e9)


def to_seconds(nanoseconds: int) -> float:
    return nanoseconds / 1e9


def message_ns(time: Any) -> int:
    """Return the nanoseconds of a ROS Time or Duration message."""
    return time.sec * 10**9 + time.nanosec
