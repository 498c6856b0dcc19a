"""What the launch files share. Only they import this, since it needs `launch`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchContext, LaunchDescription
from vla_ros.core.parameter_file import parse_override

_SHARED = ("autostart", "use_sim_time")
OVERRIDES = {
    "policy_node": (
        *_SHARED,
        "checkpoint",
        "tokenizer",
        "stats",
        "task",
        "placement",
        "precision",
        "python",
    ),
    "executor_node": (*_SHARED, "urdf", "speed_scale", "dry_run"),
}


def describe_launch(*executables: str) -> LaunchDescription:
    overrides = [name for executable in executables for name in OVERRIDES[executable]]
    descriptions = {
        "params_file": "The robot's parameter file.",
        "namespace": "The namespace of the nodes.",
        **{name: f"Replaces the file's `{name}`." for name in overrides},
    }

    def nodes(context: LaunchContext) -> list[Node]:
        return [_node(executable, context.launch_configurations) for executable in executables]

    arguments = [
        DeclareLaunchArgument(name, default_value="", description=description)
        for name, description in descriptions.items()
    ]
    return LaunchDescription([*arguments, OpaqueFunction(function=nodes)])


def _node(executable: str, given: Mapping[str, str]) -> Node:
    parameters: list[Any] = []
    if given["params_file"]:
        path = Path(given["params_file"]).expanduser()
        if not path.is_file():  # launch would only warn, and start the node without it
            raise RuntimeError(f"The parameter file {path} does not exist.")
        parameters.append(str(path))
    overrides = {name: _typed(name, given[name]) for name in OVERRIDES[executable] if given[name]}
    return Node(
        package="vla_ros",
        executable=executable,
        namespace=given["namespace"] or None,
        parameters=[*parameters, overrides] if overrides else parameters,
        output="screen",
    )


def _typed(name: str, text: str) -> Any:
    """Or launch would read a task such as "yes" or "a: b" as YAML."""
    value = parse_override(f"{name}:={text}")[1]
    return ParameterValue(value, value_type=str) if isinstance(value, str) else value
