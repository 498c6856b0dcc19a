"""A data set's statistics under LeRobot's names, in memory that does not grow with its length."""

from collections.abc import Callable, Iterable

import numpy as np

from vla_ros.core.observation import Array

QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
"""pi0.5 normalizes by the first and the last."""

_SIGN = np.uint32(1 << 31)
_PIXELS = 64  # that are counted along a frame's longer side, at least

Batches = Callable[[], Iterable[Array]]
"""Each call yields all rows again, as float32 [rows, width]."""


def column_statistics(batches: Batches) -> dict[str, Array]:
    """Return each statistic as [width], and `count` as [1]. Quantiles equal `numpy.quantile`'s.

    LeRobot averages its episodes' quantiles instead, which gives too narrow a range.
    """
    count, mean, squares = 0, np.zeros(1), np.zeros(1)
    for batch in batches():
        rows, total = batch.astype(np.float64), count + len(batch)
        shift = rows.mean(axis=0) - mean
        squares = squares + len(rows) * (rows.var(axis=0) + shift**2 * count / total)
        count, mean = total, mean + shift * len(rows) / total
    places = np.array([0, 1, *QUANTILES.values()]) * (count - 1)
    ranks = np.concatenate([np.floor(places), np.ceil(places)]).astype(np.int64)
    below, above = np.split(_values_at(ranks, batches, len(mean)).astype(np.float64), 2)
    low, high, *quantiles = below + (above - below) * (places % 1)[:, None]
    return _named(low, high, mean, np.sqrt(squares / count), count, quantiles)


def _values_at(ranks: Array, batches: Batches, width: int) -> Array:
    """Return [ranks, width]: what each column would hold at these ranks if it were sorted.

    It is a radix selection. Each of four passes counts one more byte of the values whose earlier
    bytes are those of the answer.
    """
    found = np.zeros((len(ranks), width), np.uint32)
    remaining = np.repeat(ranks[:, None], width, axis=1)
    for shift in map(np.uint32, (24, 16, 8, 0)):
        counts = np.zeros((len(ranks), width * 256), np.int64)
        for batch in batches():
            bits = np.ascontiguousarray(batch, np.float32).view(np.uint32)
            keys = np.where(bits & _SIGN, ~bits, bits | _SIGN) >> shift  # ordered as the values are
            bins, earlier = (keys & 255) + 256 * np.arange(width), keys >> 8
            for own, prefix in zip(counts, found, strict=True):
                own += np.bincount(bins[earlier == prefix], minlength=len(own))
        cumulative = counts.reshape(len(ranks), width, 256).cumsum(axis=2)
        is_smaller = cumulative <= remaining[..., None]
        remaining = remaining - (cumulative * is_smaller).max(axis=2)
        found = (found << 8) | is_smaller.sum(axis=2).astype(np.uint32)
    return np.where(found & _SIGN, found ^ _SIGN, ~found).view(np.float32)


class PictureStatistics:
    """Counts the levels of each colour in a camera's frames."""

    def __init__(self) -> None:
        self._counts, self._frames = np.zeros((3, 256), np.int64), 0

    def add(self, frame: Array) -> None:
        """Count a grid of the pixels of an RGB uint8 [H, W, 3]."""
        step = max(1, max(frame.shape) // _PIXELS)
        bins = frame[::step, ::step] + 256 * np.arange(3)
        self._counts += np.bincount(bins.ravel(), minlength=3 * 256).reshape(3, 256)
        self._frames += 1

    def result(self) -> dict[str, Array]:
        """Return each statistic as [3, 1, 1], from 0 to 1, and `count` as [1]."""
        levels, pixels = np.arange(256) / 255, self._counts[0].sum()
        mean = self._counts @ levels / pixels
        deviation = np.sqrt((self._counts * (levels - mean[:, None]) ** 2).sum(axis=1) / pixels)
        low, high, *quantiles = (
            levels[(self._counts.cumsum(axis=1) <= share * (pixels - 1)).sum(axis=1), None, None]
            for share in (0, 1, *QUANTILES.values())
        )
        moments = mean[:, None, None], deviation[:, None, None]
        return _named(low, high, *moments, self._frames, quantiles)


def _named(
    low: Array, high: Array, mean: Array, deviation: Array, count: int, quantiles: list[Array]
) -> dict[str, Array]:
    moments = {"min": low, "max": high, "mean": mean, "std": deviation, "count": np.array([count])}
    return moments | dict(zip(QUANTILES, quantiles, strict=True))
