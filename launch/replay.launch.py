"""Play a bag into the vla_policy node, on the bag's time, once the policy has loaded.

ros2 launch vla_ros replay.launch.py bag:=recordings/pick params_file:=robot.yaml rate:=0.2

The arguments of policy.launch.py apply too. No executor is started, and no command is played.
"""

import importlib.util
import shlex
from collections.abc import Mapping
from pathlib import Path

from launch.actions import (
    DeclareLaunchArgument,
    IncludeLaunchDescription,
    OpaqueFunction,
    RegisterEventHandler,
    Shutdown,
)
from launch.event_handlers import OnProcessExit
from launch.events.process import ProcessExited
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch_ros.actions import Node

from launch import Action, LaunchContext, LaunchDescription
from vla_ros.core.user_files import user_path
from vla_ros.ipc.child import find_interpreter
from vla_ros.settings.parameter_file import read_parameters


def command(*arguments: str, prefix: str | None = None) -> Node:
    return Node(
        package="vla_ros", executable="vla-ros", arguments=arguments, prefix=prefix, output="screen"
    )


def bag_reader(given: Mapping[str, str]) -> str | None:
    """The interpreter that plays the bag: `python` if this one lacks rosbags, as with apt."""
    if importlib.util.find_spec("rosbags"):
        return None
    python = given.get("python") or read_parameters(given.get("params_file"), ()).get("python")
    if not python:
        raise RuntimeError("Playing needs rosbags. Set python:= to a venv that has it.")
    return shlex.quote(find_interpreter(python))


def playback(context: LaunchContext) -> list[Action]:
    """Validate the arguments, wait for the node, play the bag, and then shut down."""
    given = context.launch_configurations
    # Checked now, and not after minutes of loading.
    if not (bag := user_path(given["bag"])).exists():
        raise RuntimeError(f"The bag {bag} does not exist.")
    if not given["rate"].replace(".", "", 1).isdecimal() or not float(given["rate"]):
        raise RuntimeError(f"rate must be a number above zero, not {given['rate']}.")
    if given["loop"].lower() not in ("true", "false"):
        raise RuntimeError(f"loop must be true or false, not {given['loop']}.")
    options = ["--rate", given["rate"]]
    if given["loop"].lower() == "true":
        options.append("--loop")
    for topic in given["also"].replace(",", " ").split():
        options += ["--also", topic]
    if given.get("params_file"):
        options += ["--params-file", str(user_path(given["params_file"]))]
    if namespace := given.get("namespace", "").rstrip("/"):  # the file's relative topics are in it
        options += ["--ros-args", "-r", f"__ns:=/{namespace.lstrip('/')}"]
    waiter = command("wait", f"{namespace}/vla_policy")
    player = command("play", str(bag), *options, prefix=bag_reader(given))

    def on_exit(event: ProcessExited, context: LaunchContext) -> list[Action]:
        if context.is_shutdown:
            return []
        if event.returncode:  # raised, so that `ros2 launch` fails too
            raise RuntimeError(f"{event.process_name} has failed. Its message is above.")
        return [player] if event.action is waiter else [Shutdown(reason="The replay has ended.")]

    return [RegisterEventHandler(OnProcessExit(on_exit=on_exit)), waiter]


def generate_launch_description() -> LaunchDescription:
    policy = PythonLaunchDescriptionSource(str(Path(__file__).with_name("policy.launch.py")))
    on_bag_time = {"use_sim_time": "true", "autostart": "true"}
    return LaunchDescription(
        [
            DeclareLaunchArgument("bag", description="A bag's folder or file, or a data set."),
            DeclareLaunchArgument("rate", default_value="1.0", description="Playback speed."),
            DeclareLaunchArgument(
                "loop", default_value="false", description="Restart at the end of the bag."
            ),
            DeclareLaunchArgument(
                "also",
                default_value="",
                description="Topics to play too, even if they command a robot, between commas.",
            ),
            OpaqueFunction(function=playback),
            IncludeLaunchDescription(policy, launch_arguments=on_bag_time.items()),
        ]
    )
