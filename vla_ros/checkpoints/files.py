"""Reading small files, with errors that say what is wrong with them."""

import json
from pathlib import Path
from typing import Any

from vla_ros.core.errors import CheckpointError

_MAX_JSON_BYTES = 64 * 2**20


def check_downloaded(path: Path) -> None:
    """Refuse a file that is absent, or that is Git LFS's placeholder for the real one."""
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except FileNotFoundError:
        raise CheckpointError(f"{path} is missing. Copy or download the whole folder.") from None
    except OSError as error:
        raise CheckpointError(f"Cannot read {path}: {error.strerror}.") from None
    if start.startswith(b"version https://git-lfs"):
        raise CheckpointError(
            f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its folder."
        )


def read_json(path: Path) -> dict[str, Any]:
    check_downloaded(path)
    if path.stat().st_size > _MAX_JSON_BYTES:
        raise CheckpointError(f"{path} is over 64 MiB, so it is not the JSON file expected here.")
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise CheckpointError(f"{path} is not valid JSON ({error}). Restore or mend it.") from None
    if not isinstance(content, dict):
        raise CheckpointError(f"{path} must hold a JSON object, not a {type(content).__name__}.")
    return content


def positive_int(config: dict[str, Any], key: str, default: int) -> int:
    value = config.get(key, default)
    if not isinstance(value, int) or value < 1:
        raise CheckpointError(f"`{key}` in the checkpoint must be above zero, not {value!r}.")
    return value
