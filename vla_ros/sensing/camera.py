"""One camera's recent frames, kept undecoded."""

from typing import Any

from vla_ros.core.errors import ObservationError
from vla_ros.core.finding import Finding
from vla_ros.core.observation import Array
from vla_ros.core.units import to_ns, to_seconds
from vla_ros.robot.cameras import correct_frame
from vla_ros.robot.codecs.codec import header_stamp
from vla_ros.robot.codecs.image import check_image, decode_image
from vla_ros.robot.robot import Robot
from vla_ros.sensing.timeline import Timeline
from vla_ros.sensing.topic_monitor import TopicMonitor

_MAX_FRAMES = 512


class Camera:
    """Buffers one image topic for `history_ns` plus twice `max_age`, within its memory."""

    def __init__(self, robot: Robot, name: str, topic: str, history_ns: int) -> None:
        self.topic, self._max_age = topic, to_ns(robot.timing.max_age)
        self.monitor = TopicMonitor(topic, robot.timing.max_age, by_header=robot.timing.by_header)
        self._corrections, self._history_ns = robot.cameras[name], history_ns
        self._capacity = robot.timing.max_buffer_mib * 2**20 // len(robot.cameras)
        self.frames = Timeline[Any](
            history_ns + 2 * self._max_age,
            self._capacity,
            lambda message: max(len(message.data), self._capacity // _MAX_FRAMES),
        )
        self._last_header = 0
        self.undecodable: Finding | None = None
        """The last failure to decode a frame. It lasts until one is decoded again."""

    def stamp_restarted(self, message: Any) -> bool:
        """Whether the message's own stamp starts over, as in a looping bag."""
        return 0 < header_stamp(message) < self._last_header - self._max_age

    def feed(self, message: Any, now: int) -> Finding | None:
        self.monitor.note_arrival(now)
        stamp = self.monitor.stamp(message, now)
        if isinstance(stamp, Finding):
            return self.monitor.reject(stamp, now)
        try:
            check_image(message)
        except ObservationError as error:
            return self.monitor.reject(Finding(self.topic, "bad_image", str(error)), now)
        self.monitor.accept()
        self._last_header = header_stamp(message)
        if self.frames and stamp - self.frames.stamps[-1] > self._max_age:
            self.frames.clear()  # what came before a dropout is no history of what comes after
        self.frames.add(stamp, message)
        return None

    def problem(self, now: int) -> Finding | None:
        """Return why this camera has no usable frame, if it has none."""
        if fault := self.monitor.fault(now):
            return fault
        if not self.frames:
            detail = "0 frames received. Start the camera, or correct its `camera.NAME.topic`."
            return Finding(self.topic, "silent", detail)
        if (age := now - self.frames.stamps[-1]) > self._max_age:
            detail = (
                f"the newest frame is {to_seconds(age):.2f} s old (`max_age` is "
                f"{to_seconds(self._max_age):g}). Check the camera, or raise `max_age`."
            )
            return Finding(self.topic, "stale", detail)
        return None

    def overflow(self, stamp: int) -> Finding | None:
        """Report if the memory limit has dropped frames that an observation at `stamp` needs."""
        frames = self.frames
        if not frames.is_full or not frames:
            return None
        period = frames.stamps[1] - frames.stamps[0] if len(frames) > 1 else 0
        if frames.stamps[0] - period // 2 <= stamp - self._history_ns:
            return None
        detail = (
            f"its buffer of {self._capacity >> 20} MiB holds only {len(frames)} frames, too few "
            "for the history and the other topics' delay. Lower the camera's resolution or rate, "
            "or raise `max_buffer_mib`."
        )
        return Finding(self.topic, "buffer_full", detail)

    def decode(self, index: int, now: int) -> Array | None:
        """Return a corrected frame as RGB uint8 [H, W, 3], or drop it if it is unusable."""
        try:
            pixels = decode_image(self.frames.values[index])
            pixels = correct_frame(pixels, self._corrections)
        except ObservationError as error:
            self.frames.remove(index, index + 1)
            self.undecodable = Finding(self.topic, "bad_image", str(error))
            self.monitor.reject(self.undecodable, now)
            return None
        self.undecodable = None
        return pixels

    def reset(self) -> None:
        self.monitor.reset()
        self.frames.clear()
        self._last_header = 0
