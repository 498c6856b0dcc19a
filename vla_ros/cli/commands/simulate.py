"""Run a policy in a simulator, through the nodes' own pipeline and executor."""

import argparse
import functools
import sys
import tempfile
from contextlib import closing, redirect_stdout
from pathlib import Path

from vla_ros.cli import options
from vla_ros.core.errors import SettingsError
from vla_ros.core.user_files import installed_file, user_path
from vla_ros.sim.gates import METRICS, Gate

EXAMPLE = "aloha --episodes 50 --latency 0.1 --baseline --out results"

_GATE_FAILED = 3
_SHIPPED = ("aloha", "pusht")
_ROBOT_OPTIONS = ("scene", "params_file", "param", "seed", "robot_only", "ros_args")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "scene", nargs="?", choices=_SHIPPED, help="a shipped policy, in place of --params-file"
    )
    options.add_parameters(parser)
    parser.add_argument(
        "--episodes", type=options.above_zero(int), default=10, help="how many seeds; default: 10"
    )
    parser.add_argument("--seed", type=int, default=0, help="the first episode's seed")
    parser.add_argument(
        "--latency",
        type=float,
        nargs="+",
        action="extend",
        metavar="SECONDS",
        help="the time that each inference is taken to need, or several; default: as measured",
    )
    parser.add_argument("--baseline", action="store_true", help="also run the policy's own loop")
    parser.add_argument("--out", metavar="DIR", help="a new folder for the report and the bags")
    parser.add_argument("--resume", action="store_true", help="keep the episodes that --out has")
    options.add_comparisons(parser)
    parser.add_argument(
        "--fail-below",
        action="append",
        default=[],
        metavar="[METRIC=]LIMIT",
        help=f"exit with {_GATE_FAILED} if a metric is below LIMIT; one of {', '.join(METRICS)}",
    )
    options.add_ray(parser)
    options.add_json(parser)
    parser.add_argument(
        "--robot-only",
        action="store_true",
        help="run no policy, but be a ROS robot and the judge of `vla-ros trials`",
    )
    options.add_ros_args(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.scene:
        if arguments.params_file:
            raise SettingsError(f"Give either {arguments.scene} or --params-file.")
        arguments.params_file = str(installed_file(f"config/sim_{arguments.scene}.yaml"))
    if arguments.robot_only:
        return _run_robot(arguments)
    if arguments.ros_args:
        raise SettingsError("--ros-args has no effect without --robot-only. Remove it.")
    return _run_episodes(arguments)


def _run_robot(arguments: argparse.Namespace) -> int:
    add_arguments(parser := argparse.ArgumentParser())
    for name, default in vars(parser.parse_args([])).items():
        if name not in _ROBOT_OPTIONS and getattr(arguments, name) != default:
            option = name.replace("_", "-")
            raise SettingsError(f"--{option} has no effect with --robot-only. Remove it.")
    from vla_ros.ros.simulator import run_robot
    from vla_ros.settings.simulator import SceneSettings

    settings = SceneSettings.read(arguments.params_file, arguments.param)
    run_robot(settings, arguments.seed, arguments.ros_args, lambda text: print(text, flush=True))
    return 0


def _run_episodes(arguments: argparse.Namespace) -> int:
    from vla_ros.evaluation.ray_runner import run_on_ray
    from vla_ros.rollouts.report import difference_lines
    from vla_ros.sim.batch import REPORT_FILE, Batch
    from vla_ros.sim.plan import Plan, read_setups
    from vla_ros.sim.runner import Runner
    from vla_ros.sim.summary import table_rows

    options.check_ray(arguments)
    if arguments.resume and not arguments.out:
        raise SettingsError("--resume needs the earlier run's folder. Give it as --out.")
    gates = [Gate.parse(text, has_baseline=arguments.baseline) for text in arguments.fail_below]
    plan = Plan(
        read_setups(
            arguments.params_file,
            arguments.param,
            arguments.compare,
            all_checkpoints=arguments.all_checkpoints,
        ),
        range(arguments.seed, arguments.seed + arguments.episodes),
        tuple(dict.fromkeys(arguments.latency or ())),
        arguments.baseline,
        keeps_bags=bool(arguments.out),
    )
    on_ray = functools.partial(run_on_ray, address=arguments.ray, workers=arguments.workers)
    with (
        options.signals_as_interrupt(),
        redirect_stdout(sys.stderr),  # simulators print
        tempfile.TemporaryDirectory(prefix="vla_ros_simulate_") as scratch,
        closing(Runner(plan)) as runner,
    ):
        out = user_path(arguments.out) if arguments.out else Path(scratch)
        batch = Batch(plan, runner, out)
        report = batch.run(on_ray if arguments.ray else Batch.run_here, gates, arguments.resume)
    failed = [Gate.describe(each) for each in report["gates"] if not each["passed"]]
    for line in (*(f"warning: {x}" for x in report["warnings"]), *(f"failed: {x}" for x in failed)):
        print(line, file=sys.stderr)
    if arguments.json:
        options.print_json(report)
    else:
        options.print_table(table_rows(report))
        for line in difference_lines(report):
            print(line)
        if arguments.out:
            print(f"Report: {out / REPORT_FILE}")
    return _GATE_FAILED if failed else 0
