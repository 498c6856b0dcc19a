"""A camera's settings by its name, and the corrections that make its frames look as in training."""

from collections.abc import Mapping
from dataclasses import replace

import cv2
import numpy as np
from PIL import Image

from vla_ros.core.errors import ObservationError
from vla_ros.core.observation import Array
from vla_ros.core.policy_info import short_camera_name
from vla_ros.robot.camera_names import find_key
from vla_ros.settings.robot import CameraSettings


def find_camera(name: str, entries: Mapping[str, CameraSettings]) -> CameraSettings:
    """Find a camera by the checkpoint's key or its last part, and fill in the default topic."""
    given = entries.get(find_key(name, entries) or name, CameraSettings())
    return replace(given, topic=given.topic or f"{short_camera_name(name)}/image_raw")


def correct_frame(frame: Array, camera: CameraSettings) -> Array:
    """Crop, rotate, flip, swap the channels of and resize a frame [H, W, 3], in that order."""
    if camera.crop:
        left, top, width, height = camera.crop
        if top + height > frame.shape[0] or left + width > frame.shape[1]:
            raise ObservationError(
                f"`crop` is {list(camera.crop)}, which does not fit a frame of {frame.shape[1]}x"
                f"{frame.shape[0]}. Give [left, top, width, height] of the frame as published."
            )
        frame = frame[top : top + height, left : left + width]
    frame = np.ascontiguousarray(_flipped(np.rot90(frame, -camera.rotation // 90), camera))
    if not camera.resize:
        return frame
    return cv2.resize(frame, camera.resize, interpolation=cv2.INTER_AREA)


def uncorrect_frame(frame: Array, camera: CameraSettings) -> Array:
    """Return the frame that `correct_frame` turns into this one. What a crop cuts off is black."""
    frame = np.rot90(_flipped(frame, camera), camera.rotation // 90)
    if not camera.crop:
        return frame
    left, top, width, height = camera.crop
    resized = np.asarray(Image.fromarray(frame).resize((width, height)))
    return np.pad(resized, [(top, 0), (left, 0), (0, 0)])


def _flipped(frame: Array, camera: CameraSettings) -> Array:
    flips = (camera.flip == "vertical", camera.flip == "horizontal", camera.swap_red_blue)
    return np.flip(frame, tuple(np.flatnonzero(flips)))
