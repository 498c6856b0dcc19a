"""Where limits come from."""

import logging
import math
import re

import pytest

from support.chunks import ARM, HAND, SERVO, URDF, ramp
from support.executor_rig import Rig
from vla_ros import VlaError
from vla_ros.core.report import Mode
from vla_ros.robot.robot import Robot
from vla_ros.robot.urdf import read_urdf
from vla_ros.settings.building import build_settings
from vla_ros.settings.executor import ExecutorSettings


@pytest.mark.parametrize(
    ("base", "changes", "message"),
    [
        ({}, {}, "No controller is named"),
        (ARM, {"joint.b.max_velocity": None}, "limits are missing for b. No URDF"),
        (ARM, {"joint.a.max_position": None}, "limits are missing for a"),
        (ARM, {"joint.a.max_position": -2}, "leave no room"),
        (ARM, {"output.arm.type": "servo"}, "cannot be 'servo'. Choose from: trajectory"),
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


def test_limits_from_a_urdf_and_the_tighter_parameter():
    given = {"joint.a.max_position": 2, "joint.a.min_position": -9, "joint.c.max_velocity": 5}
    robot = Robot.from_settings(build_settings(ExecutorSettings, given)).with_urdf(URDF.encode())
    joints = [robot.joint(name) for name in "abc"]
    assert [(j.lower, j.upper, j.velocity, j.acceleration) for j in joints] == [
        (-2.5, 2, 3.75, 7.5),
        (-math.inf, math.inf, 1, 7.5),
        (0, 0.04, 0.2, 4),
    ]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"joint.A.max_velocity": 0.1}, "`joint.A` are not used, .* Did you mean `joint.a`"),
        ({"joint.elbow.max_acceleration": 1}, "`joint.elbow` .* The limited joints are: a, b"),
        ({"joint.A.type": "prismatic"}, "Did you mean `joint.a`"),
        ({"output.arm.max_linear_speed": 1}, "max_linear_speed` is not used by a trajectory"),
        ({"deadman_button": 4}, "`deadman_button` has no effect without `deadman_topic`"),
    ],
)
def test_a_safety_setting_without_effect_is_refused(changes, words):
    with pytest.raises(VlaError, match=words):
        Rig(**changes)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (HAND | {"joint.grip.max_velocity": 1}, "cannot limit the velocity .* of grip"),
        ({"output.arm.stamped": True}, "stamped` is not used by a trajectory"),
        ({"joint.b.min_position": -0.31, "joint.b.max_position": 0}, "joint.b.type: prismatic"),
    ],
)
def test_a_doubtful_setting_is_reported(changes, words):
    assert Rig().executor.warnings == []
    (warning,) = Rig(**changes).executor.warnings
    assert re.search(words, warning)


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


def test_a_new_description_is_a_fault_and_its_tighter_limits_then_hold(caplog):
    caplog.set_level(logging.INFO)
    rig = Rig(position=(0, 0), max_start_distance=0).enable()
    assert "Limits are from parameters for a, b." in caplog.text
    rig.offer(ramp((0, 0), speed=5))
    rig.run(0.4)
    clamps = rig.report.extras["acceleration_clamps"]
    rig.executor.set_robot_description(tight := URDF.replace('upper="3"', 'upper="0.9"'))
    assert (rig.report.mode, "robot_description" in rig.report.reason) == (Mode.FAULT, True)
    assert "from robot_description and parameters for a, b." in caplog.text
    rig.run(1)
    assert rig.enable().report.extras["acceleration_clamps"] >= clamps > 0
    rig.executor.set_robot_description(tight + "<!-- the same limits -->")
    rig.offer([[1.4, 1.4]])
    rig.run(2)
    assert rig.position == pytest.approx([0.9, 1.4], abs=1e-3)
    rig.check_limits()


@pytest.mark.parametrize("text", ["", URDF.replace('upper="3"', 'upper="-2"')])
def test_it_cannot_be_enabled_while_the_description_is_unusable(text):
    rig = Rig().enable()
    rig.executor.set_robot_description(text)
    assert "cannot be used" in rig.executor.enable()
    assert "cannot be used" in rig.executor.warnings[0]
    rig.executor.set_robot_description(URDF)
    rig.enable()


@pytest.mark.parametrize("kind", ["trajectory", "position"])
def test_a_refused_enabling_does_not_run_the_outputs_of_a_new_description(kind):
    rig = Rig(position=(1, 0.3), plain=True, **{"output.arm.type": kind}).enable()
    rig.offer(ramp((1, 0.3), speed=(0, 0.3)))
    rig.run(1)
    rig.executor.set_robot_description(URDF.replace('upper="3"', 'upper="0.5"'))
    while "braking" in (refusal := rig.executor.enable()):
        rig.run(0.01)
    rest = rig.commanded
    rig.run(0.5)
    assert ("far outside" in refusal, rig.commanded.tolist()) == (True, rest.tolist())


def test_a_joint_is_not_outside_its_limits_before_its_first_reading():
    rig = Rig(**{"joint.a.min_position": 0.1})
    rig.feedback.histories.clear()
    rig.activate()
    assert rig.executor.warnings == []


@pytest.mark.parametrize(
    ("given", "arm", "gripper"),
    [
        ({}, 7.5, 30),
        ({"max_acceleration": 4.0}, 4, 4),
        ({"joint.b.max_acceleration": 2.0}, 7.5, 2),
        ({"joint.b.max_position": 99.0}, 7.5, 3000),  # in percent
        ({"joint.b.type": "prismatic"}, 7.5, 4),
    ],
)
def test_a_gripper_may_accelerate_faster_unless_the_user_sets_a_limit(given, arm, gripper):
    unset = {name: value for name, value in ARM.items() if name != "max_acceleration"}
    settings = build_settings(ExecutorSettings, unset | {"grippers": ["b"]} | given)
    robot = Robot.from_settings(settings)
    assert [robot.joint(name).acceleration for name in "ab"] == [arm, gripper]
