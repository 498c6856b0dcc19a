"""The shipped parameter files, and the outputs that `init` drafts."""

import pytest

from support.sensors import CONFIG
from vla_ros.executor.feedback import ControllerStatus
from vla_ros.executor.validation import check_settings
from vla_ros.robot.robot import Robot
from vla_ros.robot.urdf import UrdfJoint
from vla_ros.settings.building import build_settings
from vla_ros.settings.executor import ExecutorSettings
from vla_ros.settings.parameter_file import read_parameter_file
from vla_ros.setup.guess_outputs import Controller, output_entry
from vla_ros.setup.guess_units import JointRanges

EXAMPLES = sorted(
    {file.stem for file in CONFIG.glob("*.yaml")} - {"controllers", "sim_aloha", "sim_pusht"}
)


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
