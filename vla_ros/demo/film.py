"""Record the demo's GIF: both cameras, with the task as a caption."""

from collections.abc import Mapping
from pathlib import Path
from typing import cast

import cv2
import numpy as np
from PIL import Image

from vla_ros.core.observation import Array

_MAX_SECONDS = 12.0
_FRAME_MS = 70
_CAPTION_HEIGHT = 30
# By number, since the Pillow of Humble has no names for them.
_MAX_COVERAGE, _NO_DITHER = 1, cast("Image.Dither", 0)


class Film:
    """Collects the first seconds of the demo at a fixed frame rate."""

    def __init__(self) -> None:
        self._frames: list[Array] = []
        self._began = 0.0

    def add(self, views: Mapping[str, Array], caption: str, seconds: float) -> None:
        if not self._frames:
            self._began = seconds
        elapsed = seconds - self._began
        if elapsed > _MAX_SECONDS or elapsed * 1e3 < len(self._frames) * _FRAME_MS:
            return
        margins = ((_CAPTION_HEIGHT, 2), (2, 2), (0, 0))
        frame = np.hstack([np.pad(view, margins, constant_values=40) for view in views.values()])
        font, white = cv2.FONT_HERSHEY_SIMPLEX, (255, 255, 255)
        cv2.putText(frame, caption, (8, 21), font, 0.6, white, 1, cv2.LINE_AA)
        self._frames.append(frame)

    def save(self, path: Path) -> None:
        first, *rest = map(Image.fromarray, self._frames)
        # One palette, or the table would flicker and no frame could reuse the last.
        palette = first.quantize(48, _MAX_COVERAGE)
        first, *rest = (f.quantize(palette=palette, dither=_NO_DITHER) for f in (first, *rest))
        first.save(path, save_all=True, append_images=rest, duration=_FRAME_MS, loop=0)
