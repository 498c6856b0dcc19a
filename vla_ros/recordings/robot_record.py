"""The description of the robot that `vla-ros export` keeps in a data set's `meta` folder."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vla_ros.checkpoints.files import read_json
from vla_ros.core.errors import BagError, CheckpointError, SettingsError
from vla_ros.robot.robot import Robot
from vla_ros.settings.building import find_declaration, owns
from vla_ros.settings.executor import ExecutorSettings
from vla_ros.settings.robot import ObservedRobotSettings

VERSION = 1
RECORD_FILE, URDF_FILE = "vla_ros.json", "robot.urdf"


def write_robot_record(meta: Path, parameters: Mapping[str, Any], urdf: str | bytes) -> None:
    """Save those of both nodes' parameters that describe the robot. `urdf` is the file's content.

    The policy's parameters are left out, and so are paths, since data sets get published.
    """
    content = {"version": VERSION, "parameters": _robot_parameters(parameters)}
    (meta / RECORD_FILE).write_text(json.dumps(content, indent=2), encoding="utf-8")
    if urdf:
        (meta / URDF_FILE).write_bytes(urdf.encode() if isinstance(urdf, str) else urdf)


def read_robot_record(meta: Path) -> dict[str, Any]:
    """Return the parameters by dotted name. They are empty for another program's data set."""
    if not (path := meta / RECORD_FILE).exists():
        return {}
    try:
        content = read_json(path)
        if content["version"] != VERSION:
            raise ValueError(f"its version is {content['version']!r}, not {VERSION}")
        parameters = _robot_parameters(content["parameters"])
        if (urdf := meta / URDF_FILE).exists():
            parameters["urdf"] = str(urdf.absolute())
        Robot.from_parameters(parameters)
    except (CheckpointError, SettingsError, LookupError, ValueError, AttributeError) as error:
        raise BagError(
            f"{path} does not describe a robot: {str(error).rstrip('.')}. Restore or delete it."
        ) from None
    return parameters


def _robot_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: declaration.coerce(value)
        for name, value in parameters.items()
        if owns(ObservedRobotSettings, name) or owns(ExecutorSettings, name)
        if value is not None and (declaration := find_declaration(name)) and not declaration.is_path
    }
