"""What a report of closed-loop results is made from, on a robot or in a simulator."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Attempt:
    """One trial on a robot, or one episode in a simulator."""

    success: bool | None
    """None if it does not count. `note` then says why."""
    seconds: float
    reward: float | None = None
    seed: int | None = None
    """Attempts with the same seed and task began in the same scene, and are compared in pairs."""
    latency: float | None = None
    """The delay that the policy was charged (s). Each one gets a success rate of its own."""
    bag: str = ""
    """The recording's path, relative to the report."""
    task: str = ""
    note: str = ""


@dataclass(frozen=True)
class Condition:
    """Something whose success is measured, such as a checkpoint, a setting or a baseline."""

    name: str
    attempts: Sequence[Attempt]


@dataclass(frozen=True)
class Film:
    """An animated GIF, a picture or a video that browsers play. The page embeds it."""

    caption: str
    path: Path
