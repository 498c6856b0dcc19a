import math

import numpy as np
import pytest

from vla_ros.sensing.conflicts import ConflictWatch

PERIOD = 10**7


def conflicts(positions, others=(), topics=("/arm",)):
    """The indices of the samples that are found to conflict."""
    watch, found = ConflictWatch(["grip"]), []
    for index, position in enumerate(positions):
        for name, value in enumerate(others):
            watch.note(str(name), value, topics[0], index * PERIOD)
        if watch.note("joint", position, topics[index % len(topics)], index * PERIOD):
            found.append(index)
    return found


@pytest.mark.parametrize("topics", [("/arm",), ("/arm", "/relay")])
@pytest.mark.parametrize(
    ("pair", "others"),
    [
        ((math.pi - 1e-3, -math.pi + 1e-3), ()),
        ((0.0, math.tau - 1e-3), ()),
        ((179.9, -179.9), ()),
        ((45.0, 45.35), ()),
        ((0.0, 0.35), (90.0, -30.0)),
        ((60.0, 61.0), ()),
    ],
    ids=["pi", "whole turn", "180", "degrees", "degrees at zero", "percent"],
)
def test_a_wrap_or_a_coarse_encoder_is_one_publisher(pair, others, topics):
    assert conflicts(pair * 20, others, topics) == []


def test_glitches_are_one_publisher():
    assert conflicts([1.0] * 5 + [0.0] + [1.0] * 5 + [0.0] + [1.0] * 5) == []
    assert conflicts(([1.0] * 200 + [0.0]) * 10) == []


@pytest.mark.parametrize(("real", "others"), [(1.0, ()), (1.0, (50.0,)), (40.0, (90.0, -30.0))])
def test_zeros_between_a_drivers_samples_are_found(real, others):
    positions = real + np.random.default_rng(0).normal(0, 1e-3, 200)
    slow, fast = positions.copy(), positions.copy()
    slow[10::10], fast[1::2] = 0, 0
    assert conflicts(slow, others) == list(range(31, 200, 10))
    assert conflicts(fast, others) == list(range(4, 200))
