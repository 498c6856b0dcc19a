"""End-effector deltas for Servo."""

import numpy as np
import pytest

from support.chunks import CARTESIAN, SERVO
from support.drives import TwistRig
from support.executor_rig import Rig
from support.messages import SECOND
from vla_ros.core.report import Mode


def test_deltas_become_a_twist_that_ramps_and_ends_at_zero():
    rig = Rig(base=SERVO, action_frame="base").enable()
    delta = [0.01, 0, -0.005, 0, 0.04, 0]
    for _ in range(3):
        rig.offer([delta], **CARTESIAN)
        rig.run(0.2)
    rig.run(0.5)
    twists = np.array([[*command.linear, *command.angular] for _, _, command in rig.sent])
    assert twists[30] == pytest.approx(np.multiply(delta, 5))
    assert twists.sum(axis=0) * 0.01 == pytest.approx(np.multiply(delta, 3), rel=0.03)
    assert np.linalg.norm(np.diff(twists[:, :3], axis=0), axis=1).max() <= 1.0 * 0.01 + 1e-9
    assert (twists[-20:].any(), rig.report.mode) == (False, Mode.WAITING)
    assert {command.frame_id for _, _, command in rig.sent} == {"base"}


@pytest.mark.parametrize(("excess", "made_up"), [(3, 3), (100, 4)])
def test_a_delta_that_is_too_fast_takes_longer_unless_it_is_absurd(excess, made_up):
    rig = Rig(base=SERVO).enable()
    rig.offer([np.multiply([0.012, 0.016, 0, 0, 0, 0], excess)], **CARTESIAN)
    rig.run(2)
    twists = np.array([command.linear for _, _, command in rig.sent])
    assert twists[30] == pytest.approx([0.06, 0.08, 0])
    assert twists.sum(axis=0) * 0.01 == pytest.approx(
        [0.012 * made_up, 0.016 * made_up, 0], rel=0.03
    )
    assert bool(rig.report.extras["velocity_clamps"]) == (excess > made_up)


def twisting(**changes):
    """At 0.1 m/s, for a long time."""
    rig = Rig(base=SERVO, max_following_error=5, **changes).enable()
    rig.offer([[0.02, 0, 0, 0, 0, 0]] * 50, **CARTESIAN)
    rig.run(0.3)
    return rig


def speed(rig):
    return rig.report.command["dx"]


def test_it_is_never_too_fast_to_stop_in_time():
    assert speed(twisting(max_linear_acceleration=0.5, stop_time=0.1)) == pytest.approx(0.05)


@pytest.mark.parametrize(("pause", "expected"), [(0.05, 0.1), (0.15, 0.01)])
def test_it_starts_from_rest_once_servo_has_halted(pause, expected):
    rig = twisting()
    rig.run(pause, alive=False)
    rig.run(0.02)
    assert speed(rig) == pytest.approx(expected)


def test_a_coarse_clock_is_no_pause():
    rig = twisting(simulated=True)
    rig.clock = lambda now, began=rig.now: now - (now - began) % (SECOND // 5)
    seen = len(rig.sent)
    rig.run(1)
    assert [command.linear[0] for _, _, command in rig.sent[seen:]] == pytest.approx([0.1] * 100)


@pytest.mark.parametrize(("disabled", "seconds"), [(True, 0.11), (False, 0.62)])
def test_it_brakes_on_a_frozen_clock(disabled, seconds):
    rig = twisting(simulated=True)
    rig.clock = lambda now, frozen=rig.now: frozen
    if disabled:
        rig.executor.disable()
    rig.run(seconds)
    assert not rig.sent[-1][2].linear.any()


def test_it_ramps_in_ros_time():
    rig = Rig(base=SERVO, simulated=True)
    rig.clock = lambda now, began=rig.now: began + (now - began) // 4
    rig.enable().offer([[0.02, 0, 0, 0, 0, 0]] * 50, **CARTESIAN)
    rig.run(0.2)
    assert speed(rig) == pytest.approx(1.0 * 0.05)


def test_speed_scale_also_lowers_its_speed_limit():
    rig = Rig(base=SERVO, speed_scale=0.25).enable()
    rig.offer([[1, 0, 0, 0, 0, 0]] * 50, **CARTESIAN)
    rig.run(0.3)
    assert speed(rig) == pytest.approx(0.025)


def test_it_stops_before_it_changes_its_frame():
    rig = twisting()
    rig.offer([[0.02, 0, 0, 0, 0, 0]] * 50, **{**CARTESIAN, "frame_id": "tool"})
    seen = len(rig.sent)
    rig.run(0.3)
    sent = [command for _, _, command in rig.sent[seen:]]
    first = next(index for index, command in enumerate(sent) if command.frame_id == "tool")
    assert [command.linear[0] for command in sent[first - 1 : first + 1]] == pytest.approx(
        [0, 0.01]
    )
    assert speed(rig) == pytest.approx(0.1)


def test_it_leaves_the_topic_to_another_publisher_while_it_waits():
    rig = twisting()
    rig.feedback.controllers["servo"].other_publishers = ("/joystick",)
    rig.offer([], **CARTESIAN)
    rig.run(1)
    assert (rig.sent[-1][0] < rig.now - SECOND // 2, rig.sent[-1][2].linear.any()) == (True, False)
    assert "/joystick can also publish" in rig.executor.warnings[0]


def test_it_is_silent_at_rest_so_that_moveit_can_move_the_arm():
    rig = TwistRig().enable()
    rig.run(1)
    assert not rig.sent
    rig.offer([[0.5, 0, 0]] * 15)
    while not rig.executor.has_stopped:
        rig.run(0.01)
    seen = len(rig.sent)
    rig.move_by_hand([-0.5, 0.4, 0])
    assert (len(rig.sent), rig.latched.any(), rig.report.mode) == (seen, False, Mode.WAITING)


@pytest.mark.parametrize("halted", [True, False])
@pytest.mark.parametrize(("joints", "other"), [([], "finger"), (["a", "b", "c"], "wheel")])
def test_a_servo_that_has_halted_is_a_fault_however_short_the_chunks(halted, joints, other):
    rig = TwistRig(joints=joints).enable()
    rig.blocked = halted
    for _ in range(8):
        rig.offer([[0.5, 0, 0]] * 6)
        rig.run(0.8)
        rig.feedback.all_joints[other] = rig.steady  # which shows nothing about the arm
    assert ("No joint has moved" in rig.report.reason) == halted
    assert (rig.report.mode == Mode.FAULT) == halted


@pytest.mark.parametrize("is_servo", [True, False])
def test_it_waits_for_joint_states_if_its_receiver_is_servo(is_servo):
    rig = TwistRig()
    rig.sensing, rig.feedback.all_joints, rig.status.is_servo = False, {"finger": 0.0}, is_servo
    rig.activate()
    rig.enable().offer([[1, 0, 0]] * 30)
    rig.run(1.5)
    assert ("Waiting for the arm's joint states" in rig.report.reason) == is_servo
    assert rig.position[0] == pytest.approx(0 if is_servo else 1, abs=0.02)


def test_an_unchecked_controller_never_counts_as_halted():
    rig = TwistRig(**{"output.arm.controller": "none"}).enable()
    rig.blocked = True
    rig.offer([[1, 0, 0]] * 60)
    rig.run(1.5)
    assert rig.report.mode == Mode.PLAYING
