"""Record the demo's GIF: both cameras, with the task as a caption."""

from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np

from vla_ros.core.observation import Array
from vla_ros.pages.gif import save_gif

_MAX_SECONDS = 12.0
_FRAME_MS = 70
_CAPTION_HEIGHT = 30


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
        save_gif(self._frames, path, _FRAME_MS / 1e3, colours=48)
