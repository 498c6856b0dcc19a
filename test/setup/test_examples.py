"""The shipped parameter files, and the outputs that `init` drafts."""

import pytest
import yaml

from support.sensors import CONFIG
from vla_ros.executor.feedback import ControllerStatus
from vla_ros.executor.validation import check_settings
from vla_ros.robot.robot import Robot
from vla_ros.robot.urdf import UrdfJoint
from vla_ros.settings.building import build_settings
from vla_ros.settings.executor import ExecutorSettings
from vla_ros.settings.parameter_file import read_parameter_file, read_settings, stray_keys
from vla_ros.setup.guess_outputs import Controller, output_entry
from vla_ros.setup.guess_units import JointRanges

FILES = sorted(file.stem for file in CONFIG.glob("*.yaml") if "controllers" not in file.stem)
EXAMPLES = [name for name in FILES if not name.startswith("sim_")]
CONTROLLER_TYPES = {"trajectory": "JointTrajectory", "position": "Forward", "gripper": "Forward"}


@pytest.mark.parametrize("example", FILES)
def test_an_example_has_only_parameters_that_exist(example, caplog):
    path = CONFIG / f"{example}.yaml"
    Robot.from_settings(read_settings(str(path), ["urdf:=''"]))
    assert not caplog.messages + stray_keys(path)


@pytest.mark.parametrize(
    ("example", "file"),
    [
        *((name, "controllers") for name in EXAMPLES if name.endswith("_so101")),
        *((name, "controllers") for name in ("aloha", "pi0_aloha", "droid_franka")),
        ("aloha_interbotix", "interbotix_controllers"),
        ("mobile_aloha", "interbotix_controllers"),
        ("openvla_widowx", "interbotix_controllers"),
    ],
)
def test_an_example_fits_its_controllers(example, file):
    sections = yaml.safe_load((CONFIG / f"{file}.yaml").read_text())
    nodes = {name.rpartition("/")[2]: each["ros__parameters"] for name, each in sections.items()}
    parameters = read_parameter_file(CONFIG / f"{example}.yaml")
    outputs = build_settings(ExecutorSettings, parameters).output.values()
    controlled = [output for output in outputs if output.type in CONTROLLER_TYPES]
    assert controlled
    for output in controlled:
        name = output.topic.split("/")[-2]
        assert CONTROLLER_TYPES[output.type] in nodes["controller_manager"][name]["type"]
        joints = [parameters.get(f"joint.{each}.ros_name", each) for each in output.joints]
        assert output.type == "gripper" or joints == nodes[name]["joints"]


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_has_no_task_and_starts_slowly(example):
    parameters = read_parameter_file(CONFIG / f"{example}.yaml")
    assert "task" not in parameters
    settings = build_settings(ExecutorSettings, parameters | {"urdf": ""})  # which its user makes
    check_settings(settings, Robot.from_settings(settings))
    assert settings.speed_scale == 0.25
    assert all(out.max_effort for out in settings.output.values() if out.type == "gripper_action")


def test_a_drafted_gripper_action_has_an_effort_and_opens_short_of_its_limit():
    status = ControllerStatus("/franka_gripper/gripper_action")
    hand = Controller("control_msgs/action/GripperCommand", status)
    robot = JointRanges({"finger": UrdfJoint("prismatic", 0.0, 0.04, 0.2, mimic=False)}, {}, {})
    (keys,) = output_entry([hand], {"finger": ("", "finger")}, ["finger"], robot).value.values()
    assert (keys["low"], keys["high"], keys["max_effort"]) == (0.0, 0.039, 20.0)
