"""Compare the range and spread of each state column with those of the training data."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from vla_ros.checks.mismatches import judge
from vla_ros.checks.spread import Spread
from vla_ros.checks.state_range import FAR, UNUSUAL, StateRange
from vla_ros.core.chunk import Space
from vla_ros.core.errors import listing
from vla_ros.core.finding import Finding
from vla_ros.core.observation import Array
from vla_ros.core.status import Level
from vla_ros.recordings.stream import Arrival, resolve_topic
from vla_ros.robot.columns import JOINT, Column, policy_state
from vla_ros.robot.robot import Robot
from vla_ros.robot.sensors import Sensors

_FROZEN = 0.05  # of the training data's standard deviation
_FITS = 0.25  # of `StateRange.excess`
_USUAL_FACTORS = (180 / math.pi, 1000.0, 100.0, 2.0)  # degrees, millimetres, percent, two fingers


@dataclass(frozen=True)
class JointComparison:
    """One joint's observed and training range, in the policy's units."""

    name: str
    low: float
    high: float
    trained_low: float
    trained_high: float
    furthest: float
    """The largest distance from the training mean, in standard deviations."""
    spread_ratio: float
    """The observed standard deviation, divided by that of the training data."""


class StateSurvey:
    """The statistics of each state column as the policy would get it, in the policy's units."""

    def __init__(self, robot: Robot, columns: Sequence[Column]) -> None:
        self.columns, self._sensors = columns, Sensors(robot, columns, resolve_topic)
        self.topics = list(self._sensors.topics)
        self.spreads = [Spread() for _ in columns]
        self.joint_names = {name for column in columns for name in robot.ros_names(column.name)}

    def add(self, arrival: Arrival) -> None:
        if values := self._sensors.values_in(arrival.topic, arrival.message):
            for spread, value in zip(self.spreads, policy_state(self.columns, values), strict=True):
                spread.add(float(value))

    def missing_joints(self) -> list[str]:
        pairs = zip(self.columns, self.spreads, strict=True)
        return [
            c.name for c, seen in pairs if not seen.count and c.source and c.source.kind == JOINT
        ]


class StateComparison:
    """Compares a survey with training. `rows` has each column that was seen, by its index."""

    def __init__(self, state: StateSurvey, trained: StateRange) -> None:
        self._trained, self._columns, self.rows = trained, state.columns, {}
        for index, seen in enumerate(state.spreads):
            if seen.count:
                mean, deviation = trained.mean[index], trained.deviation[index]
                self.rows[index] = JointComparison(
                    state.columns[index].name,
                    seen.low,
                    seen.high,
                    float(trained.low[index]),
                    float(trained.high[index]),
                    furthest=float(max(seen.high - mean, mean - seen.low) / deviation),
                    spread_ratio=float(seen.deviation / deviation),
                )
        trained.note(np.array([max(-s.low, s.high) if s.count else 0.0 for s in state.spreads]))

    def findings(self, ignored: Collection[str]) -> list[Finding]:
        if units := self._trained.unit_mismatch():
            # All else would follow from this.
            return [judge(replace(units, subject="units"), ignored)]
        found = [*self._out_of_range(ignored), *self._never_moved(), *self._too_still()]
        return found or [Finding.ok("state", "Its range and spread fit the training data.")]

    def _ends(self, index: int) -> Array:
        return np.array([self.rows[index].low, self.rows[index].high])

    def _out_of_range(self, ignored: Collection[str]) -> Iterator[Finding]:
        for index, row in self.rows.items():
            if (excess := self._trained.excess(index, self._ends(index))) <= UNUSUAL:
                continue
            causes = " or ".join(self._causes(index))
            text = (
                f"It runs from {row.low:.3g} to {row.high:.3g}, but from {row.trained_low:.3g} to "
                f"{row.trained_high:.3g} in training. "
                + (f"It would fit {causes}. " if causes else "")
                + "Check the pose, the order of `joints`, and its `scale` and `offset`."
            )
            level = Level.ERROR if excess > FAR else Level.WARN
            yield judge(Finding(row.name, "state", text, level), ignored)

    def _causes(self, index: int) -> Iterator[str]:
        """Yield the usual mistakes that would explain why a column is out of range."""
        column, ends, trained = self._columns[index], self._ends(index), self._trained

        def fits(place: int, values: Array) -> bool:
            return trained.excess(place, values) <= _FITS

        for other, row in self.rows.items():
            theirs = self._ends(other)
            if not fits(other, theirs) and fits(other, ends) and fits(index, theirs):
                yield f"in the place of {row.name}"
        turn, bare = math.tau * column.scale, ends - column.offset
        turns = round((trained.mean[index] - ends.mean()) / turn)
        if column.unit == "rad" and turns and fits(index, ends + turns * turn):
            yield f"with {turns:+d} whole turns (`offset`, or `type: continuous`)"
        if fits(index, column.offset - bare):
            yield "with the opposite sign"
        # Any range fits once it has been shrunk to a point, so the sizes must be alike too.
        size = max(abs(trained.low[index]), abs(trained.high[index]))
        for factor in (*_USUAL_FACTORS, *(1 / each for each in _USUAL_FACTORS)):
            scaled = column.offset + factor * bare
            if fits(index, scaled) and abs(scaled).max() > size / 3:
                yield f"if multiplied by {factor:.3g}"
                break

    def _never_moved(self) -> Iterator[Finding]:
        trained = self._trained
        still = {index: row for index, row in self.rows.items() if trained.is_still[index]}
        if moved := [row for i, row in still.items() if trained.excess(i, self._ends(i)) > 1e-3]:
            names = listing(f"{row.name} (at {row.trained_low:.4g})" for row in moved)
            message = (
                f"Never moved in training, and has another value now: {names}. Normalization "
                "magnifies even one encoder tick, so pass `stats` with a wider spread for it."
            )
            yield Finding.warning("state", message)
        elif still:
            names = listing(row.name for row in still.values())
            yield Finding.ok("state", f"Never moved in training, and has not now: {names}.")

    def _too_still(self) -> Iterator[Finding]:
        moving = {i: row for i, row in self.rows.items() if not self._trained.is_still[i]}
        arm = [row for i, row in moving.items() if self._columns[i].space != Space.GRIPPER]
        if arm and (largest := max(row.spread_ratio for row in arm)) < _FROZEN:
            yield Finding.warning(
                "spread",
                f"No joint varies by more than {largest:.1%} of what it did in training. If the "
                "arm moved, check `units`. If it did not, move it and check again.",
            )
        elif frozen := [row.name for index, row in moving.items() if self._seems_shrunk(index)]:
            yield Finding.warning(
                "spread",
                f"Under {_FROZEN:.0%} of the spread in training: {listing(frozen)}. For any that "
                "moved, check `joint.NAME.scale`: a gripper in metres is the usual case.",
            )

    def _seems_shrunk(self, index: int) -> bool:
        """Too small a scale shrinks a joint's values too. One that is only idle keeps its size."""
        row, offset = self.rows[index], self._columns[index].offset
        size = max(abs(row.trained_low - offset), abs(row.trained_high - offset))
        return row.spread_ratio < _FROZEN and abs(self._ends(index) - offset).max() < size / 5
