"""The movable joints of a URDF, and their limits."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from vla_ros.core.errors import SettingsError
from vla_ros.core.input_limits import MAX_URDF_BYTES
from vla_ros.core.user_files import read_small_file, user_path

MOVABLE = ("revolute", "continuous", "prismatic")

Element: TypeAlias = Any
"""An element of lxml, which has no type annotations."""

# Breaches of XML that ROS's parser accepts, and from which libxml2 recovers without losing a value.
_TOLERATED = (
    "NS_ERR_",
    "WAR_",
    "ERR_DOCUMENT_END",
    "ERR_ENTITYREF_SEMICOL_MISSING",
    "ERR_HYPHEN_IN_COMMENT",
    "ERR_INVALID_CHAR",
    "ERR_INVALID_ENCODING",
    "ERR_LT_IN_ATTRIBUTE",
    "ERR_NAME_REQUIRED",
    "ERR_RESERVED_XML_NAME",
    "ERR_UNDECLARED_ENTITY",
    "ERR_UNKNOWN_VERSION",
    "ERR_UNSUPPORTED_ENCODING",
)
_MAX_LOGGED_ERRORS = 100  # libxml2 reports no more


@dataclass(frozen=True)
class UrdfJoint:
    """A movable joint's type, and its limits in rad or m and per second. None is no limit."""

    kind: str
    lower: float | None
    upper: float | None
    velocity: float | None
    mimic: bool


def read_urdf_bytes(path: str | Path) -> bytes:
    path = user_path(path)
    try:
        return read_small_file(path, MAX_URDF_BYTES)
    except OSError as error:
        raise SettingsError(f"Cannot read the URDF {path}: {error.strerror}.") from None


def read_urdf_file(path: str | Path) -> dict[str, UrdfJoint]:
    return read_urdf(read_urdf_bytes(path), str(user_path(path)))


def read_urdf(content: str | bytes, origin: str) -> dict[str, UrdfJoint]:
    """Return the joints in file order. A safety controller's soft limits apply too."""
    # Only the top level: <transmission> and <ros2_control> have <joint> elements of their own.
    joints = parse_urdf(content, origin).findall("joint")
    movable = (joint for joint in joints if joint_kind(joint) in MOVABLE)
    return {joint.get("name", ""): _read_joint(joint, origin) for joint in movable}


def parse_urdf(content: str | bytes, origin: str) -> Element:
    """Return the <robot> element, with tags and attribute names in lower case."""
    if len(content) > MAX_URDF_BYTES:
        raise SettingsError(
            f"The URDF {origin} is over the limit of {MAX_URDF_BYTES >> 20} MiB. Refer to meshes "
            "by file name."
        )
    robot = _parse_xml(content, origin)
    namespace = robot.tag[: robot.tag.find("}") + 1]
    for element in robot.iter("*"):  # or a <Limit> would silently be none
        if ":" not in (tag := element.tag.removeprefix(namespace)):
            attributes = {k.lower(): v.strip() for k, v in element.items() if ":" not in k}
            element.tag = tag.lower()
            element.attrib.clear()
            element.attrib.update(attributes)
    if robot.tag != "robot":
        raise SettingsError(f"{origin} is not a URDF: its root is <{robot.tag}>, not <robot>.")
    if any("xacro" in element.tag for element in robot.iter("*")):
        raise SettingsError(f"{origin} is a xacro file. Expand it with `xacro FILE > robot.urdf`.")
    return robot


def _parse_xml(content: str | bytes, origin: str) -> Element:
    from lxml import etree  # here, so that what reads no URDF does not need it

    is_text = isinstance(content, str)
    data = content.encode() if isinstance(content, str) else content
    parser = etree.XMLParser(
        recover=True, resolve_entities=False, encoding="utf-8" if is_text else None
    )
    try:
        root = etree.fromstring(data, parser)
    except etree.XMLSyntaxError as error:
        raise SettingsError(f"The URDF {origin} is not valid XML: {error}.") from None
    errors = parser.error_log
    faults = [
        f"{e.message} (line {e.line})" for e in errors if not e.type_name.startswith(_TOLERATED)
    ]
    if root is None or (len(errors) >= _MAX_LOGGED_ERRORS and b"</robot" not in data.lower()):
        faults.append("it has no complete <robot> element")
    if faults:
        raise SettingsError(f"The URDF {origin} is not valid XML: {faults[0]}.")
    return root


def joint_kind(joint: Element) -> str:
    return joint.get("type", "").lower()


def joint_numbers(joint: Element, tag: str, attribute: str, origin: str, count: int) -> list[float]:
    """Return the `count` numbers in an attribute of a joint's element, or none if it is absent."""
    element = joint.find(tag)
    if element is None or (text := element.get(attribute)) is None:
        return []
    try:
        values = [float(word) for word in text.split()]
    except ValueError:
        values = []
    if len(values) != count or any(map(math.isnan, values)):
        raise SettingsError(
            f"In {origin}, `{attribute}` of the joint {joint.get('name')} is '{text}'. Write "
            f"{'a number' if count == 1 else f'{count} numbers'}, with a point for decimals."
        )
    return values


def _read_joint(joint: Element, origin: str) -> UrdfJoint:
    def number(tag: str, attribute: str) -> float | None:
        return next(iter(joint_numbers(joint, tag, attribute, origin, 1)), None)

    kind, mimic = joint_kind(joint), joint.find("mimic") is not None
    velocity = number("limit", "velocity") or None  # exporters write 0 for unknown
    if kind == "continuous":
        return UrdfJoint(kind, None, None, velocity, mimic)
    lower, upper = number("limit", "lower"), number("limit", "upper")
    soft_lower = number("safety_controller", "soft_lower_limit")
    soft_upper = number("safety_controller", "soft_upper_limit")
    if soft_lower is None or soft_upper is None or soft_lower < soft_upper:  # not both 0
        lower = max((each for each in (lower, soft_lower) if each is not None), default=None)
        upper = min((each for each in (upper, soft_upper) if each is not None), default=None)
    return UrdfJoint(kind, lower, upper, velocity, mimic)
