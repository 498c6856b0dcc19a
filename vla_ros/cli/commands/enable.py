"""Allow goals to move the arm, and start no task. This also clears a FAULT whose cause is gone."""

import argparse

from vla_ros.cli import operating

EXAMPLE = "--ros-args -r __ns:=/left_arm"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    operating.add_connection(parser)


def run(arguments: argparse.Namespace) -> int:
    return operating.set_enabled(arguments, True)
