"""Validates the executor's parameters, as far as that needs no limits from a URDF."""

import dataclasses
from collections.abc import Iterator

from vla_ros.core.errors import SettingsError, closest, listing
from vla_ros.core.finding import Finding
from vla_ros.executor.outputs import output_kinds
from vla_ros.executor.outputs.output import OutputKind
from vla_ros.robot.columns import Column, Source
from vla_ros.robot.joints import has_given_limits, joint_positions
from vla_ros.robot.parts import spellings
from vla_ros.robot.robot import Robot
from vla_ros.settings.executor import ExecutorSettings, OutputSettings

_LIMIT_KEYS = ("max_", "workspace_")
_COMMON_KEYS = ("type", "topic", "joints", "controller")


def output_kind(name: str, robot: Robot) -> OutputKind:
    """The kind of the output `name`."""
    kinds, given = output_kinds(), robot.outputs[name].type
    if given not in kinds:
        cause = f"cannot be '{given}'" if given else "is not set"
        raise SettingsError(f"`output.{name}.type` {cause}. Choose from: {listing(kinds)}.")
    return kinds[given]


def check_settings(settings: ExecutorSettings, robot: Robot) -> None:
    """Raise SettingsError for all that is wrong before the limits are known."""
    if not robot.outputs:
        raise SettingsError("No controller is named. Set output.NAME.type, .topic and .joints.")
    owners: dict[str, str] = {}
    for name, output in robot.outputs.items():
        kind = output_kind(name, robot)
        for key in (*(["topic"] if kind.interface else []), "joints", *kind.required):
            if getattr(output, key) in (None, "", ()):
                raise SettingsError(f"`output.{name}.{key}` is not set, and this output needs it.")
        if kind.widths and len(output.joints) not in kind.widths:
            raise SettingsError(
                f"`output.{name}.joints` has {len(output.joints)} names, and a {kind.name} "
                f"output takes {' or '.join(map(str, kind.widths))}."
            )
        for claimed in (*output.joints, *([f"the topic {output.topic}"] if output.topic else [])):
            if owners.setdefault(claimed, name) != name:
                raise SettingsError(
                    f"Both {owners[claimed]} and {name} command {claimed}. Keep one."
                )
    for name in ("deadman_button", "deadman_timeout", "takeover_button"):
        topic = f"{name.partition('_')[0]}_topic"
        if getattr(settings, name) != getattr(ExecutorSettings, name) and not getattr(
            settings, topic
        ):
            raise SettingsError(
                f"`{name}` has no effect without `{topic}`. Set that, or remove it."
            )
    if unused := [each.message for each in unused_settings(robot) if each.is_error]:
        raise SettingsError(" ".join(unused))


def watched_columns(robot: Robot) -> list[Column]:
    """What must be measured, and fresh: what the outputs need, and the joints in `joints`."""
    sources = joint_positions(robot.state_joints)
    for name, output in robot.outputs.items():
        sources |= output_kind(name, robot).measures(output.joints)
    return [Column(name, source.space, source) for name, source in sources.items()]


def in_action_frame(robot: Robot) -> Robot:
    """Have a tool's pose measured in the frame that it is commanded in, unless another is set."""
    return dataclasses.replace(robot, base_link=robot.base_link or robot.action_frame)


def limited_joints(robot: Robot) -> list[str]:
    """The columns whose joint limits an output goes by."""
    outputs = [name for name in robot.outputs if output_kind(name, robot).uses_joint_limits]
    return [joint for name in outputs for joint in robot.outputs[name].joints]


def unused_settings(robot: Robot) -> Iterator[Finding]:
    """Find the parameters of joints and outputs that have no effect. An arm's limit is an error."""
    limited = {Source.named(name).part.lower(): name for name in limited_joints(robot)}
    used = {each for name in limited_joints(robot) for each in spellings(name)}
    in_state = {each for name in robot.state_names for each in spellings(name)}
    for name, joint in robot.joint_entries.items():
        if name not in used and (has_given_limits(joint) or (joint.type and name not in in_state)):
            hint = f"The limited joints are: {listing(limited.values())}."
            if meant := closest(name, limited):
                hint = f"Did you mean `joint.{limited[meant]}`?"
            cause = "are not used, since no output limits such a joint"
            yield Finding.error("", f"The limits or the type under `joint.{name}` {cause}. {hint}")
    for name, output in robot.outputs.items():
        kind = output_kind(name, robot)
        for column in output.joints if "threshold" in kind.required else ():
            if robot.entry(column).max_velocity or robot.entry(column).max_acceleration:
                yield Finding.warning(
                    "",
                    f"A {kind.name} output cannot limit the velocity or acceleration of {column}. "
                    "Set them in its controller, and remove them here.",
                )
        for field in dataclasses.fields(OutputSettings):
            is_used = field.name in (*_COMMON_KEYS, *kind.required, *kind.optional)
            if not is_used and getattr(output, field.name) != field.default:
                text = f"`output.{name}.{field.name}` is not used by a {kind.name} output."
                found = Finding.error if field.name.startswith(_LIMIT_KEYS) else Finding.warning
                yield found("", f"{text} Remove it.")
