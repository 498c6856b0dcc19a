"""The rules that the node, `init`, `check` and `eval` must all apply alike."""

import math

import numpy as np

from vla_ros.core.observation import Array

_RATE_TOLERANCE = 0.02
_SAG = 0.02  # rad or m that a joint may lie from its target, even if it never moves
_SOFT_SAG = 0.2  # rad that a soft joint may stay from its target under load


def is_same_rate(rate: float, trained_rate: float) -> bool:
    return abs(rate - trained_rate) <= _RATE_TOLERANCE * trained_rate


def actions_follow_state(
    state_mean: Array, state_deviation: Array, action_mean: Array, action_deviation: Array
) -> Array:
    """Say for each column whether its actions can be position targets that the state followed.

    Names cannot tell, since deltas often share them. All arrays are [columns], in one unit. Leave
    out grippers, whose actions may have a unit of their own.
    """
    typical = max(float(np.median(state_deviation)), _SAG)
    # Actions that all center on zero are suspect already, so less leeway is needed then.
    is_centered = len(state_mean) > 2 and (abs(action_mean) < action_deviation / 4).all()
    if is_centered:
        leeway = np.maximum(state_deviation, 2 * _SAG)
    else:
        leeway = 1.5 * np.maximum(state_deviation, typical)
    ratio = action_deviation / np.maximum(state_deviation, 1e-9)
    is_moving = state_deviation > typical / 2
    is_rescaled = is_centered and is_moving.any() and not 1 / 2 < np.median(ratio[is_moving]) < 2
    factor = 2 if is_rescaled else 3
    has_like_spread = ~is_moving | ((ratio >= 1 / factor) & (ratio <= factor))
    return (abs(action_mean - state_mean) <= leeway) & has_like_spread


def are_targets(
    state_mean: Array, state_deviation: Array, action_mean: Array, action_deviation: Array
) -> bool:
    """Whether the state followed the actions, apart from a few joints that sag a little."""
    unfit = ~actions_follow_state(state_mean, state_deviation, action_mean, action_deviation)
    in_degrees = np.median(abs(state_mean) + 2 * state_deviation) > math.tau
    sag = math.degrees(_SOFT_SAG) if in_degrees else _SOFT_SAG
    distance = np.maximum(abs(action_mean - state_mean), abs(action_deviation - state_deviation))
    # The spread of deltas is far smaller than the state's.
    is_no_delta = action_deviation > state_deviation / 3
    return bool(((distance < sag) & is_no_delta)[unfit].all() and 4 * unfit.sum() <= len(unfit))
