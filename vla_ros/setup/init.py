"""Gather what a draft needs: the checkpoint, its training data, the topics and the URDF."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from vla_ros.checks.training import Training
from vla_ros.core.errors import SettingsError
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.core.user_files import exists
from vla_ros.recordings.stream import MessageStream
from vla_ros.robot.urdf import UrdfJoint, read_urdf, read_urdf_file
from vla_ros.settings.building import find_declaration
from vla_ros.setup.calibration import read_calibration
from vla_ros.setup.demonstrated_limits import with_fitting_limits
from vla_ros.setup.draft import Draft
from vla_ros.setup.draft_file import Entry
from vla_ros.setup.executor_check import LiveStream
from vla_ros.setup.guess_home import home_entry
from vla_ros.setup.guess_outputs import find_controllers
from vla_ros.setup.recorded_draft import recorded_parameters
from vla_ros.setup.survey import survey_stream
from vla_ros.setup.training_data import TrainingData

logger = logging.getLogger(__name__)


def draft_parameters(
    given: Mapping[str, Any],
    info: PolicyInfo,
    open_stream: Callable[[], AbstractContextManager[MessageStream]],
    *,
    seconds: float,
    dataset: str | None,
    calibration: str | None,
    out: Path | None,
) -> tuple[list[Entry], dict[Path, str]]:
    """Return the entries of the draft `out`, and the files to save beside it with their text.

    `given` has the user's own parameters. Every file is read before the stream is opened, so that
    a mistake in one shows at once.
    """
    urdf = read_urdf_file(given["urdf"]) if given.get("urdf") else {}
    motors = read_calibration(calibration) if calibration else {}
    data = TrainingData.find(info, dataset)
    training = Training.gather(info, data.meta)
    with open_stream() as stream:
        simulated = [*_simulator_entries(stream)] if given.get("use_sim_time") is None else []
        survey, controllers = survey_stream(stream, seconds), find_controllers(stream)
    for warning in (*info.warnings, *data.warnings, *training.warnings, *stream.warnings):
        logger.warning(warning)
    stated = {name: _file_value(name, value) for name, value in given.items() if value is not None}
    recorded, files = recorded_parameters(info, training, data.meta, survey), {}
    stated |= {name: value for name, value in recorded.items() if name not in stated}
    if survey.description and not stated.get("urdf"):
        urdf, file = _published_urdf(survey.description, out)
        if file:
            stated["urdf"] = str(file.absolute())
            files = {} if file.exists() else {file: survey.description}
    entries = Draft(info, training, survey, stated, urdf, motors, controllers).entries()
    if recorded:  # what they leave unset had its default, so it needs no guess
        entries = [each for each in entries if each.name in {*stated, "autostart", "output"}]
    else:
        entries = with_fitting_limits(entries, info, data, urdf)
        entries += [*home_entry(entries, info, data, urdf)]
    return [*entries, *(each for each in simulated if each.name not in stated)], files


def _simulator_entries(stream: MessageStream) -> Iterator[Entry]:
    """If the live graph has a simulator's clock, follow it, and draft what that calls for."""
    if isinstance(stream, LiveStream) and "/clock" in stream.topics:
        stream.follow_clock()
        yield Entry("use_sim_time", True, "A simulator publishes /clock.", guessed=True)
        note = "A simulator shares the processor with the nodes. Remove this on a real robot."
        yield Entry("joint_timeout", 1.0, note, guessed=True)
        yield Entry("heartbeat_timeout", 1.5, note, guessed=True)


def _published_urdf(content: str, out: Path | None) -> tuple[dict[str, UrdfJoint], Path | None]:
    """Return the robot's joints, and the file beside `out` that has or is to have its URDF.

    The policy node needs a file, since it takes no joint types or kinematics from the topic. One
    that describes the same joints stays in use, because the user may have lowered its limits.
    """
    try:
        joints = read_urdf(content, "robot_description")
    except SettingsError as error:
        logger.warning(f"{error} It is not used.")
        return {}, None
    file = out.with_suffix(".urdf") if out else None
    if file and file != out:
        if not file.exists() or file.read_bytes() == content.encode():
            return joints, file
        with suppress(SettingsError):
            if (edited := read_urdf_file(str(file))).keys() == joints.keys():
                logger.warning(
                    f"{file} differs from robot_description, and is kept and used. Delete it to "
                    "save the published one."
                )
                return edited, file
    logger.warning(
        "robot_description is not saved, so `urdf` stays unset. Give --urdf, or an --out that has "
        "no other robot's .urdf file beside it."
    )
    return joints, None


def _file_value(name: str, value: Any) -> Any:
    """Convert a value to its declared type, and make an existing path absolute."""
    if not (declaration := find_declaration(name)):
        return value
    value = declaration.coerce(value)
    is_here = declaration.is_path and value and exists(Path(value))
    return str(Path(value).absolute()) if is_here else value
