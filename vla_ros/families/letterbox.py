"""Fit a frame into the model's input without stretching it."""

import functools

import torch
from torch import Tensor
from torch.nn import functional

from vla_ros.core.observation import Array


def letterbox(
    frame: Array,
    scaled: tuple[int, int],
    size: tuple[int, int],
    border: float = 0.0,
    *,
    centered: bool = True,
) -> Tensor:
    """Resize uint8 [H, W, 3] to `scaled`, and pad it with `border` to float32 [3, *size] in 0..1.

    Unless `centered`, all the padding is on the top and left. There is no antialiasing, because
    training used none and it changes the actions.
    """
    height, width = scaled
    # torch's bilinear resize, but converting only the rows that it reads: four times as fast.
    above, below, fraction = _taps(frame.shape[0], height, 1)
    rows = [torch.from_numpy(frame[each.numpy()]).flatten(1).float() for each in (above, below)]
    lines = rows[0].lerp_(rows[1], fraction[:, None])
    before, after, fraction = _taps(frame.shape[1], width, 3)
    lines = lines.index_select(1, before).lerp_(lines.index_select(1, after), fraction).div_(255)
    pixels = lines.view(height, 3, width).transpose(0, 1)
    top, left = (spare // 2 if centered else spare for spare in (size[0] - height, size[1] - width))
    padding = (left, size[1] - width - left, top, size[0] - height - top)
    return functional.pad(pixels, padding, value=border)


@functools.lru_cache(maxsize=32)
def _taps(source: int, target: int, channels: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return each output sample's two neighbours in an interleaved row, and the second's weight."""
    step = torch.tensor(source / target).double()  # rounded to float32 first, as torch does
    places = (step * (torch.arange(target) + 0.5).double() - 0.5).float().clamp(min=0)
    first = places.long()
    offsets = torch.arange(channels)[:, None]
    neighbours = (first, (first + 1).clamp(max=source - 1))
    before, after = ((each * channels + offsets).flatten() for each in neighbours)
    return before, after, (places - first).repeat(channels)
