"""Run a checkpoint natively and through LeRobot on the same inputs, and compare the actions."""

import argparse
from collections.abc import Iterator
from typing import Any

from vla_ros.cli import options
from vla_ros.core.units import GIB

EXAMPLE = "~/outputs/train/smolvla_so101 --lerobot-python ~/.local/share/vla_ros/lerobot"

_OVER_THE_LIMIT = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_settings(parser)
    parser.add_argument(
        "--lerobot-python",
        default="",
        metavar="PYTHON",
        help="interpreter or environment with LeRobot; default: the `python` parameter",
    )
    parser.add_argument("--runs", type=options.above_zero(int), default=3, help="default: 3")
    parser.add_argument(
        "--tolerance",
        type=options.above_zero(float),
        help="largest difference in normalized actions; default: 0.001 in float32, else 0.1",
    )
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    from vla_ros.runtime.verification import compare

    settings = options.settings_from(arguments)
    report = compare(
        settings.policy,
        settings.cameras,
        settings.task,
        arguments.runs,
        arguments.lerobot_python,
        arguments.tolerance,
    )
    if arguments.json:
        options.print_json(report)
    else:
        options.print_table(_rows(report))
    return 0 if report["passed"] else _OVER_THE_LIMIT


def _rows(report: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "policy", f"{report['family']}, {report['runs']} runs on random frames"
    for name, engine in report["engines"].items():
        median, low, high = (1000 * seconds for seconds in engine["seconds"].values())
        latency = f"{median:.0f} ms ({low:.0f} to {high:.0f})"
        memory = f"{engine['peak_bytes'] / GIB:.2f} GiB"
        yield name, f"{latency}, {memory}, {engine['precision']} on {engine['device']}"
    for label, key in (("normalized", ""), ("robot units", "action_")):
        difference, limit = report[f"{key}difference"], report[f"{key}tolerance"]
        yield label, f"differ by at most {difference:.1e} (tolerance {limit:.1e})"
    yield "result", "the engines agree" if report["passed"] else "THE ENGINES DIFFER"
