"""Repeat home, task and verdict on the enabled robot, and report success rates."""

import argparse
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from vla_ros.cli import episodes, operating, options
from vla_ros.core.errors import SettingsError, listing
from vla_ros.core.user_files import exists, user_path
from vla_ros.settings.building import build_settings
from vla_ros.settings.executor import ExecutorSettings

if TYPE_CHECKING:
    from vla_ros.rollouts.rates import TrialRates

EXAMPLE = '--params-file robot.yaml --task "Put the cube in the bowl" --count 10 --out trials'

_SENSOR_TIMEOUT = 3.0  # s; the policy node is the one that needs them


def add_arguments(parser: argparse.ArgumentParser) -> None:
    episodes.add_arguments(parser, 10, "trials for each checkpoint and task", "trials")
    parser.add_argument(
        "--checkpoint",
        action="append",
        default=[],
        help="may be repeated; default: the one that is running",
    )
    parser.add_argument(
        "--seed",
        type=options.seed,
        metavar="N",
        help="orders the checkpoints; default: a random one, which --out keeps",
    )
    parser.add_argument("--home", default="home", metavar="POSE", help="default: home")
    operating.add_task_limits(parser)
    parser.add_argument(
        "--verdict-topic", metavar="TOPIC", help="std_msgs/Bool; default: the keys y and n"
    )
    parser.add_argument(
        "--report-only", action="store_true", help="report the trials in --out, without a robot"
    )
    operating.add_connection(parser)


def run(arguments: argparse.Namespace) -> None:
    from vla_ros.rollouts.log import FILE_NAME, open_log
    from vla_ros.rollouts.rates import TrialRates

    out = user_path(arguments.out)
    if not arguments.report_only:
        _run_trials(arguments, out)
    elif not exists(out / FILE_NAME):
        raise SettingsError(f"{out} has no {FILE_NAME}. Give the trials' folder as --out.")
    else:
        with open_log(out) as log:
            _report(TrialRates(log), out, as_json=arguments.json)


def _run_trials(arguments: argparse.Namespace, out: Path) -> None:
    from vla_ros.robot.robot import Robot
    from vla_ros.rollouts.log import open_log
    from vla_ros.rollouts.loop import TrialLoop
    from vla_ros.rollouts.rates import TrialRates
    from vla_ros.rollouts.topics import recorded_topics
    from vla_ros.ros.clients.bag_recorder import BagRecorder
    from vla_ros.ros.clients.trial_robot import RosTrialRobot

    parameters = episodes.parameters_from(arguments)
    executor = build_settings(ExecutorSettings, parameters)
    if arguments.home not in executor.pose:
        raise SettingsError(
            f"--params-file has no `pose.{arguments.home}.position`. Add it, or choose --home "
            f"from: {listing(executor.pose)}."
        )
    tasks, robot = episodes.tasks_from(arguments, parameters), Robot.from_parameters(parameters)
    topics = recorded_topics(robot, executor, arguments.executor, arguments.actions)
    # The node has another working folder. What is not a local path is a hub id.
    paths = {given: user_path(given).absolute() for given in arguments.checkpoint}
    checkpoints = {str(path) if exists(path) else given: None for given, path in paths.items()}
    with open_log(out) as log, operating.connect(arguments) as client, ExitStack() as stack:
        log.seed = log.seed if arguments.seed is None else arguments.seed
        recorder = BagRecorder(client.spinner, robot, topics)
        keys = "y is success, n failure"
        loop = TrialLoop(
            RosTrialRobot(
                client, arguments.home, arguments.duration, until_settled=arguments.until_settled
            ),
            episodes.judge_from(arguments, client.spinner, stack, keys, "--verdict-topic"),
            lambda trial: recorder.episode(out / trial.bag, trial.task),
            log,
            episodes.say,
        )

        def report() -> None:
            log.refresh()
            _report(TrialRates(log, loop.setups), out, as_json=arguments.json)

        episodes.report_at_end(stack, client.spinner, report)
        if silent := recorder.wait_for_sensors(_SENSOR_TIMEOUT):
            episodes.say(f"warning: Nothing to record on {listing(silent)} so far.")
        loop.complete(list(checkpoints), tasks, arguments.count)


def _report(rates: "TrialRates", out: Path, *, as_json: bool) -> None:
    from vla_ros.rollouts.log import write_whole

    page, rows = out / "report.html", list(rates.table())
    try:
        if rows:
            write_whole(page, rates.page())
    finally:  # also with a full disk
        if as_json:
            options.print_json(rates.summary())
        elif rows:
            options.print_table(rows)
            print(*rates.differences(), *rates.warnings(), f"The report is {page}", sep="\n")
