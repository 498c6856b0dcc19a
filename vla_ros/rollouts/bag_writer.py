"""Write a bag in a thread, so that compression and a slow disk do not hold up the topics."""

import os
import queue
import threading
from pathlib import Path

from vla_ros.recordings.mcap_writer import McapWriter

_MAX_WAITING_BYTES = 2**29  # six seconds of three 640x480 cameras at 30 Hz
_SMALL = 2**14  # states and commands are this small, and take the place of no frame


class BagWriter:
    """Creates an MCAP file, which is whole and on the disk after `finish`."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("xb")
        self._queue = queue.SimpleQueue[tuple[str, str, bytes, int] | None]()
        self._added_bytes = self._written_bytes = 0  # each is changed by one thread only
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._write, name="vla-ros-bag")
        self._thread.start()

    @property
    def is_writing(self) -> bool:
        return self._thread.is_alive()

    def add(self, topic: str, message_type: str, cdr: bytes, stamp: int) -> bool:
        """Return false for a frame that the disk is too slow for. Raise if writing has failed."""
        if self._error:
            raise self._error
        if len(cdr) > _SMALL and self._added_bytes - self._written_bytes > _MAX_WAITING_BYTES:
            return False
        self._added_bytes += len(cdr)
        self._queue.put((topic, message_type, cdr, stamp))
        return True

    def end(self) -> None:
        """Begin to write the rest, without waiting for it."""
        self._queue.put(None)

    def finish(self) -> None:
        self.end()
        self._thread.join()
        if self._error:
            raise self._error

    def _write(self) -> None:
        try:
            with self._file as file:
                writer = McapWriter(file, quick=True)
                while message := self._queue.get():
                    writer.add(*message)
                    self._written_bytes += len(message[2])
                writer.finish()
                file.flush()
                os.fsync(file.fileno())
        except Exception as error:  # raised in the caller's thread
            self._error = error
