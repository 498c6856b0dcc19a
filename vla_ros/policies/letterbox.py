"""Fit a frame into the model's input without stretching it."""

import torch
from torch import Tensor
from torch.nn import functional

from vla_ros.core.observation import Array


def letterbox(
    frame: Array, scaled: tuple[int, int], size: tuple[int, int], border: float = 0.0
) -> Tensor:
    """From uint8 [H, W, 3] to float32 [3, *size] in 0..1.

    Families round the `scaled` size differently, and one pixel shows in the actions. So does
    antialiasing, which training did not use.
    """
    pixels = torch.tensor(frame).permute(2, 0, 1)[None] / 255
    height, width = max(1, scaled[0]), max(1, scaled[1])
    pixels = functional.interpolate(pixels, (height, width), mode="bilinear")[0]
    top, left = (size[0] - height) // 2, (size[1] - width) // 2
    padding = (left, size[1] - width - left, top, size[0] - height - top)
    return functional.pad(pixels, padding, value=border)
