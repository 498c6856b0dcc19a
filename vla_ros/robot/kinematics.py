"""Forward kinematics between two links of a URDF."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from vla_ros.core.chunk import Space
from vla_ros.core.errors import SettingsError, listing
from vla_ros.core.observation import Array
from vla_ros.robot.rotations import to_matrix
from vla_ros.robot.urdf import MOVABLE, Element, joint_kind, joint_numbers, parse_urdf


@dataclass(frozen=True, eq=False)
class _Joint:
    kind: str
    origin: Array
    """The [4, 4] transform from the parent link to the joint at position 0."""
    axis: Array
    leader: str
    """The joint whose position moves this one: itself, or the one that it mimics."""
    multiplier: float
    offset: float

    def transform(self, positions: Mapping[str, float]) -> Array:
        motion = np.eye(4)
        if self.kind in MOVABLE:
            travel = self.axis * (self.multiplier * positions[self.leader] + self.offset)
            if self.kind == "prismatic":
                motion[:3, 3] = travel
            else:
                motion[:3, :3] = to_matrix(Space.TOOL_AXIS_ANGLE, travel)
        return self.origin @ motion


class KinematicChain:
    """The joints from `base_link` to `tool_link`. An empty `base_link` is the URDF's root.

    `content` is the URDF, and `origin` names it in errors.
    """

    def __init__(
        self, content: str | bytes, origin: str, tool_link: str, base_link: str = ""
    ) -> None:
        robot = parse_urdf(content, origin)
        by_child = {_link(joint, "child"): joint for joint in robot.findall("joint")}
        links = dict.fromkeys([*(_link(joint, "parent") for joint in by_child.values()), *by_child])
        for parameter, link in (("tool_link", tool_link), ("base_link", base_link or tool_link)):
            if link not in links:
                raise SettingsError(
                    f"`{parameter}` is '{link}', which {origin} does not have. Choose from: "
                    f"{listing(links, 100)}."
                )
        to_tool = _path_from_root(tool_link, by_child, origin)
        self.base_link = base_link or (_link(to_tool[0], "parent") if to_tool else tool_link)
        to_base = _path_from_root(self.base_link, by_child, origin)
        self._to_tool = [_read_joint(joint, origin) for joint in to_tool if joint not in to_base]
        self._to_base = [_read_joint(joint, origin) for joint in to_base if joint not in to_tool]
        movable = (joint for joint in [*self._to_base, *self._to_tool] if joint.kind in MOVABLE)
        self.joints = tuple(dict.fromkeys(joint.leader for joint in movable))
        """The joints whose positions `pose` needs, by their names in the URDF."""

    def pose(self, positions: Mapping[str, float]) -> Array:
        """Return the tool's [4, 4] transform in the base link. Positions are in rad or m."""
        base, tool = np.eye(4), np.eye(4)
        for joint in self._to_base:
            base = base @ joint.transform(positions)
        for joint in self._to_tool:
            tool = tool @ joint.transform(positions)
        return np.linalg.solve(base, tool)


def _link(joint: Element, role: str) -> str:
    element = joint.find(role)
    return "" if element is None else element.get("link", "")


def _path_from_root(link: str, by_child: Mapping[str, Element], origin: str) -> list[Element]:
    path = []
    while (joint := by_child.get(link)) is not None:
        path.append(joint)
        if len(path) > len(by_child):
            raise SettingsError(f"The links of {origin} form a loop at '{link}'. Make them a tree.")
        link = _link(joint, "parent")
    return path[::-1]


def _read_joint(joint: Element, origin: str) -> _Joint:
    def numbers(tag: str, attribute: str, *default: float) -> Array:
        return np.array(joint_numbers(joint, tag, attribute, origin, len(default)) or default)

    kind, name, mimic = joint_kind(joint), joint.get("name", ""), joint.find("mimic")
    if kind not in (*MOVABLE, "fixed"):
        raise SettingsError(
            f"The joint {name} of {origin} is {kind}, so JointState does not give its position. "
            "Set `base_link` to a link after it."
        )
    rpy, xyz = numbers("origin", "rpy", 0, 0, 0), numbers("origin", "xyz", 0, 0, 0)
    axis = numbers("axis", "xyz", 1, 0, 0) if kind in MOVABLE else np.ones(3)
    if not np.isfinite([rpy, xyz, axis]).all() or not axis.any():
        raise SettingsError(f"The joint {name} of {origin} has no valid origin or axis. Fix it.")
    transform = np.eye(4)
    transform[:3, :3], transform[:3, 3] = to_matrix(Space.TOOL_ROLL_PITCH_YAW, rpy), xyz
    (multiplier,), (offset,) = numbers("mimic", "multiplier", 1), numbers("mimic", "offset", 0)
    leader = name if mimic is None else mimic.get("joint", name)
    return _Joint(kind, transform, axis / np.linalg.norm(axis), leader, multiplier, offset)
