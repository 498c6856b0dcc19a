"""The input (a bag or the live topics) and the output file of `init` and `check`."""

import argparse
import math
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from vla_ros.cli import options
from vla_ros.core.errors import SettingsError
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.core.user_files import user_path
from vla_ros.settings.parameter_file import read_parameters

if TYPE_CHECKING:
    from vla_ros.recordings.stream import MessageStream
    from vla_ros.robot.robot import Robot

_LIVE_SECONDS = 5.0


def add_dataset(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dataset",
        metavar="DIR",
        help="LeRobot training data set, or its meta folder; default: train_config.json's",
    )


def add_source(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--bag", help="a recording of the robot; default: the live topics")
    parser.add_argument(
        "--duration",
        type=options.above_zero(float),
        default=math.inf,
        metavar="SECONDS",
        help=f"time to read; default: the whole bag, or {_LIVE_SECONDS:g} s of live topics",
    )
    parser.add_argument("--force", action="store_true", help="overwrite the output file")
    options.add_ros_args(parser)


def completed_by_dataset(
    arguments: argparse.Namespace, robot: "Robot", info: PolicyInfo
) -> "Robot":
    """If --bag is a data set, take from it what the parameters leave unset."""
    from vla_ros.checks.dataset_fit import DatasetFit
    from vla_ros.recordings.opening import open_recording

    if not arguments.bag:
        return robot
    with open_recording(arguments.bag) as recording:
        return DatasetFit(recording.meta, robot, info).robot if recording.meta else robot


def open_source(
    arguments: argparse.Namespace, robot: "Robot | None" = None
) -> "AbstractContextManager[MessageStream]":
    """Open --bag, or else listen to the live topics. With a `robot`, it may be a data set."""
    if arguments.bag:
        from vla_ros.checks.dataset_fit import open_as_topics
        from vla_ros.recordings.opening import open_bag

        return open_as_topics(arguments.bag, robot) if robot else open_bag(arguments.bag)
    from vla_ros.ros.clients.live_graph import live_graph

    seconds = arguments.duration if arguments.duration < math.inf else _LIVE_SECONDS
    print(f"Finding the live topics, to listen for {seconds:g} s.", file=sys.stderr)
    simulated = read_parameters(arguments.params_file, arguments.param).get("use_sim_time") is True
    clock = ["--ros-args", "-p", "use_sim_time:=true"] if simulated else []
    return live_graph(seconds, [*clock, *arguments.ros_args])


def output_path(name: str, *, force: bool) -> Path:
    """Refuse to overwrite a file. Call this before the work, so that no result is lost."""
    path = user_path(name)
    if path.exists() and not force:
        raise SettingsError(f"{path} exists. Choose another name, or overwrite it with --force.")
    return path


def write_output(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise SettingsError(f"Cannot write {path}: {error.strerror}. Give another name.") from None
