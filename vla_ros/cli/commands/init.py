"""Draft a parameter file from a checkpoint and a bag or the live topics, marking each guess."""

import argparse
import shlex
import sys

from vla_ros.cli import options, sources
from vla_ros.core.errors import listing
from vla_ros.runtime.policy import describe_policy
from vla_ros.settings.parameter_file import read_parameters

EXAMPLE = "~/models/pi05_so101 --bag recordings/pick --urdf so101.urdf --out robot.yaml"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_settings(parser)
    parser.add_argument(
        "--urdf",
        metavar="FILE",
        help="URDF, for joint order, mimics and limits; default: the robot_description topic",
    )
    sources.add_dataset(parser)
    parser.add_argument(
        "--calibration", metavar="FILE", help="LeRobot's calibration of the arm, for its scales"
    )
    parser.add_argument("--out", metavar="FILE", help="file to write; default: stdout")
    sources.add_source(parser)


def run(arguments: argparse.Namespace) -> None:
    from vla_ros.setup.draft_file import render_draft
    from vla_ros.setup.init import draft_parameters

    out = sources.output_path(arguments.out, force=arguments.force) if arguments.out else None
    settings = options.settings_from(arguments)
    given = {"checkpoint": "", **read_parameters(arguments.params_file, arguments.param)}
    given |= {"checkpoint": settings.checkpoint, "urdf": arguments.urdf or settings.urdf or None}
    entries, files = draft_parameters(
        given,
        describe_policy(settings.policy),
        lambda: sources.open_source(arguments),
        seconds=arguments.duration,
        dataset=arguments.dataset,
        calibration=arguments.calibration,
        out=out,
    )
    for path, text in files.items():
        sources.write_output(path, text.encode())
    draft = render_draft(entries).encode()  # YAML is UTF-8, whatever the terminal is
    if out:
        sources.write_output(out, draft)
    else:
        sys.stdout.buffer.write(draft)
        sys.stdout.flush()
    guesses = [entry for entry in entries if entry.guessed]
    dataset = ["--dataset", arguments.dataset] if arguments.dataset else []
    print(
        f"Confirm: {listing(each.name for each in guesses if each.value is not None)}.\n"
        f"Fill in: {listing(each.name for each in guesses if each.value is None)}.\n"
        f"Then run: vla-ros check --params-file {shlex.join([str(out or 'FILE'), *dataset])}",
        file=sys.stderr,
    )
