"""Which of a robot's joints make up a policy's state, and in which order."""

import math
import re
from collections.abc import Mapping, Sequence

from vla_ros.recordings.bag_files import natural_order
from vla_ros.recordings.stream import is_named_like_a_command
from vla_ros.robot.columns import is_gripper_name
from vla_ros.robot.recorded_names import RecordedName, base_axis, find_joint
from vla_ros.robot.urdf import UrdfJoint
from vla_ros.setup.survey import Survey

_NOT_AN_ARM = re.compile(r"wheel|caster|laser|lidar", re.IGNORECASE)
_FOLLOWER = re.compile(r"inner|outer|tip|pad|mimic|passive|follow|spring|coupler", re.IGNORECASE)
# From the base to the tip, for arms whose joints have names and no numbers.
_ALONG_THE_ARM = ("waist", "pan", "shoulder", "upper", "elbow", "forearm", "wrist")


def measured_joints(survey: Survey) -> dict[str, str]:
    """Map each joint to its topic. Of two alike, a driver's is usually faster than a leader's."""

    def rank(name: str) -> tuple[int, int, int, str]:
        topic = survey.topics[name]
        return -len(topic.joints), -round(math.log2(topic.rate or 1)), len(name), name

    topics = sorted(_state_topics(survey), key=rank)
    found: dict[str, str] = {}
    for topic in topics:
        for joint in survey.topics[topic].joints:
            found.setdefault(joint, topic)
    return found


def twin_arms(survey: Survey) -> dict[str, str]:
    """Map a prefix, such as `left_`, to each of the topics that carry the same joint names.

    The prefix is what tells a topic's name from the others. Most robots have no such topics.
    """
    topics = sorted(_state_topics(survey), key=lambda name: (_side(name), natural_order(name)))
    joints = [set(survey.topics[topic].joints) for topic in topics]
    largest = max((each for each in joints if joints.count(each) > 1), key=len, default=None)
    words = {
        topic: re.findall(r"[A-Za-z0-9]+", topic)
        for topic, each in zip(topics, joints, strict=True)
        if each == largest
    }
    prefixes = {
        "".join(
            f"{word}_" for word in own if not all(word in each for each in words.values())
        ): topic
        for topic, own in words.items()
    }
    return prefixes if "" not in prefixes and len(prefixes) == len(words) else {}


def match_names(
    trained: Sequence[str], measured: Sequence[str], urdf: Mapping[str, UrdfJoint] | None = None
) -> list[str] | None:
    """Return the robot's column for each training name, or None unless every match is unique."""
    drivers = _driving_joints(measured, urdf or {})
    is_tool = any(RecordedName.parse(name).words == ("z",) for name in trained)
    found = []
    for name in trained:
        joint, suffix = find_joint(name, measured), RecordedName.parse(name).suffix
        if is_gripper_name(name) and not joint:
            own = [each for each in drivers if len(drivers) == 1 or _side(each) == _side(name)]
            joint = own[0] if len(own) == 1 else None
        if joint:
            is_position = suffix in ("", "pos") or name == joint
            column: str | None = joint if is_position else f"{joint}.{suffix}"
        else:
            column = None if is_tool else base_axis(name)
        if not column or column in found:
            return None
        found.append(column)
    return found


def gripper_joints(measured: Sequence[str]) -> list[str]:
    """Return the joints of grippers. Beside fingers, an xArm's `drive_joint` is one too."""
    has_fingers = any(map(is_gripper_name, measured))
    return [n for n in measured if is_gripper_name(n) or (has_fingers and _is_drive(n))]


def order_joints(measured: Sequence[str], urdf: Mapping[str, UrdfJoint], width: int) -> list[str]:
    """Sort joints as policies usually do: left arm first, each from base to gripper."""
    names = [n for n in measured if not _NOT_AN_ARM.search(n) and not (n in urdf and urdf[n].mimic)]
    in_urdf = list(urdf)
    if in_urdf and is_gripper_name(in_urdf[0]):
        in_urdf.reverse()  # CAD exporters write from the tip
    grippers = gripper_joints(names)
    arm = {name: set(name.split("_")) for name in names if name not in grippers}
    shared = set.intersection(*arm.values()) if arm else set()  # the 5 of ur5e_ is no place
    unnumbered = {n for n, words in arm.items() if not re.search("[0-9]", "".join(words - shared))}
    # A lone joint beside a numbered arm is usually its tool's.
    numbered = not unnumbered or (len(unnumbered) == 1 and len(arm) > 4)
    two_arms = _has_two_arms(list(arm))

    def position(name: str) -> tuple[object, ...]:
        part = next((n for n, word in enumerate(_ALONG_THE_ARM) if word in name.lower()), 0)
        place = in_urdf.index(name) if name in in_urdf else len(in_urdf)
        along = (name in unnumbered if numbered else part, natural_order(name))
        return (_side(name) if two_arms else 0, name in grippers, place, *along)

    names.sort(key=position)
    followers = set(grippers) - set(_driving_joints(names, urdf))
    return [name for name in names if name not in followers] if len(names) > width else names


def _driving_joints(measured: Sequence[str], urdf: Mapping[str, UrdfJoint]) -> list[str]:
    """Return the one joint of each gripper that its others follow."""
    grippers = gripper_joints(measured)
    arm = [name for name in measured if name not in grippers and not _NOT_AN_ARM.search(name)]
    two_arms = _has_two_arms(arm)

    def rank(name: str) -> tuple[object, ...]:
        is_mimic = name in urdf and urdf[name].mimic
        return is_mimic, not _is_drive(name), bool(_FOLLOWER.search(name)), natural_order(name)

    best: dict[int, str] = {}
    for name in sorted(grippers, key=rank):
        best.setdefault(_side(name) if two_arms else 0, name)
    return list(best.values())


def _is_drive(name: str) -> bool:
    return RecordedName.parse(name).words[-1] == "drive" and not _NOT_AN_ARM.search(name)


def _has_two_arms(joints: Sequence[str]) -> bool:
    return all(sum(_side(name) == side for name in joints) > 1 for side in (0, 1))


def _state_topics(survey: Survey) -> list[str]:
    """Command-like topics are used only if there is no other."""
    topics = [name for name, topic in survey.topics.items() if topic.joints]
    return [name for name in topics if not is_named_like_a_command(name)] or topics


def _side(name: str) -> int:
    """Return 0 for left, 1 for right and 2 for neither. An arm's side precedes a finger's."""
    sides = {"left": 0, "l": 0, "right": 1, "r": 1}
    return next((sides[w] for w in re.findall(r"[a-z]+", name.lower()) if w in sides), 2)
