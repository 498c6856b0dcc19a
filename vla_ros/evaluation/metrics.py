"""Error and latency metrics as running sums: constant in memory, and quick to merge."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from vla_ros.core.observation import Array

Json = dict[str, Any]

_BIN_RATIO = 1.01
_PERCENTILES = (50, 90, 95, 99)


class Differences:
    """Statistics of absolute differences, [steps, columns]. NaN is skipped."""

    def __init__(self, steps: int, columns: int) -> None:
        self._count, self._sum, self._squares, self._largest = np.zeros((4, steps, columns))

    def add(self, differences: Array) -> None:
        known = np.isfinite(differences)
        size = np.where(known, np.abs(differences), 0.0)
        self._add(known, size, size**2, size)

    def merge(self, state: Any) -> None:
        self._add(*np.array(state))

    def state(self) -> Any:
        return np.stack([self._count, self._sum, self._squares, self._largest]).tolist()

    def sums(self) -> tuple[float, float]:
        """Return the number of values, and their sum."""
        return float(self._count.sum()), float(self._sum.sum())

    def total(self) -> Json:
        return self._over(np.s_[:, :])

    def summary(self, names: Sequence[str]) -> Json:
        return {
            **self.total(),
            "by_joint": {name: self._over(np.s_[:, column]) for column, name in enumerate(names)},
            "by_step": [self._over(np.s_[step, :])["mae"] for step in range(len(self._count))],
        }

    def _add(self, count: Array, total: Array, squares: Array, largest: Array) -> None:
        self._count += count
        self._sum += total
        self._squares += squares
        self._largest = np.maximum(self._largest, largest)

    def _over(self, cells: Any) -> Json:
        if not (count := int(self._count[cells].sum())):
            return {"count": 0, "mae": None, "rmse": None, "max": None}
        return {
            "count": count,
            "mae": float(self._sum[cells].sum() / count),
            "rmse": math.sqrt(self._squares[cells].sum() / count),
            "max": float(self._largest[cells].max()),
        }


class Latencies:
    """A histogram of seconds with bins 1% wide, so a percentile is at most 1% too high."""

    def __init__(self) -> None:
        self._bins: Counter[int] = Counter()
        self._largest = 0.0

    def add(self, seconds: float) -> None:
        self._bins[math.ceil(math.log(max(seconds, 1e-9), _BIN_RATIO))] += 1
        self._largest = max(self._largest, seconds)

    def merge(self, state: Any) -> None:
        self._bins.update(dict(state["bins"]))
        self._largest = max(self._largest, state["largest"])

    def state(self) -> Any:
        return {"bins": sorted(self._bins.items()), "largest": self._largest}

    def percentile(self, percent: float) -> float | None:
        """Return the nearest-rank percentile in seconds, or None without samples."""
        rank = math.ceil(percent * self._bins.total() / 100)
        for index, count in sorted(self._bins.items()):
            if (rank := rank - count) <= 0:
                return min(_BIN_RATIO**index, self._largest)
        return None

    def summary(self) -> Json:
        percentiles = {f"p{percent}": self.percentile(percent) for percent in _PERCENTILES}
        return {**percentiles, "max": self.percentile(100)}


def short_way(differences: Array, turns: Array | float) -> Array:
    """Wrap differences [..., columns] to half a turn, in each column whose `turns` is not 0."""
    return differences - turns * np.round(differences / np.where(turns, turns, np.inf))


def seam_jump(
    earlier: Array, later: Array, steps_between: float, turns: Array | float = 0
) -> Array:
    """Return the later chunk's first row minus the earlier one's action at that time, [columns].

    Both chunks are [horizon, columns]. The result is NaN if the earlier one had already ended.
    """
    if steps_between > len(earlier) + 0.5:
        return np.full(later.shape[1], np.nan)
    row = min(int(steps_between), len(earlier) - 1)
    change = short_way(earlier[min(row + 1, len(earlier) - 1)] - earlier[row], turns)
    return short_way(later[0] - earlier[row] - (steps_between - row) * change, turns)


class Scores:
    """Every metric of any number of policies, on one recording or on many."""

    def __init__(self, names: Sequence[str], horizon: int, policies: int) -> None:
        self._names, width = names, len(names)
        self.hold_still = Differences(horizon, width)
        self.errors = [Differences(horizon, width) for _ in range(policies)]
        self.differences = [Differences(horizon, width) for _ in range(policies - 1)]
        """How each further policy's actions differ from the first's."""
        self.seams = [Differences(1, width) for _ in range(policies)]
        self.latencies = [Latencies() for _ in range(policies)]

    def add_chunk(
        self, predicted: Sequence[Array], recorded: Array, still: Array, turns: Array | float = 0
    ) -> None:
        """Score each policy's [horizon, columns], and the baseline row `still` [columns]."""
        # Policy and baseline are scored on the same cells, or their ratio would mean nothing.
        recorded = np.where(np.isfinite(still), recorded, np.nan)
        self.hold_still.add(short_way(still - recorded, turns))
        for errors, actions in zip(self.errors, predicted, strict=True):
            errors.add(short_way(actions - recorded, turns))
        for differences, actions in zip(self.differences, predicted[1:], strict=True):
            differences.add(short_way(actions - predicted[0], turns))

    def merge(self, state: Any) -> None:
        for part, each in zip(self._parts(), state, strict=True):
            part.merge(each)

    def state(self) -> Any:
        """Return the sums as JSON, which `merge` accepts."""
        return [part.state() for part in self._parts()]

    def totals(self) -> list[float]:
        """Return the count of scored values, then the summed error of the baseline and policies."""
        return [*self.hold_still.sums(), *(errors.sums()[1] for errors in self.errors)]

    def summary(self) -> Json:
        """Summarize the baseline and the first two policies."""
        compared = len(self.errors) > 1
        return {
            "hold_still": self.hold_still.summary(self._names),
            "policy": self.of_policy(0),
            "compared": self.of_policy(1) if compared else None,
            "difference": self.difference(1) if compared else None,
        }

    def of_policy(self, index: int) -> Json:
        error, seam = (each[index].summary(self._names) for each in (self.errors, self.seams))
        del seam["by_step"]
        still = self.hold_still.total()["mae"]
        return {
            "error": error,
            "ratio_to_hold_still": error["mae"] / still if still else None,
            "seam_jump": seam,
            "latency_s": self.latencies[index].summary(),
        }

    def difference(self, index: int) -> Json | None:
        return self.differences[index - 1].summary(self._names) if index else None

    def _parts(self) -> list[Differences | Latencies]:
        return [self.hold_still, *self.differences, *self.errors, *self.seams, *self.latencies]
