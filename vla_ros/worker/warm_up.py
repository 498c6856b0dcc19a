"""Run a policy on every input shape that will come, before a robot depends on its latency."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from vla_ros.core.errors import PredictionError
from vla_ros.core.observation import Array
from vla_ros.core.request import make_request, synthetic_observations
from vla_ros.families.base import FamilyPolicy


def warm_up(policy: FamilyPolicy, cameras: Sequence[str], task: str) -> float:
    """Run every shape until it reaches full speed, and return the slowest steady latency (s)."""
    info, runs, slowest = policy.info, policy.warm_up_runs, 0.0
    expected = [PredictionError] if policy.may_refuse_noise else []
    observations = synthetic_observations(info, cameras, task)
    frames = len(cameras or info.cameras) * info.history
    # Each number of frames that are not cached is another shape for a CUDA graph.
    counts = range(frames, 0, -1) if runs > 1 and info.history > 1 and frames else [frames]
    for _ in policy.warm_up_rounds():
        for distinct in counts:
            for _ in range(runs):
                observation = next(observations)
                images = _with_distinct_frames(observation.images, distinct)
                request = make_request(info, replace(observation, images=images))
                start = time.monotonic()
                with suppress(*expected):
                    policy.checked_predict(request)
            slowest = max(slowest, time.monotonic() - start)
        counts = [frames]
    return slowest


def _with_distinct_frames(
    images: Mapping[str, Sequence[Array] | Array], distinct: int
) -> dict[str, list[Array]]:
    """Keep the first `distinct` frames, and repeat the first in place of the others."""
    frames = [frame for history in images.values() for frame in history]
    kept = iter(frames[:distinct])
    return {camera: [next(kept, frames[0]) for _ in history] for camera, history in images.items()}
