"""Which frames of a data set's videos belong to an episode and its rows."""

import math
from collections.abc import Mapping

import numpy as np

from vla_ros.core.observation import Array
from vla_ros.recordings.dataset import EpisodeFiles

_JITTER = 0.05  # frames; float32 keeps the times of a long episode no better


def frame_times(timestamps: Array, window: float, rate: float) -> Array:
    """Return each row's time (s) within its episode's part of a video, which lasts `window` s.

    That is its timestamp, as in training. A recorder that stamped its rows with a clock has still
    written one frame for each, so there the row's number counts.
    """
    frames, rows = timestamps.astype(np.float64) * rate, len(timestamps)
    fits = np.all((frames > -0.5) & (frames < window * rate - 0.5)) and np.all(np.diff(frames) > 0)
    has_frame_per_row = abs(window * rate - rows) < 0.5
    if fits and not (has_frame_per_row and np.abs(frames - np.rint(frames)).max() > _JITTER):
        return frames / rate
    return np.arange(rows) / rate


def overlaps(episodes: Mapping[int, EpisodeFiles], rate: float) -> dict[tuple[str, int], int]:
    """Map a camera and an episode to another episode that claims some of the same frames."""
    windows = []
    for index, files in episodes.items():
        for camera, (path, start, end) in files.videos.items():
            end = start + files.length / rate if math.isinf(end) else end
            windows.append(((camera, str(path)), start, end, index))
    found: dict[tuple[str, int], int] = {}
    furthest: dict[tuple[str, str], tuple[float, int]] = {}
    for file, start, end, index in sorted(windows):
        reach, other = furthest.get(file, (-math.inf, index))
        if min(reach, end) - start > 0.5 / rate:
            found[file[0], index], found[file[0], other] = other, index
        furthest[file] = max((reach, other), (end, index))
    return found
