"""ACT's temporal ensembling: each row is the average of all chunks that have predicted it."""

import numpy as np

from vla_ros.core.observation import Array


class Ensemble:
    """The i-th oldest prediction of a row has the weight exp(-coefficient * i), as in LeRobot."""

    def __init__(self, coefficient: float) -> None:
        self._coefficient = coefficient
        self._kept = np.zeros((0, 0))
        """Each row's average, then its number of predictions, then the sum of their weights."""

    def add(self, actions: Array, shift: float | None) -> Array:
        """Return the average for a new chunk [rows, columns].

        Its first row is row `shift` of the last one. None means that it follows no other.
        """
        earlier = np.zeros((len(actions), actions.shape[1] + 2))
        if shift is not None:
            overlap = resample(self._kept, shift)[: len(actions)]
            earlier[: len(overlap)] = overlap
        average, count, total = earlier[:, :-2], earlier[:, -2:-1], earlier[:, -1:]
        weight = np.exp(-self._coefficient * count)
        average = (average * total + actions * weight) / (total + weight)
        self._kept = np.hstack([average, count + 1, total + weight])
        return average.astype(actions.dtype)


def resample(rows: Array, first: float) -> Array:
    """Return [rows, columns] from the fractional row `first` on, as far as there are rows."""
    count = len(rows)
    places = first + np.arange(max(0, int(np.floor(count - 1 - first + 1e-6)) + 1))[:count]
    return rows_at(rows, places)


def rows_at(rows: Array, places: Array) -> Array:
    """Interpolate [rows, columns] at fractional rows. The first and the last one last for ever."""
    return np.stack([np.interp(places, np.arange(len(rows)), each) for each in rows.T], axis=1)
