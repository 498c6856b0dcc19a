"""Start the vla_policy node.

ros2 launch vla_ros policy.launch.py params_file:=robot.yaml task:="Fold the towel"
"""

from pathlib import Path

from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchContext, LaunchDescription

TEXT_OVERRIDES = ("checkpoint", "tokenizer", "stats", "task", "placement", "precision", "python")
FLAG_OVERRIDES = ("autostart", "use_sim_time")


def policy_node(context: LaunchContext) -> list[Node]:
    given = context.launch_configurations
    parameters: list[object] = []
    if given["params_file"]:
        path = Path(given["params_file"]).expanduser()
        if not path.is_file():  # launch would only warn, and start the node without it
            raise RuntimeError(f"The parameter file {path} does not exist.")
        parameters.append(str(path))
    # Typed, or launch would read a task such as "yes" or "a: b" as YAML.
    overrides: dict[str, object] = {
        name: ParameterValue(given[name], value_type=str) for name in TEXT_OVERRIDES if given[name]
    }
    for name in filter(given.get, FLAG_OVERRIDES):
        if given[name].lower() not in ("true", "false"):
            raise RuntimeError(f"{name} must be true or false, not {given[name]}.")
        overrides[name] = given[name].lower() == "true"
    return [
        Node(
            package="vla_ros",
            executable="policy_node",
            namespace=given["namespace"] or None,
            parameters=[*parameters, overrides] if overrides else parameters,
            output="screen",
        )
    ]


def generate_launch_description() -> LaunchDescription:
    descriptions = {
        "params_file": "The robot's parameter file.",
        "namespace": "The node's namespace.",
        **{name: f"Replaces the file's `{name}`." for name in TEXT_OVERRIDES + FLAG_OVERRIDES},
    }
    arguments = [
        DeclareLaunchArgument(name, default_value="", description=description)
        for name, description in descriptions.items()
    ]
    return LaunchDescription([*arguments, OpaqueFunction(function=policy_node)])
