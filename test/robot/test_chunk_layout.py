import dataclasses
import math
from pathlib import Path

import numpy as np
import pytest

from support.packs import describe
from support.robots import PLANAR_URDF, policy_info
from vla_ros import VlaError
from vla_ros.core.chunk import Space
from vla_ros.robot.chunk_layout import ChunkLayout
from vla_ros.robot.columns import Source
from vla_ros.robot.robot import Robot
from vla_ros.settings.parameter_file import read_parameter_file

CONFIG = Path(__file__).parents[2] / "config"
ARM = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll"]


@pytest.fixture
def layout(packs):
    def make(changes=(), file="pi05_so101", pack="pi05/tiny", **info_changes):
        parameters = {**read_parameter_file(CONFIG / f"{file}.yaml"), **dict(changes)}
        info = dataclasses.replace(describe(packs.settings(pack)).info, **info_changes)
        return ChunkLayout(Robot.from_parameters(parameters), info)

    return make


def test_actions_return_to_ros_units(layout):
    made = layout(
        {"joint.elbow_flex.offset": 90, "joint.gripper.scale": 50, "joint.gripper.offset": 10}
    )
    assert made.spaces == (Space.JOINT_POSITION,) * 5 + (Space.GRIPPER,)
    expected = [math.pi, math.pi, math.pi / 2, math.pi, math.pi, 3.4]
    assert made.to_ros(np.full((1, 6), 180.0))[0] == pytest.approx(expected)


def test_velocities_take_no_offset(layout):
    made = layout({"action_space": "joint_velocity", "joint.elbow_flex.offset": 90})
    assert made.to_ros(np.full((1, 6), 180.0))[0, 2] == pytest.approx(math.pi)


def test_translations_are_no_angles(layout):
    made = layout({"units": "degrees"}, "openvla_widowx", "openvla/tiny")
    assert made.spaces == (Space.TRANSLATION_DELTA,) * 3 + (Space.ROTATION_DELTA,) * 3 + (
        Space.GRIPPER,
    )
    assert made.to_ros(np.full((1, 7), 180.0))[0] == pytest.approx(
        [180] * 3 + [math.pi] * 3 + [180]
    )


@pytest.mark.parametrize("name", ["units", "control_rate", "action_space"])
def test_what_is_not_said_is_not_guessed(layout, name):
    made = layout({name: None})
    assert not made.control_ready
    assert [name in gap for gap in made.gaps] == [True]
    assert made.to_ros(np.full((1, 6), 180.0)).tolist() == [[180] * 6]


def test_a_scale_for_every_joint_stands_for_units(layout):
    assert layout({"units": None, **{f"joint.{name}.scale": 2 for name in ARM}}).control_ready


def test_a_base_model_is_never_ready_and_is_cut_to_the_joints(layout):
    made = layout(
        robot_units=False, state_width_known=False, state_width=32, action_width=32, action_names=()
    )
    assert made.gaps == ["the checkpoint has no statistics in robot units"]
    assert made.to_ros(np.zeros((50, 32))).shape == (50, 6)


def test_other_gaps(layout):
    assert "`action_names`" in layout(action_width=5, action_names=()).gaps[0]
    assert (
        "adds the state"
        in layout({"action_space": "joint_velocity"}, delta_mask=(True,) * 6).gaps[0]
    )
    assert (
        "`action_frame`" in layout({"action_frame": None}, "openvla_widowx", "openvla/tiny").gaps[0]
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cameras": ["top"]}, "'top' is unknown.*wrist"),
        ({"camera.top.topic": "/top"}, "'top' is unknown"),
        ({"joints": ARM}, "has 5 names, but the checkpoint's state has 6"),
        ({"joints": ["gripper", *ARM]}, "another order than in training. Use: shoulder_pan"),
        ({"action_names": ARM}, "has 5 names, but the checkpoint's actions have 6"),
        ({"grippers": ["claw"]}, "`grippers` names claw"),
        ({"joint.elbow.scale": 2}, "`joint` names elbow"),
        ({"action.elbow.scale": 2}, "`action` names elbow"),
        ({"joint_topics": []}, "`joint_topics` is empty"),
    ],
)
def test_contradictions_are_errors(layout, changes, message):
    with pytest.raises(VlaError, match=message):
        layout(changes)


def test_droid_example_fits_a_franka(layout):
    widths = {"state_width": 8, "action_width": 8, "delta_mask": (True,) * 7 + (False,)}
    assert layout(file="droid_franka", pack="internvla_a1/tiny", **widths).control_ready


def described(joints, actions=None, info=(), **parameters):
    usual = {"cameras": ["wrist"], "control_rate": 10, "units": "degrees", "action_frame": "base"}
    usual |= {"joints": joints, "action_names": actions, "action_space": "joint_position"}
    widths = {"state_width": len(joints), "action_width": len(actions or joints)}
    robot = Robot.from_parameters(usual | parameters)
    return ChunkLayout(robot, policy_info(**widths, **dict(info)))


def test_each_action_has_its_own_space_and_unit():
    actions = ["a", "lift", "spin", "base.vx", "base.wz", "tool.x", "tool.rz", "tool.qw", "grip"]
    given = {"joint.lift.type": "prismatic", "action.spin.space": "joint_velocity"}
    made = described(["a", "lift"], actions, grippers=["grip"], **given)
    assert [(each.space.name.lower(), each.unit) for each in made.actions] == [
        ("joint_position", "rad"),
        ("joint_position", "m"),
        ("joint_velocity", "rad/s"),
        ("base_linear_velocity", "m/s"),
        ("base_angular_velocity", "rad/s"),
        ("tool_position", "m"),
        ("tool_axis_angle", "rad"),
        ("tool_quaternion", ""),
        ("gripper", ""),
    ]
    expected = [math.pi if each.unit.startswith("rad") else 180 for each in made.actions]
    assert made.to_ros(np.full((1, 9), 180.0))[0] == pytest.approx(expected)


def test_an_action_has_a_conversion_apart_from_the_states():
    given = {f"joint.{name}.{key}": 2 for name in "abc" for key in ("scale", "offset")}
    made = described(list("abc"), **given, **{"action.a.scale": 5, "action.b.offset": 0})
    assert made.to_ros(np.full((1, 3), 10.0)).tolist() == [[2, 5, 4]]
    assert [(each.scale, each.offset) for each in made.state] == [(2, 2)] * 3


def test_names_alone_give_the_spaces_of_a_pose_but_not_against_deltas():
    names = [f"tool.{each}" for each in ("x", "y", "z", "roll", "pitch", "yaw")]
    pose = described(["a"], names, action_space=None)
    assert (pose.gaps, pose.spaces[-1]) == ([], Space.TOOL_ROLL_PITCH_YAW)
    assert described(["a"], names, action_frame=None).gaps == ["`action_frame` is not set"]
    deltas = described(["a"], [*names, "base.vx"], action_space="end_effector_delta")
    assert deltas.spaces[2:4] == (Space.TRANSLATION_DELTA, Space.ROTATION_DELTA)
    assert (deltas.gaps, deltas.spaces[-1]) == ([], Space.BASE_LINEAR_VELOCITY)
    assert described(["a"], ["a", "base.vx"], action_frame=None).control_ready


def test_a_velocity_is_not_played_as_a_position_unless_that_is_stated():
    assert "x.vel would be played as positions" in described(["a"], ["a", "x.vel"]).gaps[0]
    assert "grip.vel would be" in described(["grip"], ["grip.vel"], grippers=["grip"]).gaps[0]
    for space in ("base_linear_velocity", "joint_position"):
        assert described(["a"], ["a", "x.vel"], **{"action.x.vel.space": space}).control_ready


def test_the_state_that_a_checkpoint_adds_must_be_of_the_same_kind():
    adds = {"delta_mask": (True, True)}
    assert "adds the state to b" in described(["a", "a.vel"], ["a", "b"], adds).gaps[0]
    assert (
        "adds the state to a," in described(["a", "b"], info=adds, **{"action.a.scale": 2}).gaps[0]
    )
    assert described(["a", "tool.x"], info=adds, tool_pose_topic="/pose").control_ready


def test_a_continuous_joint_goes_the_short_way_from_where_it_is():
    made = described(["a", "b"], **{"joint.a.type": "continuous"})
    measured = {Source.named(name): math.radians(-20) for name in "ab"}
    rows = made.to_ros(np.array([[345.0] * 2, [358.0] * 2, [5.0] * 2]), measured)
    assert np.degrees(rows.T) == pytest.approx(np.array([[-15, -2, 5], [345, 358, 5]]), abs=1e-4)


def test_a_sliding_joint_in_robot_description_is_not_scaled_as_an_angle():
    made = described(["turn", "slide"])
    made.compare_urdf(PLANAR_URDF)
    assert "`units` would scale slide" in made.gaps[0]
    for mended in (
        {"joint.slide.type": "prismatic"},
        {"joint.slide.scale": 3},
        {"units": "radians"},
    ):
        made = described(["turn", "slide"], **mended)
        made.compare_urdf(PLANAR_URDF)
        assert made.control_ready


def test_a_urdf_that_only_the_executors_machine_has_is_a_warning():
    made = described(["a"], urdf="/nowhere.urdf")
    assert made.control_ready
    assert "Cannot read the URDF /nowhere.urdf" in made.warnings[0]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"joint.tool.scale": 1000}, "own entry, such as `joint.tool.x`"),
        ({"joint.tool.x.topic": "/other"}, "Set `joint.tool`"),
        ({"joint.base.vx.topic": "/other"}, "Set `odometry_topic`"),
    ],
)
def test_an_entry_that_would_have_no_effect_is_refused(entry, message):
    with pytest.raises(VlaError, match=message):
        described(["tool.x", "base.vx"], tool_pose_topic="/pose", **entry)
