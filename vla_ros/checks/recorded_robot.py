"""Compare a robot with the one that a data set records. Nothing here is a matter of statistics."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from vla_ros.checks.training import Training
from vla_ros.core.errors import listing
from vla_ros.core.finding import Finding
from vla_ros.core.policy_info import PolicyInfo, camera_keys
from vla_ros.core.status import Level
from vla_ros.families.registry import find_family
from vla_ros.recordings.dataset_meta import DatasetMeta
from vla_ros.robot.camera_names import in_order, match_cameras, same_name
from vla_ros.robot.chunk_layout import ChunkLayout
from vla_ros.robot.columns import JOINT, Column
from vla_ros.robot.parts import bare_name
from vla_ros.robot.robot import Robot

_CORRECTIONS = ("crop", "rotation", "flip", "swap_red_blue", "resize")
_FRAMES = ("action_frame", "base_link", "tool_link")


def compare_with_record(
    layout: ChunkLayout, info: PolicyInfo, training: Training, meta: DatasetMeta
) -> list[Finding]:
    """Return every difference from the robot that made the training data, if that is recorded."""
    if not meta.robot or layout.gaps:
        return []
    ours, theirs = layout.robot, Robot.from_parameters(meta.robot)
    recorded = recorded_cameras(info, training, theirs)
    keys = zip(ours.cameras, camera_keys(info, ours.cameras), strict=True)
    cameras = {name: recorded[key] for name, key in keys if key in recorded}
    space = ours.action_space or info.action_space
    ours = replace(ours, action_names=layout.names, action_space=space)
    if not info.state_width:
        ours, theirs = replace(ours, state_names=()), replace(theirs, state_names=())
    return compare_robots(ours, theirs, cameras)


def compare_robots(ours: Robot, theirs: Robot, cameras: Mapping[str, str]) -> list[Finding]:
    """Both must have `action_names`. `cameras` has their name for each of our cameras.

    The findings' kinds are those of `ignore_checks`.
    """
    return [
        *_columns("joints", ours.state, theirs.state),
        *_columns("action_names", ours.actions, theirs.actions),
        *_sources(ours, theirs, cameras),
    ]


def recorded_cameras(info: PolicyInfo, training: Training, recorded: Robot) -> dict[str, str]:
    """Return the recorded robot's name for each of the policy's cameras that has one."""
    keys, names = list(training.cameras or info.cameras), recorded.camera_names
    family = find_family(info.family)
    has_slots = family and family.has_camera_slots
    return match_cameras(keys, names, same_name, *([in_order] if has_slots else []))


def _columns(parameter: str, ours: Sequence[Column], theirs: Sequence[Column]) -> Iterator[Finding]:
    if [bare_name(each.name) for each in ours] != [bare_name(each.name) for each in theirs]:
        given, recorded = (listing(column.name for column in each) for each in (ours, theirs))
        yield _difference("names", f"`{parameter}`", given, recorded)
        return
    for own, other in zip(ours, theirs, strict=True):
        if own.space != other.space:
            spaces = own.space.name.lower(), other.space.name.lower()
            yield _difference("actions", f"The space of {own.name} in `{parameter}`", *spaces)
        elif not (_is_close(own.scale, other.scale) and _is_close(own.offset, other.offset)):
            what = f"The conversion of {own.name} in `{parameter}`"
            given, recorded = (f"{each.scale:g} x + {each.offset:g}" for each in (own, other))
            yield _difference("units", what, given, recorded)


def _sources(ours: Robot, theirs: Robot, cameras: Mapping[str, str]) -> Iterator[Finding]:
    """A source that has been renamed is a warning, but one that has changed places is an error."""
    for key in _FRAMES:
        own, other = getattr(ours, key), getattr(theirs, key)
        if own and other and own != other:
            yield _difference("names", f"`{key}`", own, other)
    for name, their_name in cameras.items():
        for key in _CORRECTIONS:
            own, other = (
                getattr(ours.cameras[name], key),
                getattr(theirs.cameras[their_name], key),
            )
            if own != other:
                yield _difference("cameras", f"`camera.{name}.{key}`", own, other)
    topics = {
        f"`camera.{name}.topic`": (_topic(ours, name), _topic(theirs, their_name))
        for name, their_name in cameras.items()
    }
    yield from _moved_sources("cameras", topics)
    joints = {
        f"The source of {own.name}": (_joint(ours, own), _joint(theirs, other))
        for own, other in zip(ours.state, theirs.state, strict=False)
        if own.source == other.source and own.source and own.source.kind == JOINT
    }
    yield from _moved_sources("names", joints)


def _moved_sources(kind: str, pairs: Mapping[str, tuple[str, str]]) -> Iterator[Finding]:
    recorded = {other for _, other in pairs.values()}
    for what, (own, other) in pairs.items():
        if own != other:
            yield _difference(
                kind, what, own, other, Level.ERROR if own in recorded else Level.WARN
            )


def _topic(robot: Robot, camera: str) -> str:
    return "/" + robot.cameras[camera].topic.lstrip("/")


def _joint(robot: Robot, column: Column) -> str:
    topic = robot.entry(column.name).topic
    return bare_name(robot.ros_name(column.name)) + (f" on {topic}" if topic else "")


def _is_close(first: float, second: float) -> bool:
    """A scale that was typed, such as 57.2958, may stand for an exact one."""
    return math.isclose(first, second, rel_tol=1e-5, abs_tol=1e-9)


def _difference(
    kind: str, what: str, ours: object, theirs: object, level: Level = Level.ERROR
) -> Finding:
    given, recorded = (_shown(value) for value in (ours, theirs))
    text = f"{what} is {given}, but the data set was recorded with {recorded}."
    return Finding("", kind, text, level)


def _shown(value: object) -> str:
    """Spell a value as a parameter file does."""
    return (value if isinstance(value, str) else json.dumps(value)) or "none"
