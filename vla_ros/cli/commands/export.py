"""Convert bags to a LeRobot data set, as the policy node would see them. Needs no ROS graph."""

import argparse
import dataclasses
from typing import TYPE_CHECKING

from vla_ros.cli import options
from vla_ros.core.user_files import user_path

if TYPE_CHECKING:
    from vla_ros.export.job import Report

EXAMPLE = "demos trials --params-file robot.yaml --out dataset"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bags", nargs="+", metavar="BAG", help="a bag, or a folder of bags")
    options.add_parameters(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help="the data set's folder")
    parser.add_argument("--append", action="store_true", help="add to the data set in --out")
    options.add_person_actions(parser)
    parser.add_argument(
        "--successes", action="store_true", help="only episodes whose verdict is success"
    )
    parser.add_argument(
        "--corrections",
        action="store_true",
        help="only what a person drove; each take-over becomes an episode",
    )
    parser.add_argument(
        "--max-gap",
        type=options.above_zero(float),
        default=0.0,
        metavar="SECONDS",
        help="longest time between two observations; default: 2.5 control steps, at least 0.1",
    )
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    from vla_ros.export.job import export
    from vla_ros.export.plan import Plan

    plan = Plan.read(
        arguments.params_file,
        arguments.param,
        actions=arguments.actions,
        successes=arguments.successes,
        corrections=arguments.corrections,
        given_max_gap=min(arguments.max_gap, 3600),
    )
    with options.signals_as_interrupt():
        report = export(arguments.bags, plan, user_path(arguments.out), append=arguments.append)
    if arguments.json:
        options.print_json(dataclasses.asdict(report))
    else:
        options.print_table(_rows(report, plan.robot.control_rate))


def _rows(report: "Report", rate: float) -> list[tuple[str, object]]:
    frames, by_person, repeated = (
        sum(each[key] for each in report.episodes) for key in ("frames", "by_person", "repeated")
    )
    counts = {
        "frames by a person": by_person,
        "frames repeated": repeated,
        "left out": len(report.left_out),
        "bags not selected": len(report.not_selected),
        "bags already there": len(report.already_there),
    }
    whole = f"{report.total_episodes} episodes, {report.total_frames} frames at {rate:g} Hz"
    return [
        ("exported", f"{len(report.episodes)} episodes, {frames} frames"),
        *((label, count) for label, count in counts.items() if count),
        ("data set", f"{report.dataset}: {whole}"),
    ]
