"""Run one task on the enabled robot, and wait until it ends. Ctrl-C stops the arm."""

import argparse
import logging

from vla_ros.cli import operating, options
from vla_ros.core.input_limits import check_task

EXAMPLE = '"Put the cube in the bowl" --duration 30 --until-settled'

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", help="the instruction for the policy")
    operating.add_task_limits(parser)
    options.add_json(parser)
    operating.add_connection(parser)


def run(arguments: argparse.Namespace) -> int:
    check_task(task := arguments.task)
    return operating.run_goal(
        arguments,
        lambda client: client.run_task(
            task,
            arguments.duration,
            until_settled=arguments.until_settled,
            on_warning=logger.warning,
        ),
    )
