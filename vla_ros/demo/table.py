"""The demo's world: a two-link arm that moves in the plane over four coloured discs.

Values are in metres and radians. The shoulder is at the origin, and the arm points along x at zero.
"""

import math
from dataclasses import dataclass

import numpy as np

from vla_ros.core.observation import Array

JOINTS = ("shoulder", "elbow")
LINKS = (0.36, 0.34)
COLOURS = {
    "red": (215, 45, 40),
    "green": (40, 165, 70),
    "blue": (40, 80, 215),
    "yellow": (240, 200, 30),
}
DISC_RADIUS = 0.04

_CORNERS = ((-0.33, 0.18), (0.33, 0.62))
_REACH = (0.25, 0.64)
_SPACING = 0.14


def arm_points(joints: Array) -> Array:
    """Return x and y of the shoulder, elbow and tip, [3, 2]."""
    angles = np.cumsum(joints)
    links = np.stack([np.cos(angles), np.sin(angles)], axis=1) * np.array(LINKS)[:, None]
    return np.vstack([np.zeros(2), np.cumsum(links, axis=0)])


def joints_reaching(point: Array) -> Array:
    """Return the joint angles [2] that put the tip at `point`."""
    upper, lower = LINKS
    elbow = math.acos((point @ point - upper**2 - lower**2) / (2 * upper * lower))
    bend = math.atan2(lower * math.sin(elbow), upper + lower * math.cos(elbow))
    return np.array([math.atan2(point[1], point[0]) - bend, elbow])


def random_point(random: np.random.Generator) -> Array:
    while not _REACH[0] < math.hypot(*(point := random.uniform(*_CORNERS))) < _REACH[1]:
        pass
    return point


@dataclass(frozen=True, eq=False)
class Layout:
    """The center [2] of each disc, by colour."""

    discs: dict[str, Array]

    @classmethod
    def random(cls, random: np.random.Generator, clear_of: Array | None = None) -> "Layout":
        points = [] if clear_of is None else [clear_of]
        wanted = len(points) + len(COLOURS)
        while len(points) < wanted:
            point = random_point(random)
            if all(math.dist(point, other) > _SPACING for other in points):
                points.append(point)
        return cls(dict(zip(COLOURS, points[-len(COLOURS) :], strict=True)))

    def disc_under(self, joints: Array) -> str | None:
        tip = arm_points(joints)[-1]
        under = (name for name, at in self.discs.items() if math.dist(tip, at) < DISC_RADIUS)
        return next(under, None)
