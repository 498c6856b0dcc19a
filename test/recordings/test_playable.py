from dataclasses import replace
from types import SimpleNamespace

import pytest

from support.robots import small_robot
from support.sensors import CONFIG
from vla_ros.core.errors import SettingsError
from vla_ros.recordings.playable import playable_topics
from vla_ros.recordings.stream import BagTopic
from vla_ros.robot.robot import Robot
from vla_ros.settings.parameter_file import read_outputs, read_settings

JOINTS, POSE = "sensor_msgs/msg/JointState", "geometry_msgs/msg/PoseStamped"
SENSORS = {
    "/top/compressed": "sensor_msgs/msg/CompressedImage",
    "/top/camera_info": "sensor_msgs/msg/CameraInfo",
    "/tf": "tf2_msgs/msg/TFMessage",
    "/clock": "rosgraph_msgs/msg/Clock",
    "/mobile_base/odom": "nav_msgs/msg/Odometry",
    "/robot_description": "std_msgs/msg/String",
    "/vla_policy/task": "std_msgs/msg/String",
    "/joint_states": JOINTS,
}
COMMANDS = {
    "/arm/commands": "std_msgs/msg/Float64MultiArray",
    "/arm/joint_trajectory": "trajectory_msgs/msg/JointTrajectory",
    "/cmd_vel": "geometry_msgs/msg/Twist",
    "/target_frame": POSE,
    "/target_wrench": "geometry_msgs/msg/WrenchStamped",
    "/joint_ctrl_single": JOINTS,
    "/arm": JOINTS,
    "/set_joint_states": JOINTS,
    "/leader/joint_states": JOINTS,
    "/urscript": "std_msgs/msg/String",
    "/vla_policy/action_chunk": "vla_ros/msg/ActionChunk",
    "/vla_policy/heartbeat": "diagnostic_msgs/msg/DiagnosticStatus",
    "/deadman": "std_msgs/msg/Bool",
    "/joy": "sensor_msgs/msg/Joy",
    "/vendor": "vendor_msgs/msg/Image",
}


def bag_of(types):
    return SimpleNamespace(topics={name: BagTopic(kind) for name, kind in types.items()})


@pytest.mark.parametrize("robot", [Robot.from_parameters({}), small_robot()])
def test_only_sensors_are_played_unless_more_is_asked_for(robot):
    bag = bag_of(SENSORS | COMMANDS)
    assert playable_topics(bag, robot) == [*SENSORS]
    assert playable_topics(bag, robot, also=["cmd_vel"]) == [*SENSORS, "/cmd_vel"]
    with pytest.raises(SettingsError, match="--also names /cmd, which the recording lacks"):
        playable_topics(bag, robot, also=["/cmd"])


@pytest.mark.parametrize("file", [None, str(CONFIG / "piper.yaml")])
def test_a_pipers_commands_on_joint_states_are_left_out(file):
    bag = bag_of(dict.fromkeys(["/joint_states", "/joint_states_single"], JOINTS))
    assert playable_topics(bag, Robot.from_settings(read_settings(file))) == [
        "/joint_states_single"
    ]


def test_the_states_topics_are_played_in_the_nodes_namespace():
    changes = {
        "tool_pose_topic": "pose",
        "joint.gripper.topic": "/hand",
        "joint.wrench.topic": "/ft",
    }
    played = {"/arm/joint_states": JOINTS, "/arm/pose": POSE, "/hand": JOINTS}
    played["/ft"] = "geometry_msgs/msg/WrenchStamped"
    played["/arm/vla_policy/task"] = "std_msgs/msg/String"
    bag = bag_of({**played, "/arm/hand": JOINTS, "/other/joint_states": JOINTS})
    assert playable_topics(bag, small_robot(**changes), namespace="/arm") == [*played]


def test_an_outputs_topic_is_left_out_even_if_it_is_read():
    outputs = read_outputs(None, ["output.arm.type:=joint_state", "output.arm.topic:=joint_states"])
    bag = bag_of({"/joint_states": JOINTS})
    assert playable_topics(bag, replace(small_robot(), outputs=outputs)) == []
    assert playable_topics(bag, replace(small_robot(), outputs=outputs), ["/joint_states"]) == [
        *bag.topics
    ]


def test_of_several_states_only_that_of_the_nodes_namespace_is_played():
    bag = bag_of(dict.fromkeys(["/joint_states", "/gello/joint_states"], JOINTS))
    assert playable_topics(bag, Robot.from_parameters({})) == ["/joint_states"]
