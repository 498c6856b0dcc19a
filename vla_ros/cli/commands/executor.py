"""Run the vla_executor lifecycle node, which sends action chunks to the controllers."""

import argparse

from vla_ros.cli import options

EXAMPLE = "--ros-args --params-file robot.yaml -p speed_scale:=0.25"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_parameters(parser)
    options.add_ros_args(parser)


def run(arguments: argparse.Namespace) -> int:
    from vla_ros.ros.executor.node import ExecutorNode
    from vla_ros.ros.managed_node import run_node

    run_node(ExecutorNode, options.node_arguments(arguments))
    return 0
