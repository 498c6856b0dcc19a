"""Draft a parameter file from a checkpoint and a bag or the live topics, marking each guess."""

import argparse
import logging
import sys
from pathlib import Path
from typing import Any

from vla_ros.cli import options, sources
from vla_ros.core.errors import SettingsError, listing
from vla_ros.core.user_files import exists
from vla_ros.robot.urdf import UrdfJoint, read_urdf, read_urdf_file
from vla_ros.runtime.policy import describe_policy
from vla_ros.settings.building import find_declaration
from vla_ros.settings.parameter_file import read_parameters

EXAMPLE = "~/models/pi05_so101 --bag recordings/pick --urdf so101.urdf --out robot.yaml"


logger = logging.getLogger(__name__)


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


def run(arguments: argparse.Namespace) -> int:
    from vla_ros.checks.training import Training
    from vla_ros.setup.calibration import read_calibration
    from vla_ros.setup.draft import Draft, survey_source
    from vla_ros.setup.draft_file import render_draft
    from vla_ros.setup.guess_outputs import find_controllers
    from vla_ros.setup.training_data import TrainingData

    out = sources.output_path(arguments.out, force=arguments.force) if arguments.out else None
    settings = options.settings_from(arguments)
    info = describe_policy(settings.policy)
    urdf_file = arguments.urdf or settings.urdf
    urdf = read_urdf_file(urdf_file) if urdf_file else {}
    calibration = read_calibration(arguments.calibration) if arguments.calibration else {}
    dataset = TrainingData.find(info, arguments.dataset)
    training = Training.gather(info, dataset.meta)
    with sources.open_source(arguments) as source:
        survey = survey_source(source, arguments.duration)
        controllers = find_controllers(source)
    for warning in (*info.warnings, *dataset.warnings, *training.warnings, *source.warnings):
        logger.warning(warning)
    if survey.description and not urdf_file:
        urdf, urdf_file = _published_urdf(survey.description, out, force=arguments.force)

    given = {"checkpoint": "", **read_parameters(arguments.params_file, arguments.param)}
    given["checkpoint"], given["urdf"] = settings.checkpoint, urdf_file or None
    stated = {name: _file_value(name, value) for name, value in given.items() if value is not None}
    entries = Draft(info, training, survey, stated, urdf, calibration, controllers).entries()
    draft = render_draft(entries).encode()  # YAML is UTF-8, whatever the terminal is
    if out:
        sources.write_output(out, draft)
    else:
        sys.stdout.buffer.write(draft)
        sys.stdout.flush()
    guesses = [entry for entry in entries if entry.guessed]
    print(
        f"Confirm: {listing(each.name for each in guesses if each.value is not None)}.\n"
        f"Fill in: {listing(each.name for each in guesses if each.value is None)}.\n"
        f"Then run: vla-ros check --params-file {out or 'FILE'}",
        file=sys.stderr,
    )
    return 0


def _published_urdf(
    content: str, out: Path | None, *, force: bool
) -> tuple[dict[str, UrdfJoint], str]:
    """The joints in robot_description, and the file beside `out` that it is saved in, if any.

    The policy node needs a file, since it takes no joint types or kinematics from the topic.
    """
    try:
        joints = read_urdf(content, "robot_description")
    except SettingsError as error:
        logger.warning(f"{error} It is not used.")
        return {}, ""
    if not out or (file := out.with_suffix(".urdf")) == out or (file.exists() and not force):
        logger.warning(
            "robot_description is not saved, so `urdf` stays unset. Give --urdf, or an --out that "
            "has no .urdf file beside it yet."
        )
        return joints, ""
    sources.write_output(file, content.encode())
    return joints, str(file)


def _file_value(name: str, value: Any) -> Any:
    """Convert a value to its declared type, and make an existing path absolute."""
    if not (declaration := find_declaration(name)):
        return value
    value = declaration.coerce(value)
    is_here = declaration.is_path and value and exists(Path(value))
    return str(Path(value).absolute()) if is_here else value
