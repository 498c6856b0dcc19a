"""Compare a robot's description with the training data. The node and `check` both do.

Nothing here needs a message from the robot. `state_range` has the checks that do. Each mismatch is
a `Finding` whose kind is the value of `ignore_checks` that accepts it. One that is an error is a
contradiction: the set-up cannot be right, so chunks are not control_ready.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from vla_ros.checks import column_names
from vla_ros.checks.agreement import actions_follow_state, are_targets, is_same_rate
from vla_ros.checks.training import Training
from vla_ros.core.chunk import Space
from vla_ros.core.errors import listing
from vla_ros.core.finding import Finding
from vla_ros.core.policy_info import PolicyInfo, camera_keys, short_camera_name
from vla_ros.core.status import Level
from vla_ros.core.user_files import installed_file
from vla_ros.families.missing_cameras import describe_shift
from vla_ros.robot.camera_names import is_depth
from vla_ros.robot.chunk_layout import ChunkLayout
from vla_ros.robot.columns import JOINT, Column
from vla_ros.robot.recorded_names import find_column
from vla_ros.robot.robot import Robot

_TARGETS = (Space.JOINT_POSITION, Space.TOOL_POSITION)
_RATES = (Space.JOINT_VELOCITY, Space.TRANSLATION_DELTA, Space.ROTATION_DELTA)
_CONTRADICTED = {
    column_names.CARTESIAN: (Space.JOINT_POSITION, Space.JOINT_VELOCITY),
    column_names.VELOCITY: (Space.JOINT_POSITION,),
    column_names.DELTA: (Space.JOINT_POSITION,),
    column_names.POSITION: _RATES,
}
_BEYOND_LIMITS = 0.1  # of a joint's travel, for a calibration that differs from the URDF


def judge(mismatch: Finding, ignored: Collection[str]) -> Finding:
    """Make a mismatch a warning if `ignore_checks` has its kind, or else say how to do that."""
    if mismatch.kind in ignored:
        message = f"{mismatch.message} `ignore_checks` accepts this."
        return replace(mismatch, message=message, level=Level.WARN)
    if mismatch.is_error:
        message = f"{mismatch.message} If you are sure, add `{mismatch.kind}` to `ignore_checks`."
        return replace(mismatch, message=message)
    return mismatch


def find_mismatches(layout: ChunkLayout, info: PolicyInfo, training: Training) -> list[Finding]:
    robot = layout.described
    found = list(_cameras(robot, info, training))
    rate = robot.control_rate
    if rate and training.rate and not is_same_rate(rate, training.rate):
        text = f"`control_rate` is {rate:g} Hz, but the data set has {training.rate:g}."
        found.append(Finding("", "rate", text))
    if layout.gaps:  # the columns' spaces and units are not known yet
        return found
    stated = {name for name, each in robot.action_entries.items() if each.space}
    joints = [*{c.source.part for c in layout.state if c.source and c.source.kind == JOINT}]
    return [
        *found,
        *_order("joints", layout.state, training.state_names),
        *_order("action_names", layout.actions, training.action_names),
        *_meanings("joints", layout.state, training.state_names, joints, set()),
        *_meanings("action_space", layout.actions, training.action_names, joints, stated),
        *_targets(layout, training),
        *_rates(layout, training),
        *_limits(robot, layout.state, training),
    ]


def _limits(robot: Robot, state: Sequence[Column], training: Training) -> Iterator[Finding]:
    """The robot made the training data, so in ROS units it must lie within the URDF's limits."""
    if not training.state:
        return
    known = training.state.in_ros_units(state)
    for index, column in enumerate(state):
        source = column.source
        if not source or (source.kind, source.quantity) != (JOINT, "position"):
            continue
        joint = robot.in_urdf(column.name)
        if not joint or joint.lower is None or joint.upper is None or joint.lower >= joint.upper:
            continue
        mean, low, high = known.mean[index], known.low[index], known.high[index]
        if not known.has_extremes:  # a gripper that is open or closed reaches one deviation
            low, high = (low + mean) / 2, (high + mean) / 2
        margin = _BEYOND_LIMITS * (joint.upper - joint.lower)
        if low < joint.lower - margin or high > joint.upper + margin:
            text = (
                f"In ROS units, {column.name} ran from {low:.3g} to {high:.3g} in training, but "
                f"the URDF allows {joint.lower:.3g} to {joint.upper:.3g}. Check its `scale`, its "
                "sign and `offset`, and the order of `joints`."
            )
            if column.space == Space.GRIPPER:
                text += " A gripper's width is twice one finger's position."
            is_inside = joint.lower - margin <= mean <= joint.upper + margin
            yield Finding("", "limits", text, Level.WARN if is_inside else Level.ERROR)


def _cameras(robot: Robot, info: PolicyInfo, training: Training) -> Iterator[Finding]:
    given, trained = camera_keys(info, robot.camera_names), training.cameras
    if trained and (untrained := [key for key in given if key not in trained]):
        yield Finding(
            "",
            "cameras",
            f"The slot of {listing(map(short_camera_name, untrained))} was empty in training. In "
            f"`cameras`, use only: {listing(map(short_camera_name, trained))}.",
        )
    elif missing := [key for key in trained if key not in given]:
        names = listing(map(short_camera_name, missing))
        text = f"The policy was also trained with the camera {names}. Add it to `cameras`."
        if any(map(is_depth, missing)):
            text += " A depth slot needs a topic that draws depth as the recorder did."
        shift = describe_shift(info, list(trained), given)
        yield Finding(
            "", "cameras", f"{text} {shift}".strip(), Level.ERROR if shift else Level.WARN
        )
    for key, camera in zip(given, robot.cameras.values(), strict=True):
        if is_depth(key) and not is_depth(camera.topic):
            text = f"{short_camera_name(key)} is a depth slot, but {camera.topic} seems to be a "
            yield Finding("", "cameras", f"{text}colour camera's topic.", Level.WARN)


def _order(parameter: str, columns: Sequence[Column], trained: Sequence[str]) -> Iterator[Finding]:
    """Only names that have changed places count: a driver may number its joints from 0."""
    names = [column.name for column in columns]
    matches = [find_column(name, names) for name in trained[: len(names)]]
    moved = {i: names.index(name) for i, name in enumerate(matches) if name and name != names[i]}
    if moved and sorted(moved) == sorted(moved.values()):
        yield Finding(
            "",
            "names",
            f"`{parameter}` has {listing(names[index] for index in moved)} in another order than "
            f"training, which had: {listing(trained)}.",
        )


def _meanings(
    parameter: str,
    columns: Sequence[Column],
    trained: Sequence[str],
    joints: Sequence[str],
    stated: set[str],
) -> Iterator[Finding]:
    """A column whose own space is `stated` is exempt."""
    for column, name, meaning in zip(
        columns, trained, column_names.meanings(trained, joints), strict=False
    ):
        if column.space in _CONTRADICTED.get(meaning, ()) and column.name not in stated:
            yield Finding(
                "",
                "names",
                f"Training called a column {name}, which stands for {meaning}, but it is taken as "
                f"the {column.space.name.lower()} of {column.name}. Correct `{parameter}`; see "
                f"{installed_file('docs/columns.md')}.",
            )
            return


def _targets(layout: ChunkLayout, training: Training) -> Iterator[Finding]:
    """The robot followed its position targets, so they are distributed as the state is."""
    measured = {column.source: index for index, column in enumerate(layout.state)}
    pairs = [
        (index, measured[column.source])
        for index, (column, adds) in enumerate(zip(layout.actions, layout.is_delta, strict=False))
        if column.space in _TARGETS and column.source in measured and not adds
    ]
    if not pairs or not training.state or not training.action:
        return
    state = training.state.in_ros_units(layout.state)
    action = training.action.in_ros_units(layout.actions)
    ours, theirs = np.array(pairs).T
    known = (state.mean[theirs], state.deviation[theirs], action.mean[ours], action.deviation[ours])
    if not (unfit := ~actions_follow_state(*known)).any():
        return
    first, its_state = ours[unfit][0], theirs[unfit][0]
    is_centered = (abs(training.action.mean) <= training.action.deviation)[ours].all()
    advice = (
        "They center on zero, as deltas and velocities do. Set `delta_mask` if the state must be "
        "added to them, or correct `action_space`."
        if is_centered
        else "Check `action_space`, the order of `action_names`, and `action.NAME.scale`."
    )
    if only_sags := are_targets(*known):
        advice = "The other joints followed, so it probably sagged under load, as it will now."
    yield Finding(
        "",
        "actions",
        f"The actions for {listing(layout.names[index] for index in ours[unfit])} are taken as "
        f"positions, but in training the state did not follow them: {layout.names[first]} was at "
        f"{state.mean[its_state]:.3g} ± {state.deviation[its_state]:.2g} and its actions at "
        f"{action.mean[first]:.3g} ± {action.deviation[first]:.2g}. {advice}",
        Level.WARN if only_sags else Level.ERROR,
    )


def _rates(layout: ChunkLayout, training: Training) -> Iterator[Finding]:
    """An arm goes back and forth, so its velocities and deltas center near zero."""
    action, state = training.action, training.state
    measured = {column.source for column in layout.state}  # as a wheel's, which may turn one way
    rates = [
        index
        for index, column in enumerate(layout.actions)
        if column.space in _RATES and column.source not in measured
    ]
    if not action or len(rates) < 2:
        return
    mean, deviation = action.mean[rates], action.deviation[rates]
    is_off_center = ((abs(mean) > 2 * deviation) & (deviation > 0)).sum() >= 2
    # Only statistics that nearly equal the state's prove that the actions are positions.
    equals_state = False
    if state and max(rates) < len(layout.state):
        distance = np.hypot(mean - state.mean[rates], deviation - state.deviation[rates])
        equals_state = bool(np.median(distance / np.maximum(state.deviation[rates], 1e-9)) < 0.2)
    if is_off_center or equals_state:
        yield Finding(
            "",
            "actions",
            f"The actions for {listing(layout.names[index] for index in rates)} are taken as "
            "velocities or deltas, but in training they were distributed as positions are. "
            "Correct `action_space`.",
        )
