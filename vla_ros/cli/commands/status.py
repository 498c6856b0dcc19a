"""Show what both nodes are doing, and what keeps the arm from moving. It changes nothing."""

import argparse
import json
import sys
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING, Any

from vla_ros.cli import operating, options
from vla_ros.rollouts.overview import overview_rows

if TYPE_CHECKING:
    from vla_ros.ros.clients.status import StatusClient

EXAMPLE = "--watch"

_PERIOD = 1.0  # s between two screens
_VIEW_PORT = 8765
_CLEAR_SCREEN = "\x1b[H\x1b[J"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--watch", action="store_true", help="update every second, until Ctrl-C")
    parser.add_argument(
        "--view",
        nargs="?",
        type=int,
        const=_VIEW_PORT,
        metavar="PORT",
        help="watch, and serve the model's pictures and the joints to Foxglove on this machine; "
        f"default port: {_VIEW_PORT}",
    )
    options.add_json(parser)
    operating.add_connection(parser, "the nodes", timeout=5.0)


def run(arguments: argparse.Namespace) -> int:
    from vla_ros.ros.clients.status import status_client

    with status_client(arguments.executor, arguments.ros_args) as client:
        if arguments.watch or arguments.view is not None:
            with suppress(KeyboardInterrupt):
                _watch(client, arguments)
            return 0
        client.wait_for_nodes(arguments.timeout)
        report = client.report()
    if arguments.json:
        options.print_json(report)
    else:
        _print_screen(report)
    return 0 if report["healthy"] else 1


def _watch(client: "StatusClient", arguments: argparse.Namespace) -> None:
    with ExitStack() as stack:
        view = None
        if arguments.view is not None:
            from vla_ros.ros.clients.live_view import LiveView

            view = stack.enter_context(closing(LiveView(client, arguments.view)))
        client.wait_for_nodes(arguments.timeout)
        while True:
            report = client.report()
            if view:
                view.update(report)
            if arguments.json:
                print(json.dumps(report | {"view": view.address} if view else report))
            else:
                print(_CLEAR_SCREEN if sys.stdout.isatty() else "\n", end="")
                _print_screen(report, [("view", view.address)] if view else [])
            sys.stdout.flush()
            client.spinner.spin_for(_PERIOD)


def _print_screen(report: Mapping[str, Any], more: Iterable[tuple[str, str]] = ()) -> None:
    """Any node may send a task, which must not be able to control the terminal."""
    options.print_table(
        (label, "".join(letter if letter.isprintable() else " " for letter in text))
        for label, text in (*overview_rows(report), *more)
    )
