"""Scale a frame before it is sent, as the server would have done after."""

import cv2
import numpy as np
from PIL import Image

from vla_ros.checkpoints.info import PolicyInfo
from vla_ros.core.observation import Array


def shrink(frame: Array, info: PolicyInfo, *, antialias: bool = False) -> Array:
    """The model then sees the same picture to within one grey level. Frames never grow.

    Of those that letterbox, only models trained by openpi itself have seen antialiased frames.
    """
    (height, width), size = frame.shape[:2], info.image_size
    if height <= size[0] and width <= size[1]:
        return frame
    if info.image_fit != "letterbox":
        return _by_pillow(frame, size[0], size[1], Image.Resampling.BICUBIC)
    # Each family's own arithmetic, since one pixel shows in the actions.
    if info.family == "internvla_a1":
        scale = min(size[0] / height, size[1] / width)
        height, width = round(height * scale), round(width * scale)
    else:
        ratio = max(width / size[1], height / size[0])
        height, width = int(height / ratio), int(width / ratio)
    height, width = max(1, height), max(1, width)
    if antialias:
        scaled = _by_pillow(frame, height, width, Image.Resampling.BILINEAR)
    else:
        scaled = cv2.resize(frame, (width, height), interpolation=cv2.INTER_LINEAR)
    if info.fingerprint and (height == size[0] or width == size[1]):
        return scaled  # our server adds the border, whose value only it knows
    boxed = np.zeros((*size, 3), np.uint8)
    top, left = (size[0] - height) // 2, (size[1] - width) // 2
    boxed[top : top + height, left : left + width] = scaled
    return boxed


def _by_pillow(frame: Array, height: int, width: int, method: Image.Resampling) -> Array:
    return np.asarray(Image.fromarray(frame).resize((width, height), method))
