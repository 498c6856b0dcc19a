"""Tell what happened in a recorded run, on one HTML page. Needs no model and no ROS graph."""

import argparse
import sys

from vla_ros.cli import options, sources

EXAMPLE = "recordings/failed_pick --out failed_pick.html"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bag", help="a recording of the run, such as from `ros2 bag record -a`")
    parser.add_argument("--out", metavar="FILE", help="the page; default: the bag's name + .html")
    parser.add_argument("--force", action="store_true", help="overwrite the page")
    options.add_parameters(parser)


def run(arguments: argparse.Namespace) -> None:
    from vla_ros.evaluation.explain.page import render_explanation
    from vla_ros.evaluation.explain.run_log import RunLog
    from vla_ros.evaluation.explain.story import terminal_rows
    from vla_ros.recordings.opening import open_bag

    with open_bag(arguments.bag) as bag:
        out = sources.output_path(arguments.out or f"{bag.path.name}.html", force=arguments.force)
        log = RunLog(bag, options.robot_from(arguments))
        sources.write_output(out, render_explanation(log).encode(errors="replace"))
    for warning in log.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    options.print_table([*terminal_rows(log), ("page", out)])
