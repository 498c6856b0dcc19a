"""Which of a robot's joints make up a policy's state, and in which order."""

import math
import re
from collections.abc import Mapping, Sequence

from vla_ros.checks.column_names import find_joint
from vla_ros.recordings.bag_files import natural_order
from vla_ros.recordings.stream import is_named_like_a_command
from vla_ros.robot.columns import Source, is_gripper_name
from vla_ros.robot.urdf import UrdfJoint
from vla_ros.setup.survey import Survey

_NOT_AN_ARM = re.compile(r"wheel|caster|laser|lidar", re.IGNORECASE)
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


def match_names(trained: Sequence[str], measured: Sequence[str]) -> list[str] | None:
    """Return the robot's column for each training name, or None unless every match is unique."""
    found = []
    for name in trained:
        source = Source.named(name)
        is_position = source.quantity == "position" or name in measured
        joint, suffix = (name, "") if is_position else (source.part, name[len(source.part) :])
        match = find_joint(joint, measured)
        if not match or match + suffix in found:
            return None
        found.append(match + suffix)
    return found


def order_joints(measured: Sequence[str], urdf: Mapping[str, UrdfJoint], width: int) -> list[str]:
    """Sort joints as policies usually do: left arm first, each from base to gripper."""
    names = [n for n in measured if not _NOT_AN_ARM.search(n) and not (n in urdf and urdf[n].mimic)]
    in_urdf = list(urdf)
    if in_urdf and is_gripper_name(in_urdf[0]):
        in_urdf.reverse()  # CAD exporters write from the tip
    arm = {name: set(name.split("_")) for name in names if not is_gripper_name(name)}
    shared = set.intersection(*arm.values()) if arm else set()  # the 5 of ur5e_ is no place
    unnumbered = {n for n, words in arm.items() if not re.search("[0-9]", "".join(words - shared))}
    # A lone joint beside a numbered arm is usually its tool's.
    numbered = not unnumbered or (len(unnumbered) == 1 and len(arm) > 4)
    two_arms = all(sum(_side(name) == side for name in names) > 2 for side in (0, 1))

    def position(name: str) -> tuple[object, ...]:
        part = next((n for n, word in enumerate(_ALONG_THE_ARM) if word in name.lower()), 0)
        place = in_urdf.index(name) if name in in_urdf else len(in_urdf)
        along = (name in unnumbered if numbered else part, natural_order(name))
        return (_side(name) if two_arms else 0, is_gripper_name(name), place, *along)

    names.sort(key=position)
    one_finger = [
        name
        for before, name in zip(["", *names], names, strict=False)
        if not (is_gripper_name(before) and is_gripper_name(name))
    ]
    return one_finger if len(names) > width else names


def _state_topics(survey: Survey) -> list[str]:
    """Command-like topics are used only if there is no other."""
    topics = [name for name, topic in survey.topics.items() if topic.joints]
    return [name for name in topics if not is_named_like_a_command(name)] or topics


def _side(name: str) -> int:
    words = set(re.findall(r"[a-z]+", name.lower()))
    return 0 if words & {"left", "l"} else 1 if words & {"right", "r"} else 2
