"""One observation as a labelled picture: a column per camera, and a training frame below it."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from vla_ros.core.observation import Array
from vla_ros.robot.codecs.image import encode_image
from vla_ros.robot.robot import Robot

Frames = Mapping[str, Sequence[Array]]

_MARGIN, _LINE = 8, 18
_FONT, _FONT_SCALE = cv2.FONT_HERSHEY_SIMPLEX, 0.42


def observation_png(frames: Frames, trained: Frames, robot: Robot) -> bytes:
    """All frames have the model's size. `trained` has one for each camera that has any."""
    columns = []
    for camera, history in frames.items():
        width = history[0].shape[1]
        parts = [_label(camera, width), _label(robot.cameras[camera].topic, width)]
        for index, frame in enumerate(history, 1):
            parts += [_label("now" if index == len(history) else "earlier", width), frame]
        if trained:
            blank = np.full_like(history[0], 255)
            parts += [_label("in training", width), *trained.get(camera, [blank])]
        margins = ((_MARGIN, _MARGIN), (_MARGIN, _MARGIN), (0, 0))
        columns.append(np.pad(np.vstack(parts), margins, constant_values=255))
    return encode_image(np.hstack(columns), ".png")


def _label(text: str, width: int) -> Array:
    strip = np.full((_LINE, width, 3), 255, np.uint8)
    (needed, _), _ = cv2.getTextSize(text, _FONT, _FONT_SCALE, 1)
    scale = _FONT_SCALE * min(1.0, 0.95 * width / max(needed, 1))
    cv2.putText(strip, text, (0, _LINE - 5), _FONT, scale, (0, 0, 0), 1, cv2.LINE_AA)
    return strip
