"""Quantized matrices on disk, so that a model is quantized only once.

A model has a folder, and each matrix a file that appears whole or not at all. A file that fails its
checksum is made again, so the cache can be damaged, shared or deleted at any time.
"""

import contextlib
import functools
import os
import platform
import shutil
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import xxhash
from torch import Tensor

from vla_ros.core.units import GIB
from vla_ros.core.user_files import cache_folder

Matrix = tuple[Tensor, Tensor, Tensor]
"""Holds int8 weights [inputs, outputs], then float32 scales of the outputs and of the inputs."""

_LEAST_VALUES = 2**18  # a smaller matrix is quantized about as quickly as it is read
_DISK_RESERVE = 2 * GIB  # this stays free, since the robot's recordings may share the disk
_CHECKSUM_BYTES = 16


class Int8Cache:
    """Keeps the matrices of the model that `key` identifies. All models share `limit` bytes."""

    def __init__(self, key: str, limit: int, warn: Callable[[str], None]) -> None:
        machine = (platform.machine(), torch.backends.cpu.get_cpu_capability(), torch.__version__)
        self._folder = cache_folder("int8") / _digest(repr((key, machine, _code())).encode())
        self._limit, self._warn = limit, warn
        self._lock = threading.Lock()
        self._sizes: dict[Path, int] | None = None
        self._has_failed = False
        with contextlib.suppress(OSError):
            os.utime(self._folder)  # the least recently used folder is deleted first

    def get(self, name: str, shape: tuple[int, int], make: Callable[[], Matrix]) -> Matrix:
        """Read the matrix of [outputs, inputs] with this name, or make it and keep it."""
        if shape[0] * shape[1] < _LEAST_VALUES:
            return make()
        path = self._folder / _digest(name.encode())
        if matrix := _read(path, *shape):
            return matrix
        matrix = make()
        if not self._has_failed:
            try:
                self._write(path, matrix)
            except OSError as error:
                self._give_up(error.strerror or str(error))
        return matrix

    def _write(self, path: Path, matrix: Matrix) -> None:
        integers, *scales = (tensor.numpy() for tensor in matrix)
        self._make_room(_CHECKSUM_BYTES + sum(tensor.nbytes for tensor in matrix))
        checksum = xxhash.xxh3_128()
        descriptor, temporary = tempfile.mkstemp(dir=self._folder, suffix=".part")
        try:
            with os.fdopen(descriptor, "wb") as file:
                for array in (*scales, integers):
                    checksum.update(array.data)
                    file.write(array.data)
                file.write(checksum.digest())
            Path(temporary).replace(path)
        finally:
            Path(temporary).unlink(missing_ok=True)

    def _make_room(self, size: int) -> None:
        with self._lock:
            if self._sizes is None:
                self._folder.mkdir(parents=True, exist_ok=True)
                folders = filter(Path.is_dir, self._folder.parent.iterdir())
                self._sizes = {each: _size(each) for each in sorted(folders, key=os.path.getmtime)}
            if self._sizes[self._folder] + size > self._limit:
                raise OSError("the model is larger than `int8_cache_size`")
            self._sizes[self._folder] += size
            for other in [each for each in self._sizes if each != self._folder]:
                if sum(self._sizes.values()) > self._limit:
                    shutil.rmtree(other, ignore_errors=True)
                    del self._sizes[other]
            if shutil.disk_usage(self._folder).free - size < _DISK_RESERVE:
                raise OSError("the disk is nearly full")

    def _give_up(self, reason: str) -> None:
        with self._lock:
            if not self._has_failed:
                self._has_failed = True
                self._warn(
                    f"Cannot keep the int8 weights in {self._folder.parent} ({reason}), so the "
                    "next load quantizes them again. Make room, set XDG_CACHE_HOME to another "
                    "folder, or set `int8_cache_size: 0`."
                )


def _read(path: Path, outputs: int, inputs: int) -> Matrix | None:
    scale_bytes = 4 * (outputs + inputs)
    content = np.empty(scale_bytes + inputs * outputs + _CHECKSUM_BYTES, np.uint8)
    try:
        with path.open("rb") as file:
            length = file.readinto(content.data)
    except OSError:
        return None
    body, checksum = content[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:].tobytes()
    if length != len(content) or xxhash.xxh3_128(body.data).digest() != checksum:
        return None
    scales = torch.tensor(body[:scale_bytes].view(np.float32))
    integers = torch.from_numpy(body[scale_bytes:].view(np.int8)).view(inputs, outputs)
    return integers, scales[:outputs], scales[outputs:]


def _size(folder: Path) -> int:
    total = 0
    for file in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):  # another worker has renamed it
            total += file.stat().st_size
    return total


@functools.cache
def _code() -> str:
    """Hash the source files that decide which weights a matrix is made of, and how."""
    root = Path(__file__).parents[1]
    packages = ("backends", "checkpoints", "families", "models")
    files = sorted(file for package in packages for file in (root / package).rglob("*.py"))
    return _digest(b"".join(file.read_bytes() for file in files))


def _digest(content: bytes) -> str:
    return xxhash.xxh3_128(content).hexdigest()
