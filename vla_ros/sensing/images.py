"""To be removed once its callers import robot.codecs.image."""

from collections.abc import Callable
from typing import Any

from vla_ros.core.observation import Array
from vla_ros.robot.codecs.image import decode_image, encode_image

__all__ = ["Decoder", "decode_image", "encode_image"]

Decoder = Callable[[Any], Array]
