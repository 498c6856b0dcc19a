"""Messages between a process and its child, over an inherited socket.

A message is JSON in which NumPy arrays may stand anywhere. Their bytes follow it unconverted.
Large arrays may go through a shared file instead, which spares the socket many small transfers.
There is no pickle, so the two ends may differ in their Python and NumPy.
"""

import contextlib
import io
import json
import mmap
import os
import socket
import struct
import tempfile
import threading
import time
from typing import Any

import numpy as np

from vla_ros.core.observation import Array

_LENGTHS = struct.Struct("<IQ")  # of the JSON, and of the arrays' bytes that follow it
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
        self._mapping = memoryview(b"")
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
        lengths = _LENGTHS.pack(len(header), sum(array.nbytes for array in arrays))
        # In one piece, since after each system call a thread must wait for the GIL again.
        whole = b"".join([lengths, header, *map(_bytes_of, arrays)])
        with self._in_use:
            self._wait_until(deadline)
            self._socket.sendall(whole)

    def receive(self, deadline: float | None = None) -> dict[str, Any]:
        header_bytes, array_bytes = _LENGTHS.unpack(self._read(_LENGTHS.size, deadline))
        body = io.BytesIO(self._read(header_bytes + array_bytes, deadline))

        def restore(fields: dict[str, Any]) -> Any:
            if _ARRAY not in fields:
                return fields
            dtype, shape = fields[_ARRAY]
            array = np.empty(shape, dtype)
            if "offset" in fields:
                self._read_shared(array, fields["offset"])
            else:
                body.readinto(_bytes_of(array))
            return array

        return json.loads(body.read(header_bytes), object_hook=restore)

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
            self._mapping = memoryview(b"")

    def _share(self, array: Array, offset: int) -> bool:
        """Write the array to the shared file, and return whether all of it is there."""
        with self._in_use, contextlib.suppress(OSError):
            if self._shared.closed:
                return False
            if place := self._mapped(offset, array.nbytes):
                place[:] = _bytes_of(array)
                return True
            # Only a write may lengthen the file: where there is no room, a mapping would crash.
            return os.pwrite(self._shared.fileno(), _bytes_of(array), offset) == array.nbytes
        return False

    def _read_shared(self, array: Array, offset: int) -> None:
        with self._in_use:
            if self._shared.closed:
                raise EOFError
            if place := self._mapped(offset, array.nbytes):
                _bytes_of(array)[:] = place
            elif os.preadv(self._shared.fileno(), [_bytes_of(array)], offset) != array.nbytes:
                raise EOFError

    def _mapped(self, offset: int, size: int) -> memoryview | None:
        """Return a part of the shared file, if it is that long. This is faster than a read."""
        end = offset + size
        if len(self._mapping) < end <= os.fstat(self._shared.fileno()).st_size:
            with contextlib.suppress(OSError):  # as under a limit on the address space
                self._mapping = memoryview(mmap.mmap(self._shared.fileno(), 0))
        return self._mapping[offset:end] if end <= len(self._mapping) else None

    def _read(self, size: int, deadline: float | None) -> bytearray:
        rest = memoryview(whole := bytearray(size))
        while len(rest):
            with self._in_use:
                self._wait_until(deadline)
                count = self._socket.recv_into(rest)
            if not count:
                raise EOFError
            rest = rest[count:]
        return whole

    def _wait_until(self, deadline: float | None) -> None:
        # Never zero, which means non-blocking; what has already arrived is still taken.
        self._socket.settimeout(
            None if deadline is None else max(1e-3, deadline - time.monotonic())
        )


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
