"""Wait until the policy node has loaded its policy and is active."""

import argparse
import math

from vla_ros.cli import options
from vla_ros.settings.parameter_file import NODE_NAME

EXAMPLE = "/vla_policy && ros2 bag play recordings/pick --clock"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("node", nargs="?", default=NODE_NAME, help=f"default: {NODE_NAME}")
    parser.add_argument(
        "--timeout", type=options.above_zero(float), default=math.inf, help="seconds; default: none"
    )
    options.add_ros_args(parser)


def run(arguments: argparse.Namespace) -> None:
    from vla_ros.ros.clients.readiness import wait_until_active

    wait_until_active(arguments.node, arguments.timeout, arguments.ros_args)
