"""Absolute tool poses."""

import itertools

import numpy as np
import pytest
from geometry_msgs.msg import PoseStamped

from support.chunks import UPPER, ramp
from support.drives import METRES, TOOL, PoseRig
from support.executor_rig import SLACK
from vla_ros import VlaError
from vla_ros.core.chunk import Space
from vla_ros.core.report import Mode
from vla_ros.executor.pose_path import Pose
from vla_ros.robot.codecs.pose import ROTATION_ROWS, TOOL_QUANTITIES
from vla_ros.robot.joints import ARM_ACCELERATION
from vla_ros.robot.rotations import ORIENTATION_WIDTHS, from_matrix, to_matrix


def about_z(angle):
    return to_matrix(Space.TOOL_AXIS_ANGLE, [0, 0, angle])


def turning(space, names=None):
    """A rig, and the arguments for chunks that have an orientation."""
    names = (*TOOL, *(f"tool.{each}" for each in names or TOOL_QUANTITIES[space]))
    spaces = (Space.TOOL_POSITION,) * 3 + (space,) * ORIENTATION_WIDTHS[space]
    return PoseRig(**{"output.arm.joints": names}).enable(), {"names": names, "spaces": spaces}


@pytest.mark.parametrize("space", ORIENTATION_WIDTHS)
def test_every_form_turns_the_short_way_through_half_a_turn(space):
    rig, form = turning(space)
    angles = np.linspace(0, 4, 61)  # at 2 rad/s, above the limit
    rig.offer([[0.01, 0, 0, *from_matrix(space, about_z(angle))] for angle in angles], **form)
    rig.run(4.5)
    poses = [Pose(command.position, command.rotation) for _, _, command in rig.sent]
    speeds = np.array([a.offset_to(b)[1] for a, b in itertools.pairwise(poses)]) / 0.01
    assert (speeds[:, 2].min() > -0.01, speeds.max()) == (True, pytest.approx(1.5))
    assert np.abs(np.diff(speeds, axis=0)).max() <= ARM_ACCELERATION * 0.01 + SLACK
    rig.sent[-1][2].fill(message := PoseStamped())
    turn, frame = message.pose.orientation, message.header.frame_id
    assert (turn.x, turn.y, turn.z, turn.w) == pytest.approx((0, 0, -0.9093, 0.4161), abs=1e-3)
    assert (message.pose.position.x, frame) == (pytest.approx(0.01, abs=2e-4), "base")
    assert rig.report.mode == Mode.WAITING


def test_named_columns_may_come_in_another_order():
    rig, form = turning(Space.TOOL_QUATERNION, ["qw", "qx", "qy", "qz"])
    rig.offer([[0, 0, 0, np.cos(0.25), 0, 0, np.sin(0.25)]], **form)
    rig.run(2)
    assert rig.rotation == pytest.approx(about_z(0.5), abs=1e-3)
    assert rig.report.command["tool.qw"] == pytest.approx(np.cos(0.25), abs=1e-3)


def test_a_6d_rotation_may_be_named_as_two_rows():
    rig, form = turning(Space.TOOL_ROTATION_6D, ROTATION_ROWS)
    rig.offer([[0, 0, 0, *about_z(0.5)[:2].flatten()]], **form)
    rig.run(2)
    assert rig.rotation == pytest.approx(about_z(0.5), abs=1e-3)
    assert rig.report.command["tool.r12"] == pytest.approx(-np.sin(0.5), abs=1e-3)


def test_a_feasible_path_is_followed_closely_and_not_overshot():
    rig = PoseRig().enable()
    rig.offer(rows := ramp((0, 0), speed=(0.5, -0.25)))
    rig.run(1)
    assert rig.position * METRES == pytest.approx([0.1, -0.05], abs=0.002)
    rig.run(2)
    assert max(position[0] for _, position, _, _ in rig.trace) <= rows[-1, 0] + 0.001 / METRES
    assert rig.position == pytest.approx(rows[-1], abs=1e-3)


def test_it_slides_along_the_workspace_without_a_jolt():
    rig = PoseRig((1, 0)).enable()
    rig.offer(ramp((1, 0), speed=(1.2, 0.5)))
    rig.run(3.5)
    positions = np.array([command.position for _, _, command in rig.sent])
    assert positions[:, 0].max() <= UPPER * METRES
    assert np.linalg.norm(np.diff(positions, 2, axis=0), axis=1).max() / 0.01**2 <= 0.8 + 1e-3
    assert rig.position == pytest.approx([UPPER, 0.5 * 59 / 30], abs=1e-3)
    assert rig.report.extras["position_clamps"] > 0


@pytest.mark.parametrize(
    ("row", "changes", "words"),
    [
        ([0, 0, 0, 0, 0, 0, 1], {"frame_id": "tool"}, "its poses are in 'tool'"),
        ([0, 0, 0, 0, 0, 0, 0], {}, "no tool pose: an orientation has a vector of length 0"),
        ([0, 0, 0, 0, 0, 0, 1], {"spaces": (Space.TOOL_POSITION,) * 7}, "not one position"),
        ([0.3, 0, 0, 0, 0, 0, 1], {}, "starts 0.300 m and 0.00 rad from"),
        ([0, 0, 0, 0, 0, 0.6, 0.8], {}, "starts 0.000 m and 1.29 rad from"),
    ],
)
def test_it_refuses(row, changes, words):
    rig, form = turning(Space.TOOL_QUATERNION)
    rig.offer([row], **form | changes)
    assert (words in rig.executor.last_refusal, rig.report.mode) == (True, Mode.WAITING)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"action_frame": ""}, "Set `action_frame`"),
        ({"base_link": "world"}, "in one frame"),
        ({"output.arm.workspace_min": [0, 0]}, r"must each be \[x, y, z\]"),
        ({"output.arm.workspace_max": None}, "workspace_max` is not set"),
    ],
)
def test_it_will_not_start_on(changes, message):
    with pytest.raises(VlaError, match=message):
        PoseRig(**changes)


def test_it_cannot_be_enabled_far_outside_the_workspace():
    assert "tool.x is at 0.400, far outside" in PoseRig((2, 0)).executor.enable()
