"""Run the vla_policy lifecycle node."""

import argparse

from vla_ros.cli import options

EXAMPLE = "--ros-args --params-file robot.yaml -p autostart:=true"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_parameters(parser)
    options.add_ros_args(parser)


def run(arguments: argparse.Namespace) -> int:
    from vla_ros.ros.policy_node import run as run_node

    ours = ["--params-file", arguments.params_file] if arguments.params_file else []
    for override in arguments.param:
        ours += ["-p", override]
    run_node(["--ros-args", *ours, *arguments.ros_args])
    return 0
