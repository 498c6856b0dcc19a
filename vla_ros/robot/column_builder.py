"""The columns of the state and of the actions, from their names and the parameters."""

import itertools
import math
from dataclasses import replace

from vla_ros.core.chunk import Space
from vla_ros.robot.codecs import SENSORS, joint_state
from vla_ros.robot.columns import JOINT, TOOL, Column, Source
from vla_ros.robot.parts import Parts
from vla_ros.settings.robot import JointSettings

END_EFFECTOR_DELTA = "end_effector_delta"
DELTAS = (Space.TRANSLATION_DELTA,) * 3 + (Space.ROTATION_DELTA,) * 3
"""The spaces of one arm's end-effector deltas."""

_ACTION_SPACES = {"joint_position": Space.JOINT_POSITION, "joint_velocity": Space.JOINT_VELOCITY}
_UNITS: dict[Space, str] = {
    Space.TRANSLATION_DELTA: "m",
    Space.ROTATION_DELTA: "rad",
    **{
        quantity.space: quantity.unit
        for codec in SENSORS.values()
        for quantity in codec.quantities.values()
        if quantity.space != Space.UNKNOWN
    },
}
# A velocity or a delta has no origin for a position's offset to shift.
_WITHOUT_ORIGIN = (Space.JOINT_VELOCITY, *DELTAS)


def state_column(parts: Parts, name: str) -> Column:
    source = Source.named(name)
    is_gripper = source.quantity == "position" and parts.is_gripper(name)
    column = _column(parts, name, Space.GRIPPER if is_gripper else source.space, source)
    center = _conversion(parts, name, source).center
    return column if center is None else replace(column, center=float(column.to_ros(center)))


def action_columns(parts: Parts) -> tuple[Column, ...]:
    spaces = _action_spaces(parts)
    return tuple(_action_column(parts, name, spaces[name]) for name in parts.action_names)


def _action_column(parts: Parts, name: str, space: Space) -> Column:
    named, given = Source.named(name), parts.action_entry(name)
    source: Source | None = named if named.space == space else None
    if space == Space.JOINT_VELOCITY:
        source = Source(JOINT, named.part, "velocity")
    elif space in (Space.JOINT_POSITION, Space.GRIPPER, Space.UNKNOWN):
        source = Source(JOINT, named.part, "position")
    column = _column(parts, name, space, source)
    if space in _WITHOUT_ORIGIN:
        column = replace(column, offset=0.0)
    if given.scale:
        column = replace(column, scale=given.scale, offset=0.0, follows_units=False)
    return column if given.offset is None else replace(column, offset=given.offset)


def _column(parts: Parts, name: str, space: Space, source: Source | None) -> Column:
    unit, kind = _UNITS.get(space, ""), ""
    is_gripper = space == Space.GRIPPER or parts.is_gripper(name)
    if source and source.kind == JOINT:
        kind = parts.joint_type(name)
        turning, sliding = joint_state.UNITS[source.quantity]
        if kind or not is_gripper:  # a gripper of no known type may be in any unit
            unit = sliding if kind == "prismatic" else turning
    elif source:
        unit = SENSORS[source.kind].quantities[source.quantity].unit
    given = _conversion(parts, name, source)
    follows_units = unit.startswith("rad") and not is_gripper and not given.scale
    scale = 180 / math.pi if follows_units and parts.units == "degrees" else 1.0
    periodic = space == Space.TOOL_ROLL_PITCH_YAW or (
        space == Space.JOINT_POSITION and kind == "continuous"
    )
    return Column(
        name, space, source, given.scale or scale, given.offset, unit, follows_units, periodic
    )


def _conversion(parts: Parts, name: str, source: Source | None) -> JointSettings:
    """Return a column's own entry under `joint`, or else what applies of its joint's."""
    entries = parts.joint_entries
    if name in entries or not source or source.kind != JOINT or source.quantity == "effort":
        return entries.get(name, JointSettings())
    of_joint = parts.entry(name)
    return of_joint if source.quantity == "position" else JointSettings(scale=of_joint.scale)


def _action_spaces(parts: Parts) -> dict[str, Space]:
    """`action.NAME.space` decides, then `grippers`, then the name, and then `action_space`."""
    spaces, default = {}, parts.action_space
    for name in parts.action_names:
        source, given = Source.named(name), parts.action_entry(name)
        is_delta = default == END_EFFECTOR_DELTA and source.kind == TOOL
        if given.space:
            spaces[name] = Space[given.space.upper()]
        elif parts.is_gripper(name):
            spaces[name] = Space.GRIPPER
        elif source.kind != JOINT and source.space != Space.UNKNOWN and not is_delta:
            spaces[name] = source.space
    rest = [name for name in parts.action_names if name not in spaces]
    if default == END_EFFECTOR_DELTA and not len(rest) % len(DELTAS):
        return spaces | dict(zip(rest, itertools.cycle(DELTAS)))
    return spaces | dict.fromkeys(rest, _ACTION_SPACES.get(default, Space.UNKNOWN))
