"""Read a ROS 2 parameter file without ROS."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from vla_ros.core.errors import SettingsError, listing
from vla_ros.core.settings import Settings, all_declarations, find_declaration

NODE_NAME = "vla_policy"
_PARAMETERS = "ros__parameters"

logger = logging.getLogger(__name__)


class _Loader(yaml.SafeLoader):
    """Takes 1e-3 for a number, as ROS does and YAML 1.1 does not."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?[0-9.]*[0-9]\.?[eE][-+]?[0-9]+$"), "-+0123456789."
)


def read_settings(path: str | None, overrides: Sequence[str] = ()) -> Settings:
    """The settings of a file, with `name:=value` overrides on top."""
    parameters = read_parameter_file(Path(path).expanduser()) if path else {}
    parameters.update(parse_override(override) for override in overrides)
    warn_of_unknown(parameters)
    return Settings.from_parameters(parameters)


def warn_of_unknown(parameters: Mapping[str, Any]) -> None:
    foreign = ("use_sim_time", "qos_overrides", "start_type_description_service")
    names = [name for name in parameters if not name.startswith(foreign)]
    if unknown := [name for name in names if find_declaration(name) is None]:
        logger.warning(f"Ignoring parameters that vla_ros does not have: {listing(unknown)}.")


def parse_override(override: str) -> tuple[str, Any]:
    name, separator, text = override.partition(":=")
    if not separator or not name:
        raise SettingsError(f"'{override}' is not an override. Write name:=value.")
    declaration = all_declarations().get(name)
    quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    if declaration and declaration.kind is str and not declaration.is_list and not quoted:
        return name, text  # a task may hold ':' or '#'
    return name, _parse_yaml(text, f"The value of `{name}`")


def read_parameter_file(path: Path) -> dict[str, Any]:
    """The parameters that the policy node would get from this file, by dotted name."""
    try:
        document = _parse_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise SettingsError(f"Cannot read the parameter file {path}: {error.strerror}.") from None
    sections = dict(_sections(document, ""))
    ours = [node for node in sections if node.split("/")[-1] in ("**", "*", NODE_NAME)]
    if not ours and len(sections) == 1:
        ours = list(sections)  # a renamed node
    if not ours:
        raise SettingsError(
            f"{path} has no parameters for {NODE_NAME} (nodes in it: {listing(sections)}). "
            f"Start it with the lines `/**:` and `  {_PARAMETERS}:`."
        )
    if len(named := [node for node in ours if "*" not in node]) > 1:
        raise SettingsError(f"{path} describes {listing(named)}. Give each robot its own file.")
    return {name: value for node in ours for name, value in _flatten(sections[node], "")}


def _parse_yaml(source: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(source, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        raise SettingsError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from None


def _sections(tree: Any, node: str) -> Iterator[tuple[str, dict[str, Any]]]:
    for key, value in tree.items() if isinstance(tree, dict) else ():
        if key == _PARAMETERS and node and isinstance(value, dict):
            yield node, value
        else:
            yield from _sections(value, f"{node}/{str(key).strip('/')}")


def _flatten(tree: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
