"""Allow goals to move the arm, and start no task. This also clears a FAULT whose cause is gone."""

import argparse

from vla_ros.cli import operating

EXAMPLE = "--ros-args -r __ns:=/left_arm"

add_arguments = operating.add_connection


def run(arguments: argparse.Namespace) -> None:
    operating.set_enabled(arguments, True)
