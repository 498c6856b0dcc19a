"""Compare measured states with the training data. The node and `check` both do."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from vla_ros.checks.training import Distribution, Training
from vla_ros.core.chunk import Space
from vla_ros.core.errors import listing
from vla_ros.core.finding import Finding
from vla_ros.core.observation import Array
from vla_ros.core.status import Level
from vla_ros.robot.columns import Column

UNUSUAL, FAR = 1.0, 4.0
"""The values of `StateRange.excess` at which a state is unusual, and far from training."""

_DEGREES = 180 / math.pi
# The deviation of a sensor at rest, in ROS units. A few ticks of a hobby servo are 0.005 rad.
_ANGLE_NOISE, _OTHER_NOISE = 0.005, 0.0005


class StateRange:
    """The range of each state column in training. Arrays are [width], in the policy's units."""

    def __init__(self, columns: Sequence[Column], known: Distribution, in_percent: bool) -> None:
        self.columns, self._in_percent, width = columns, in_percent, len(columns)
        self.mean, self.low, self.high = known.mean[:width], known.low[:width], known.high[:width]
        noise = np.array(
            [abs(c.scale) * (_ANGLE_NOISE if "rad" in c.unit else _OTHER_NOISE) for c in columns]
        )
        self.is_still = known.deviation[:width] < noise / 10
        """Whether the column never moved in training."""
        self.deviation = np.maximum(known.deviation[:width], noise)
        # Without recorded extremes, the data's tails lie some way beyond `low` and `high`.
        self._unit = self.deviation * (1 if known.has_extremes else 2)
        self._angles = [
            index
            for index, column in enumerate(columns)
            if column.unit == "rad" and column.space != Space.GRIPPER
        ]
        self._reach = 0.0

    @classmethod
    def of(cls, columns: Sequence[Column], training: Training) -> "StateRange | None":
        if not training.state or not 0 < len(columns) <= len(training.state.mean):
            return None
        return cls(columns, training.state, training.in_percent)

    def excess(self, index: int, values: Array | float) -> float:
        """Measure how far values lie outside a column's training range, in its deviations."""
        beyond = np.maximum(self.low[index] - values, values - self.high[index])
        return float(max(np.max(beyond), 0.0) / self._unit[index])

    def note(self, state: Array) -> None:
        """Take note of a state, for `unit_mismatch`. Its unknown values are NaN."""
        self._reach = float(np.nanmax([self._reach, *abs(state[self._angles])]))

    def compare(self, state: Array) -> Iterator[Finding]:
        """Yield what is wrong with the newest state."""
        self.note(state)
        if mismatch := self.unit_mismatch():
            yield mismatch  # all else would follow from this
        elif far := [c.name for i, c in enumerate(self.columns) if self.excess(i, state[i]) > FAR]:
            text = (
                f"The state of {listing(far)} is far outside the training data. Move the robot to "
                "a pose of training, or find the cause with `vla-ros check`."
            )
            yield Finding("", "state", text, Level.WARN)

    def unit_mismatch(self) -> Finding | None:
        """The range alone misses radians fed to statistics in degrees: they only look constant."""
        if not self._angles:
            return None
        scales = {self.columns[index].scale for index in self._angles}
        reaches = np.maximum(abs(self.low), abs(self.high))[self._angles]
        is_large = np.median(reaches) > math.tau
        trained = f"The training data's joints reach {reaches.max():.3g}"
        # A driver that publishes degrees itself needs no conversion, which its values show.
        if is_large and scales == {1.0} and self._reach <= math.tau:
            text = (
                f"{trained}, so radians are going to a policy trained on degrees or percent. Set "
                "`units: degrees`, or for percent each `joint.NAME.scale`."
            )
        elif not is_large and scales == {_DEGREES} and self._reach > math.tau:
            text = (
                f"{trained}, so degrees are going to a policy trained on radians. Set "
                "`units: radians`."
            )
        elif self._in_percent and scales == {_DEGREES}:
            text = (
                "The training data stops at exactly 100, so it is in percent of each joint's "
                "range, and not in degrees. `vla-ros init --calibration` drafts the scales."
            )
        else:
            return None
        return Finding("", "units", text)
