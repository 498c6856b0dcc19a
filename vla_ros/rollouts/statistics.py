"""Intervals and exact tests for success rates. Every interval is at 95%."""

import math
from collections.abc import Sequence
from typing import NamedTuple

_Z = 1.959964


class Difference(NamedTuple):
    """One success rate minus another, and the two-sided p-value of their being equal."""

    value: float
    interval: tuple[float, float]
    p_value: float


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """Return a rate's interval. It also holds for few trials, and for rates of 0 or 1."""
    center = (successes + _Z**2 / 2) / (trials + _Z**2)
    half = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4) / (trials + _Z**2)
    return max(0.0, center - half), min(1.0, center + half)


def unpaired_difference(first: Sequence[bool], second: Sequence[bool]) -> Difference:
    """Compare independent verdicts, by Newcombe's score interval and Fisher's exact test."""
    total = sum(first) + sum(second)
    ways = [math.comb(len(first), n) * math.comb(len(second), total - n) for n in range(total + 1)]
    as_rare = sum(each for each in ways if each <= ways[sum(first)])
    return Difference(*_newcombe(first, second, 0.0), as_rare / sum(ways))


def paired_difference(first: Sequence[bool], second: Sequence[bool]) -> Difference:
    """Compare verdicts on the same scenes, by Newcombe's interval and McNemar's exact test."""
    pairs = list(zip(first, second, strict=True))
    both, neither = pairs.count((True, True)), pairs.count((False, False))
    won, lost = pairs.count((True, False)), pairs.count((False, True))
    agreement = float(both * neither - won * lost)
    if agreement > 0:  # Newcombe's continuity correction
        agreement = max(0.0, agreement - len(pairs) / 2)
    margins = (both + won) * (both + lost) * (neither + won) * (neither + lost)
    correlation = agreement / math.sqrt(margins) if margins else 0.0
    tail = sum(math.comb(won + lost, n) for n in range(min(won, lost) + 1))
    return Difference(
        *_newcombe(first, second, correlation), min(1.0, 2 * tail / 2 ** (won + lost))
    )


def holm_adjusted(p_values: Sequence[float]) -> list[float]:
    """Raise p-values so that many comparisons give a false alarm no more often than one does."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=lambda n: p_values[n])):
        highest = max(highest, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(1.0, highest)
    return adjusted


def _newcombe(
    first: Sequence[bool], second: Sequence[bool], correlation: float
) -> tuple[float, tuple[float, float]]:
    def combined(a: float, b: float) -> float:
        return math.sqrt(max(0.0, a * a + b * b - 2 * correlation * a * b))

    a, b = sum(first) / len(first), sum(second) / len(second)
    a_low, a_high = wilson_interval(sum(first), len(first))
    b_low, b_high = wilson_interval(sum(second), len(second))
    return a - b, (a - b - combined(a - a_low, b_high - b), a - b + combined(a_high - a, b - b_low))
