"""Rank policies by their mean error, with 95% confidence intervals over the recordings.

Frames of one recording are not independent, so a recording counts as one sample.
"""

import numpy as np

from vla_ros.core.observation import Array
from vla_ros.evaluation.metrics import Json

_STUDENT_T = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571}


def rank_policies(errors: Array, cells: Array) -> list[Json]:
    """Sort best first. `errors` [clips, policies] are means over `cells` [clips] values."""
    means = np.average(errors, axis=0, weights=cells)
    order = np.argsort(means, kind="stable").tolist()
    ranking = []
    for index in order:
        # Paired by recording, which removes the spread between easy and hard ones.
        behind = _interval(errors[:, index] - errors[:, order[0]], cells)
        interval = _interval(errors[:, index], cells)
        ranking.append(
            {
                "policy": index,
                "mae": float(means[index]),
                "interval": interval and [max(0.0, interval[0]), interval[1]],
                "behind_best": float(means[index] - means[order[0]]),
                "behind_best_interval": behind,
            }
        )
    return ranking


def _interval(values: Array, weights: Array) -> list[float] | None:
    """Return Student's t interval of a weighted mean, or None for a single value."""
    if not (freedom := len(values) - 1):
        return None
    mean = float(np.average(values, weights=weights))
    residuals = weights * (values - mean) / weights.sum()
    deviation = float(np.sqrt(len(values) / freedom * np.sum(residuals**2)))
    series = 1.96 + 2.372 / freedom + 2.823 / freedom**2 + 2.556 / freedom**3  # within 0.1%
    t = _STUDENT_T.get(freedom, series)
    return [mean - t * deviation, mean + t * deviation]
