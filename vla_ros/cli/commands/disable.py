"""Brake the arm, and let the executor send nothing more. This is not an emergency stop."""

import argparse

from vla_ros.cli import operating

EXAMPLE = "--executor /left_arm/vla_executor"

add_arguments = operating.add_connection


def run(arguments: argparse.Namespace) -> None:
    operating.set_enabled(arguments, False)
