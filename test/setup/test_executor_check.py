"""The executor's half of a parameter file."""

from dataclasses import replace

import pytest
import rclpy
import yaml
from sensor_msgs.msg import JointState
from trajectory_msgs.msg import JointTrajectory

from support import setups
from support.sensors import Sensors, example_parameters
from vla_ros.setup.sections import Sections

ARM = setups.generated(0).changed(
    **{
        "output.arm.type": "trajectory",
        "output.arm.topic": "/arm/joint_trajectory",
        "output.arm.joints": setups.generated(0).names[:-1],
        "output.hand.type": "gripper",
        "output.hand.topic": "/hand/commands",
        "output.hand.joints": ["gripper"],
        "output.hand.threshold": 0.4,
        "output.hand.hysteresis": 0.1,
        "output.hand.low": 0.0,
        "output.hand.high": 0.8,
    }
)


def test_a_sound_file_passes_and_a_bag_without_limits_only_warns():
    assert ARM.check() == {}
    without_urdf = replace(ARM, urdf="")
    assert list(without_urdf.check()) == [("warning", "executor")]
    assert ("error", "executor") in without_urdf.changed(**{"output.hand.threshold": 50.0}).check()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"output.arm.type": "trajectroy"}, "cannot be 'trajectroy'"),
        ({"urdf": "none.urdf"}, "Cannot read the URDF"),
        ({"output.hand.threshold": 50.0}, "would never switch"),
        ({"output.hand.high": 2.0}, "must be within gripper's limits"),
        ({"output.arm.joints": ARM.names[:2]}, "cover the policy's columns"),
        ({"output.arm.joints": [*ARM.names[:-1], "typo"]}, "limits are missing for typo"),
        ({"output.arm.type": "velocity"}, "is JOINT_POSITION"),
        ({"joint.axis_a.max_position": ARM.poses[-1, 0] - 0.5}, "far outside its limits"),
        ({"speed_scale": 7.0}, "speed_scale"),
    ],
)
def test_a_mistake_is_an_error(changes, words):
    assert words in ARM.changed(**changes).check()["error", "executor"]


@pytest.mark.parametrize(
    ("section", "key", "levels"),
    [
        ("vla_executor", "ros__parameters", []),
        ("vla_excutor", "ros__parameters", ["ERROR"]),
        ("vla_policy", "ros__parameters", ["ERROR"]),
        ("executor", "ros__parameters", ["ERROR"]),
        ("vla_executor_left", "ros__parameters", ["WARN"]),
        ("vla_executor", "ros_parameters", ["ERROR"]),
    ],
)
def test_outputs_in_a_section_that_no_executor_reads(tmp_path, section, key, levels):
    content = {
        "/**": {"ros__parameters": {"joints": ["a"]}},
        "controller_manager": {"ros__parameters": {"update_rate": 100}},
        section: {key: {"output.arm.type": "position"}},
    }
    (file := tmp_path / "robot.yaml").write_text(yaml.safe_dump(content))
    assert [each.level.name for each in Sections(file, "vla_executor").findings()] == levels


def test_other_parameters_in_a_section_that_no_node_reads(tmp_path):
    sections = {
        "/**": {"task": "pick"},
        "arm_controller": {"joints": ["a"]},
        "camera": {"use_sim_time": True},
        "vla_executor_node": {"speed_scale": 0.1},
    }
    content = {name: {"ros__parameters": values} for name, values in sections.items()}
    (file := tmp_path / "robot.yaml").write_text(yaml.safe_dump(content))
    (finding,) = Sections(file, "vla_executor").findings()
    assert "reads the section `vla_executor_node`" in finding.message


def test_a_gripper_whose_actions_have_another_unit_than_its_state():
    kept = {name: x for name, x in ARM.parameters.items() if not name.startswith("output.hand")}
    smooth = replace(ARM, parameters=kept | {"output.arm.joints": ARM.names})
    assert smooth.check() == {}
    said = smooth.changed(**{"action.gripper.scale": 1.0}).check()
    assert "`action.gripper.scale`" in said["warning", "executor"]


def test_live_it_names_a_missing_controller_and_publishes_nothing(graph, packs, tmp_path):
    parameters = example_parameters(packs, "pi05/tiny")
    parameters = {name: x for name, x in parameters.items() if not name.startswith("output.")}
    joints = parameters["joints"]
    (urdf := tmp_path / "arm.urdf").write_text(setups.urdf_text(dict.fromkeys(joints, (-3, 3))))
    for name, own in (("arm", joints[:-1]), ("hand", joints[-1:])):
        output = {"type": "trajectory", "topic": f"/{name}/joint_trajectory", "joints": own}
        parameters |= {f"output.{name}.{key}": value for key, value in output.items()}
    Sensors(graph, parameters)
    graph.listen(JointTrajectory, "/arm/joint_trajectory")
    relay = rclpy.create_node("joint_state_publisher", context=graph.node.context)
    relay.create_publisher(JointState, "/joint_states", 1)
    publishers = []
    graph.node.create_timer(
        0.05, lambda: publishers.append(graph.node.count_publishers("/arm/joint_trajectory"))
    )
    file = graph.parameter_file(parameters | {"urdf": str(urdf)})
    words = ["--params-file", file, "--duration", 1, "--picture", tmp_path / "seen.png"]
    checking = graph.vla_ros("check", *words)
    assert checking.popen.wait(90) == 1
    assert "commands on /hand/joint_trajectory" in checking.log
    assert "commands on /arm/joint_trajectory" not in checking.log
    assert set(publishers) == {0}
    assert "/joint_states: It comes from joint_state_publisher" in checking.log
    relay.destroy_node()
