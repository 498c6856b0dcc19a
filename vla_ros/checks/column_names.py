"""What the column names of a data set or a checkpoint say about their values."""

import re
from collections.abc import Sequence

from vla_ros.robot.columns import JOINT, Source, is_gripper_name
from vla_ros.robot.parts import bare_name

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
        is_own = source.kind == JOINT and find_joint(source.part, joints)
        words = set(re.findall(r"[a-z]+", name.removeprefix(source.part if is_own else "").lower()))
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


def plain(name: str) -> str:
    """Strip a joint's name of the parts that a driver or a data set adds."""
    return bare_name(name.lower()).removesuffix("_joint").removeprefix("main_")


def find_joint(trained: str, names: Sequence[str]) -> str | None:
    """Find the one of `names` that a training name stands for, perhaps behind a prefix."""
    own = plain(trained)
    exact = [each for each in names if plain(each) == own]
    matches = exact or [each for each in names if plain(each).endswith(f"_{own}")]
    return matches[0] if len(matches) == 1 else None
