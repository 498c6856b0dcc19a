"""Grippers, in an output of their own and among the joints."""

import numpy as np
import pytest

from support.chunks import ARM, HAND, ramp
from support.executor_rig import STREAM, Rig
from support.messages import SECOND
from vla_ros.core.chunk import Space
from vla_ros.core.report import Mode


def test_a_gripper_that_holds_something_is_no_following_error():
    rig = Rig(position=(0, 0), grippers=["b"]).enable()
    rig.blocked = True
    rig.offer(ramp((0, 0), speed=(0, 0.5)), spaces=(Space.JOINT_POSITION, Space.GRIPPER))
    rig.run(1.9)
    assert rig.report.mode == Mode.PLAYING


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
    rig = Rig(**HAND, **others, **limits)
    rig.enable().run(0.3)
    assert {name for _, name, _ in rig.sent} == {"right"}
    grip = [0.35, 0.55, 0.59, 0.61, 0.5, 0.41, 0.39, 0.55]
    spaces = (Space.JOINT_POSITION,) * 3 + (Space.GRIPPER,)
    rig.offer(
        [[0.2, -0.3, 0.02, g] for g in grip], names=("a", "b", "c", "grip"), spaces=spaces, rate=5
    )
    levels = []
    for _ in grip:
        rig.run(0.1)
        levels.append(rig.report.command["grip"])
        rig.run(0.1)
    assert levels == [0.01] * 3 + [0.04] * 3 + [0.01] * 2
    last = {name: command for _, name, command in rig.sent}
    assert (last["hand"].values, last["right"].values) == (
        [0.01],
        pytest.approx([0.02], abs=1e-3),
    )


@pytest.mark.parametrize("restart", ["enable", "activate", "dry_run"])
@pytest.mark.parametrize(("moved", "expected"), [(-0.01, 0.8), (0.2, 0.8), (-0.3, -0.3)])
def test_starting_again_keeps_a_grasp_unless_the_gripper_was_opened(restart, moved, expected):
    rig = Rig(position=(0, 0), grippers=["b"], **STREAM).enable()
    rig.blocked = [False, True]
    rig.offer([[0.1, 0.8]], spaces=(Space.JOINT_POSITION, Space.GRIPPER))
    rig.run(2)
    if restart == "dry_run":
        rig.executor.set_dry_run(True)
    else:
        rig.executor.disable()
    rig.run(0.1)
    rig.move_by_hand([0.15, moved])
    if restart == "activate":
        rig.activate()
    rig.executor.set_dry_run(False)
    rig.enable().run(0.1)
    assert rig.commanded == pytest.approx([0.15, expected], abs=1e-3)


def closing_position(rig, arm, row):
    spaces = (Space.JOINT_POSITION,) * 2 + (Space.GRIPPER,)
    rig.offer(np.c_[arm, np.arange(len(arm)) >= row], names=("a", "b", "grip"), spaces=spaces)
    rig.run(3)
    closed = next(t for t, name, sent in rig.sent if name == "hand" and sent.values == [0.04])
    return next(position[0] for time, position, _, _ in rig.trace if time == closed)


@pytest.mark.parametrize("speed", [0.5, 3])
def test_it_switches_where_its_row_is_however_much_the_limits_slow_the_arm(speed):
    rig = Rig(position=(-0.9, 0), base={**HAND, **ARM}).enable()
    arm = ramp((-0.9, 0), speed=(speed, 0), rows=20)
    assert closing_position(rig, arm, 12) == pytest.approx(arm[12, 0], abs=0.016)


def test_it_waits_for_an_arm_that_is_still_on_its_way_to_the_first_row(caplog):
    rig = Rig(position=(-0.9, 0), base={**HAND, **ARM}).enable()
    assert closing_position(rig, np.zeros((20, 2)), 0) == pytest.approx(-0.1, abs=0.015)


def grip(rig, values, seconds):
    rig.offer(values, names=("grip",), spaces=(Space.GRIPPER,), rate=len(values) / seconds)
    rig.run(seconds, tick=SECOND // 20)
    return {command.values[0] for _, _, command in rig.sent}


@pytest.mark.parametrize("restart", ["enable", "dry_run"])
def test_a_value_inside_the_band_does_not_open_a_closed_gripper(restart):
    rig = Rig(base=HAND).enable()
    assert grip(rig, [0.9], 0.3) == {0.04}
    if restart == "enable":
        rig.executor.disable()
    else:
        rig.executor.set_dry_run(True)
        grip(rig, [0.1], 0.3)
        rig.executor.set_dry_run(False)
    assert grip(rig.enable(), [0.45], 0.3) == {0.04}
    assert grip(rig, [0.35], 0.3) == {0.01, 0.04}


@pytest.mark.parametrize("moves", [True, False])
def test_a_gripper_that_never_moves_is_reported(moves):
    rig = Rig(position=(0, 0), grippers=["b"]).enable()
    rig.blocked = [False, not moves]
    rig.offer([[0, 0.8]], spaces=(Space.JOINT_POSITION, Space.GRIPPER))
    rig.run(4)
    assert ("b is commanded to move" in "".join(rig.executor.warnings)) != moves


def test_a_gripper_that_has_closed_on_something_is_not():
    rig = Rig(position=(0, 0), grippers=["b"]).enable()
    for goal, rig.blocked in ((0.3, False), (1.4, True)):
        rig.offer([[0, goal]], spaces=(Space.JOINT_POSITION, Space.GRIPPER))
        rig.run(4)
    assert rig.executor.warnings == []


def test_a_threshold_that_is_not_reached_is_reported_until_it_is():
    limits = {"joint.grip.min_position": 0, "joint.grip.max_position": 0.04}
    assert "its limits are 0 to 0.04" in Rig(base=HAND, **limits).executor.warnings[0]
    rig = Rig(base=HAND).enable()
    grip(rig, [0, 0.04], 19)
    assert rig.executor.warnings == []
    grip(rig, [0, 0.04], 2)
    assert "has never switched" in rig.executor.warnings[0]
    grip(rig, [1], 0.2)
    assert rig.executor.warnings == []


@pytest.mark.parametrize("effort", [0, 20])
def test_a_goal_without_effort_is_reported(effort):
    changes = {"output.hand.type": "gripper_action", "output.hand.max_effort": effort}
    warnings = Rig(base=HAND, **changes).executor.warnings
    assert ("max_effort` is 0" in "".join(warnings)) == (effort == 0)


def test_a_gripper_in_percent_does_not_hold_the_arm_back():
    percent = {"joint.b.min_position": 0, "joint.b.max_position": 100, "joint.b.max_velocity": 200}
    rig = Rig(position=(0, 0), grippers=["b"], **percent).enable()
    rig.offer([[0.3, 100]])
    rig.run(1.5)
    assert rig.position == pytest.approx([0.3, 100], abs=1e-3)


@pytest.mark.parametrize("is_measured", [True, False])
def test_a_gripper_that_someone_has_opened_stays_open(is_measured):
    rig = Rig(base=HAND).enable()
    measured = rig.feedback.positions = {"grip": 0.01} if is_measured else {}
    assert grip(rig, [0.1], 0.3) == {0.01}
    rig.run(1)
    rig.sent.clear()
    rig.feedback.positions = dict.fromkeys(measured, 0.04)
    rig.run(2)
    rig.offer([0.5], names=("grip",), spaces=(Space.GRIPPER,), stream_id=1 if is_measured else 2)
    rig.run(1)
    assert not rig.sent
    rig.offer([0.1], names=("grip",), spaces=(Space.GRIPPER,), stream_id=2)
    rig.run(0.1)
    assert rig.sent[0][2].values == [0.01]


def test_a_controller_that_connects_after_the_chunk_gets_the_command():
    rig = Rig(base=HAND).enable()
    rig.feedback.controllers["hand"].listening = False
    grip(rig, [0.1], 0.3)
    rig.run(2)
    rig.feedback.controllers["hand"].listening, connected = True, rig.now
    rig.run(2)
    assert connected < rig.sent[-1][0] < connected + SECOND // 2
