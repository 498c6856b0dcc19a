"""Run one task on the enabled robot, or replay a demonstration. Ctrl-C stops the arm."""

import argparse
import logging
from typing import Any

from vla_ros.cli import operating, options
from vla_ros.core.errors import SettingsError
from vla_ros.core.input_limits import check_task

EXAMPLE = '"Put the cube in the bowl" --duration 30 --until-settled'

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("task", nargs="?", help="the instruction for the policy")
    what.add_argument(
        "--dataset", metavar="DIR", help="play an episode's recorded actions, with no model"
    )
    parser.add_argument("--episode", type=options.seed, metavar="N", help="the episode to play")
    options.add_parameters(parser)
    operating.add_task_limits(parser)
    options.add_json(parser)
    operating.add_connection(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.dataset is not None:
        return _replay(arguments)
    if arguments.episode is not None or arguments.params_file or arguments.param:
        raise SettingsError(
            "--episode, --params-file and -p go with --dataset. A task runs with the parameters "
            "that the nodes have."
        )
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


def _replay(arguments: argparse.Namespace) -> int:
    if arguments.episode is None or not arguments.params_file or arguments.until_settled:
        raise SettingsError("--dataset needs --episode and --params-file, and no --until-settled.")
    from vla_ros.checks.demonstration import Demonstration
    from vla_ros.ros.clients.replay import ReplayClient

    robot = options.robot_from(arguments)
    demonstration = Demonstration.read(arguments.dataset, arguments.episode, robot)
    warnings = list(demonstration.warnings)
    if (seconds := len(demonstration.states) * demonstration.robot.step) > arguments.duration:
        warnings.append(f"The episode lasts {seconds:.0f} s. To play all of it, raise --duration.")
    for warning in warnings:
        logger.warning(warning)
    with operating.connect(arguments) as client:
        replay = ReplayClient(client, demonstration)
        ending = replay.play(arguments.duration, arguments.timeout)
    for warning in ending.warnings:
        logger.warning(warning)
    summary = replay.tracking.summary()
    if not arguments.json and summary["state_error"]:
        _print_tracking(summary)
    ending = ending._replace(warnings=[*warnings, *ending.warnings])
    return operating.conclude(arguments, ending, summary)


def _print_tracking(summary: dict[str, Any]) -> None:
    print("Distance from the recorded states:")
    options.print_table(
        (f"  {name}", f"mean {each['mean']:.4f}, at most {each['max']:.4f} {each['unit']}".strip())
        for name, each in summary["state_error"].items()
    )
    here, trained = (
        "unknown" if lag is None else f"{1000 * lag:.0f} ms"
        for lag in (summary["lag_s"], summary["training_lag_s"])
    )
    print(f"Lag behind the commands: {here} on this robot, and {trained} in training.")
