"""Conversions for time and memory."""

GIB = 2**30


def to_ns(seconds: float) -> int:
    return round(seconds * 1e9)


def to_seconds(nanoseconds: int) -> float:
    return nanoseconds / 1e9
