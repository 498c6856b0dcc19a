"""Create a virtual environment that runs policies through LeRobot (several GB)."""

import argparse

from vla_ros.cli.environments import Environment

EXAMPLE = "~/.venvs/lerobot --python python3.12"

_ENVIRONMENT = Environment("lerobot", "LeRobot", "families/lerobot_engine/requirements.txt", 12)
add_arguments = _ENVIRONMENT.add_arguments


def run(arguments: argparse.Namespace) -> int:
    python = _ENVIRONMENT.create(arguments)
    print(f"\nSet `python: {python}`, and check it with:")
    print(f"  vla-ros bench CHECKPOINT -p python:={python}")
    return 0
