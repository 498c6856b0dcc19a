"""Measure a policy's latency per stage, peak memory and load time, on random frames."""

import argparse

from vla_ros.cli import options
from vla_ros.core.units import GIB
from vla_ros.runtime.benchmark import measure

EXAMPLE = "--params-file robot.yaml -p precision:=float32 --runs 10"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_settings(parser)
    parser.add_argument("--runs", type=options.above_zero(int), default=5, help="default: 5")
    parser.add_argument(
        "--cached-history",
        action="store_true",
        help="reuse each run's frames as the next run's history, as a running node does",
    )
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    settings = options.settings_from(arguments)
    report = measure(
        settings.policy,
        settings.cameras,
        settings.task,
        arguments.runs,
        cached_history=arguments.cached_history,
    )
    if arguments.json:
        options.print_json(report)
        return
    devices = " + ".join(filter(None, (report["device"], report["cosmos_device"])))
    peak = report["peak_bytes"]
    options.print_table(
        [
            ("policy", f"{report['family']}, {report['precision']}, {report['cameras']} cameras"),
            ("placement", f"{report['placement']}: {devices}"),
            ("load", f"{report['load_seconds']:.1f} s"),
            ("peak memory", f"{peak / GIB:.2f} GiB on the host" if peak else "on the server"),
        ]
    )
    print(f"\n{f'ms, {arguments.runs} runs':<16}{'median':>10}{'min':>10}{'max':>10}")
    for stage, summary in report["stages"].items():
        print(f"{stage:<16}" + "".join(f"{1000 * seconds:10.1f}" for seconds in summary.values()))
