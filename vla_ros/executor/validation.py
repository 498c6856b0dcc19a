"""Validates the executor's parameters, as far as that needs no robot."""

import dataclasses
from collections.abc import Iterator

from vla_ros.core.errors import SettingsError, closest, listing
from vla_ros.executor.outputs import output_kinds
from vla_ros.executor.outputs.output import OutputKind
from vla_ros.robot.columns import Column, Source
from vla_ros.robot.joints import has_given_limits, joint_positions
from vla_ros.settings.executor import ExecutorSettings, OutputSettings

_LIMIT_KEYS = ("max_", "workspace_")
_COMMON_KEYS = ("type", "topic", "joints", "controller")


def output_kind(name: str, settings: ExecutorSettings) -> OutputKind:
    """The kind of the output `name`."""
    kinds, given = output_kinds(), settings.output[name].type.strip().lower()
    if given not in kinds:
        cause = f"cannot be '{given}'" if given else "is not set"
        raise SettingsError(f"`output.{name}.type` {cause}. Choose from: {listing(kinds)}.")
    return kinds[given]


def check_outputs(settings: ExecutorSettings) -> None:
    """Raise SettingsError for all that is wrong before the limits are known."""
    if not settings.output:
        raise SettingsError("No controller is named. Set output.NAME.type, .topic and .joints.")
    owners: dict[str, str] = {}
    for name, output in settings.output.items():
        kind = output_kind(name, settings)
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
    if unused := [text for is_safety, text in _unused(settings) if is_safety]:
        raise SettingsError(" ".join(unused))


def watched_columns(settings: ExecutorSettings) -> list[Column]:
    """What must be measured, and fresh: what the outputs need, and the joints in `joints`."""
    sources = joint_positions(settings.state_joints)
    for name, output in settings.output.items():
        sources |= output_kind(name, settings).measures(output.joints)
    return [Column(name, source.space, source) for name, source in sources.items()]


def limited_joints(settings: ExecutorSettings) -> list[str]:
    """The columns whose joint limits an output goes by."""
    outputs = [name for name in settings.output if output_kind(name, settings).uses_joint_limits]
    return [joint for name in outputs for joint in settings.output[name].joints]


def unused_settings(settings: ExecutorSettings) -> list[str]:
    """A warning for each harmless parameter that is set but has no effect."""
    return [text for is_safety, text in _unused(settings) if not is_safety]


def _unused(settings: ExecutorSettings) -> Iterator[tuple[bool, str]]:
    """For each parameter that has no effect, whether it is a safety setting, and what to do."""
    defaults = ExecutorSettings()
    for name in ("deadman_button", "deadman_timeout", "takeover_button"):
        topic = f"{name.partition('_')[0]}_topic"
        if getattr(settings, name) != getattr(defaults, name) and not getattr(settings, topic):
            yield True, f"`{name}` has no effect without `{topic}`. Set that, or remove it."
    columns = joint_positions(limited_joints(settings))
    limited = {source.part.lower(): source.part for source in columns.values()}
    used = {*columns, *limited.values(), *(f"{part}.pos" for part in limited.values())}
    in_state = {*settings.joints, *(Source.named(name).part for name in settings.joints)}
    for name, joint in settings.joint.items():
        if name not in used and (has_given_limits(joint) or (joint.type and name not in in_state)):
            meant = closest(name, limited)
            hint = f"The limited joints are: {listing(limited.values())}."
            hint = f"Did you mean `joint.{limited[meant]}`?" if meant else hint
            yield (
                True,
                (
                    f"The limits or the type under `joint.{name}` are not used, since no output "
                    f"limits such a joint. {hint}"
                ),
            )
    for name, output in settings.output.items():
        kind = output_kind(name, settings)
        for column in output.joints if "threshold" in kind.required else ():
            joint = settings.joint_settings(column)
            if joint.max_velocity or joint.max_acceleration:
                yield (
                    True,
                    (
                        f"A {kind.name} output cannot limit the velocity or acceleration of "
                        f"{column}. Set them in its controller, and remove them here."
                    ),
                )
        for field in dataclasses.fields(OutputSettings):
            is_used = field.name in (*_COMMON_KEYS, *kind.required, *kind.optional)
            if not is_used and getattr(output, field.name) != field.default:
                text = f"`output.{name}.{field.name}` is not used by a {kind.name} output."
                yield field.name.startswith(_LIMIT_KEYS), f"{text} Remove it."
