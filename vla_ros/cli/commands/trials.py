"""Repeat home, task and verdict on the enabled robot, and report success rates."""

import argparse
import functools
import sys
from contextlib import ExitStack, closing
from typing import Any

from vla_ros.cli import operating, options
from vla_ros.core.errors import SettingsError, listing
from vla_ros.core.input_limits import check_task
from vla_ros.core.user_files import exists, user_path
from vla_ros.rollouts.rates import summarize
from vla_ros.settings.building import build_settings
from vla_ros.settings.executor import ExecutorSettings
from vla_ros.settings.node import PolicyNodeSettings
from vla_ros.settings.parameter_file import read_parameters

EXAMPLE = '--params-file robot.yaml --task "Put the cube in the bowl" --count 10 --out trials'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_parameters(parser)
    repeatable = functools.partial(parser.add_argument, action="append", default=[])
    repeatable("--task", help="may be repeated; default: the file's")
    repeatable("--checkpoint", help="may be repeated; default: the one that is running")
    parser.add_argument(
        "--count",
        type=options.above_zero(int),
        default=10,
        metavar="N",
        help="trials for each checkpoint and task; default: 10",
    )
    parser.add_argument("--home", default="home", metavar="POSE", help="default: home")
    operating.add_task_limits(parser)
    parser.add_argument(
        "--verdict-topic", metavar="TOPIC", help="std_msgs/Bool; default: the keys y and n"
    )
    parser.add_argument(
        "--out", default="trials", metavar="DIR", help="continued if it exists; default: trials"
    )
    options.add_json(parser)
    operating.add_connection(parser)


def run(arguments: argparse.Namespace) -> None:
    from vla_ros.robot.robot import Robot
    from vla_ros.rollouts.keyboard import KeyboardJudge
    from vla_ros.rollouts.log import open_log
    from vla_ros.rollouts.loop import Judge, TrialLoop
    from vla_ros.rollouts.topics import recorded_topics
    from vla_ros.ros.clients.bag_recorder import BagRecorder
    from vla_ros.ros.clients.trial_robot import RosTrialRobot, TopicJudge

    parameters = read_parameters(arguments.params_file, arguments.param)
    executor = build_settings(ExecutorSettings, parameters)
    if arguments.home not in executor.pose:
        raise SettingsError(
            f"--params-file has no `pose.{arguments.home}.position`. Add it, or choose --home "
            f"from: {listing(executor.pose)}."
        )
    tasks = _tasks(arguments, build_settings(PolicyNodeSettings, parameters))
    topics = recorded_topics(
        Robot.from_parameters(parameters), executor.policy_node, arguments.executor
    )
    # The node has another working folder. What is not a local path is a hub id.
    paths = {given: user_path(given).absolute() for given in arguments.checkpoint}
    checkpoints = [str(path) if exists(path) else given for given, path in paths.items()]
    if parameters.get("use_sim_time") is True:  # the bags' times must be the robot's
        arguments.ros_args = ["--ros-args", "-p", "use_sim_time:=true", *arguments.ros_args]
    out = user_path(arguments.out)
    with open_log(out) as log, operating.connect(arguments) as client, ExitStack() as stack:

        @stack.callback
        def show_rates() -> None:
            try:
                (options.print_json if arguments.json else _print_rates)(summarize(log.trials))
            except OSError:
                if not client.spinner.interrupted():  # or else its terminal has been closed
                    raise

        judge: Judge
        if arguments.verdict_topic:
            judge = TopicJudge(client.spinner.node, arguments.verdict_topic)
        else:
            judge = stack.enter_context(closing(KeyboardJudge(client.spinner.wait)))
        robot = RosTrialRobot(
            client,
            executor.policy_node,
            arguments.home,
            arguments.duration,
            until_settled=arguments.until_settled,
        )
        recorder = BagRecorder(client.spinner, topics)
        say = functools.partial(print, file=sys.stderr)
        loop = TrialLoop(robot, judge, lambda trial: recorder.recording(out / trial.bag), log, say)
        loop.complete(checkpoints, tasks, arguments.count)


def _tasks(arguments: argparse.Namespace, settings: PolicyNodeSettings) -> list[str]:
    tasks = list(dict.fromkeys(arguments.task or [settings.task]))
    for task in tasks:
        check_task(task)
        if not task.strip() and not settings.allow_empty_task:
            raise SettingsError("There is no task. Give --task.")
    return tasks


def _print_rates(report: dict[str, Any]) -> None:
    def describe(rate: dict[str, Any]) -> str:
        low, high = rate["interval"]
        return (
            f"{rate['successes']} of {rate['trials']}, {rate['success_rate']:.0%} "
            f"(95% interval {low:.0%} to {high:.0%})"
        )

    for each in report["checkpoints"]:
        rows = [(f"  {task['task']}", describe(task)) for task in each["tasks"]]
        options.print_table([(each["checkpoint"] or "the server's policy", describe(each)), *rows])
    if report["unjudged"]:
        print(f"Trials without a verdict, which are not counted: {report['unjudged']}")
