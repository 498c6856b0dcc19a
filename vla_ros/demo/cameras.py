"""Render the demo's two cameras."""

import math

import cv2
import numpy as np

from vla_ros.core.observation import Array
from vla_ros.demo.table import COLOURS, DISC_RADIUS, Layout, arm_points

CAMERAS = ("overhead", "wrist")
SIZE = 240

_TABLE = np.full((SIZE, SIZE, 3), 226, np.uint8)
_LINK, _HINGE = (120, 120, 120), (50, 50, 50)
_FRACTION_BITS = 4


def render(layout: Layout, joints: Array) -> dict[str, Array]:
    """Return each camera's RGB uint8 [SIZE, SIZE, 3]. The wrist camera follows the forearm."""
    points = arm_points(joints)
    return {
        "overhead": _view(layout, points, np.array([0.0, 0.33]), 0.8, 0.0),
        "wrist": _view(layout, points, points[-1], 0.36, float(joints.sum()) - math.pi / 2),
    }


def _view(layout: Layout, arm: Array, center: Array, span: float, turn: float) -> Array:
    """Render a top view of `span` metres around `center`, rotated by `turn` radians."""
    image, scale = _TABLE.copy(), SIZE / span
    cos, sin = math.cos(turn), math.sin(turn)

    def pixel(point: Array) -> tuple[int, int]:
        x, y = (scale * (point - center)).tolist()
        column, row = SIZE / 2 + x * cos + y * sin, SIZE / 2 + x * sin - y * cos
        return round(column * 2**_FRACTION_BITS), round(row * 2**_FRACTION_BITS)

    def disc(point: Array, radius: float, colour: tuple[int, int, int]) -> None:
        size = round(radius * scale * 2**_FRACTION_BITS)
        cv2.circle(image, pixel(point), size, colour, -1, cv2.LINE_AA, _FRACTION_BITS)

    for name, point in layout.discs.items():
        disc(point, DISC_RADIUS, COLOURS[name])
    for start, end, width in ((arm[0], arm[1], 0.026), (arm[1], arm[2], 0.016)):
        thickness = round(width * scale)
        cv2.line(image, pixel(start), pixel(end), _LINK, thickness, cv2.LINE_AA, _FRACTION_BITS)
    for point, radius in zip(arm, (0.034, 0.02, 0.013), strict=True):
        disc(point, radius, _HINGE)
    return image
