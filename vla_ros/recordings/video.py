"""Frames of an MP4 file by time. PyAV decodes them, since OpenCV 4 reads no frame of AV1."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av

from vla_ros.core.errors import BagError
from vla_ros.core.observation import Array


class Video:
    """One open file. A frame is accepted within `tolerance` seconds of the time asked for."""

    def __init__(self, path: Path, tolerance: float) -> None:
        self.path, self._tolerance = path, tolerance
        try:
            self._container = av.open(str(path.absolute()), format="mp4", metadata_errors="ignore")
            self._stream = self._container.streams.video[0]
        except (av.FFmpegError, IndexError):
            raise BagError(f"{path} is cut off, or is not an MP4 video.") from None
        self._frames: Iterator[Any] = iter(())
        self._frame: Any = None
        self._key_time, self._key_interval = math.inf, 0.0

    @property
    def duration(self) -> float:
        """The length in seconds, which is infinite if the file does not say."""
        stream = self._stream
        return float(stream.duration * (stream.time_base or 1)) if stream.duration else math.inf

    def frame_at(self, seconds: float) -> Array:
        """Return RGB uint8 [H, W, 3]. Raises BagError where the file has no such frame."""
        try:
            self._advance(seconds)
        except (av.FFmpegError, StopIteration, OverflowError, ValueError):
            self._frame = None
        if self._frame is None or abs(self._frame.time - seconds) > self._tolerance:
            raise BagError(f"{self.path} is cut off or damaged at {seconds:.2f} s.")
        return self._frame.to_ndarray(format="rgb24")

    def close(self) -> None:
        self._container.close()

    def _advance(self, seconds: float) -> None:
        ahead = -math.inf if self._frame is None else seconds - self._frame.time
        # A seek lands on a key frame, so it only pays where it skips one.
        if not -self._tolerance <= ahead <= self._key_interval + 4 * self._tolerance:
            stream = self._stream
            self._container.seek(round(seconds / (stream.time_base or 1)), stream=stream)
            self._frames, self._frame = self._container.decode(stream), None
            self._key_time = math.inf
        while self._frame is None or self._frame.time < seconds - self._tolerance:
            self._frame = next(self._frames)
            self._key_interval = max(self._key_interval, self._frame.time - self._key_time)
            if self._frame.key_frame:
                self._key_time = self._frame.time
