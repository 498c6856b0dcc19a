"""Normalization: convert states and actions between the robot's units and the model's."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vla_ros.core.errors import CheckpointError, SettingsError, UnsetParameterError, listing
from vla_ros.core.observation import Array
from vla_ros.core.training_record import TrainingRecord

RANGE_MODES = {"QUANTILES": ("q01", "q99"), "QUANTILE10": ("q10", "q90"), "MIN_MAX": ("min", "max")}
OPENPI_EPSILON = 1e-6
DELTA_STATISTICS_HINT = (
    "A checkpoint that predicts deltas needs the statistics of those deltas, not a data set's "
    "own of absolute actions."
)


@dataclass(frozen=True)
class Statistics:
    """One feature's statistics by name (`mean`, `q01`, ...), and where they come from."""

    values: Mapping[str, Any]
    origin: str

    def vectors(self, *names: str) -> list[Array]:
        """Return the named statistics as float64 [width], checked to be finite and equally wide."""
        vectors = [self._vector(name) for name in names]
        if len({len(vector) for vector in vectors}) > 1:
            widths = listing(f"{name} has {len(v)}" for name, v in zip(names, vectors, strict=True))
            raise CheckpointError(f"The statistics of {self.origin} differ in width: {widths}.")
        return vectors

    def summary(self) -> dict[str, Array]:
        """Return the pairs `mean` and `std`, and `min` and `max`, that are present and valid."""
        found: dict[str, Array] = {}
        for pair in (("mean", "std"), ("min", "max")):
            with contextlib.suppress(CheckpointError):
                found.update(zip(pair, self.vectors(*pair), strict=True))
        return found

    def _vector(self, name: str) -> Array:
        if self.values.get(name) is None:
            raise CheckpointError(
                f"The statistics of {self.origin} lack `{name}` (they have: "
                f"{listing(self.values)}). Compute it, and pass the file as `stats`."
            )
        try:
            vector = np.asarray(self.values[name], np.float64)
        except (TypeError, ValueError):
            vector = np.zeros(())
        if vector.ndim != 1 or not vector.size:
            raise CheckpointError(f"`{name}` of {self.origin} must be one number per joint.")
        bad = np.flatnonzero(~np.isfinite(vector) | ((vector < 0) & (name == "std")))
        if bad.size:
            raise CheckpointError(
                f"`{name}` of {self.origin} is {vector[bad[0]]} in column {bad[0]}. Compute the "
                "statistics again, and pass them as `stats`."
            )
        return vector


@dataclass(frozen=True, eq=False)
class Normalizer:
    """The affine map (x - origin) / spread + bottom. `origin` and `spread` are [width].

    For mean and standard deviation, `bottom` is 0. For a range that maps to -1..1, `origin` is its
    lower end, `spread` half its length and `bottom` -1.
    """

    origin: Array
    spread: Array
    bottom: float = 0.0
    recorded: Mapping[str, Array] = field(default_factory=dict)
    """The `Statistics.summary` of the training data. The map does not depend on it."""

    @classmethod
    def from_statistics(
        cls, statistics: Statistics, mode: str, epsilon: float, *, always_add_epsilon: bool = False
    ) -> "Normalizer":
        """Build the map for one of LeRobot's normalization modes, such as MEAN_STD.

        LeRobot adds `epsilon` to a range only where it is empty; openpi always adds it.
        """
        if mode == "MEAN_STD":
            mean, std = (v.astype(np.float32) for v in statistics.vectors("mean", "std"))
            return cls(mean, std + np.float32(epsilon), 0.0, statistics.summary())
        if mode not in RANGE_MODES:
            known = listing(["IDENTITY", "MEAN_STD", *RANGE_MODES])
            raise CheckpointError(f"The normalization mode {mode} is unknown. Known: {known}.")
        low, high = (v.astype(np.float32) for v in statistics.vectors(*RANGE_MODES[mode]))
        if (inverted := np.flatnonzero(high < low)).size:
            raise CheckpointError(
                f"The range of {statistics.origin} runs backwards in column {inverted[0]}. "
                "Compute the statistics again, and pass them as `stats`."
            )
        span = high - low
        span = np.where(always_add_epsilon | (span == 0), span + np.float32(epsilon), span)
        return cls(low, (span / 2).astype(np.float32), -1.0, statistics.summary())

    @classmethod
    def identity(cls, width: int) -> "Normalizer":
        return cls(np.zeros(width, np.float32), np.ones(width, np.float32))

    @classmethod
    def joined(cls, parts: Sequence["Normalizer"]) -> "Normalizer":
        """Concatenate the columns of maps that have the same `bottom`."""
        shared = [name for name in parts[0].recorded if all(name in p.recorded for p in parts)]
        return cls(
            np.concatenate([part.origin for part in parts]),
            np.concatenate([part.spread for part in parts]),
            parts[0].bottom,
            {name: np.concatenate([part.recorded[name] for part in parts]) for name in shared},
        )

    @property
    def width(self) -> int:
        return len(self.origin)

    @property
    def is_identity(self) -> bool:
        return not self.bottom and not self.origin.any() and bool((self.spread == 1).all())

    @property
    def center(self) -> Array:
        """The values that normalize to 0."""
        return self.origin.astype(np.float64) - self.bottom * self.spread.astype(np.float64)

    @property
    def deviation(self) -> Array:
        """The standard deviation, for which a quarter of a range stands in."""
        return self.spread.astype(np.float64) / (2 if self.bottom else 1)

    def training_statistics(self) -> dict[str, tuple[float, ...]]:
        """Return the recorded statistics, with the map's own where there is no `mean` or `std`.

        Recorded ones are preferred because LeRobot averages its episodes' quantiles, which makes
        their range far too narrow for a joint that rests somewhere else in each episode.
        """
        own = {} if self.is_identity else {"mean": self.center, "std": self.deviation}
        recorded = {name: each for name, each in self.recorded.items() if len(each) == self.width}
        return {name: tuple(each.tolist()) for name, each in (own | recorded).items()}

    def first(self, width: int) -> "Normalizer":
        """Return the map for the first `width` columns."""
        recorded = {name: values[:width] for name, values in self.recorded.items()}
        return Normalizer(self.origin[:width], self.spread[:width], self.bottom, recorded)

    def without_padding(self, padded_width: int) -> "Normalizer":
        """Drop the last columns if they are all zero. Older openpi took statistics after padding.

        Its quantiles of such a column are not exactly zero.
        """
        used = np.flatnonzero(np.maximum(abs(self.origin), self.spread) > 2 * OPENPI_EPSILON)
        return self.first(int(used[-1]) + 1) if used.size and self.width == padded_width else self

    def normalize(self, values: Array) -> Array:
        return ((values - self.origin) / self.spread + self.bottom).astype(np.float32)

    def unnormalize(self, values: Array) -> Array:
        return ((values - self.bottom) * self.spread + self.origin).astype(np.float32)


@dataclass(frozen=True, eq=False)
class RobotScaling:
    """Converts between robot units and the model's: normalization, and delta actions."""

    state: Normalizer
    action: Normalizer
    delta_mask: tuple[bool, ...]
    as_trained: bool = False
    """Whether training itself saved these statistics with this mask, so that they must fit."""

    def __post_init__(self) -> None:
        if len(self.delta_mask) != self.action.width:
            raise SettingsError(
                f"`delta_mask` has {len(self.delta_mask)} entries, but the actions have "
                f"{self.action.width} columns. Give one per column."
            )
        if any(self.delta_mask[self.state.width :]):
            raise SettingsError(
                f"The state has {self.state.width} values, too few to add to {self.action.width} "
                "delta columns. Mark the columns beyond it as false in `delta_mask`."
            )
        if not self.as_trained and (columns := self._columns_centered_on_the_state()):
            raise CheckpointError(
                f"The action statistics are of absolute positions: columns {listing(columns)} "
                "center where the state does. The state is added to them, which would double the "
                f"pose. {DELTA_STATISTICS_HINT} Pass those as `stats`, or correct `delta_mask`."
            )

    def training_record(self) -> TrainingRecord:
        """Return what the statistics say about the training data, in the robot's units."""
        return TrainingRecord(self.state.training_statistics(), self.action.training_statistics())

    def normalize_state(self, state: Array) -> Array:
        return self.state.first(len(state)).normalize(state)

    def to_robot(self, normalized: Array, state: Array) -> Array:
        """Convert the model's [rows, padded width] to absolute actions [rows, action width]."""
        return self.action.unnormalize(normalized[:, : self.action.width]) + self._delta_base(state)

    def to_model(self, actions: Array, state: Array) -> Array:
        """Convert absolute actions [rows, action width] to normalized ones, without padding."""
        return self.action.normalize(actions - self._delta_base(state))

    def _columns_centered_on_the_state(self) -> list[int]:
        """Return the delta columns whose statistics look like those of absolute positions.

        Deltas center near zero, so only a joint whose mean is away from zero is evidence.
        """
        deltas = np.flatnonzero(self.delta_mask)
        state, action = self.state.center[deltas], self.action.center[deltas]
        off_zero = abs(state) > self.state.deviation[deltas] / 2
        tracking = deltas[off_zero & (abs(action - state) < abs(state) / 4)]
        conclusive = len(tracking) >= min(2, len(deltas)) and 2 * len(tracking) > off_zero.sum()
        return tracking.tolist() if conclusive else []

    def _delta_base(self, state: Array) -> Array:
        """Return what every row of deltas is relative to: the state, not the previous row."""
        base = np.zeros(self.action.width, np.float32)
        shared = min(len(base), len(state))
        base[:shared] = state[:shared]
        return np.where(self.delta_mask, base, np.float32(0))


def choose_entry(entries: Mapping[str, Any], key: str, origin: object) -> str:
    """Return the name of the robot or data set whose statistics `stats_key` selects."""
    if not entries:
        raise CheckpointError(f"{origin} holds no statistics. Pass the training data's as `stats`.")
    if not key and len(entries) == 1:
        return next(iter(entries))
    alike = [name for name in entries if name.lower() == key.lower()]
    if len(alike) == 1:
        return alike[0]
    if key not in entries:
        fix = f"Set `stats_key` to one of: {listing(entries)}."
        if key:
            raise SettingsError(f"{origin} has no statistics named '{key}'. {fix}")
        example: dict[str, object] = {"stats_key": next(iter(entries))}
        raise UnsetParameterError(f"{origin} has several sets of statistics. {fix}", example)
    return key
