"""Run the vla_policy lifecycle node, which turns sensor data into action chunks."""

import argparse

from vla_ros.cli import options

EXAMPLE = "--ros-args --params-file robot.yaml -p autostart:=true"

add_arguments = options.add_node_arguments


def run(arguments: argparse.Namespace) -> None:
    from vla_ros.ros.managed_node import run_node
    from vla_ros.ros.policy.node import PolicyNode

    run_node(PolicyNode, options.node_arguments(arguments))
