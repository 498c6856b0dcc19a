"""A simulator's joints as a URDF, which is where a robot's limits come from."""

from xml.etree import ElementTree

from vla_ros.sim.simulator import Simulator


def robot_description(simulator: Simulator) -> str:
    """Return a URDF with each joint's type and limits. It has no geometry or kinematics."""
    robot = ElementTree.Element("robot", name="simulator")
    ElementTree.SubElement(robot, "link", name="world")
    for joint in simulator.joints:
        link = f"{joint.ros_name}_link"
        ElementTree.SubElement(robot, "link", name=link)
        element = ElementTree.SubElement(robot, "joint", name=joint.ros_name, type=joint.kind)
        ElementTree.SubElement(element, "parent", link="world")
        ElementTree.SubElement(element, "child", link=link)
        limits = {"lower": joint.lower, "upper": joint.upper, "velocity": joint.velocity}
        ElementTree.SubElement(element, "limit", {k: str(x) for k, x in limits.items()}, effort="0")
    return ElementTree.tostring(robot, encoding="unicode")
