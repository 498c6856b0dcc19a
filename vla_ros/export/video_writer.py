"""Encode one camera's frames of one episode."""

import os
from fractions import Fraction
from pathlib import Path
from typing import Any

import av

from vla_ros.core.observation import Array
from vla_ros.export.staging import replace_file

# Training reads frames at random, so every second one is a key frame, as in LeRobot's own videos.
ENCODERS = {
    "h264": ("libx264", {"g": "2", "crf": "18", "preset": "veryfast"}),
    "av1": ("libsvtav1", {"g": "2", "crf": "30", "preset": "12"}),
}
"""H.264 is quicker to write and to read. AV1 is for appending to a data set that has it."""


def video_feature(shape: tuple[int, ...], rate: float) -> dict[str, Any]:
    """Describe frames of this [H, W, 3] for info.json. 4:2:0 needs even sides."""
    height, width, channels = shape
    details = {
        "video.height": height,
        "video.width": width,
        "video.codec": "h264",
        "video.pix_fmt": "yuv444p" if height % 2 or width % 2 else "yuv420p",
        "video.fps": rate,
        "video.channels": channels,
        "has_audio": False,
        "is_depth_map": False,
    }
    names = ["height", "width", "channels"]
    return {"dtype": "video", "shape": list(shape), "names": names, "info": details}


class VideoWriter:
    """Writes an MP4 file as `video_feature` describes it. Frame n is at n / `rate` seconds."""

    def __init__(self, path: Path, details: dict[str, Any], rate: float) -> None:
        os.environ.setdefault("SVT_LOG", "1")  # or that encoder prints a page for each file
        encoder, options = ENCODERS[details["video.codec"]]
        self._container = av.open(str(replace_file(path)), "w", format="mp4")
        exact_rate = Fraction(rate).limit_denominator(10_000)
        add_stream: Any = self._container.add_stream  # its type depends on the encoder's name
        self._stream = add_stream(encoder, exact_rate, options=dict(options))
        self._stream.height, self._stream.width = details["video.height"], details["video.width"]
        self._stream.pix_fmt = details["video.pix_fmt"]

    def add(self, frame: Array) -> None:
        """Append an RGB uint8 [H, W, 3]."""
        self._container.mux(self._stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))

    def close(self) -> None:
        with self._container:
            self._container.mux(self._stream.encode())
