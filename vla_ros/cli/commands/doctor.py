"""Check Python, ROS and devices, and list the placements that can run on this machine."""

import argparse

from vla_ros.cli import options
from vla_ros.core.errors import listing
from vla_ros.runtime.doctor import examine

EXAMPLE = "--params-file robot.yaml    # to examine its `python` and `cosmos_python`"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_parameters(parser)
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    report = examine(options.settings_from(arguments).policy)
    found = report.findings
    if arguments.json:
        findings = [
            {"subject": f.subject, "ok": not f.is_error, "detail": f.message} for f in found
        ]
        options.print_json({"findings": findings, "placements": report.placements})
    else:
        rows = [(f.subject, f"{'NO' if f.is_error else 'ok'}  {f.message}") for f in found]
        options.print_table([*rows, ("placements", listing(report.placements))])
    return 0 if report.placements else 1
