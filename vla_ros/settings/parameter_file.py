"""Read parameters from a ROS 2 parameter file and `name:=value` overrides, without ROS."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from vla_ros.core.errors import SettingsError, closest, listing
from vla_ros.core.input_limits import MAX_PARAMETER_FILE_BYTES
from vla_ros.core.user_files import exists, read_small_file, user_path
from vla_ros.settings.building import (
    DECLARED_BY_ROS,
    all_declarations,
    build_settings,
    declared_spelling,
    find_declaration,
    is_safety_setting,
)
from vla_ros.settings.executor import ExecutorSettings, OutputSettings
from vla_ros.settings.node import PolicyNodeSettings

NODE_NAME = "vla_policy"
_PARAMETERS = "ros__parameters"

logger = logging.getLogger(__name__)


def read_settings(path: str | None, overrides: Sequence[str] = ()) -> PolicyNodeSettings:
    """Return the policy node's validated settings, from a file and overrides."""
    parameters = read_parameters(path, overrides)
    warn_of_unknown(parameters)
    return build_settings(PolicyNodeSettings, parameters)


def read_parameters(path: str | None, overrides: Sequence[str]) -> dict[str, Any]:
    """Return unvalidated values by dotted name. Overrides take precedence over the file."""
    parameters = read_parameter_file(user_path(path)) if path else {}
    return parameters | dict(map(parse_override, overrides))


def read_executor_parameters(path: str | None, overrides: Sequence[str]) -> dict[str, Any]:
    """Return the same for the executor, where it has its usual name."""
    parameters = read_parameter_file(user_path(path), "vla_executor") if path else {}
    return parameters | dict(map(parse_override, overrides))


def read_outputs(path: str | None, overrides: Sequence[str]) -> Mapping[str, OutputSettings]:
    """Return the executor's `output` group, from whichever of the file's sections has it."""
    sections = read_sections(user_path(path)).values() if path else ()
    values = [each for section in sections for each in section.items()]
    values += map(parse_override, overrides)
    outputs = {name: value for name, value in values if name.startswith("output.")}
    return build_settings(ExecutorSettings, outputs).output


def warn_of_unknown(parameters: Mapping[str, Any]) -> None:
    """Log the parameters that neither vla_ros nor ROS declares, with any similar one of ours."""
    unknown = []
    for name, value in parameters.items():
        if (
            value is not None
            and not name.startswith(DECLARED_BY_ROS)
            and find_declaration(name) is None
        ):
            similar = closest(name, all_declarations())
            unknown.append(f"{name} (did you mean `{similar}`?)" if similar else name)
    if unknown:
        logger.warning(f"Ignoring parameters that vla_ros does not have: {listing(unknown)}.")


def parse_override(override: str) -> tuple[str, Any]:
    """Parse `name:=value`. The value is YAML, unless the parameter is a string."""
    name, separator, text = override.partition(":=")
    if not separator or not name:
        raise SettingsError(f"'{override}' is not an override. Write name:=value.")
    name = declared_spelling(name)
    declaration = all_declarations().get(name)
    quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    if declaration and declaration.kind is str and not declaration.is_list and not quoted:
        return name, text  # a task may hold ':' or '#'
    leaves = _read_leaves(text, f"The value of `{name}`")
    keys, value = leaves[0] if leaves else ((), None)
    return name, text if keys else value


def read_parameter_file(path: Path, name: str = NODE_NAME) -> dict[str, Any]:
    """Return the parameters that the node of this name would get from this file, by dotted name."""
    sections = read_sections(path)
    ours = [node for node in sections if node.split("/")[-1] in ("**", "*", name)]
    if not ours and len(sections) == 1:
        ours = list(sections)  # a renamed node
    if not ours:
        raise SettingsError(
            f"{path} has no parameters for {name} (nodes in it: {listing(sections)}). "
            f"Start it with the lines `/**:` and `  {_PARAMETERS}:`."
        )
    if len(named := [node for node in ours if "*" not in node]) > 1:
        raise SettingsError(f"{path} describes {listing(named)}. Give each robot its own file.")
    parameters = {name: value for node in ours for name, value in sections[node].items()}
    return {name: path_in_file(name, value, path) for name, value in parameters.items()}


def read_sections(path: Path) -> dict[str, dict[str, Any]]:
    """Return each node's parameters by dotted name, in the file's order.

    Raises SettingsError for a safety setting in a place where the executor would not see it.
    """
    sections: dict[str, dict[str, Any]] = {}
    for keys, value in _file_leaves(path):
        lowered = [key.lower() for key in keys]
        if _PARAMETERS not in lowered[1:-1]:
            if is_safety_setting(".".join(keys)):
                raise SettingsError(
                    f"In {path}, `{'.'.join(keys)}` is outside `{_PARAMETERS}`, so it would have "
                    f"no effect. Indent it under `/**:` and `{_PARAMETERS}:`."
                )
            continue
        split = lowered.index(_PARAMETERS, 1)
        section = sections.setdefault("".join(f"/{key.strip('/')}" for key in keys[:split]), {})
        name = declared_spelling(".".join(keys[split + 1 :]))
        if name in section and section[name] != value:
            logger.warning(f"{path} sets `{name}` twice. Using the last value: {value!r}.")
        section[name] = value
    _refuse_limits_for_the_policy_node(sections, path)
    return sections


def check_sections_reach(path: Path, executor: str) -> None:
    """Refuse safety settings whose section misses the executor, which is given by its full name.

    ROS skips a section with another name or namespace in silence. A file may have a section for
    each of several executors.
    """
    names = ("vla_executor", executor.rpartition("/")[2])
    sections = read_sections(path)
    meant = [node for node in sections if closest(node.rpartition("/")[2], names, 0.85)]
    patterns = (
        re.escape(node).replace(r"/\*\*", "(/.+)?").replace(r"\*", "[^/]+") for node in meant
    )
    if any(re.fullmatch(pattern, executor) for pattern in patterns):
        return
    for node in meant:
        if name := next(filter(is_safety_setting, sections[node]), None):
            raise SettingsError(
                f"In {path}, `{name}` is in the section {node}, which does not apply to "
                f"{executor}. Name the section `/**/{names[1]}`, or give {executor} one of its own."
            )


def _refuse_limits_for_the_policy_node(sections: Mapping[str, dict[str, Any]], path: Path) -> None:
    """Only the executor limits motion, and it does not read the policy node's section."""
    own: dict[str, Any] = {}
    others: list[tuple[str, Any]] = []
    for node, values in sections.items():
        if node.endswith(f"/{NODE_NAME}"):
            own |= values
        else:
            others += values.items()
    for name, value in own.items():
        if is_safety_setting(name) and (name, value) not in others:
            raise SettingsError(
                f"In {path}, `{name}` is in the section of {NODE_NAME}, where it would have no "
                "effect. Move it under `/**`, so that the executor gets it."
            )


def stray_keys(path: Path) -> list[str]:
    """Return the dotted keys of the values that are in no node's `ros__parameters`."""
    paths = (keys for keys, value in _file_leaves(path) if value is not None)
    return [".".join(keys) for keys in paths if _PARAMETERS not in map(str.lower, keys[1:-1])]


def _file_leaves(path: Path) -> list[tuple[tuple[str, ...], Any]]:
    try:
        content = read_small_file(path, MAX_PARAMETER_FILE_BYTES)
    except OSError as error:
        raise SettingsError(f"Cannot read the parameter file {path}: {error.strerror}.") from None
    return _read_leaves(content, str(path))


def path_in_file(name: str, value: Any, file: Path) -> Any:
    """Resolve a path parameter against the file's folder, if not in the working directory."""
    declaration = all_declarations().get(name)
    if not (declaration and declaration.is_path and isinstance(value, str) and value):
        return value
    here, beside = user_path(value), file.absolute().parent / user_path(value)
    if not exists(beside):
        return value
    if not exists(here):
        return str(beside)
    if not here.samefile(beside):
        logger.warning(f"`{name}` is {here.absolute()}, and not the {beside} beside {file.name}.")
    return value


class _Loader(yaml.SafeLoader):
    """YAML as ROS 2 reads it: y and n are booleans, 1e-3 is a float, and aliases are refused."""

    bool_values = {**yaml.SafeLoader.bool_values, "y": True, "n": False}  # noqa: RUF012

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            line = self.peek_event().start_mark.line + 1
            raise ValueError(f"ROS does not support aliases (line {line}). Write the value out.")
        return super().compose_node(parent, index)


_Loader.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile("[yYnN]$"), "yYnN")
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?[0-9.]*[0-9]\.?[eE][-+]?[0-9]+$"), "-+0123456789."
)


def _read_leaves(source: str | bytes, origin: str) -> list[tuple[tuple[str, ...], Any]]:
    """Return (key path, value) for every value, including those under repeated keys."""
    try:
        loader = _Loader(source)
        root = loader.get_single_node()
        return list(_leaves(loader, root, ())) if root else []
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise SettingsError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from None


def _leaves(
    loader: _Loader, node: yaml.Node, keys: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], Any]]:
    if not isinstance(node, yaml.MappingNode):
        yield keys, loader.construct_object(node, deep=True)
        return
    for key, value in node.value:
        yield from _leaves(loader, value, (*keys, str(key.value)))
