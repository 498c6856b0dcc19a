"""Give a frame the size that it had in training, for a model that would take any size."""

from collections.abc import Mapping

import numpy as np
from PIL import Image

from vla_ros.core.observation import Array, Request

_ASPECT_TOLERANCE = 0.02
_BICUBIC = 3  # by number, since the Pillow of Humble has no Image.Resampling


def stretch(frame: Array, size: tuple[int, int]) -> Array:
    """Resize RGB uint8 [H, W, 3] to [*size, 3]."""
    if frame.shape[:2] == size:
        return frame
    return np.asarray(Image.fromarray(frame).resize(size[::-1], _BICUBIC))


def distortions(request: Request, sizes: Mapping[str, tuple[int, int]]) -> tuple[str, ...]:
    """Return a warning for each camera whose aspect ratio `stretch` changes."""
    warnings = []
    for camera, (height, width) in sizes.items():
        rows, columns = request.images[camera][-1].shape[:2]
        if abs(columns * height / (rows * width) - 1) > _ASPECT_TOLERANCE:
            warnings.append(
                f"{camera} is {columns} x {rows}, and is stretched to the {width} x {height} "
                "of training. Set the camera to that aspect ratio."
            )
    return tuple(warnings)
