"""Paths as people type them, and small files that are read whole."""

import errno
import os
from pathlib import Path


def user_path(text: str | os.PathLike[str]) -> Path:
    # Path.expanduser would raise for ~models, which is then simply a path that does not exist.
    return Path(os.path.expanduser(text))  # noqa: PTH111


def exists(path: Path) -> bool:
    """Unlike Path.exists, it never raises: not for a closed folder, nor for an absurd name."""
    return os.path.exists(path)  # noqa: PTH110


def read_small_file(path: Path, most_bytes: int) -> bytes:
    """Raises OSError, also for a larger file, which is never read to its end."""
    with path.open("rb") as file:
        content = file.read(most_bytes + 1)
    if len(content) > most_bytes:
        raise OSError(errno.EFBIG, f"it is over the limit of {most_bytes >> 20} MiB")
    return content
