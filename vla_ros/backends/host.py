"""The cores, memory and disk that this process may really use, containers included."""

import ctypes
import os
import platform
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MOST_GAP_BYTES = 128 << 20


def usable_cores() -> int:
    """Count the usable physical cores. A second thread on a core only slows matrix products."""
    cores = psutil.cpu_count(logical=False) or 1
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    quota = _read_words("cpu.max")
    if quota and quota[0].isdigit():
        cores = min(cores, max(1, int(quota[0]) // int(quota[1])))
    return cores


def free_memory() -> int:
    """Return the available host memory (bytes), within the cgroup's limit."""
    free = psutil.virtual_memory().available
    limit, usage = _read_words("memory.max"), _read_words("memory.stat")
    if limit and limit[0].isdigit() and "anon" in usage:
        free = min(free, int(limit[0]) - int(usage[usage.index("anon") + 1]))
    return free


def keep_freed_memory() -> None:
    """Have malloc reuse freed blocks. The kernel would clear each activation's pages anew."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # glibc accepts no more
        mallopt(_M_TRIM_THRESHOLD, 512 << 20)
        mallopt(_M_ARENA_MAX, 1)  # a thread's own arena shrinks whatever the threshold


def return_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


class HeapGaps:
    """Returns freed memory now and then, for work that frees blocks which malloc cannot reuse.

    Doing so each time would also return the blocks that it does reuse.
    """

    def __init__(self) -> None:
        self._bytes = 0

    def add(self, size: int) -> None:
        self._bytes += size
        if self._bytes >= _MOST_GAP_BYTES:
            self._bytes = 0
            return_freed_memory()


def _read_words(name: str) -> list[str]:
    try:
        return (_CGROUP / name).read_text().split()
    except OSError:
        return []
