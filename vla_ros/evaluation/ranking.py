"""Rank policies by their mean error, with 95% confidence intervals over the recordings.

Frames of one recording are not independent, so a recording counts as one sample.
"""

import numpy as np

from vla_ros.core.intervals import mean_interval
from vla_ros.core.observation import Array
from vla_ros.evaluation.metrics import Json


def rank_policies(errors: Array, cells: Array) -> list[Json]:
    """Sort best first. `errors` [clips, policies] are means over `cells` [clips] values."""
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
            }
        )
    return ranking
