"""Messages between a process and its child, over an inherited socket.

A message is JSON in which NumPy arrays may stand anywhere. Their bytes follow it unconverted.
Large arrays may go through a shared file instead, which spares the socket many small transfers.
There is no pickle, so the two ends may differ in their Python and NumPy.
"""

import contextlib
import json
import os
import socket
import struct
import tempfile
import threading
import time
from typing import Any

import numpy as np

from vla_ros.core.observation import Array

_LENGTH = struct.Struct("<I")
_ARRAY = "__array__"
_LARGE_BYTES = 2**16


def open_shared_file() -> int:
    """Return the descriptor of a new file without a name, in memory if this Python can."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("vla-ros")
    with tempfile.TemporaryFile(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as file:
        return os.dup(file.fileno())


class Channel:
    """One end of the socket. Deadlines are times on the steady clock.

    It raises EOFError or OSError when the other end is gone, and TimeoutError at a deadline.

    `shared` is the descriptor of a file that both ends have. It holds one message's arrays, so
    the ends must take turns.
    """

    def __init__(self, connection: socket.socket, shared: int) -> None:
        self._socket = connection
        self._shared = os.fdopen(shared, "r+b", buffering=0)
        self._in_use = threading.Lock()

    def send(self, message: dict[str, Any], deadline: float | None = None) -> None:
        arrays: list[Array] = []
        end = 0

        def describe(array: Array) -> dict[str, Any]:
            nonlocal end
            fields: dict[str, Any] = {_ARRAY: [array.dtype.str, array.shape]}
            array = np.ascontiguousarray(array)
            if array.nbytes >= _LARGE_BYTES and self._share(array, end):
                fields["offset"], end = end, end + array.nbytes
            else:
                arrays.append(array)
            return fields

        header = json.dumps(message, default=describe).encode()
        for part in (memoryview(_LENGTH.pack(len(header)) + header), *map(_bytes_of, arrays)):
            with self._in_use:
                self._wait_until(deadline)
                self._socket.sendall(part)

    def receive(self, deadline: float | None = None) -> dict[str, Any]:
        def restore(fields: dict[str, Any]) -> Any:
            if _ARRAY not in fields:
                return fields
            dtype, shape = fields[_ARRAY]
            array = np.empty(shape, dtype)
            if "offset" in fields:
                self._read_shared(array, fields["offset"])
            else:
                self._fill(_bytes_of(array), deadline)
            return array

        prefix = bytearray(_LENGTH.size)
        self._fill(memoryview(prefix), deadline)
        header = bytearray(_LENGTH.unpack(prefix)[0])
        self._fill(memoryview(header), deadline)
        return json.loads(header, object_hook=restore)

    def hang_up(self) -> None:
        """Shut the socket down. Unlike closing, this wakes a thread that is waiting to receive."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        # A thread that woke only after the descriptor had been reused would read another file.
        self.hang_up()
        with self._in_use:
            self._socket.close()
            self._shared.close()

    def _share(self, array: Array, offset: int) -> bool:
        """Write the array to the shared file, and return whether all of it is there."""
        with self._in_use, contextlib.suppress(OSError):
            if not self._shared.closed:
                return os.pwrite(self._shared.fileno(), _bytes_of(array), offset) == array.nbytes
        return False

    def _read_shared(self, array: Array, offset: int) -> None:
        with self._in_use:
            if self._shared.closed:
                raise EOFError
            if os.preadv(self._shared.fileno(), [_bytes_of(array)], offset) != array.nbytes:
                raise EOFError

    def _fill(self, buffer: memoryview, deadline: float | None) -> None:
        while len(buffer):
            with self._in_use:
                self._wait_until(deadline)
                count = self._socket.recv_into(buffer)
            if not count:
                raise EOFError
            buffer = buffer[count:]

    def _wait_until(self, deadline: float | None) -> None:
        # Never zero, which means non-blocking; what has already arrived is still taken.
        self._socket.settimeout(
            None if deadline is None else max(1e-3, deadline - time.monotonic())
        )


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
