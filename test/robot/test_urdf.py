"""URDFs that are not strict XML, but that ROS's parser reads."""

import contextlib
import random

import pytest

from vla_ros import VlaError
from vla_ros.robot.urdf import UrdfJoint, read_urdf

URDF = b"""<?xml version="1.0"?>
<robot name="arm"><link name="base"/>
  <joint name="a" type="revolute"><limit lower="-1" upper="2" velocity="3"/></joint>
</robot>"""
RULED = b"<!-- " + b"-" * 300 + b" -->"
LAUGHS = b"".join(b'<!ENTITY e%d "%s">' % (n + 1, b"&e%d;" % n * 10) for n in range(9))


def changed(old, new):
    assert old in URDF
    return URDF.replace(old, new, 1)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"<robot ", b'<robot xmlns="http://www.ros.org" '),
        (b"<robot ", b'<robot xmlns:xacro="http://ros.org/wiki/xacro" '),
        (b"<link ", b'<drake:joint name="b" type="revolute"/><link '),
        (b"<link ", b'<d:joint xmlns:d="urn:d" name="b" type="revolute"/><link '),
        (b"<limit ", b'<limit drake:acceleration="9" '),
        (b"<link ", RULED + b"<link "),
        (b"<link ", b"<!-- \xe9 --><?editor fold?><link "),
        (b"<link ", b"<gazebo>a & b &nbsp;</gazebo><link "),
        (b'"base"', b'"mesh?a&b=1"'),
        (b'"base"', b'"a<b"'),
        (b"<?xml", b"<!-- generated -->\n<?xml"),
        (b"</robot>", b"</robot>\0"),
    ],
)
def test_forms_that_ros_accepts(old, new):
    expected = {"a": UrdfJoint("revolute", -1, 2, 3, mimic=False)}
    assert read_urdf(changed(old, new), "arm.urdf") == expected
    assert read_urdf(changed(old, new).decode("latin-1"), "robot_description") == expected


def test_text_is_not_decoded_by_its_declaration():
    text = changed(b'"1.0"', b'"1.0" encoding="ISO-8859-1"').decode().replace('"a"', '"épaule"')
    assert list(read_urdf(text, "robot_description")) == ["épaule"]


@pytest.mark.parametrize(
    "content",
    [
        b"",
        URDF[:-20],
        changed(b"<link ", RULED + b"<link ")[:-20],
        changed(b'"-1"', b"-1"),
        changed(b"upper", b"lower"),
        changed(b"</joint>", b""),
        changed(b'<robot name="arm"', b'<!DOCTYPE r [<!ENTITY e0 "x">%s]><robot a="&e9;"' % LAUGHS),
    ],
)
def test_damage_that_could_lose_a_limit_is_refused(content):
    with pytest.raises(VlaError, match="not valid XML"):
        read_urdf(content, "arm.urdf")


def test_a_xacro_without_its_namespace_is_named():
    with pytest.raises(VlaError, match="is a xacro file"):
        read_urdf(changed(b"<link ", b"<xacro:arm/><link "), "arm.urdf")


@pytest.mark.parametrize(
    ("soft", "expected"),
    [
        (b'soft_lower_limit="-0.5"', (-0.5, 2)),
        (b'soft_upper_limit="1"', (-1, 1)),
        (b'soft_lower_limit="-5" soft_upper_limit="1"', (-1, 1)),
        (b'soft_lower_limit="0" soft_upper_limit="0"', (-1, 2)),
    ],
)
def test_soft_limits(soft, expected):
    joint = read_urdf(changed(b"<limit", b"<safety_controller %s/><limit" % soft), "arm.urdf")["a"]
    assert (joint.lower, joint.upper) == expected


def test_any_damage_gives_joints_or_a_reason():
    rng = random.Random(0)
    for _ in range(3000):
        damaged = bytearray(URDF)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(damaged))
            damaged[at : at + rng.randint(0, 2)] = bytes([rng.choice(b'<>&:"/ -{\0\x0c\xe9\xffa')])
        with contextlib.suppress(VlaError):
            assert len(read_urdf(bytes(damaged), "arm.urdf")) <= 1
