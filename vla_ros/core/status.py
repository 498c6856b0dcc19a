"""A diagnostic status without ROS."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass


class Level(enum.IntEnum):
    OK = 0
    WARN = 1
    ERROR = 2


@dataclass(frozen=True)
class Status:
    level: Level
    message: str
    values: Mapping[str, object]
