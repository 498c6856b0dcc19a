"""Save frames as an animated GIF."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np
from PIL import Image

from vla_ros.core.observation import Array

# By number, since the Pillow of Humble has no names for them.
_MAX_COVERAGE, _NO_DITHER = 1, cast("Image.Dither", 0)


def save_gif(frames: Sequence[Array], path: Path, seconds: float, colours: int) -> None:
    """The frames are RGB uint8 [H, W, 3], `seconds` apart. They share one palette of `colours`."""
    # One palette, or still parts would flicker and no frame could reuse the last.
    samples = np.vstack(frames[:: 1 + len(frames) // 8])[::2, ::2]
    palette = Image.fromarray(samples).quantize(colours, _MAX_COVERAGE)
    first, *rest = (Image.fromarray(f).quantize(palette=palette, dither=_NO_DITHER) for f in frames)
    first.save(path, save_all=True, append_images=rest, duration=round(1000 * seconds), loop=0)
