"""What the column names of a data set or a checkpoint say about their values."""

import re
from collections.abc import Sequence

from vla_ros.robot.columns import JOINT, Source, is_gripper_name
from vla_ros.robot.recorded_names import RecordedName, find_joint

POSITION, VELOCITY, DELTA, CARTESIAN = "positions", "velocities", "deltas", "a tool's motion"

_TOOL_WORDS = {"ee", "eef", "tcp", "tool", "effector", "cartesian", "pose"}


def meanings(names: Sequence[str], joints: Sequence[str]) -> list[str]:
    """Give each name one of the four constants above, or "" if it does not tell.

    The robot's own `joints` may be called anything, as `tool_roll`, `delta_1` or a gantry's `x`
    are. Only their suffix tells.
    """
    bare = [name.lower().removeprefix("delta_").removeprefix("d") for name in names]
    has_xyz = {"x", "y", "z"} <= {*bare}  # a joint may well be called `yaw`
    found = []
    for name, short in zip(names, bare, strict=True):
        source = Source.named(name)
        recorded = RecordedName.parse(name)
        joint = find_joint(name, joints) if source.kind == JOINT else None
        own = set(RecordedName.parse(joint).words) if joint else set()
        words = {*recorded.words, recorded.suffix} - own
        is_own = bool(joint) and not words & _TOOL_WORDS
        is_axis = has_xyz and not is_own and re.fullmatch("[rqw]?[xyz]|roll|pitch|yaw", short)
        if is_gripper_name(name):
            found.append("")  # `ee.gripper_pos` is no pose, and a gripper is absolute in any space
        elif is_axis or words & _TOOL_WORDS:
            found.append(CARTESIAN)
        elif words & {"vel", "velocity", "qvel"}:
            found.append(VELOCITY)
        elif "delta" in words:
            found.append(DELTA)
        else:
            found.append(POSITION if words & {"pos", "position", "qpos"} else "")
    if found.count(CARTESIAN) == 1:  # a tool moves in several directions, so this is a joint
        found[found.index(CARTESIAN)] = ""
    return found
