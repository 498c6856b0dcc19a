"""Run the vla_executor lifecycle node, which sends action chunks to the controllers."""

import argparse

from vla_ros.cli import options

EXAMPLE = "--ros-args --params-file robot.yaml -p speed_scale:=0.25"

add_arguments = options.add_node_arguments


def run(arguments: argparse.Namespace) -> None:
    from vla_ros.ros.executor.node import ExecutorNode
    from vla_ros.ros.managed_node import run_node

    run_node(ExecutorNode, options.node_arguments(arguments))
