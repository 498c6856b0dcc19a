"""Validate a robot's parameters against a checkpoint.

A parameter that contradicts the checkpoint is an error. One that is absent or doubtful is a *gap*:
the policy still runs, but its chunks are not control_ready.
"""

from collections.abc import Iterator, Mapping, Sequence

from vla_ros.core.chunk import Space
from vla_ros.core.errors import ObservationError, SettingsError, listing
from vla_ros.core.policy_info import (
    OTHER_SERVER_FAMILY,
    UNRECORDED_VELOCITY_UNITS,
    PolicyInfo,
    accepts_state_width,
    camera_keys,
    describe_state_width,
    observed_cameras,
    training_record,
)
from vla_ros.robot.codecs.pose import ROTATION_ROWS, TOOL_QUANTITIES
from vla_ros.robot.column_builder import DELTAS, END_EFFECTOR_DELTA
from vla_ros.robot.columns import JOINT, TOOL, Column, Source
from vla_ros.robot.parts import bare_name, topic_parameter
from vla_ros.robot.robot import Robot
from vla_ros.settings.robot import JointSettings

_POSITIONS = (Space.JOINT_POSITION, Space.GRIPPER)
_CARTESIAN = (*DELTAS, *TOOL_QUANTITIES)


def check_inputs(robot: Robot, info: PolicyInfo) -> None:
    """Validate the cameras, the action space and the width of the state."""
    try:
        observed_cameras(info, robot.camera_names)
        for name in robot.camera_entries:
            camera_keys(info, [name])
    except ObservationError as error:
        raise SettingsError(f"`cameras`: {error}") from None
    if info.environment_width and not robot.environment_state_topic:
        raise SettingsError(
            f"The checkpoint takes {info.environment_width} values as "
            "observation.environment_state. Set `environment_state_topic` to a "
            "std_msgs/Float64MultiArray topic that has them."
        )
    if info.action_space and robot.action_space not in ("", info.action_space):
        raise SettingsError(f"{info.family}'s `action_space` is {info.action_space}. Remove it.")
    if info.state_width and not accepts_state_width(info, len(robot.state_names)):
        raise SettingsError(
            f"`joints` has {len(robot.state_names)} names, but the checkpoint's state has "
            f"{describe_state_width(info)} values. List the joints that it was trained with, in "
            "that order, grippers included."
        )


def given_action_names(robot: Robot, info: PolicyInfo) -> tuple[str, ...]:
    """Return the action columns' names, or none if nothing gives them."""

    def fits(names: tuple[str, ...]) -> bool:
        padded = not info.robot_units and len(names) < info.action_width
        return padded or len(names) == info.action_width

    if robot.action_names:
        if not fits(robot.action_names):
            raise SettingsError(
                f"`action_names` has {len(robot.action_names)} names, but the checkpoint's "
                f"actions have {info.action_width} columns. Give one name per column."
            )
        return robot.action_names
    if (robot.action_space or info.action_space) == END_EFFECTOR_DELTA:
        return info.action_names
    return robot.state_names if fits(robot.state_names) else ()


def check_names(robot: Robot, info: PolicyInfo, actions: Sequence[str]) -> None:
    """Every name in the parameters must be a column's, and in the order of training."""
    sources = {name: Source.named(name) for name in (*robot.state_names, *actions)}
    known = {*sources, *(source.part for source in sources.values())}
    if any(each.kind == TOOL for each in sources.values()):  # its kinematics may need other joints
        known.update(
            name for name, each in robot.joint_entries.items() if each.ros_name or each.topic
        )
    for parameter, names in (("grippers", robot.grippers), ("joint", robot.joint_entries)):
        if unknown := [name for name in names if name not in known]:
            raise SettingsError(
                f"`{parameter}` names {listing(unknown)}, which is neither a joint nor an action "
                f"column. Choose from: {listing(sources)}."
            )
    unknown = [name for name in robot.action_entries if name not in actions]
    if unknown and given_action_names(robot, info):
        raise SettingsError(
            f"`action` names {listing(unknown)}, which is no action column. Choose from: "
            f"{listing(actions)}."
        )
    trained = [bare_name(name) for name in info.action_names]
    for parameter, ordered in (("joints", robot.state_names), ("action_names", actions)):
        given = [bare_name(name) for name in ordered]
        if given != trained and sorted(given) == sorted(trained):
            raise SettingsError(
                f"`{parameter}` is in another order than in training. Use: {listing(trained)}."
            )
    for name, theirs in zip(actions, info.action_names, strict=False):
        source, entry = sources[name], theirs.rpartition(".")[2]
        is_entry = source.space == Space.TOOL_ROTATION_6D and entry in ROTATION_ROWS
        if is_entry and entry != source.quantity:
            raise SettingsError(
                f"The action {name} was {theirs} in training, which took two rows of the rotation "
                f"matrix. Name them {listing(f'{source.part}.{each}' for each in ROTATION_ROWS)}."
            )
    _check_tool_entries(robot, sources)


def find_gaps(
    robot: Robot,
    info: PolicyInfo,
    state: Sequence[Column],
    actions: Sequence[Column],
) -> Iterator[str]:
    """Yield a clause for each reason why chunks are not control_ready."""
    space, spaces = robot.action_space or info.action_space, {each.space for each in actions}
    is_foreign = info.family == OTHER_SERVER_FAMILY
    if not info.robot_units and is_foreign:
        yield "the server may return normalized actions (see `remote_robot_units`)"
    elif not info.robot_units:
        yield "the checkpoint has no statistics in robot units"
    unscaled = [
        each.name
        for each in actions
        if each.space == Space.JOINT_VELOCITY
        and not robot.action_entry(each.name).scale
        and not robot.entry(each.name).scale
    ]
    if unscaled and (is_foreign or UNRECORDED_VELOCITY_UNITS in info.untold):
        yield (
            f"the {'server' if is_foreign else 'policy'}'s velocities for {listing(unscaled)} "
            "have no known unit (set `action.NAME.scale`, to 1 for rad/s)"
        )
    if not robot.control_rate:
        yield "`control_rate` is not set (30 Hz is assumed)"
    if not given_action_names(robot, info):
        yield f"`action_names` does not name the {info.action_width} action columns"
    if Space.UNKNOWN in spaces and not space:
        yield "`action_space` is not set"
    elif Space.UNKNOWN in spaces:
        yield "end-effector deltas need 6 columns per arm, beside those in `grippers`"
    if (space == END_EFFECTOR_DELTA or spaces & set(_CARTESIAN)) and not robot.action_frame:
        yield "`action_frame` is not set"
    if misnamed := [each.name for each in actions if _is_misnamed(each, robot)]:
        yield (
            f"{listing(misnamed)} would be played as positions, against their names (set "
            "`action.NAME.space`)"
        )
    bases = [state[i] for i in training_record(info).delta_bases if 0 <= i < len(state)] or state
    added = zip(actions, bases, info.delta_mask, strict=False)  # column by column
    if unfit := {
        action.name: base.name
        for action, base, adds in added
        if adds and not _adds_up(action, base)
    }:
        yield (
            f"the checkpoint adds the state to {listing(unfit)}, whose space or conversion is not "
            f"that of the state's {listing(unfit.values())} (check the order of `joints`)"
        )
    if not robot.units and any(each.follows_units for each in (*state, *actions)):
        yield "`units` is not set"


def find_urdf_gaps(described: Robot, columns: Sequence[Column]) -> Iterator[str]:
    """Yield a gap if degrees scale a joint that slides, by the URDF from robot_description."""
    scaled = {
        column.source.part: None
        for column in columns
        if column.source and column.source.kind == JOINT and column.follows_units
        if column.scale != 1 and described.joint_type(column.name) == "prismatic"
    }
    if scaled:
        yield (
            f"`units` would scale {listing(scaled)}, which robot_description calls prismatic (set "
            "`urdf`, or `joint.NAME.type`)"
        )


def _check_tool_entries(robot: Robot, sources: Mapping[str, Source]) -> None:
    """Refuse a key under `joint` that would have no effect on a part that is no joint."""
    joints = {source.part for source in sources.values() if source.kind == JOINT}
    for name, source in sources.items():
        if source.kind == JOINT:
            continue
        own, whole = (robot.joint_entries.get(key, JointSettings()) for key in (name, source.part))
        if source.part not in joints and (whole.scale or whole.offset or whole.center):
            raise SettingsError(
                f"`joint.{source.part}` cannot convert all its columns at once. Give each its own "
                f"entry, such as `joint.{name}`."
            )
        if own.topic or own.ros_name:
            meant = f"joint.{source.part}" if source.kind == TOOL else topic_parameter(source)
            raise SettingsError(f"{name} cannot have a source of its own. Set `{meant}`.")


def _is_misnamed(action: Column, robot: Robot) -> bool:
    """Whether it is a position only by default, though its name is that of something else."""
    stated = robot.action_entry(action.name).space
    if stated or action.name in robot.grippers or action.space not in _POSITIONS:
        return False
    return Source.named(action.name).quantity != "position"


def _adds_up(action: Column, state: Column) -> bool:
    """Whether adding this state column to the model's output can give this action."""
    if action.source == state.source:
        return (action.scale, action.offset) == (state.scale, state.offset)
    if action.space == Space.TOOL_ROTATION_6D and action.source and state.source:
        return action.source.quantity == state.source.quantity  # rows are not columns
    is_position = action.space in (*_POSITIONS, Space.UNKNOWN)
    return action.space == state.space or (is_position and state.space in _POSITIONS)
