"""What `trials` and `record` share: their options, their tasks and their judges."""

import argparse
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any

from vla_ros.cli import options
from vla_ros.core.errors import SettingsError
from vla_ros.core.input_limits import check_task
from vla_ros.settings.building import build_settings
from vla_ros.settings.node import PolicyNodeSettings
from vla_ros.settings.parameter_file import read_parameters

if TYPE_CHECKING:
    from vla_ros.rollouts.loop import Judge
    from vla_ros.ros.clients.spinner import Spinner


def add_arguments(parser: argparse.ArgumentParser, count: int, counted: str, out: str) -> None:
    """`count` and `out` are the defaults, and `counted` says what --count counts."""
    options.add_parameters(parser)
    parser.add_argument(
        "--task", action="append", default=[], help="may be repeated; default: the file's"
    )
    parser.add_argument(
        "--count",
        type=options.above_zero(int),
        default=count,
        metavar="N",
        help=f"{counted}; default: {count}",
    )
    options.add_person_actions(parser)
    parser.add_argument(
        "--out", default=out, metavar="DIR", help=f"continued if it exists; default: {out}"
    )
    options.add_json(parser)


def parameters_from(arguments: argparse.Namespace) -> dict[str, Any]:
    """Read the parameters, and have this command's node follow the robot's clock."""
    parameters = read_parameters(arguments.params_file, arguments.param)
    if parameters.get("use_sim_time") is True:
        arguments.ros_args = ["--ros-args", "-p", "use_sim_time:=true", *arguments.ros_args]
    return parameters


def tasks_from(arguments: argparse.Namespace, parameters: Mapping[str, Any]) -> list[str]:
    from vla_ros.rollouts.log import plain_task

    settings, tasks = build_settings(PolicyNodeSettings, parameters), dict[str, str]()
    for task in arguments.task or [settings.task]:
        check_task(task)
        if not task.strip() and not settings.allow_empty_task:
            raise SettingsError("There is no task. Give --task.")
        tasks.setdefault(plain_task(task), task)
    return list(tasks.values())


def judge_from(
    arguments: argparse.Namespace, spinner: "Spinner", stack: ExitStack, keys: str, instead: str
) -> "Judge":
    """`keys` says what y and n mean, and `instead` is the option that takes their place."""
    from vla_ros.rollouts.keyboard import KeyboardJudge
    from vla_ros.ros.clients.trial_robot import TopicJudge

    if arguments.verdict_topic:
        return TopicJudge(spinner, arguments.verdict_topic)
    return stack.enter_context(closing(KeyboardJudge(spinner.wait, keys, instead)))


def report_at_end(stack: ExitStack, spinner: "Spinner", report: Callable[[], None]) -> None:
    """Report however the command ends."""

    @stack.callback
    def call() -> None:
        try:
            report()
        except OSError:
            if not spinner.interrupted():  # or else its terminal has been closed
                raise


def say(text: str) -> None:
    print(text, file=sys.stderr)
