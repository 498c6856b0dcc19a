"""Change a folder so that, whatever happens, it is either as it was or complete."""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from vla_ros.core.errors import SettingsError
from vla_ros.core.signals import handling_stop_signals


@contextmanager
def staged(folder: Path, check: Callable[[], None]) -> Iterator[Path]:
    """Yield a hidden copy of `folder`, which takes its place unless an exception is raised.

    The copy's files are hard links, so change one only through `replace_file`. `check` is called
    before the copy is made, once no other export can change the folder.
    """
    stage = folder.with_name(f".{folder.name}.partial")
    new, old = stage / "new", stage / "old"
    try:
        with _locked(stage, folder):
            try:
                _clear(stage, folder)  # after a kill
                check()
                if folder.exists():
                    shutil.copytree(folder, new, copy_function=_link)
                new.mkdir(exist_ok=True)
                yield new
                _flush(new)
                with handling_stop_signals(lambda *_: None):
                    if folder.exists():
                        folder.rename(old)
                    new.rename(folder)
            finally:
                _clear(stage, folder)
                stage.rmdir()
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise SettingsError(
            f"Cannot write {folder}: {cause}. Nothing was changed. Make room, or choose another "
            "--out."
        ) from None


def replace_file(path: Path) -> Path:
    """Make room for a new file, and leave the content that another link may share."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    return path


@contextmanager
def _locked(stage: Path, folder: Path) -> Iterator[None]:
    stage.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(stage, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SettingsError(f"Another export is writing {folder}. Wait for it.") from None
        yield
    finally:
        os.close(descriptor)


def _clear(stage: Path, folder: Path) -> None:
    """Between the two renames, the old folder is the only whole one, so it is put back."""
    if (stage / "old").exists() and (stage / "new").exists():
        (stage / "old").rename(folder)
    for leftover in stage.iterdir():
        shutil.rmtree(leftover)


def _link(source: str, target: str) -> None:
    try:
        os.link(Path(source).resolve(), target)
    except OSError:  # exFAT has no hard links
        shutil.copy2(source, target)


def _flush(folder: Path) -> None:
    """Put the files on the disk, or a power cut could leave a whole folder of empty ones."""
    for path in folder.rglob("*"):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
