"""Safety settings under other names, and in sections that miss the executor."""

import pytest

from vla_ros import VlaError
from vla_ros.settings.building import find_declaration
from vla_ros.settings.parameter_file import check_sections_reach, read_sections


def file_with(tmp_path, *sections, line="dry_run: true"):
    path = tmp_path / "robot.yaml"
    path.write_text("".join(f"{name}:\n  ros__parameters:\n    {line}\n" for name in sections))
    return path


@pytest.mark.parametrize(
    ("section", "node"),
    [
        ("vla_executer", "/vla_executor"),
        ("vla_executor", "/left/vla_executor"),
        ("/left/vla_executor", "/vla_executor"),
        ("/**/vla_executor", "/left/arm_executor"),
    ],
)
def test_a_section_that_misses_the_executor_is_refused(tmp_path, section, node):
    with pytest.raises(VlaError, match=f"`dry_run` is in the section .* does not apply to {node}"):
        check_sections_reach(file_with(tmp_path, section), node)
    check_sections_reach(file_with(tmp_path, section, line="autostart: true"), node)
    for right in (node, f"/**/{node.rpartition('/')[2]}"):
        check_sections_reach(file_with(tmp_path, section, right, "move_group"), node)


@pytest.mark.parametrize(
    "name",
    [
        "joint_limits.elbow.upper",
        "max_relative_target",
        "speed_factor",
        "speed_override",
        "estop_topic",
    ],
)
def test_a_limit_under_another_name_is_refused(name):
    with pytest.raises(VlaError, match="would have no effect"):
        find_declaration(name)


def test_a_joints_name_makes_no_safety_setting(tmp_path):
    path = file_with(tmp_path, "vla_policy", line="joint.gripper_position.scale: 2.0")
    assert read_sections(path) == {"/vla_policy": {"joint.gripper_position.scale": 2.0}}
