"""Fit a camera's frame as GR00T's training did, on bytes: one grey level changes the actions."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vla_ros.core.errors import PlacementError
from vla_ros.core.observation import Array
from vla_ros.families.groot.processing import FrameRecipe, in_whole_tokens


def fit_frame(frame: Array, recipe: FrameRecipe) -> Tensor:
    """Convert uint8 [H, W, 3] to the network's image, uint8 [height, width, 3]."""
    if recipe.letterbox:
        spare = [max(frame.shape[:2]) - side for side in frame.shape[:2]]
        frame = np.pad(frame, [(each // 2, each - each // 2) for each in (*spare, 0)])
    frame = _resize(frame, recipe.resized(recipe.scaled, *frame.shape[:2]), recipe.method)
    frame = frame[recipe.window(*frame.shape[:2])]
    frame = _resize(frame, recipe.resized(recipe.size, *frame.shape[:2]), recipe.method)
    return torch.tensor(_resize(frame, in_whole_tokens(*frame.shape[:2]), "bicubic"))


def _resize(frame: Array, size: tuple[int, int], method: str) -> Array:
    if frame.shape[:2] == size:
        return frame
    if method == "area":
        try:
            import cv2  # here, since checkpoints from LeRobot need no OpenCV
        except ImportError:
            raise PlacementError(
                "This checkpoint's frames are resized by OpenCV, which the worker's Python lacks. "
                "Install opencv-python-headless there."
            ) from None
        return cv2.resize(frame, size[::-1], interpolation=cv2.INTER_AREA)
    pixels = torch.tensor(frame)[None].permute(0, 3, 1, 2)
    resized = functional.interpolate(pixels, size, mode=method, antialias=True)
    return resized[0].permute(1, 2, 0).numpy()
