"""The row at which a new chunk takes over, from the one that is playing or from rest."""

import math
from collections.abc import Mapping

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

    `played` rows have passed since the observation, so that row is due if the robot has gone about
    where the new chunk would have led it. Otherwise the rows before it are still to be done, from
    the nearest one on. A later row is taken only if the robot has already travelled the way to it,
    and would otherwise go back to travel it again. That is at most half of the chunk, and nothing
    in a dry run, which `is_real` tells apart.
    """
    played = min(played, len(actions) - 1)
    if np.isin(playing.spaces, (*DELTAS, *VELOCITIES)).any():
        return played
    before, here = rows_at(playing.actions, np.array([max(row - played, 0), row]))
    steps = np.abs(np.diff(actions, axis=0))
    longest = np.linalg.norm(steps, axis=1).max(initial=0)
    nearest, gap = _nearest_row(here, actions, played)
    skippable = actions[: len(actions) // 2 + 1 if is_real else 1]
    slack = np.maximum(_STRAY * steps.max(axis=0, initial=0), _DRIFT)
    travelled = _rows_toward(here, skippable, slack)
    later_gaps = np.linalg.norm(travelled - here, axis=1)
    if gap - later_gaps.min() > _WORTHWHILE * longest:
        return float(later_gaps.argmin())
    seam = np.linalg.norm(rows_at(actions, np.array([played]))[0] - here)
    return played if seam < np.linalg.norm(here - before) else nearest


def row_from_rest(chunk: Chunk, command: Mapping[str, float], waited: float) -> float:
    """Return the row with which to begin, for a robot that has held `command` for `waited` rows.

    It is 0 unless the chunk begins by holding that command too. Then the wait was its pause.
    """
    if np.isin(chunk.spaces, (*DELTAS, *VELOCITIES)).any():
        return 0.0
    here = np.array([command.get(name, math.nan) for name in chunk.names])
    is_held = (np.abs(chunk.actions - here) <= _DRIFT).all(axis=1)
    pause = chunk.actions[np.logical_and.accumulate(is_held)]
    return _nearest_row(here, pause, min(waited, len(pause) - 1))[0] if len(pause) > 1 else 0.0


def _nearest_row(here: Array, actions: Array, latest: float) -> tuple[float, float]:
    """Return the last fractional row up to `latest` that is nearest to `here`, and its distance."""
    candidates = np.linspace(latest, 0, 4 * math.ceil(latest) + 1)
    gaps = np.linalg.norm(rows_at(actions, candidates) - here, axis=1)
    return float(candidates[gaps.argmin()]), float(gaps.min())


def _rows_toward(goal: Array, actions: Array, slack: Array) -> Array:
    """Return the first rows, for as long as each column stays between its first and `goal`."""
    lowest, highest = np.minimum(actions[0], goal) - slack, np.maximum(actions[0], goal) + slack
    is_between = ((lowest <= actions) & (actions <= highest)).all(axis=1)
    return actions[np.logical_and.accumulate(is_between)]
