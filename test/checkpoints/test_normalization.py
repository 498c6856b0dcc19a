"""Conversions between the robot's units and the model's give known values, and undo each other."""

import numpy as np
import pytest

from vla_ros.checkpoints.normalization import Normalizer, RobotScaling, Statistics

# Each mode maps its LOW to -1 and its HIGH to 1.
LOW, HIGH = np.array([-2.0, 10.0, 0.5]), np.array([4.0, 30.0, 0.75])
MODES = {
    "MEAN_STD": {"mean": (LOW + HIGH) / 2, "std": (HIGH - LOW) / 2},
    "MIN_MAX": {"min": LOW, "max": HIGH},
    "QUANTILES": {"q01": LOW, "q99": HIGH},
    "QUANTILE10": {"q10": LOW, "q90": HIGH},
}


@pytest.fixture(params=MODES)
def normalizer(request):
    return Normalizer.from_statistics(Statistics(MODES[request.param], "here"), request.param, 1e-8)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_a_normalizer_round_trip(normalizer):
    assert_close(normalizer.normalize(np.stack([LOW, HIGH])), [[-1] * 3, [1] * 3])
    values = np.random.default_rng(0).uniform(-50, 50, (20, 3))
    assert_close(normalizer.unnormalize(normalizer.normalize(values)), values)


@pytest.mark.parametrize("deltas", [(False, False, False), (True, False, True), (True, True, True)])
def test_a_scaling_round_trip(normalizer, deltas):
    scaling, random = (
        RobotScaling(Normalizer.identity(3), normalizer, deltas),
        np.random.default_rng(0),
    )
    state, actions = random.uniform(1, 5, 3), random.uniform(-50, 50, (20, 3))
    assert_close(scaling.to_robot(np.ones((1, 3)), state), [np.where(deltas, HIGH + state, HIGH)])
    padded = np.pad(scaling.to_model(actions, state), ((0, 0), (0, 29)), constant_values=9)
    assert_close(scaling.to_robot(padded, state), actions)
