"""Success rates with their confidence intervals."""

from collections.abc import Sequence
from typing import Any

from vla_ros.rollouts.log import Trial
from vla_ros.rollouts.statistics import wilson_interval


def summarize(trials: Sequence[Trial]) -> dict[str, Any]:
    """Return the `--json` report: one rate per checkpoint, and within it one per task."""
    verdicts: dict[str, dict[str, list[bool]]] = {}
    for trial in trials:
        if trial.success is not None:
            verdicts.setdefault(trial.checkpoint, {}).setdefault(trial.task, []).append(
                trial.success
            )
    checkpoints = [
        {
            "checkpoint": checkpoint,
            **_success_rate([verdict for each in tasks.values() for verdict in each]),
            "tasks": [{"task": task, **_success_rate(each)} for task, each in tasks.items()],
        }
        for checkpoint, tasks in verdicts.items()
    ]
    return {"checkpoints": checkpoints, "unjudged": sum(t.success is None for t in trials)}


def _success_rate(verdicts: Sequence[bool]) -> dict[str, Any]:
    successes, trials = sum(verdicts), len(verdicts)
    return {
        "trials": trials,
        "successes": successes,
        "success_rate": successes / trials,
        "interval": list(wilson_interval(successes, trials)),
    }
