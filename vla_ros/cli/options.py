"""Arguments and output that several commands share."""

import argparse
import dataclasses
import json
import math
import re
import signal
import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from vla_ros.core.errors import SettingsError
from vla_ros.core.signals import handling_stop_signals
from vla_ros.settings.node import PolicyNodeSettings
from vla_ros.settings.parameter_file import read_outputs, read_settings

if TYPE_CHECKING:
    from vla_ros.robot.robot import Robot

Number = TypeVar("Number", int, float)


def add_settings(parser: argparse.ArgumentParser) -> None:
    """Add the optional checkpoint argument, --params-file and -p."""
    parser.add_argument("checkpoint", nargs="?", help="folder or hub id; overrides the file's")
    add_parameters(parser)


def add_parameters(parser: argparse.ArgumentParser) -> None:
    """Add --params-file and -p."""
    parser.add_argument("--params-file", metavar="FILE", help="the robot's ROS 2 parameter file")
    add_overrides(parser)


def add_overrides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-p",
        "--param",
        action="append",
        default=[],
        metavar="NAME:=VALUE",
        help="override a parameter; may be repeated",
    )


def robot_from(arguments: argparse.Namespace) -> "Robot":
    """Read the robot as the policy node sees it, with the executor's outputs."""
    from vla_ros.robot.robot import Robot

    outputs = read_outputs(arguments.params_file, arguments.param)
    return dataclasses.replace(Robot.from_settings(settings_from(arguments)), outputs=outputs)


def settings_from(arguments: argparse.Namespace) -> PolicyNodeSettings:
    """Read the settings. The checkpoint argument overrides -p, which overrides the file."""
    given = getattr(arguments, "checkpoint", None)
    checkpoint = [f"checkpoint:={given}"] if given else []
    return read_settings(arguments.params_file, [*arguments.param, *checkpoint])


def add_comparisons(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--compare",
        action="append",
        default=[],
        metavar="NAME:=VALUE",
        help="also run a policy that differs in this parameter; each further value adds one",
    )
    parser.add_argument(
        "--all-checkpoints",
        action="store_true",
        help="compare every checkpoint of the training run that `checkpoint` belongs to",
    )


def add_ray(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ray", metavar="ADDRESS", help="Ray cluster to use; `local` starts one")
    parser.add_argument(
        "--workers",
        type=above_zero(int),
        default=0,
        help="Ray actors; default: one per GPU, or per machine",
    )


def check_ray(arguments: argparse.Namespace) -> None:
    if arguments.workers and not arguments.ray:
        raise SettingsError("--workers counts Ray actors. Add --ray local, or a cluster's address.")


def add_person_actions(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--actions",
        action="append",
        default=[],
        metavar="TOPIC",
        help="a person's commands, if they are not on an output's topic; may be repeated",
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def add_ros_args(parser: argparse.ArgumentParser) -> None:
    """List --ros-args in the help. `main` passes everything after it to ROS unparsed."""
    parser.add_argument("--ros-args", nargs="*", metavar="ARG", help="standard ROS 2 arguments")


def add_node_arguments(parser: argparse.ArgumentParser) -> None:
    add_parameters(parser)
    add_ros_args(parser)


def node_arguments(arguments: argparse.Namespace) -> list[str]:
    """Convert --params-file and -p to ROS arguments."""
    file = ["--params-file", arguments.params_file] if arguments.params_file else []
    overrides = [word for override in arguments.param for word in ("-p", override)]
    return ["--ros-args", *file, *overrides, *arguments.ros_args]


def above_zero(kind: type[Number]) -> Callable[[str], Number]:
    """Return an argparse type for a positive, finite number."""

    def number(text: str) -> Number:
        if not 0 < (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"must be above zero, not {text}")
        return value

    return number


def seed(text: str) -> int:
    """An argparse type."""
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be a whole number from 0 up, not {text}")
    return int(text)


@dataclass(frozen=True)
class Episodes:
    """The value of --episodes: numbers and ranges, as in `3,10:20,90:`. Ends are excluded."""

    ranges: tuple[range, ...]

    @classmethod
    def parse(cls, text: str) -> "Episodes":
        ranges = []
        for part in text.split(","):
            if not (found := re.fullmatch(r"([0-9]+)|([0-9]*):([0-9]*)", part.strip())):
                raise argparse.ArgumentTypeError(f"must be like 3, 0:10 or 0:10,25, not '{text}'")
            only, start, stop = found.groups()
            end = int(only) + 1 if only else int(stop or sys.maxsize)
            ranges.append(range(int(only or start or 0), end))
        return cls(tuple(ranges))

    def __contains__(self, index: object) -> bool:
        return any(index in each for each in self.ranges)


def add_episodes(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--episodes",
        type=Episodes.parse,
        metavar="FIRST:END",
        help=f"a data set's episodes, such as 3, 0:10 (without 10) or 0:10,25; default: {default}",
    )


def signals_as_interrupt() -> AbstractContextManager[None]:
    """Raise KeyboardInterrupt on each stop signal, so that a closed terminal also cleans up."""
    return handling_stop_signals(signal.default_int_handler)


def print_json(report: object) -> None:
    print(json.dumps(report, indent=2))


def print_table(rows: Iterable[tuple[str, object]]) -> None:
    """Print (label, value) rows with the values aligned."""
    rows = list(rows)
    width = max(len(label) for label, _ in rows)
    for label, value in rows:
        print(f"{label:<{width}}  {value}")
