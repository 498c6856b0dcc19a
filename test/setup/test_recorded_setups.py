"""`init` and `check` on data as real recorders and arms leave it."""

import numpy as np
import pytest
from trajectory_msgs.msg import JointTrajectory

from support.datasets import LEROBOT_V3
from support.messages import START
from support.recordings import write_ros2
from support.robots import policy_info
from vla_ros.checks.agreement import actions_follow_state, are_targets
from vla_ros.checks.column_names import CARTESIAN, VELOCITY, meanings
from vla_ros.checks.tasks import task_findings
from vla_ros.executor.feedback import ControllerStatus
from vla_ros.recordings.bag import Bag
from vla_ros.recordings.dataset_meta import read_meta
from vla_ros.robot.camera_names import in_order, match_cameras, shared_words
from vla_ros.robot.cameras import correct_frame
from vla_ros.robot.codecs.trajectory import JOINT_TRAJECTORY
from vla_ros.robot.recorded_names import find_column
from vla_ros.robot.urdf import UrdfJoint
from vla_ros.settings.robot import CameraSettings
from vla_ros.setup.check import _check_crop
from vla_ros.setup.draft_file import Entry
from vla_ros.setup.guess_home import home_entry
from vla_ros.setup.guess_joints import match_names, order_joints
from vla_ros.setup.guess_outputs import Controller, find_controllers, output_entry
from vla_ros.setup.guess_units import JointRanges
from vla_ros.setup.training_data import TrainingData

ARM = [f"joint{number}" for number in range(1, 7)]
XARM = ["left_finger_joint", "right_outer_knuckle_joint", "drive_joint", "left_inner_knuckle_joint"]
ROBOTIQ = [
    f"robotiq_85_{side}_{part}_joint"
    for side in ("right", "left")
    for part in ("finger_tip", "inner_knuckle", "knuckle")
]


@pytest.mark.parametrize(
    ("recorded", "columns", "found"),
    [
        ("position.elbow", ["elbow.vel", "elbow"], "elbow"),
        ("velocity.elbow", ["elbow", "elbow.vel"], "elbow.vel"),
        ("left.joint_1.pos", ["right_arm_joint1", "left_arm_joint1"], "left_arm_joint1"),
        ("joint_1", ["panda_finger_joint1", "panda_joint11", "panda_joint1"], "panda_joint1"),
        ("arm_shoulder_pan.pos", ["pan_tilt", "shoulder_pan_joint"], "shoulder_pan_joint"),
        ("theta.vel", ["base.vx", "base.wz"], "base.wz"),
        ("x.vel", ["base.vx", "x.vel"], "x.vel"),
        ("joint_1", ["wrist_1_joint"], None),
        ("elbow", ["left_elbow", "right_elbow"], None),
        ("肘.pos", ["肩", "肘"], "肘"),
    ],
)
def test_a_recorded_name_finds_its_column(recorded, columns, found):
    assert find_column(recorded, columns) == found


def test_a_name_with_a_quantity_or_a_tool_keeps_its_meaning():
    assert meanings(["velocity.a"], ["a"]) == [VELOCITY]
    assert meanings(["ee.x", "ee.y", "ee.yaw"], ["yaw"]) == [CARTESIAN] * 3


def test_a_base_is_drafted_but_a_tools_velocity_is_not_taken_for_one():
    trained = ["a.pos", "x.vel", "y.vel", "theta.vel"]
    assert match_names(trained, ["a"]) == ["a", "base.vx", "base.vy", "base.wz"]
    assert match_names(["x.vel", "y.vel", "z.vel"], ["a"]) is None


@pytest.mark.parametrize(("fingers", "driver"), [(XARM, XARM[2]), (ROBOTIQ, ROBOTIQ[-1])])
def test_a_gripper_is_its_driving_joint(fingers, driver):
    assert order_joints([*fingers, *ARM], {}, 7) == [*ARM, driver]
    assert match_names([*ARM, "gripper.pos"], [*fingers, *ARM]) == [*ARM, driver]
    twins = [f"{side}_{name}" for side in "RL" for name in [*fingers, *ARM]]
    assert order_joints(twins, {}, 14) == [f"{s}_{name}" for s in "LR" for name in [*ARM, driver]]


def test_depth_and_colour_are_never_paired():
    topics = ["/front/depth/image", "/depth_camera/color/image_raw", "/side/image_raw"]
    matched = match_cameras(["front", "wrist_depth", "top_depth"], topics, shared_words, in_order)
    assert matched == {"front": topics[1], "wrist_depth": topics[0]}


@pytest.mark.parametrize("unit", [1, 180 / np.pi])
def test_one_sagging_joint_still_has_targets_but_deltas_do_not(unit):
    mean, deviation = np.array([0.4, 0.07, -0.4, 0.8, -2.9]), np.array([1, 0.7, 0.8, 2, 0.9]) / 10
    state = (mean * unit, deviation * unit)
    sagging = ((mean + np.eye(5)[1] * 0.17) * unit, deviation * unit)
    assert (actions_follow_state(*state, *sagging).all(), are_targets(*state, *sagging)) == (0, 1)
    assert not are_targets(*state, (mean + np.eye(5)[1]) * unit, deviation * unit)
    assert not are_targets(*state, mean * 0, deviation * unit / 10)


def test_a_task_that_training_never_had_is_told_with_the_nearest():
    (finding,) = task_findings(["Stack the two cups."], ["WipeTable", "StackCups"])
    assert (finding.level.name, "is 'StackCups'" in finding.message) == ("WARN", True)
    trained = TrainingData(str(LEROBOT_V3 / "dataset")).tasks()
    (finding,) = task_findings(["Put the red cube\u00a0in the bowl "], trained)
    assert finding.level.name == "OK"


@pytest.mark.parametrize(("shares", "count"), [((0.2, 0.1), 1), ((0.9, 0.9), 0)])
def test_a_crop_that_loses_most_of_the_frame_is_told(shares, count):
    found = [each.message for each in _check_crop(policy_info(image_crop=shares))]
    assert ["central 2%" in message for message in found] == [True] * count


def test_a_frame_is_squashed_after_its_rotation():
    frame = np.zeros((4, 8, 3), np.uint8)
    frame[:, :4] = 200
    squashed = correct_frame(frame, CameraSettings(rotation=90, resize=(3, 2)))
    assert squashed[..., 0].tolist() == [[200] * 3, [0] * 3]


def drafted_outputs(controllers, columns):
    actions = {name: ("", name) for name in columns}
    outputs = output_entry(controllers, actions, [], JointRanges({}, {}, {})).value
    return {keys["topic"]: keys["joints"] for keys in outputs.values()}


def test_receivers_that_do_not_name_their_joints_get_outputs():
    topics = [f"/{name}_controller/joint_trajectory" for name in ("gripper", "left", "right")]
    controllers = [Controller(JOINT_TRAJECTORY, ControllerStatus(topic)) for topic in topics]
    columns = ["jaw", "left_a", "right_a"]
    expected = {topic: [column] for topic, column in zip(topics, columns, strict=True)}
    assert drafted_outputs(controllers, columns) == expected
    assert drafted_outputs(controllers[1:2], [*columns, "base.vx"]) == {topics[1]: columns}


def test_a_bags_trajectories_give_an_output(tmp_path):
    sent = JointTrajectory(joint_names=["b", "a"])
    records = [(topic, START, sent) for topic in ("/arm/joint_trajectory", "/planned")]
    with Bag(write_ros2(tmp_path / "bag", records)) as bag:
        assert drafted_outputs(find_controllers(bag), "ab") == {records[0][0]: ["b", "a"]}


def test_home_is_where_a_demonstration_begins():
    data = TrainingData(str(LEROBOT_V3 / "dataset"), read_meta(LEROBOT_V3 / "dataset"))
    joints = [name.removesuffix(".pos") for name in data.meta.state.names]
    output = {"arm": {"type": "trajectory", "topic": "/arm", "joints": joints}}
    entries = [Entry("joints", joints), Entry("units", "degrees"), Entry("output", output)]
    info = policy_info(state_width=6, action_width=6, cameras=data.meta.cameras)
    (entry,) = home_entry(entries, info, data, {joints[0]: UrdfJoint("revolute", 5, 6, 1, False)})
    first, *others = entry.value["home"]["position"]
    assert first == 5
    assert np.abs(np.radians(data.first_states()[:, 1:]) - others).max(axis=1).min() < 1e-4
    assert not list(home_entry(entries[:2], info, data, {}))
