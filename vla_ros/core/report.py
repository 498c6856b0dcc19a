"""An ExecutorState without ROS."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

GOAL = "goal"
"""The key in a chunk's `extras` that names the goal whose task it was made for."""
TAKEN_OVER = "taken_over"
"""The key in the `extras` of ExecutorState that is true while a person moves the robot."""
FINGERPRINT = "fingerprint"
"""The key in a chunk's `extras` that names the model which made it."""
SLOWED, SLOWED_BY = "slowed_s", "slowed_by"
"""These keys there hold the time that limits have cost a task, and a sentence on the cause."""
RATE, SCALING = "playback_rate", "controller_scaling"
"""These keys there hold the report's `rate` and `scaling`."""
DRY_RUN = "This is a dry run, so nothing is sent to the robot."
NO_POLICY_NODE = "The executor has not found the policy node."
"""The reason for rejecting a task begins with this while that node is absent or undiscovered."""


class Mode(enum.IntEnum):
    """The executor's mode. The numbers are those of the message."""

    DISABLED = 0
    WAITING = 1
    PLAYING = 2
    FAULT = 3


@dataclass(frozen=True)
class ExecutorReport:
    """The executor's state, with the fields of msg/ExecutorState.msg."""

    stamp: int
    mode: Mode
    reason: str = ""
    stream_id: int = 0
    sequence: int = 0
    row: float = 0.0
    received: tuple[int, int] = (0, 0)
    """The stream and sequence of the last chunk that came, whether or not it was played."""
    moving: bool = False
    speed_scale: float = 1.0
    dry_run: bool = False
    command: Mapping[str, float] = field(default_factory=dict)
    extras: Mapping[str, object] = field(default_factory=dict)
    rate: float | None = None
    """How fast the rows are played, where 1 is the chunk's own speed. None means `speed_scale`."""
    scaling: float = 1.0
    """The factor of `rate` that comes from a controller's speed scaling or a lagging arm."""
