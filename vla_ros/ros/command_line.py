"""A node's parameter files and overrides, read as the other commands read them."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rclpy.parameter import Parameter

from vla_ros.core.errors import SettingsError
from vla_ros.core.user_files import user_path
from vla_ros.settings.building import declared_spelling
from vla_ros.settings.parameter_file import parse_override, path_in_file, read_sections

_NULLS = ("~", "null", "Null", "NULL")  # ROS reads these as strings
_WRITTEN_BY_LAUNCH = "launch_params_"


class CommandLine:
    """Splits a node's arguments into ROS arguments and our own `-p` overrides.

    ROS does not parse the overrides. It would cut a task off at a '#', and would let a file's
    section for this node take precedence over `-p dry_run:=true`.
    """

    def __init__(self, words: Sequence[str]) -> None:
        self.ros_args: list[str] = []
        self.files: list[Path] = []
        self._overrides: dict[str, Parameter] = {}
        rest = list(words)
        while rest:
            word = rest.pop(0)
            if word == "--params-file" and rest:
                self.files.append(user_path(rest.pop(0)))
                read_sections(self.files[-1])  # for its limit, and a clearer error than ROS's
                self.ros_args += [word, str(self.files[-1])]
            elif word in ("-p", "--param") and rest and ":" not in rest[0].partition(":=")[0]:
                parameter = _parameter(rest.pop(0))
                self._overrides[parameter.name] = parameter
            else:
                self.ros_args.append(word)

    @property
    def overrides(self) -> list[Parameter]:
        return list(self._overrides.values())

    def values(self, merged: Mapping[str, Parameter]) -> dict[str, Any]:
        """The initial values by name, given the parameters that rclpy has merged."""
        values = {}
        for given, parameter in merged.items():
            if given not in self._overrides:
                name, value = declared_spelling(given), parameter.value
                values[name] = None if value in _NULLS else self._from_file(name, value)
        return values | {each.name: each.value for each in self.overrides}

    def _from_file(self, name: str, value: Any) -> Any:
        for file in reversed(self.files):
            if not file.name.startswith(_WRITTEN_BY_LAUNCH):
                value = path_in_file(name, value, file)
        return value


def _parameter(override: str) -> Parameter:
    name, value = parse_override(override)
    with contextlib.suppress(TypeError):
        if not isinstance(value, int) or abs(value) < 2**63:
            return Parameter(name, value=value)
    raise SettingsError(f"`{name}` cannot be {value!r}. Put each string in quotes.")
