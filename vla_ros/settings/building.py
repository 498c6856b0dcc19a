"""Look up parameters by their dotted ROS names, and build a node's settings from them."""

import dataclasses
import difflib
import re
import typing
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from vla_ros.core.errors import SettingsError, closest, listing
from vla_ros.settings.declaration import Declaration, declarations
from vla_ros.settings.executor import ExecutorSettings
from vla_ros.settings.node import PolicyNodeSettings
from vla_ros.settings.robot import RobotSettings

GROUPS: dict[str, type] = {
    name: typing.get_args(hint)[1]
    for node in (PolicyNodeSettings, ExecutorSettings)
    for name, hint in typing.get_type_hints(node).items()
    if typing.get_origin(hint) is Mapping
}
"""The class that declares the keys of each group of parameters GROUP.NAME.KEY."""
DECLARED_BY_ROS = ("use_sim_time", "qos_overrides", "start_type_description_service")

_GUARD = re.compile(
    r"dead_?man|take_?over|dry_?run|workspace_m|(^|_)e_?stop|(^|_)limits(_|$)|^(speed|velocity)$"
)
_BOUND = re.compile(r"(^|_)(max|min|limit|scal|factor|override|percent)")
_MOTION = re.compile(
    r"speed|veloc|accel|(^|_)(vel|acc)(_|$)|jerk|position|effort|torque|joint_step|relative_target"
)
NodeSettings = TypeVar("NodeSettings", bound=RobotSettings)


def build_settings(node: type[NodeSettings], parameters: Mapping[str, Any]) -> NodeSettings:
    """Validate `parameters`, keyed by dotted name, and skip those of other nodes."""
    values: dict[str, Any] = {}
    members: dict[str, dict[str, dict[str, Any]]] = {}
    for name, value in parameters.items():
        if value is None or not (declaration := find_declaration(name)) or not owns(node, name):
            continue
        group, member, key = _split(name)
        if group in GROUPS:
            members.setdefault(group, {}).setdefault(member, {})[key] = declaration.coerce(value)
        else:
            values[name] = declaration.coerce(value)
    for group, found in members.items():
        values[group] = {member: GROUPS[group](**keys) for member, keys in found.items()}
    return node(**values)


def owns(node: type[RobotSettings], name: str) -> bool:
    """Whether the parameter belongs to this node, and not only to the other vla_ros node."""
    return _split(name)[0] in {each.name for each in dataclasses.fields(node)}


def all_declarations() -> dict[str, Declaration]:
    return {**declarations(PolicyNodeSettings), **declarations(ExecutorSettings)}


def find_declaration(name: str) -> Declaration | None:
    """Return the declaration of a dotted name, or None for another node's parameter.

    Raises SettingsError for an unknown name that seems meant for vla_ros: a misspelt one, one
    within a group of ours, or a safety setting. Ignoring it could let the arm move too fast.
    """
    if declaration := all_declarations().get(name):
        return declaration
    group, member, key = _split(name)
    if member and group in GROUPS and (declaration := declarations(GROUPS[group]).get(key)):
        return dataclasses.replace(declaration, name=name)
    if group not in DECLARED_BY_ROS and (fix := _correction(name)):
        raise SettingsError(f"`{name}` is not a parameter, so it would have no effect. {fix}")
    return None


def is_safety_setting(name: str) -> bool:
    """Whether a dotted name, ours or not, says that it limits or guards the robot's motion."""
    group, member, key = _split(name)
    if member and group in GROUPS:  # a joint's own name says nothing
        name = f"{group}.{key}"
    last = name.rpartition(".")[2].lower()
    # A single word, such as `window`, may well be another node's.
    if "_" in last and last in declarations(ExecutorSettings).keys() - declarations(RobotSettings):
        return True
    words = re.sub(r"\W|(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return bool(_GUARD.search(words) or (_BOUND.search(words) and _MOTION.search(words)))


def declared_spelling(name: str) -> str:
    """Correct the letter case of one of our parameters. A joint's or camera's name is kept."""
    group, member, key = _split(name)
    if group.lower() in GROUPS and member:
        return f"{group.lower()}.{member}.{key.lower()}"
    return name.lower() if name.lower() in all_declarations() else name


def _correction(name: str) -> str:
    """Say how to correct an unknown name. The result is empty if it may be another node's."""
    group, _, key = _split(name)
    is_in_group, is_safety = bool(key) and group in GROUPS, is_safety_setting(name)
    if (meant := _meant_by(name)) and (is_safety_setting(meant) or not is_safety):
        return f"Did you mean `{meant}`?"
    if key in all_declarations() and (is_in_group or is_safety):
        return f"It is indented too deep. Put `{key}` directly under `ros__parameters`."
    if is_in_group:
        return f"Use one of: {listing(_group_names(group))}."
    if is_safety:
        ours = [*all_declarations(), *(each for group in GROUPS for each in _group_names(group))]
        nearest = difflib.get_close_matches(key or name, filter(is_safety_setting, ours), 3, 0)
        return (
            f"The nearest safety settings of vla_ros are: {listing(nearest)}. If it is another "
            "node's, move it to that node's own section."
        )
    return ""


def _meant_by(name: str) -> str | None:
    """Return the parameter of which a dotted name is a misspelling, if there is one."""
    group, member, key = _split(name)
    if not member and (meant := _misspelling_of(name, [*all_declarations(), "use_sim_time"], 0.85)):
        return meant
    our_group = _misspelling_of(group, GROUPS)
    if not our_group or not (member or group == our_group):
        return None
    our_key = _misspelling_of(key, declarations(GROUPS[our_group]))
    return f"{our_group}.{member or 'NAME'}.{our_key}" if our_key else None


def _misspelling_of(word: str, choices: Iterable[str], cutoff: float = 0.8) -> str | None:
    """A word that differs in length by two, as `max_range` does from `max_age`, is no typo."""
    return closest(word, [each for each in choices if abs(len(each) - len(word)) <= 1], cutoff)


def _group_names(group: str) -> list[str]:
    return [f"{group}.NAME.{key}" for key in declarations(GROUPS[group])]


def _split(name: str) -> tuple[str, str, str]:
    """Split GROUP.NAME.KEY. The name may contain dots, as `shoulder_pan.pos` does."""
    group, _, rest = name.partition(".")
    member, _, key = rest.rpartition(".")
    return group, member, key
