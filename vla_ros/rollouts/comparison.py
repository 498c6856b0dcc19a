"""Success rates of conditions, and their differences, as the values that `--json` prints."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from vla_ros.core.intervals import mean_interval
from vla_ros.rollouts import statistics
from vla_ros.rollouts.attempts import Attempt, Condition

Json = dict[str, Any]

_SIGNIFICANCE = 0.05


class Group(NamedTuple):
    """The attempts that share one success rate: a condition's, at one latency."""

    name: str
    latency: float | None
    label: str
    """The name, with the latency if the condition has several."""
    attempts: list[Attempt]


def groups_of(conditions: Sequence[Condition]) -> list[Group]:
    groups = []
    for each in conditions:
        latencies = sorted({one.latency for one in each.attempts}, key=lambda x: x or 0.0)
        for latency in latencies:
            label = each.name
            if len(latencies) > 1 and latency is not None:
                label += f" at {1000 * latency:.4g} ms"
            attempts = [one for one in each.attempts if one.latency == latency]
            groups.append(Group(each.name, latency, label, attempts))
    return groups


def compare(conditions: Sequence[Condition]) -> Json:
    """Return `conditions`, with one entry per condition and latency, and their `differences`."""
    groups = groups_of(conditions)
    differences = [*filter(None, itertools.starmap(_difference, _comparable(groups)))]
    adjusted = statistics.holm_adjusted([each["p_value"] for each in differences])
    for each, p_value in zip(differences, adjusted, strict=True):
        each.update(p_value=p_value, more_than_chance=p_value < _SIGNIFICANCE)
    return {"conditions": [_results(group) for group in groups], "differences": differences}


def success_rate(attempts: Sequence[Attempt]) -> Json:
    """The rate and its interval are None if no attempt counts."""
    verdicts = [each.success for each in attempts if each.success is not None]
    successes, trials = sum(verdicts), len(verdicts)
    return {
        "trials": trials,
        "successes": successes,
        "success_rate": successes / trials if trials else None,
        "interval": list(statistics.wilson_interval(successes, trials)) if trials else None,
        "voided": len(attempts) - trials,
    }


def _results(group: Group) -> Json:
    attempts = group.attempts
    seconds = [each.seconds for each in attempts if each.success]
    rewards = _rewards([each for each in attempts if each.success is not None])
    return {
        "name": group.name,
        "label": group.label,
        "latency_s": group.latency,
        **success_rate(attempts),
        "time_to_finish_s": float(np.median(seconds)) if seconds else None,
        "mean_reward": float(np.mean(rewards)) if rewards else None,
        "reward_interval": mean_interval(rewards) if rewards else None,
        "tasks": [
            {"task": task, **success_rate([each for each in attempts if each.task == task])}
            for task in dict.fromkeys(each.task for each in attempts)
        ],
    }


def _rewards(attempts: Sequence[Attempt]) -> list[float]:
    """Return every attempt's reward, or nothing if one lacks it."""
    rewards = [each.reward for each in attempts if each.reward is not None]
    return rewards if len(rewards) == len(attempts) else []


def _comparable(groups: Sequence[Group]) -> Iterator[tuple[Group, Group]]:
    """Yield the pairs that differ in one thing: the condition, or the latency against its least.

    A condition with a single latency, such as its measured one, is compared with all of another's,
    unless that has the same one.
    """

    def is_lone(group: Group, other: Group) -> bool:
        has_twin = any((each.name, each.latency) == (other.name, group.latency) for each in groups)
        return group.label == group.name and not has_twin

    least = {group.name: group for group in reversed(groups)}
    for a, b in itertools.combinations(groups, 2):
        if a.name == b.name:
            if a is least[a.name]:
                yield a, b
        elif a.latency == b.latency or is_lone(a, b) or is_lone(b, a):
            yield a, b


def _difference(a: Group, b: Group) -> Json | None:
    """Compare on the tasks that both have tried. `first` is the one with the higher rate."""
    counted = [[each for each in group.attempts if each.success is not None] for group in (a, b)]
    tasks = set.intersection(*({each.task for each in attempts} for attempts in counted))
    if not tasks:
        return None
    first, second = (
        sorted((each for each in attempts if each.task in tasks), key=_scene)
        for attempts in counted
    )
    if success_rate(first)["success_rate"] < success_rate(second)["success_rate"]:
        a, b, first, second = b, a, second, first
    scenes = [*map(_scene, first)]
    is_paired = (
        all(each.seed is not None for each in (*first, *second))
        and scenes == [*map(_scene, second)]
        and len({*scenes}) == len(scenes)
    )
    test = statistics.paired_difference if is_paired else statistics.unpaired_difference
    found = test([bool(each.success) for each in first], [bool(each.success) for each in second])
    return {
        "first": a.label,
        "second": b.label,
        "paired": is_paired,
        "difference": found.value,
        "interval": list(found.interval),
        "p_value": found.p_value,
        **_reward_difference(_rewards(first), _rewards(second), is_paired),
    }


def _scene(attempt: Attempt) -> tuple[str, int]:
    return attempt.task, attempt.seed or 0


def _reward_difference(first: list[float], second: list[float], is_paired: bool) -> Json:
    if not first or not second:
        return {"reward_difference": None, "reward_interval": None}
    value, interval = float(np.mean(first) - np.mean(second)), None
    if is_paired:
        interval = mean_interval(np.subtract(first, second))
    elif (a := mean_interval(first)) and (b := mean_interval(second)):
        half = math.hypot(a[1] - a[0], b[1] - b[0]) / 2
        interval = [value - half, value + half]
    return {"reward_difference": value, "reward_interval": interval}
