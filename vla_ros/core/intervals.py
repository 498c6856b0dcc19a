"""The confidence interval of a mean."""

from collections.abc import Sequence

import numpy as np

from vla_ros.core.observation import Array

_STUDENT_T = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571}


def mean_interval(
    values: Array | Sequence[float], weights: Array | None = None
) -> list[float] | None:
    """Return Student's t interval (95%) of a weighted mean, or None for a single value."""
    if not (freedom := len(values) - 1):
        return None
    weights = np.ones(len(values)) if weights is None else weights
    mean = float(np.average(values, weights=weights))
    residuals = weights * (np.asarray(values) - mean) / weights.sum()
    deviation = float(np.sqrt(len(values) / freedom * np.sum(residuals**2)))
    series = 1.96 + 2.372 / freedom + 2.823 / freedom**2 + 2.556 / freedom**3  # within 0.1%
    t = _STUDENT_T.get(freedom, series)
    return [mean - t * deviation, mean + t * deviation]
