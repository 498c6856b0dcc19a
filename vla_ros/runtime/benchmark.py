"""Measure a policy's load time, latency and memory, for `vla-ros bench`."""

import statistics
import time
from collections.abc import Sequence
from typing import Any

from vla_ros.core.request import synthetic_observations
from vla_ros.runtime.policy import open_policy
from vla_ros.settings.policy import PolicySettings

TASK = "Pick up the red block and place it in the blue bowl."


def measure(
    settings: PolicySettings,
    cameras: Sequence[str],
    task: str,
    runs: int,
    *,
    cached_history: bool = False,
) -> dict[str, Any]:
    """Load and warm up the policy, time `runs` predictions, and return the `--json` report."""
    start = time.monotonic()
    with open_policy(settings) as policy:
        load_seconds = time.monotonic() - start
        cameras, task = cameras or policy.info.cameras, task or TASK
        policy.warm_up(cameras, task)
        observations = synthetic_observations(
            policy.info, cameras, task, size=(480, 640), chained=cached_history
        )
        if cached_history:
            policy.predict(next(observations))
        timings = [policy.predict(next(observations)).timings for _ in range(runs)]
        return {
            "family": policy.info.family,
            "placement": policy.placement,
            "precision": policy.precision,
            "device": policy.device,
            "cosmos_device": policy.cosmos_device,
            "cameras": len(cameras),
            "runs": runs,
            "cached_history": cached_history,
            "load_seconds": load_seconds,
            "peak_bytes": policy.peak_memory() or None,  # a server does not tell
            "stages": {
                stage: summarize([timing[stage] for timing in timings]) for stage in timings[0]
            },
        }


def summarize(seconds: list[float]) -> dict[str, float]:
    return {"median": statistics.median(seconds), "min": min(seconds), "max": max(seconds)}
