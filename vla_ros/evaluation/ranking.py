"""Rank policies by their mean error, with 95% confidence intervals.

Frames of one recording are not independent, so a recording counts as one sample. To tell whether
a policy beats holding still on only a few recordings, each is cut into consecutive parts.
"""

from collections.abc import Sequence

import numpy as np

from vla_ros.core.intervals import mean_interval
from vla_ros.core.observation import Array
from vla_ros.evaluation.metrics import Json

Totals = Sequence[float]
"""What `Scores.totals` gives for a recording, or for a part of one."""

_ENOUGH_RECORDINGS = 5
_MAX_PARTS = 10


class Parts:
    """Cuts a recording into a few parts, each at least `least_ns` long or a whole stream."""

    def __init__(self, least_ns: int) -> None:
        self._least_ns, self._stream_id, self._next_stamp = least_ns, -1, 0
        self._blocks, self._blocks_per_part = 0, 1
        self._starts: list[Totals] = []
        """The running totals at the start of each part."""

    def note(self, stream_id: int, stamp: int, totals: Totals) -> None:
        """Call before each chunk is scored, with the totals up to it."""
        if stream_id == self._stream_id and stamp < self._next_stamp:
            return
        self._stream_id, self._next_stamp = stream_id, stamp + self._least_ns
        if self._blocks % self._blocks_per_part == 0:
            self._starts.append(totals)
        if len(self._starts) > _MAX_PARTS:  # the length is not known beforehand
            self._starts, self._blocks_per_part = self._starts[::2], 2 * self._blocks_per_part
        self._blocks += 1

    def totals(self, final: Totals) -> list[list[float]]:
        return np.diff([*self._starts, final], axis=0).tolist()


def rank_policies(recordings: Sequence[Totals], parts: Sequence[Totals]) -> list[Json]:
    """Sort best first. It is empty if nothing was scored."""
    if not any(each[0] for each in recordings):
        return []
    cells, _, errors = _means(recordings)
    samples = _means(recordings if len(cells) >= _ENOUGH_RECORDINGS else parts)
    means = np.average(errors, axis=0, weights=cells)
    order = np.argsort(means, kind="stable").tolist()
    ranking = []
    for index in order:
        # Paired by recording, which removes the spread between easy and hard ones.
        behind = mean_interval(errors[:, index] - errors[:, order[0]], cells)
        interval = mean_interval(errors[:, index], cells)
        ranking.append(
            {
                "policy": index,
                "mae": float(means[index]),
                "interval": interval and [max(0.0, interval[0]), interval[1]],
                "behind_best": float(means[index] - means[order[0]]),
                "behind_best_interval": behind,
                "ratio_interval": _ratio_interval(*samples, index),
            }
        )
    return ranking


def _means(samples: Sequence[Totals]) -> tuple[Array, Array, Array]:
    """Return the counts [samples], and the mean errors of the baseline and [samples, policies]."""
    known = np.array([each for each in samples if each[0]])
    return known[:, 0], known[:, 1] / known[:, 0], known[:, 2:] / known[:, :1]


def _ratio_interval(cells: Array, still: Array, errors: Array, policy: int) -> list[float] | None:
    """Return the interval of a policy's error over that of holding still, by the delta method."""
    if not (baseline := float(np.average(still, weights=cells))):
        return None
    ratio = float(np.average(errors[:, policy], weights=cells)) / baseline
    spread = mean_interval((errors[:, policy] - ratio * still) / baseline, cells)
    return spread and [max(0.0, ratio + spread[0]), ratio + spread[1]]
