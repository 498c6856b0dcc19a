"""The cache of checkpoints that had to be converted to safetensors.

A conversion is a folder that is named for its source's content, and appears whole or not at all.
The cache can be deleted at any time. Nothing is ever written beside the source.
"""

import fcntl
import logging
import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from vla_ros.checkpoints.file_hashes import hash_bytes
from vla_ros.checkpoints.identity import hash_files
from vla_ros.checkpoints.tensor_files import TensorFiles
from vla_ros.core.errors import CheckpointError
from vla_ros.core.units import GIB
from vla_ros.core.user_files import cache_folder

_MOST_KEPT = 4
_DISK_RESERVE = 2 * GIB  # this stays free, since the robot's recordings may share the disk
_UNFINISHED = "unfinished"

logger = logging.getLogger(__name__)


def converted(
    kind: str, sources: Sequence[Path], names: Sequence[str], convert: Callable[[Path], None]
) -> list[TensorFiles]:
    """Index the safetensors files `names`, which `convert` writes into a folder if need be."""
    stamps = _stamps(sources)
    key = hash_bytes(repr(hash_files(sources)).encode())[:32]
    folder = cache_folder("converted") / f"{kind}-{key}"
    with suppress(CheckpointError):  # absent or damaged
        return _index(folder, names)
    unfinished = folder.with_name(_UNFINISHED)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with (folder.parent / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with suppress(CheckpointError):  # another process has converted it meanwhile
                return _index(folder, names)
            logger.info(f"Converting {sources[0].parent} to {folder}. This is needed only once.")
            for stale in (folder, unfinished):
                shutil.rmtree(stale, ignore_errors=True)
            unfinished.mkdir()
            try:
                convert(unfinished)
                if _stamps(sources) != stamps:
                    raise CheckpointError(
                        f"The weights in {sources[0].parent} changed while they were being "
                        "converted. Try again when they are complete."
                    )
                _publish(unfinished, folder, max(time for _, time in stamps))
            finally:
                shutil.rmtree(unfinished, ignore_errors=True)
            return _index(folder, names)
    except OSError as error:
        raise _cannot_write(folder, error.strerror or str(error)) from None


def check_room(unfinished: Path, size: int) -> None:
    """Make room for `size` bytes in the folder that `convert` was given, or raise CheckpointError.

    The conversions that were used longest ago go first. A running policy keeps its open files.
    """
    others = [each for each in unfinished.parent.iterdir() if each.is_dir() and each != unfinished]
    others.sort(key=os.path.getmtime)
    sizes = [sum(path.stat().st_size for path in each.iterdir()) for each in others]
    lacking = size + _DISK_RESERVE - shutil.disk_usage(unfinished).free
    if lacking > sum(sizes):
        raise _cannot_write(unfinished, f"{(size + _DISK_RESERVE) / GIB:.1f} GiB must be free")
    while lacking > 0 or len(others) >= _MOST_KEPT:
        shutil.rmtree(others.pop(0), ignore_errors=True)
        lacking -= sizes.pop(0)


def _index(folder: Path, names: Sequence[str]) -> list[TensorFiles]:
    files = [TensorFiles.in_file(folder / name) for name in names]
    with suppress(OSError):  # a read-only cache works too
        os.utime(folder)
    return files


def _publish(unfinished: Path, folder: Path, modified_ns: int) -> None:
    for path in unfinished.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())
        # With the source's time, a file that is converted again does not look like new weights.
        os.utime(path, ns=(modified_ns, modified_ns))
    unfinished.rename(folder)


def _stamps(paths: Sequence[Path]) -> list[tuple[int, int]]:
    return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, paths)]


def _cannot_write(folder: Path, reason: str) -> CheckpointError:
    return CheckpointError(
        f"Cannot keep the converted checkpoint in {folder.parent} ({reason}). Make room, or set "
        "XDG_CACHE_HOME to another folder."
    )
