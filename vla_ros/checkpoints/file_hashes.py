"""Hash a file's whole content, once: a large file's hash is remembered until the file changes."""

import contextlib
import os
import re
import tempfile
import time
from pathlib import Path

import xxhash

from vla_ros.core.user_files import cache_folder

_LEAST_BYTES = 32 << 20  # a smaller file is hashed in milliseconds
_TIMESTAMP_STEP_NS = 3 * 10**9  # more than the coarsest file system's, which is FAT's 2 s
_BLOCK_BYTES = 4 << 20

_in_memory: dict[str, str] = {}


def hash_bytes(content: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(content)


def hash_file(path: Path) -> str:
    """Return the XXH3-128 of a file's content. Raise OSError if it cannot be read.

    The cache may be missing, damaged, read-only or in use by other processes.
    """
    with path.open("rb", buffering=0) as file:
        began, status = time.time_ns(), os.fstat(file.fileno())
        stamp = _stamp(status)
        if known := _in_memory.get(stamp) or _recall(path, stamp):
            return known
        digest, block = xxhash.xxh3_128(), memoryview(bytearray(_BLOCK_BYTES))
        while count := file.readinto(block):
            digest.update(block[:count])
        is_unchanged = _stamp(os.fstat(file.fileno())) == stamp
    # A file that has just been written may be written again without getting another timestamp.
    age = min(abs(began - each) for each in (status.st_mtime_ns, status.st_ctime_ns))
    if is_unchanged and age > _TIMESTAMP_STEP_NS and status.st_size >= _LEAST_BYTES:
        _in_memory[stamp] = digest.hexdigest()
        _remember(path, stamp, digest.hexdigest())
    return digest.hexdigest()


def _stamp(status: os.stat_result) -> str:
    """The change time shows a write even if `cp -p` or rsync has set the modification time back."""
    times = f"{status.st_mtime_ns} {status.st_ctime_ns}"
    return f"{status.st_dev} {status.st_ino} {status.st_size} {times}"


def _entry(path: Path) -> Path:
    return cache_folder("hashes") / hash_bytes(bytes(path.resolve()))


def _recall(path: Path, stamp: str) -> str:
    with contextlib.suppress(OSError, ValueError):
        if found := re.fullmatch(f"{stamp} ([0-9a-f]{{32}})", _entry(path).read_text()):
            return found[1]
    return ""


def _remember(path: Path, stamp: str, digest: str) -> None:
    entry = _entry(path)
    with contextlib.suppress(OSError):
        entry.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=entry.parent) as folder:
            (unfinished := Path(folder, "entry")).write_text(f"{stamp} {digest}")
            unfinished.replace(entry)
