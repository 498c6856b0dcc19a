"""Score policies open loop against bags or a LeRobot data set. Needs no ROS graph."""

import argparse
import functools
import math
import sys

from vla_ros.cli import options
from vla_ros.core.user_files import user_path
from vla_ros.evaluation.gates import METRICS, Gate

EXAMPLE = "recordings/ --params-file robot.yaml --actions /leader/joint_states --out results"

_BAG_FAILED, _GATE_FAILED = 1, 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    count = options.above_zero(int)
    parser.add_argument(
        "bags", nargs="+", metavar="RECORDING", help="a bag, a data set, or a folder of either"
    )
    options.add_episodes(parser, "all")
    options.add_parameters(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help="a new folder for the results")
    parser.add_argument(
        "--resume", action="store_true", help="keep what is already scored in --out"
    )
    repeatable = functools.partial(parser.add_argument, action="append", default=[])
    repeatable(
        "--actions",
        metavar="TOPIC",
        help="topic of the recorded commands; may be repeated; default: the later joint states",
    )
    parser.add_argument("--stride", type=count, default=0, help="control steps per observation")
    parser.add_argument("--start", type=float, default=0.0, help="start in each recording (s)")
    parser.add_argument("--end", type=float, default=math.inf, help="end in each recording (s)")
    options.add_comparisons(parser)
    repeatable(
        "--fail-above",
        metavar="[METRIC=]LIMIT",
        help=f"exit with {_GATE_FAILED} if a metric exceeds LIMIT; one of {', '.join(METRICS)}",
    )
    options.add_ray(parser)
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    from vla_ros.evaluation.batch import Batch, run_here
    from vla_ros.evaluation.plan import Plan
    from vla_ros.evaluation.ray_runner import run_on_ray
    from vla_ros.evaluation.report import problem_lines, table_rows

    options.check_ray(arguments)
    plan = Plan.read(
        arguments.params_file,
        arguments.param,
        arguments.compare,
        all_checkpoints=arguments.all_checkpoints,
        actions=tuple(arguments.actions),
        stride=arguments.stride,
        start=arguments.start,
        end=arguments.end,
    )
    gates = [Gate.parse(text, comparing=bool(plan.compared)) for text in arguments.fail_above]
    batch = Batch(plan, arguments.bags, arguments.episodes, out := user_path(arguments.out))
    on_ray = functools.partial(run_on_ray, address=arguments.ray, workers=arguments.workers)

    with options.signals_as_interrupt():
        summary = batch.run(on_ray if arguments.ray else run_here, gates, resume=arguments.resume)
    for line in problem_lines(summary):
        print(line, file=sys.stderr)
    if arguments.json:
        options.print_json(summary)
    else:
        options.print_table([*table_rows(summary), ("report", out / "report.html")])
    if any(bag["status"] != "scored" for bag in summary["bags"]):
        return _BAG_FAILED
    return 0 if all(gate["passed"] for gate in summary["gates"]) else _GATE_FAILED
