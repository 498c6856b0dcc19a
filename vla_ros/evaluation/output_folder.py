"""A folder of results. It is locked while in use, and each part appears whole or not at all."""

import fcntl
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vla_ros.core.errors import SettingsError, VlaError

_LOCK_FILE = "lock"
_UNFINISHED = ".unfinished"


@contextmanager
def locked(folder: Path, kind: str, is_of_kind: Callable[[Path], bool]) -> Iterator[None]:
    """Take a folder that is new, or holds an earlier run of this `kind`, such as an evaluation."""
    try:
        has_files = any(each.name != _LOCK_FILE for each in folder.glob("*"))
        if folder.is_file() or (has_files and not is_of_kind(folder)):
            raise SettingsError(f"{folder} exists, and holds no {kind}. Give a new --out.")
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / _LOCK_FILE).open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise SettingsError(
                    f"Another {kind} is writing to {folder}. Wait for it, or give a new --out."
                ) from None
            yield
    except OSError as error:
        raise VlaError(
            f"Cannot write to {folder}: {error.strerror or error}. Free space, or give another "
            "--out."
        ) from None


def unfinished(folder: Path) -> Path:
    """Return where a folder is while it is being filled."""
    return folder.with_suffix(_UNFINISHED)


def begin(folder: Path) -> Path:
    """Make an empty folder to fill, and then to `finish` as `folder`."""
    shutil.rmtree(empty := unfinished(folder), ignore_errors=True)
    empty.mkdir(parents=True)
    return empty


def finish(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)  # an outdated or unreadable result
    unfinished(folder).rename(folder)


def discard_unfinished(folder: Path, *patterns: str) -> None:
    """Remove the subfolders that match a pattern, and were begun but not finished."""
    for pattern in patterns:
        for each in list(folder.glob(pattern + _UNFINISHED)):
            shutil.rmtree(each, ignore_errors=True)


def write_whole(path: Path, text: str) -> None:
    draft = path.with_name(path.name + _UNFINISHED)
    draft.write_text(text, encoding="utf-8", errors="replace")
    draft.replace(path)


def read_stored(path: Path) -> dict[str, Any] | None:
    """Return a JSON object, or None if the file is missing or damaged."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    return content if isinstance(content, dict) else None
