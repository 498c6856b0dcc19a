"""What processes hold, and what they leave behind."""

import contextlib
from pathlib import Path
from typing import NamedTuple

import psutil

from support.waiting import is_running


class Usage(NamedTuple):
    mebibytes: float
    descriptors: int
    threads: int

    @classmethod
    def of(cls, process: psutil.Process) -> "Usage":
        """Without shared memory, whose pages count only as they are first touched."""
        memory = process.memory_info()
        private = (memory.rss - memory.shared) / 2**20
        return cls(private, process.num_fds(), process.num_threads())


class Traces:
    """Every process that this one has led to, and the shared memory that those have mapped."""

    def __init__(self) -> None:
        self._processes: set[psutil.Process] = set()
        self._shared: set[Path] = set()

    def note(self) -> None:
        for process in psutil.Process().children(recursive=True):
            self._processes.add(process)
            self._shared |= _shared_memory(process.pid)

    def processes_left(self) -> int:
        return sum(map(is_running, self._processes))

    def shared_memory_left(self) -> list[Path]:
        """Another program's, which it still uses, is no leak. Nor are Fast DDS's ports, which
        have fixed names and are used again.
        """
        in_use = set().union(*map(_shared_memory, psutil.pids()))
        return [
            path for path in self._shared - in_use if path.exists() and "_port" not in path.name
        ]


def _shared_memory(pid: int) -> set[Path]:
    with contextlib.suppress(OSError):
        words = Path(f"/proc/{pid}/maps").read_text().split()
        return {Path(word) for word in words if word.startswith("/dev/shm/")}
    return set()
