import math

import numpy as np
import pytest

from support.chunks import ARM, JOINTS, ramp
from support.executor_rig import Rig
from support.messages import SECOND
from vla_ros import VlaError
from vla_ros.control.chunk import Space
from vla_ros.control.limits import joint_limits
from vla_ros.control.report import Mode
from vla_ros.control.urdf import read_urdf
from vla_ros.core.executor_settings import ExecutorSettings
from vla_ros.core.settings import build_settings

STOP_TIME, WINDOW, DELAY, HEARTBEAT, TICKS = 0.5, 0.2, 0.03, 0.5, 0.02
HAND = {
    "output.hand.type": "gripper",
    "output.hand.topic": "/hand",
    "output.hand.joints": ["grip"],
    "output.hand.threshold": 0.5,
    "output.hand.hysteresis": 0.2,
    "output.hand.low": 0.01,
    "output.hand.high": 0.04,
}
DELTAS = ("dx", "dy", "dz", "droll", "dpitch", "dyaw")
SERVO = {
    "output.servo.type": "twist",
    "output.servo.topic": "/servo",
    "output.servo.joints": list(DELTAS),
    "output.servo.max_linear_speed": 0.1,
    "output.servo.max_angular_speed": 0.5,
}
CARTESIAN = {
    "names": DELTAS,
    "spaces": (Space.TRANSLATION_DELTA,) * 3 + (Space.ROTATION_DELTA,) * 3,
    "frame_id": "base",
    "rate": 5,
    "start": 0,
}


@pytest.fixture
def moving():
    """At full speed, where the parameters allow."""
    rig = Rig(
        position=(-0.9, -0.9), **{f"joint.{name}.max_velocity": 50 for name in JOINTS}
    ).enable()
    rig.offer(ramp(rig.position, speed=5))
    rig.run(0.6)
    assert rig.controller.sample(rig.now)[1] == pytest.approx([2, 2])
    return rig


def test_nothing_is_sent_until_it_is_enabled_and_then_it_holds_where_the_arm_is():
    rig = Rig()
    rig.offer(ramp((0, 0)))
    rig.run(0.5)
    assert (rig.sent, rig.report.mode, rig.report.command) == ([], Mode.DISABLED, {})
    rig.position = np.array([0.7, 0.1])
    rig.run(0.01)
    rig.enable().offer(ramp((0, 0)), stamp=rig.now - 1)  # observed before it was moved by hand
    rig.run(0.5)
    assert rig.report.mode == Mode.WAITING
    assert all((command.positions == [0.7, 0.1]).all() for _, _, command in rig.sent)
    assert len(rig.sent) >= 9


def test_elapsed_rows_are_dropped_and_columns_go_by_name():
    rig = Rig(position=(0.25, 1.25)).enable()
    rig.offer(ramp((1, 0), speed=(0.1, 0.5)), names=("b", "a"), start=rig.now - SECOND // 2)
    assert rig.report.row == pytest.approx(15)
    rig.run(1)
    assert rig.position == pytest.approx([0.75, 1.15], abs=1e-3)
    rig.check_limits()


def test_a_chunk_joins_the_command_and_not_the_lagging_arm():
    rig = Rig(position=(0, 0)).enable()
    rig.offer(ramp((0, 0)))
    rig.blocked = True
    rig.run(0.5)
    rig.offer(ramp((0.3, 0.3)))
    rig.run(0.3)
    assert min(velocity.min() for _, _, velocity, _ in rig.trace) >= 0
    assert rig.report.extras["seam"] == pytest.approx(0.05, abs=1e-3)
    rig.check_limits()


def test_a_single_row_is_driven_to():
    rig = Rig().enable()
    rig.offer([[1.0, 0.5]], start=0)
    rig.run(0.5)
    assert rig.report.mode == Mode.PLAYING
    rig.run(1.5)
    assert rig.position == pytest.approx([1, 0.5], abs=2e-4)
    assert (rig.report.mode, rig.report.moving) == (Mode.WAITING, False)


def test_speed_scale_changes_in_mid_chunk():
    rig = Rig(position=(0, 0)).enable()
    rig.offer(ramp((0, 0)))
    rig.run(0.5)
    rig.executor.set_speed(0.5, rig.now)
    rig.run(1)
    assert rig.report.row == pytest.approx(30)
    assert rig.position == pytest.approx([0.5, 0.5], abs=1e-3)
    rig.check_limits()


def test_dry_run_brakes_then_sends_nothing_then_resumes_from_the_arm(moving):
    moving.executor.set_dry_run(True, moving.now)
    assert moving.seconds_to_rest() <= DELAY + STOP_TIME + TICKS
    sent, rest = len(moving.sent), moving.position.copy()
    moving.offer(ramp(rest, speed=-0.8))
    moving.run(1.5)
    assert (len(moving.sent), moving.report.mode) == (sent, Mode.PLAYING)
    assert moving.report.command["a"] == pytest.approx(rest[0] - 1.2, abs=1e-3)
    moving.executor.set_dry_run(False, moving.now)
    moving.run(0.3)
    assert all((command.positions == rest).all() for _, _, command in moving.sent[sent:])
    assert len(moving.sent) > sent


@pytest.mark.parametrize(
    ("changes", "kind", "words"),
    [
        ({"control_ready": False}, "not_ready", "not control_ready"),
        ({"actions": np.array([[0, np.nan]])}, "not_finite", "not finite"),
        ({"valid_until": 5}, "expired", "use_sim_time"),
        ({"start": 5}, "expired", "expired"),
        ({"start": 2**62}, "future", "in the future"),
        ({"sequence": 0}, "out_of_order", "sequence 0 came after 0"),
        ({"names": ("a", "c")}, "other_joints", "it is for a, c, and the outputs are for a, b"),
        ({"spaces": (Space.JOINT_VELOCITY,) * 2}, "wrong_space", "a is JOINT_VELOCITY"),
        ({"spaces": (Space.TRANSLATION_DELTA,) * 2}, "wrong_space", "takes JOINT_POSITION"),
        ({"step": 0}, "malformed", "do not fit"),
        ({"names": ("a", "a")}, "malformed", "do not fit"),
    ],
)
def test_refused_chunk_leaves_the_last_one_playing(changes, kind, words):
    rig = Rig(position=(0, 0)).enable()
    rig.offer(ramp((0, 0)))
    rig.offer(ramp((0, 0), speed=-0.5), **changes)
    rig.run(1)
    assert words in rig.executor.last_refusal
    assert rig.report.extras[f"refused_{kind}"] == 1
    assert rig.position == pytest.approx([0.5, 0.5], abs=1e-3)


def test_a_new_stream_ends_the_old_one_for_good(moving):
    moving.offer(ramp((0, 0)), stream_id=2, control_ready=False)
    moving.offer(ramp((0, 0)), stream_id=1)
    assert "has been replaced" in moving.executor.last_refusal
    assert moving.seconds_to_rest() <= DELAY + STOP_TIME + TICKS


def test_a_cancel_means_waiting_and_the_next_chunk_plays(moving):
    moving.offer([], valid_until=0, control_ready=False)
    assert (moving.report.mode, moving.report.moving) == (Mode.WAITING, True)
    assert moving.seconds_to_rest() <= DELAY + STOP_TIME + TICKS
    moving.offer([[0, 0]], start=0, stream_id=2)
    moving.run(3)
    assert moving.position == pytest.approx([0, 0], abs=2e-4)


def test_the_arm_stops_by_itself_when_the_executor_dies(moving):
    assert moving.seconds_to_rest(alive=False) <= WINDOW + DELAY + STOP_TIME + TICKS


def test_disabling_brakes_and_then_frees_the_controller(moving):
    moving.executor.disable(moving.now)
    assert "still braking" in moving.executor.enable(moving.now, moving.steady)
    assert moving.seconds_to_rest() <= DELAY + STOP_TIME + TICKS
    assert moving.sent[-1][0] < moving.now - SECOND


@pytest.mark.parametrize(
    ("target", "name", "value", "words", "noticed"),
    [
        ("rig", "heartbeat", None, "heartbeat is lost", HEARTBEAT),
        ("rig", "heartbeat", "/camera: silent", "sensors are unhealthy. /camera: silent", 0),
        ("watchdogs", "joint_problem", "a is stale", "a is stale", 0),
    ],
)
def test_fault_holds_until_enabled_again(moving, target, name, value, words, noticed):
    owner = moving if target == "rig" else moving.watchdogs
    setattr(owner, name, value)
    assert moving.seconds_to_rest() <= noticed + DELAY + STOP_TIME + TICKS
    assert (moving.report.mode, words in moving.report.reason) == (Mode.FAULT, True)
    if value:
        assert words in moving.executor.enable(moving.now, moving.steady)
    setattr(owner, name, "")
    rest = moving.position.copy()
    moving.offer(ramp((0, 0)))
    moving.run(1)
    assert moving.sent[-1][0] > moving.now - SECOND // 10
    assert moving.sent[-1][2].positions == pytest.approx(np.tile(rest, (20, 1)), abs=1e-3)
    moving.enable().offer(ramp(rest, speed=-0.5))
    assert moving.report.mode == Mode.PLAYING


def test_chunks_without_any_heartbeat_are_a_fault():
    rig = Rig()
    rig.heartbeat = None
    rig.run(1)
    rig.enable().run(1)
    assert rig.report.mode == Mode.WAITING
    rig.offer(ramp((0, 0)))
    rig.run(0.6)
    assert rig.report.mode == Mode.FAULT


def test_a_blocked_arm_trips_and_is_no_longer_pushed():
    rig = Rig(position=(0, 0)).enable()
    rig.blocked = True
    rig.offer(ramp((0, 0)))
    rig.run(0.9)
    assert rig.report.mode == Mode.PLAYING
    rig.run(2.5)
    assert rig.report.mode == Mode.FAULT
    assert "a is at 0.000 but is commanded to 0.50" in rig.report.reason
    assert (rig.report.command["a"], rig.report.moving) == (pytest.approx(0, abs=1e-3), False)
    rig.check_limits()


def test_a_gripper_that_holds_something_is_no_following_error():
    rig = Rig(position=(0, 0), grippers=["b"]).enable()
    rig.blocked = True
    rig.offer(ramp((0, 0), speed=(0, 0.5)), spaces=(Space.JOINT_POSITION, Space.GRIPPER))
    rig.run(1.9)
    assert rig.report.mode == Mode.PLAYING


@pytest.mark.parametrize("jump", [-5, 5])
def test_a_clock_jump_is_a_fault_that_holds_the_measured_position(moving, jump):
    moving.watchdogs.measured = {"a": 0.4, "b": 0.5}
    commands = moving.executor.update(moving.now + jump * SECOND, moving.steady)
    assert (commands["arm"].positions == [0.4, 0.5]).all()
    assert (moving.report.mode, "clock jumped" in moving.report.reason) == (Mode.FAULT, True)


def test_two_arms_and_a_gripper_with_hysteresis():
    others = {
        "output.right.type": "position",
        "output.right.topic": "/right",
        "output.right.joints": ["c"],
    }
    limits = {
        f"joint.c.{key}": value
        for key, value in (("min_position", -1), ("max_position", 1), ("max_velocity", 1))
    }
    rig = Rig(**HAND, **others, **limits, max_following_error=100)
    rig.enable().run(0.3)
    assert {name for _, name, _ in rig.sent} == {"arm", "right"}
    grip = [0.45, 0.55, 0.59, 0.61, 0.5, 0.41, 0.39, 0.55]
    spaces = (Space.JOINT_POSITION,) * 3 + (Space.GRIPPER,)
    rig.offer([[0, 0, 0.3, g] for g in grip], names=("a", "b", "c", "grip"), spaces=spaces, rate=5)
    levels = []
    for _ in grip:
        rig.run(0.1)
        levels.append(rig.report.command["grip"])
        rig.run(0.1)
    assert levels == [0.01] * 3 + [0.04] * 3 + [0.01] * 2
    last = {name: command for _, name, command in rig.sent}
    assert (last["hand"].positions, last["right"].positions) == (
        [0.01],
        pytest.approx([0.3], abs=1e-3),
    )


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
    assert (len(twists), twists[-1].any(), rig.report.mode) == (110, False, Mode.WAITING)
    assert {command.frame_id for _, _, command in rig.sent} == {"base"}

    rig.offer([[0.3, 0.4, 0, 9, 0, 0]], **CARTESIAN)
    rig.run(0.19)
    assert [*rig.sent[-1][2].linear, *rig.sent[-1][2].angular] == pytest.approx(
        [0.06, 0.08, 0, 0.5, 0, 0]
    )
    assert rig.report.extras["velocity_clamps"] > 0


@pytest.mark.parametrize(
    ("base", "changes", "message"),
    [
        ({}, {}, "No controller is named"),
        (ARM, {"joint.b.max_velocity": None}, "limits are missing for b. No URDF"),
        (ARM, {"joint.a.max_position": None}, "limits are missing for a"),
        (ARM, {"joint.a.max_position": -2}, "leave no room"),
        (ARM, {"output.arm.topic": None}, "`output.arm.topic` is not set"),
        (SERVO, {"output.servo.max_linear_speed": None}, "max_linear_speed` is not set"),
        (SERVO, {"output.servo.joints": ["dx"]}, "takes 6"),
        (ARM, {**HAND, "output.hand.joints": ["a"]}, "Both arm and hand command a"),
        (HAND, {"joint.grip.max_position": 0.02}, "within grip's limits"),
    ],
)
def test_it_will_not_start_on(base, changes, message):
    with pytest.raises(VlaError, match=message):
        Rig(base=base, **changes)


URDF = """\ufeff<?xml version="1.0"?>
<robot name="r">
  <joint name="base" type="fixed"/>
  <joint name="a" type="revolute">
    <limit lower="-3" upper="3" velocity="10"/>
    <safety_controller soft_lower_limit="-2.5" soft_upper_limit="4"/>
  </joint>
  <joint name="b" type="continuous"><limit velocity="1"/></joint>
  <joint name="c" type="prismatic"><limit lower="0" upper="0.04" velocity="0.2"/></joint>
  <ros2_control><joint name="a" type="revolute"/></ros2_control>
</robot>"""


def test_limits_from_a_urdf_and_the_tighter_parameter():
    given = {"joint.a.max_position": 2, "joint.a.min_position": -9, "joint.c.max_velocity": 5}
    limits = joint_limits(
        ("a", "b", "c"), build_settings(ExecutorSettings, given), read_urdf(URDF.encode(), "")
    )
    assert (limits.lower.tolist(), limits.upper.tolist()) == (
        [-2.5, -math.inf, 0],
        [2, math.inf, 0.04],
    )
    assert (limits.velocity.tolist(), limits.acceleration.tolist()) == ([2, 1, 0.2], [4, 4, 1])


def test_an_endless_joint_may_wrap():
    rig = Rig(
        position=(0, 3),
        urdf=read_urdf(URDF, ""),
        base={k: v for k, v in ARM.items() if "output" in k},
    ).enable()
    rig.position = rig.position - [0, math.tau]
    rig.run(0.1)
    assert rig.report.mode == Mode.WAITING


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<robot", "not valid XML"),
        ("<sdf/>", "not a URDF"),
        ('<robot xmlns:xacro="http://ros.org/wiki/xacro"><xacro:include/></robot>', "xacro file"),
        (URDF.replace('"0.04"', '"0,04"'), "`upper` of the joint c is '0,04'"),
    ],
)
def test_bad_urdf(text, message):
    with pytest.raises(VlaError, match=message):
        read_urdf(text, "robot.urdf")
