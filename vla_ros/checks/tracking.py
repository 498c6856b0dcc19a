"""How closely a robot has repeated a demonstration, and how far it lagged behind its commands."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from vla_ros.checks.demonstration import Demonstration
from vla_ros.core.chunk import Space
from vla_ros.core.observation import Array
from vla_ros.core.units import to_seconds
from vla_ros.robot.columns import Column

_LAGS = np.arange(-200, 1001, 2) / 1000  # s that are tried
_LEAST_MOTION = 0.005  # rad or m of standard deviation, below which no lag can be told
_FOLLOWED = (Space.JOINT_POSITION, Space.JOINT_VELOCITY, Space.TOOL_POSITION)


class Tracking:
    """Collects the executor's rows and the measured states. Stamps are ROS times in ns."""

    def __init__(self, demonstration: Demonstration) -> None:
        self._demonstration, self._robot = demonstration, demonstration.robot
        self._rows: dict[float, float] = {}
        self._measured: dict[str, dict[float, float]] = defaultdict(dict)

    def note_row(self, stamp: int, row: float) -> None:
        """Note the fractional row of the episode that was being commanded."""
        if 0 <= row <= len(self._demonstration.states) - 1:
            self._rows[to_seconds(stamp)] = row

    def note_state(self, stamp: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            if math.isfinite(value):
                self._measured[name][to_seconds(stamp)] = value

    def summary(self) -> dict[str, Any]:
        """Return each measured column's error in ROS units, and both lags (s), or None for them.

        A state is compared with the one that was recorded at the row that was then being played.
        """
        robot, recorded = self._robot, self._demonstration.states
        indices = np.arange(len(recorded))
        trained = dict(zip((column.name for column in robot.state), recorded.T, strict=True))
        training_lag = self._lag(indices * robot.step, indices, trained)
        errors, lag = {}, None
        if len(self._rows) > 1:
            times, rows = np.array(sorted(self._rows.items())).T
            columns = [column for column in robot.state if self._measured[column.name]]
            measured = {column.name: self._measured_at(times, column) for column in columns}
            wanted: dict[str, Any] = {
                c.name: np.interp(rows, indices, _unwrapped(c, trained[c.name])) for c in columns
            }
            lag = self._lag(times, rows, measured)
            errors = {c.name: _error(c, columns, measured, wanted) for c in columns}
        errors = {name: error for name, error in errors.items() if error}
        return {"state_error": errors, "lag_s": lag, "training_lag_s": training_lag}

    def _measured_at(self, times: Array, column: Column) -> Array:
        stamps, values = np.array(sorted(self._measured[column.name].items())).T
        return np.interp(times, stamps, _unwrapped(column, values), math.nan, math.nan)

    def _lag(self, times: Array, rows: Array, states: Mapping[str, Array]) -> float | None:
        """Return the delay with which the actions fit these states best, but for fixed offsets."""
        actions, robot = self._demonstration.chunk.actions, self._robot
        by_source = {c.source: states[c.name] for c in robot.state if c.name in states}
        delayed = np.interp(times - _LAGS[:, None], times, rows)
        costs = []
        for column, values in zip(robot.actions, actions.T, strict=True):
            if column.space in _FOLLOWED and column.source in by_source:
                known = np.isfinite(state := by_source[column.source])
                if known.any() and min(state[known].std(), values.std()) > _LEAST_MOTION:
                    commands = np.interp(delayed[:, known], np.arange(len(values)), values)
                    costs.append((commands - state[known]).var(axis=1))
        return float(_LAGS[np.sum(costs, axis=0).argmin()]) if costs else None


def _unwrapped(column: Column, values: Array) -> Array:
    return np.unwrap(values) if column.periodic else values


def _error(
    column: Column,
    columns: list[Column],
    measured: Mapping[str, Array],
    wanted: Mapping[str, Array],
) -> dict[str, Any]:
    """Return the mean and the largest distance, or nothing if the column was never known."""
    values = measured[column.name]
    if column.source and column.space == Space.TOOL_QUATERNION:  # whose negative is the same
        part = column.source.part
        parts = [c.name for c in columns if c.space == column.space and c.name.startswith(part)]
        values = np.where(sum(measured[n] * wanted[n] for n in parts) < 0, -values, values)
    gaps = values - wanted[column.name]
    if column.periodic:
        gaps = np.remainder(gaps + math.pi, math.tau) - math.pi
    if not (gaps := np.abs(gaps[np.isfinite(gaps)])).size:
        return {}
    return {"mean": float(gaps.mean()), "max": float(gaps.max()), "unit": column.unit}
