"""A frame at the model's size, without torch: to send to a server, or to show to a person."""

import cv2
import numpy as np
from PIL import Image

from vla_ros.core.observation import Array, Observation
from vla_ros.core.policy_info import Origin, PolicyInfo, letterboxed_size

# By number, since the Pillow of Humble has no Image.Resampling.
_BILINEAR, _BICUBIC = 2, 3


def shrink(frame: Array, info: PolicyInfo, *, antialias: bool = False) -> Array:
    """Downscale a frame for sending. The model's input changes by at most one grey level.

    Of those that letterbox, only models trained by openpi itself have seen antialiased frames.
    """
    size = info.image_size
    if info.image_fit == "own" or (frame.shape[0] <= size[0] and frame.shape[1] <= size[1]):
        return frame
    scaled = _scale(frame, info, antialias)
    is_ours = Origin.of(info) is not Origin.OTHER_SERVER
    if is_ours and (scaled.shape[0] == size[0] or scaled.shape[1] == size[1]):
        return scaled  # our server adds the border, whose value only it knows
    return _with_border(scaled, info)


def as_the_model_sees(observation: Observation, info: PolicyInfo) -> dict[str, list[Array]]:
    """Return each camera's frames after the model's resizing: RGB uint8 [*image_size, 3]."""

    def fit(frame: Array) -> Array:
        height, width = frame.shape[:2]
        top, left = (
            int(side * (1 - kept) / 2)
            for side, kept in zip((height, width), info.image_crop, strict=True)
        )
        frame = frame[top : height - top, left : width - left]
        return _with_border(_scale(frame, info, antialias=False), info)

    return {name: list(map(fit, frames)) for name, frames in observation.images.items()}


def _scale(frame: Array, info: PolicyInfo, antialias: bool) -> Array:
    stretched = info.image_fit.startswith("stretch")
    height, width = info.image_size if stretched else letterboxed_size(info, *frame.shape[:2])
    if stretched or antialias:
        method = _BICUBIC if stretched else _BILINEAR
        return np.asarray(Image.fromarray(frame).resize((width, height), method))
    return cv2.resize(frame, (width, height), interpolation=cv2.INTER_LINEAR)


def _with_border(scaled: Array, info: PolicyInfo) -> Array:
    size, sides = info.image_size, 2 if info.image_border == "centred" else 1
    (height, width), boxed = scaled.shape[:2], np.zeros((*size, 3), np.uint8)
    top, left = (size[0] - height) // sides, (size[1] - width) // sides
    boxed[top : top + height, left : left + width] = scaled
    return boxed
