"""What the commands that talk to a running executor share."""

import argparse
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from vla_ros.cli import options
from vla_ros.core.errors import VlaError

if TYPE_CHECKING:
    from vla_ros.rollouts.loop import Ending
    from vla_ros.ros.clients.executor_client import ExecutorClient

_UNFINISHED = 3
_JSON_KEYS = ("outcome", "reason", "elapsed_s", "succeeded", "dry_run", "voided", "warnings")


def add_connection(
    parser: argparse.ArgumentParser, awaited: str = "the executor", timeout: float = 20.0
) -> None:
    parser.add_argument(
        "--executor", default="vla_executor", metavar="NODE", help="default: vla_executor"
    )
    parser.add_argument(
        "--timeout",
        type=options.above_zero(float),
        default=timeout,
        metavar="S",
        help=f"how long to wait for {awaited} to appear; default: {timeout:g}",
    )
    options.add_ros_args(parser)


def add_duration(parser: argparse.ArgumentParser, of: str) -> None:
    parser.add_argument(
        "--duration",
        type=options.above_zero(float),
        default=60.0,
        metavar="S",
        help=f"maximum duration of {of}; default: 60",
    )


def add_task_limits(parser: argparse.ArgumentParser) -> None:
    add_duration(parser, "the task")
    parser.add_argument(
        "--until-settled", action="store_true", help="end once the arm has moved and come to rest"
    )


def connect(arguments: argparse.Namespace) -> "AbstractContextManager[ExecutorClient]":
    from vla_ros.ros.clients.executor_client import connected_client

    name = f"vla_{arguments.command}".replace("-", "_")
    return connected_client(name, arguments.executor, arguments.timeout, arguments.ros_args)


def set_enabled(arguments: argparse.Namespace, enabled: bool) -> None:
    with connect(arguments) as client:
        has_worked, message = client.set_enabled(enabled)
    if not has_worked:
        raise VlaError(message)
    print(message)


def run_goal(arguments: argparse.Namespace, send: "Callable[[ExecutorClient], Ending]") -> int:
    """Send one goal, print its result, and return the exit status."""
    with connect(arguments) as client:
        result = send(client)
    return conclude(arguments, result, {})


def conclude(arguments: argparse.Namespace, result: "Ending", more: Mapping[str, object]) -> int:
    """Print a goal's result, with `more` in its JSON, and return the exit status."""
    if result.voided or result.dry_run:
        result = result._replace(succeeded=False)
    if arguments.json:
        options.print_json({key: getattr(result, key) for key in _JSON_KEYS} | dict(more))
    else:
        reason = f"{result.reason} {result.voided}".strip()
        print(f"{result.outcome} after {result.elapsed_s:.1f} s. {reason}")
    if result.interrupted:
        raise KeyboardInterrupt
    if result.outcome in ("fault", "cancelled", "rejected"):
        raise VlaError(result.reason)
    return 0 if result.succeeded else _UNFINISHED
