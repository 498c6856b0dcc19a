"""The row at which a new chunk takes over from the one that is playing."""

import math

import numpy as np

from vla_ros.core.chunk import DELTAS, VELOCITIES, Chunk
from vla_ros.core.observation import Array
from vla_ros.pipeline.ensemble import rows_at

# Both are multiples of the chunk's largest step between rows, so they hold in any units.
_STRAY = 3.0  # how far a column may leave the direct way
_WORTHWHILE = 3.0  # how much nearer a later row must be
_DRIFT = 0.02  # rad or m by which a column that a policy means to hold still may stray


def row_to_join(
    playing: Chunk, row: float, played: float, actions: Array, *, is_real: bool
) -> float:
    """Return the row of the new `actions` with which to go on from `row` of the playing chunk.

    `played` rows have passed since the observation. Where the new chunk takes another way, the
    nearest of that many rows is the one that leaves out least of it. A later row is taken only if
    the robot has already travelled the way to it, and would otherwise go back to travel it again.
    That is at most half of the chunk, and nothing in a dry run, which `is_real` tells apart.
    """
    played = min(played, len(actions) - 1)
    if np.isin(playing.spaces, (*DELTAS, *VELOCITIES)).any():
        return played
    here = rows_at(playing.actions, np.array([row]))[0]
    candidates = np.linspace(played, 0, 4 * math.ceil(played) + 1)  # the latest wins a tie
    gaps = np.linalg.norm(rows_at(actions, candidates) - here, axis=1)
    steps = np.abs(np.diff(actions, axis=0))
    skippable = actions[: len(actions) // 2 + 1 if is_real else 1]
    slack = np.maximum(_STRAY * steps.max(axis=0, initial=0), _DRIFT)
    travelled = _rows_toward(here, skippable, slack)
    later_gaps = np.linalg.norm(travelled - here, axis=1)
    if gaps.min() - later_gaps.min() > _WORTHWHILE * np.linalg.norm(steps, axis=1).max(initial=0):
        return float(later_gaps.argmin())
    return float(candidates[gaps.argmin()])


def _rows_toward(goal: Array, actions: Array, slack: Array) -> Array:
    """Return the first rows, for as long as each column stays between its first and `goal`."""
    lowest, highest = np.minimum(actions[0], goal) - slack, np.maximum(actions[0], goal) + slack
    is_between = ((lowest <= actions) & (actions <= highest)).all(axis=1)
    return actions[np.logical_and.accumulate(is_between)]
