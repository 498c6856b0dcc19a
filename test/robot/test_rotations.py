import math

import cv2
import numpy as np
import pytest

from vla_ros.core.chunk import Space
from vla_ros.robot.rotations import ORIENTATION_WIDTHS, from_matrix, to_matrix

HALF = math.sqrt(0.5)
# A quarter turn about x, and then one about the fixed z: x goes to y, y to z, and z to x.
CYCLE = [[0, 0, 1], [1, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize(
    ("space", "values"),
    [
        (Space.TOOL_AXIS_ANGLE, [math.tau / 3 / math.sqrt(3)] * 3),
        (Space.TOOL_ROLL_PITCH_YAW, [math.pi / 2, 0, math.pi / 2]),
        (Space.TOOL_QUATERNION, [0.5, 0.5, 0.5, 0.5]),
        (Space.TOOL_ROTATION_6D, [0, 1, 0, 0, 0, 1]),
    ],
)
def test_conventions(space, values):
    np.testing.assert_allclose(to_matrix(space, values), CYCLE, atol=1e-12)
    np.testing.assert_allclose(from_matrix(space, CYCLE), values, atol=1e-12)


def test_a_quaternion_ends_with_w():
    quarter_turn = to_matrix(Space.TOOL_AXIS_ANGLE, [0, 0, math.pi / 2])
    assert from_matrix(Space.TOOL_QUATERNION, quarter_turn) == pytest.approx([0, 0, HALF, HALF])


@pytest.mark.parametrize("space", ORIENTATION_WIDTHS)
def test_round_trip_of_opencvs_matrices(space):
    singular = [[0, 0, 0], [1e-10, 0, 0], *(math.pi * np.eye(3)), *(math.pi / 2 * np.eye(3))]
    matrices = [
        cv2.Rodrigues(np.array(vector, float))[0]
        for vector in [*singular, *np.random.default_rng(0).normal(0, 2, (100, 3))]
    ]
    matrices.append(to_matrix(Space.TOOL_ROLL_PITCH_YAW, [0.3, -math.pi / 2, 1.1]))
    for matrix in matrices:
        np.testing.assert_allclose(to_matrix(space, from_matrix(space, matrix)), matrix, atol=1e-9)


def test_a_models_inexact_output_becomes_a_rotation():
    np.testing.assert_allclose(to_matrix(Space.TOOL_QUATERNION, [-2] * 4), CYCLE, atol=1e-12)
    skewed = to_matrix(Space.TOOL_ROTATION_6D, [0, 2, 0, 0, 0.3, 0.9])
    np.testing.assert_allclose(skewed, CYCLE, atol=1e-12)


@pytest.mark.parametrize(
    ("space", "values"),
    [
        (Space.TOOL_QUATERNION, [0, 0, 0, 0]),
        (Space.TOOL_QUATERNION, [0, 0, 1]),
        (Space.TOOL_ROTATION_6D, [1, 0, 0, 2, 0, 0]),
        (Space.TOOL_AXIS_ANGLE, [0, math.nan, 0]),
    ],
)
def test_what_is_no_orientation_is_refused(space, values):
    with pytest.raises(ValueError, match=r"is not a|length 0"):
        to_matrix(space, values)
