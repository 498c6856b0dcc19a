"""A frame as the model gets it, for people to look at. The policies do this with torch."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from vla_ros.checkpoints.info import PolicyInfo
from vla_ros.core.observation import Array, Observation


@dataclass(frozen=True)
class ModelView:
    size: tuple[int, int]
    """Height and width."""
    stretched: bool = False
    cropped: bool = False

    @classmethod
    def of(cls, info: PolicyInfo) -> "ModelView":
        (height, width), fit = info.image_size, info.image_fit
        return cls((height, width), stretched=fit != "letterbox", cropped=fit == "stretch_and_crop")

    def frames(self, observation: Observation) -> dict[str, list[Array]]:
        return {name: list(map(self._fit, frames)) for name, frames in observation.images.items()}

    def _fit(self, frame: Array) -> Array:
        height, width = frame.shape[:2]
        if self.cropped:
            top, left = (int(side * (1 - math.sqrt(0.9)) / 2) for side in (height, width))
            frame = frame[top : height - top, left : width - left]
        if self.stretched:
            return cv2.resize(frame, self.size[::-1], interpolation=cv2.INTER_AREA)
        scale = min(self.size[0] / height, self.size[1] / width)
        height, width = max(1, round(height * scale)), max(1, round(width * scale))
        top, left = (self.size[0] - height) // 2, (self.size[1] - width) // 2
        boxed = np.zeros((*self.size, 3), np.uint8)
        boxed[top : top + height, left : left + width] = cv2.resize(frame, (width, height))
        return boxed


def encode(rgb: Array, suffix: str) -> bytes:
    return cv2.imencode(suffix, cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1].tobytes()
