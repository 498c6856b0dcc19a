"""Record demonstrations as bags, while a person or a program drives the robot."""

import argparse
from contextlib import ExitStack
from typing import TYPE_CHECKING

from vla_ros.cli import episodes, operating, options
from vla_ros.core.errors import SettingsError, VlaError, listing
from vla_ros.core.user_files import user_path
from vla_ros.settings.building import build_settings
from vla_ros.settings.executor import ExecutorSettings

if TYPE_CHECKING:
    from vla_ros.rollouts.log import TrialLog

EXAMPLE = '--params-file robot.yaml --task "Put the cube in the bowl" --out demos'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    episodes.add_arguments(parser, 50, "episodes to keep of each task", "demos")
    operating.add_duration(parser, "an episode")
    control = parser.add_mutually_exclusive_group()
    control.add_argument(
        "--control-topic",
        metavar="TOPIC",
        help="std_msgs/String with start, keep or discard; default: the keys Enter, y and n",
    )
    control.add_argument(
        "--verdict-topic", metavar="TOPIC", help="std_msgs/Bool of a judge, as for `trials`"
    )
    operating.add_connection(parser, "the sensors")


def run(arguments: argparse.Namespace) -> None:
    from vla_ros.robot.robot import Robot
    from vla_ros.rollouts.log import open_log
    from vla_ros.rollouts.loop import Judge, TrialLoop
    from vla_ros.rollouts.topics import recorded_topics
    from vla_ros.ros.clients.bag_recorder import BagRecorder
    from vla_ros.ros.clients.demonstrations import ControlJudge, DrivenRobot
    from vla_ros.ros.clients.spinner import spinning_node

    parameters, out = episodes.parameters_from(arguments), user_path(arguments.out)
    robot, executor = (
        Robot.from_parameters(parameters),
        build_settings(ExecutorSettings, parameters),
    )
    topics = recorded_topics(robot, executor, arguments.executor, arguments.actions)
    if not topics.sensors:
        raise SettingsError("There is nothing to record. Give a --params-file with `joints`.")
    if not topics.commands:
        raise SettingsError(
            "No topic has the commands. Give --actions, or add an `output`. For an arm that is "
            "guided by hand, give its joint states' topic as --actions."
        )
    tasks = episodes.tasks_from(arguments, parameters)
    with (
        open_log(out, "record") as log,
        spinning_node("vla_record", arguments.ros_args) as spinner,
        ExitStack() as stack,
    ):
        recorder = BagRecorder(spinner, robot, topics)
        judge: Judge
        if arguments.control_topic:
            judge = ControlJudge(spinner, arguments.control_topic, episodes.say)
        else:
            keys = "y keeps the episode, n discards it"
            judge = episodes.judge_from(arguments, spinner, stack, keys, "--control-topic")
        if silent := recorder.wait_for_sensors(arguments.timeout):
            raise VlaError(
                f"Nothing comes on {listing(silent)}. Check its driver, its namespace, and "
                "ROS_DOMAIN_ID."
            )
        no_clock = "The time is 0. Publish /clock, or unset `use_sim_time`."
        spinner.wait(
            lambda: spinner.node.get_clock().now().nanoseconds, arguments.timeout, no_clock
        )
        episodes.report_at_end(stack, spinner, lambda: _report(log, as_json=arguments.json))
        TrialLoop(
            DrivenRobot(spinner, recorder, arguments.duration),
            judge,
            lambda trial: recorder.episode(out / trial.bag, trial.task, needs_commands=True),
            log,
            episodes.say,
            demonstrations=True,
        ).complete([], tasks, arguments.count)


def _report(log: "TrialLog", *, as_json: bool) -> None:
    log.refresh()
    kept = [each for each in log.trials if each.success]
    seconds, warned = sum(each.elapsed_s for each in kept), [x.bag for x in kept if x.warnings]
    if as_json:
        dropped = sum(sum(each.dropped_frames.values()) for each in kept)
        options.print_json(
            {"episodes": len(kept), "seconds": seconds, "dropped_frames": dropped}
            | {"with_warnings": warned}
        )
        return
    print(f"Episodes in {log.folder}: {len(kept)}, {seconds:.0f} s in all.")
    if warned:
        print(f"These have warnings, which trials.json lists: {listing(warned)}")
