"""A tabletop that changes with time, for the demo's cameras and joints."""

import math

import cv2
import numpy as np

from vla_ros.core.observation import Array

_ARM = ("waist", "shoulder", "elbow", "forearm_roll", "wrist_angle", "wrist_rotate", "gripper")
JOINTS = tuple(f"{side}_{joint}" for side in ("left", "right") for joint in _ARM)
CAMERAS = ("image0", "image1", "image2")


def render(camera: int, seconds: float) -> Array:
    """Draw a red block that circles a blue bowl. Each camera sees it from another side."""
    image = np.full((240, 320, 3), (200, 180, 150), np.uint8)
    cv2.circle(image, (160, 120), 36, (40, 70, 200), -1)
    angle = seconds + 2 * camera
    x, y = round(160 + 100 * math.cos(angle)), round(120 + 70 * math.sin(angle))
    cv2.rectangle(image, (x - 14, y - 14), (x + 14, y + 14), (210, 40, 40), -1)
    return image


def joint_positions(seconds: float) -> list[float]:
    return [0.4 + 0.2 * math.sin(seconds + index) for index in range(len(JOINTS))]
