"""Validate a parameter file against the training data, and a bag or the robot. Nothing moves."""

import argparse
import itertools
from pathlib import Path

from vla_ros.cli import options, sources
from vla_ros.core.user_files import user_path
from vla_ros.runtime.policy import describe_policy
from vla_ros.settings.parameter_file import read_parameters

EXAMPLE = "--params-file robot.yaml --bag recordings/pick"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_settings(parser)
    parser.add_argument(
        "--picture", metavar="FILE", help="PNG of the model's input; default: a new check_N.png"
    )
    sources.add_dataset(parser)
    sources.add_source(parser)
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    from vla_ros.robot.robot import Robot
    from vla_ros.setup.check import check_setup
    from vla_ros.setup.picture import observation_png
    from vla_ros.setup.training_data import TrainingData

    numbered = (f"check_{number}.png" for number in itertools.count(1))
    name = arguments.picture or next(name for name in numbered if not Path(name).exists())
    picture = sources.output_path(name, force=arguments.force)
    file = user_path(arguments.params_file) if arguments.params_file else None
    settings, overrides = options.settings_from(arguments), read_parameters(None, arguments.param)
    info = describe_policy(settings.policy)
    robot = Robot.from_settings(settings)
    if not file:
        robot = sources.completed_by_dataset(arguments, robot, info)
    dataset = TrainingData.find(info, arguments.dataset)
    with sources.open_source(arguments, robot) as stream:
        report = check_setup(
            robot,
            info,
            stream,
            arguments.duration,
            dataset,
            overrides,
            file,
            task=settings.task,
            ignored=settings.ignore_checks,
            executor_node=settings.executor_node,
        )
    if arguments.json:
        options.print_json(report.as_json(picture))
    else:
        options.print_table(report.finding_rows())
        if report.joints:
            print()
            options.print_table(report.joint_rows())
    if report.frames:
        content = observation_png(report.frames, report.training_frames, robot)
        sources.write_output(picture, content)
        if not arguments.json:
            print(f"\nCheck the colours and camera order in the model's input: {picture}")
    return 0 if report.passed else 1
