"""One observation, with what was predicted from it and what was recorded after it."""

from dataclasses import dataclass

from vla_ros.core.observation import Array


@dataclass(eq=False)
class Moment:
    stamp: int
    time: float
    """Seconds into the bag."""
    stream: int
    task: str
    frames: dict[str, list[Array]]
    """As the model saw them."""
    predicted: list[Array]
    """Per policy, [horizon, columns] in ROS's units."""
    latencies: list[float]
    still: Array
    recorded: Array
    """NaN until the recording has got that far, and where it has nothing."""
