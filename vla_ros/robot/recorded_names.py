"""Match the names that recorders give to columns with the robot's own.

`position.left_joint1`, `left.joint_1.pos` and `left_joint1` are one column, as are `x.vel` and
`base.vx`. A name is reduced to its words and its quantity, and those are compared.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from vla_ros.robot.columns import JOINT_FIELDS, is_gripper_name

_SUFFIXES = {
    **dict.fromkeys(["pos", "position", "qpos"], "pos"),
    **dict.fromkeys(["vel", "velocity", "qvel"], "vel"),
    "effort": "effort",
    "torque": "torque",
}
_BASE_AXES = {
    "base.vx": r"x vel|vx|linear x|(linear|linear x) vel",
    "base.vy": r"y vel|vy|linear y|linear y vel",
    "base.wz": r"(theta|angular|angular z) vel|wz|angular z",
}


class RecordedName(NamedTuple):
    """What a column's name says."""

    words: tuple[str, ...]
    """The words and numbers that name the joint, in lower case."""
    suffix: str
    """One of `JOINT_FIELDS`, if a dotted part at either end of the name says so; else empty."""

    @classmethod
    def parse(cls, name: str) -> "RecordedName":
        parts, suffix = re.split("[./]", name.lower()), ""
        for end in (-1, 0):
            if len(parts) > 1 and not suffix and parts[end] in _SUFFIXES:
                suffix = _SUFFIXES[parts.pop(end)]
        words = re.findall(r"[^\W\d_]+|[0-9]+", " ".join(parts)) or [name]
        words = words[1:] if words[0] == "main" and words[1:] else words
        return cls(tuple(words[:-1] if words[-1] == "joint" and words[1:] else words), suffix)

    @property
    def column(self) -> tuple[tuple[str, ...], str]:
        """Two names of one column have this in common."""
        return self.words, JOINT_FIELDS[self.suffix or "pos"]


def base_axis(name: str) -> str | None:
    """Return our column for a name that may be a mobile base's velocity, such as LeKiwi's."""
    words, suffix = RecordedName.parse(name)
    text = " ".join([*(word for word in words if word != "base"), suffix]).strip()
    return next((axis for axis, spelt in _BASE_AXES.items() if re.fullmatch(spelt, text)), None)


def find_joint(recorded: str, joints: Sequence[str]) -> str | None:
    """Find the one joint that a recorded name stands for, whatever its quantity.

    Either side may have a prefix that the other lacks, and the robot's may have words in between.
    """
    own, is_gripper = RecordedName.parse(recorded).words, is_gripper_name(recorded)
    words = {j: RecordedName.parse(j).words for j in joints if is_gripper_name(j) == is_gripper}
    for matches in (
        [joint for joint, theirs in words.items() if theirs == own],
        [joint for joint, theirs in words.items() if theirs[-len(own) :] == own],
        [joint for joint, theirs in words.items() if _has_in_order(theirs, own)],
        [joint for joint, theirs in words.items() if own[-len(theirs) :] == theirs],
    ):
        if matches:
            return matches[0] if len(matches) == 1 else None
    return None


def find_column(recorded: str, columns: Sequence[str]) -> str | None:
    """Find the one of the robot's columns that has a recorded name's joint and quantity."""
    quantity = RecordedName.parse(recorded).column[1]
    alike = [each for each in columns if RecordedName.parse(each).column[1] == quantity]
    axis = base_axis(recorded)
    return find_joint(recorded, alike) or (axis if axis in columns else None)


def _has_in_order(words: Sequence[str], some: Sequence[str]) -> bool:
    rest = iter(words)
    return words[-1] == some[-1] and all(word in rest for word in some)
