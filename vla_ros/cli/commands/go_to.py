"""Move the enabled robot to a named pose, without avoiding obstacles. Ctrl-C stops the arm."""

import argparse

from vla_ros.cli import operating, options

EXAMPLE = "home"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", help="NAME in the executor's parameter pose.NAME.position")
    options.add_json(parser)
    operating.add_connection(parser)


def run(arguments: argparse.Namespace) -> int:
    return operating.run_goal(arguments, lambda client: client.go_to(arguments.name))
