"""Expand the paths that users type, and read small files with a size limit."""

import errno
import os
import stat
from pathlib import Path

from vla_ros.core.errors import SettingsError

_PACKAGE = "package://vla_ros/"


def user_path(text: str | os.PathLike[str]) -> Path:
    """Expand `~`, and `package://vla_ros/`, which names the files that are installed with us."""
    if (text := os.fspath(text)).startswith(_PACKAGE):
        return installed_file(text.removeprefix(_PACKAGE))
    # Path.expanduser would raise for ~models, which is then simply a path that does not exist.
    return Path(os.path.expanduser(text))  # noqa: PTH111


def installed_file(name: str) -> Path:
    """Find one of our files, such as `sim/policies/aloha`, `config/aloha.yaml` or `docs/api.md`.

    What is not in the Python package lies beside it in a checkout, and in share/ once installed.
    """
    package = Path(__file__).parents[1]
    if exists(package.parent / "package.xml"):
        roots = [package, package.parent]
    else:
        roots = [package, *(prefix / "share" / "vla_ros" for prefix in package.parents)]
    return next((root for root in roots if exists(root / name.partition("/")[0])), package) / name


def exists(path: Path) -> bool:
    """Whether the path exists. A forbidden folder or an invalid name gives false, not an error."""
    return os.path.exists(path)  # noqa: PTH110


def cache_folder(name: str) -> Path:
    """Return a folder for results that can be made again. It may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or user_path("~/.cache"), "vla_ros", name)


def refuse_exposed(path: Path, secret: str) -> None:
    """Raise SettingsError if every user of this machine can reach and read a file with a secret."""
    if not path.is_file() or not path.stat().st_mode & stat.S_IROTH:
        return
    if all(folder.stat().st_mode & stat.S_IXOTH for folder in path.resolve().parents):
        raise SettingsError(
            f"Every user of this machine can read {secret} in {path}. Run `chmod 600` on that "
            "file, and replace the key if others may have seen it."
        )


def read_small_file(path: Path, most_bytes: int) -> bytes:
    """Return the file's bytes. Raise OSError if it is unreadable or exceeds `most_bytes`."""
    with path.open("rb") as file:
        content = file.read(most_bytes + 1)
    if len(content) > most_bytes:
        raise OSError(errno.EFBIG, f"it is over the limit of {most_bytes >> 20} MiB")
    return content
