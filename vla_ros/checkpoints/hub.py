"""Download from the Hugging Face hub, and know when the cache holds all that is needed.

Other libraries share the cache and fetch only the files that they use, so a cached snapshot may be
partial. The repository's file list is therefore saved beside it. With that list, later starts need
no network and keep the same commit.
"""

import glob
import json
import logging
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from vla_ros.core.errors import CheckpointError, VlaError, first_line

_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@([\w./-]+))?(?::(\w[\w.-]*(?:/\w[\w.-]*)*)/?)?")
_LISTING_TIMEOUT = 10.0

FileChooser = Callable[[Collection[str]], Iterable[str]]
"""Given the relative paths of all the files in a folder, returns those to download."""


@dataclass(frozen=True)
class HubId:
    """A parsed OWNER/NAME[@REVISION][:SUBFOLDER]."""

    repository: str
    revision: str | None
    subfolder: str

    @classmethod
    def parse(cls, text: str) -> "HubId | None":
        match = _HUB_ID.fullmatch(text)
        return cls(match[1], match[2], match[3] or "") if match else None


def download(source: HubId, setting: str, choose: FileChooser) -> Path:
    """Return the cached folder with the chosen files in it. Errors name the parameter `setting`."""
    # Imported here: it is slow, and not every worker's interpreter need have it.
    from huggingface_hub import errors

    name = source.repository + (f"@{source.revision}" if source.revision else "")
    try:
        folder = _complete_snapshot(source, choose) / source.subfolder
    except VlaError:
        raise
    except errors.GatedRepoError:
        raise CheckpointError(
            f"The {setting} {name} is gated. Accept its terms at https://huggingface.co/"
            f"{source.repository} and run `hf auth login`, or set `{setting}` to a local copy."
        ) from None
    except Exception as error:  # the client raises its own, its HTTP library's and the system's
        raise CheckpointError(
            f"The {setting} '{name}' is not a folder here, is not cached and could not be "
            f"downloaded ({first_line(error)}). Check the name, the network and `hf auth login`, "
            f"or set `{setting}` to a local folder."
        ) from None
    if not folder.is_dir():
        where = f" in {source.subfolder}" if source.subfolder else ""
        raise CheckpointError(f"{name} has no {setting} files{where}. Correct `{setting}`.")
    return folder


def file_names(folder: Path) -> list[str]:
    """List a folder. For one from the hub, include the files that were not downloaded."""
    names = {path.name for path in folder.iterdir()}
    if snapshot := _snapshot_of(folder):
        listed = _below(_saved_listing(snapshot) or (), folder.relative_to(snapshot).as_posix())
        names |= {name.partition("/")[0] for name in listed}
    return sorted(names)


def may_be_partial(folder: Path) -> bool:
    """Whether the folder is in the hub's cache, and was never compared with its repository."""
    snapshot = _snapshot_of(folder)
    return snapshot is not None and _saved_listing(snapshot) is None


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """The library warns that no file matched, also when we have asked for none."""
    return "allow_patterns=[]" not in record.getMessage()


def _complete_snapshot(source: HubId, choose: FileChooser) -> Path:
    from huggingface_hub import HfApi, snapshot_download

    logging.getLogger(snapshot_download.__module__).addFilter(_is_worth_logging)

    def fetch(revision: str | None, names: list[str], offline: bool = False) -> Path:
        patterns = list(map(glob.escape, names))
        return Path(
            snapshot_download(
                source.repository,
                revision=revision,
                allow_patterns=patterns,
                local_files_only=offline,
            )
        )

    # With no files to fetch, these calls only resolve the revision to a commit.
    try:
        snapshot, cached = fetch(source.revision, [], offline=True), True
    except (OSError, ValueError):
        snapshot, cached = fetch(source.revision, []), False
    commit = snapshot.name
    if (names := _saved_listing(snapshot)) is None:
        try:
            info = HfApi().model_info(source.repository, revision=commit, timeout=_LISTING_TIMEOUT)
        except Exception:
            if cached:
                return snapshot  # see `may_be_partial`
            raise
        names = [file.rfilename for file in info.siblings or ()]
        with suppress(OSError):  # a read-only cache works, but asks again at each start
            _listing_path(snapshot).parent.mkdir(parents=True, exist_ok=True)
            _listing_path(snapshot).write_text(json.dumps(names))
    chosen = (Path(source.subfolder, name) for name in choose(_below(names, source.subfolder)))
    if missing := [path.as_posix() for path in chosen if not (snapshot / path).exists()]:
        fetch(commit, missing)
    return snapshot


def _below(names: Iterable[str], subfolder: str) -> list[str]:
    """Return the paths that are in `subfolder`, relative to it."""
    prefix = "" if subfolder in ("", ".") else f"{subfolder}/"
    return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]


def _snapshot_of(folder: Path) -> Path | None:
    """Return the CACHE/models--OWNER--NAME/snapshots/COMMIT that holds the folder, if any."""
    parents = (folder, *folder.parents)
    return next((each for each in parents if each.match("models--*/snapshots/*")), None)


def _listing_path(snapshot: Path) -> Path:
    return snapshot.parents[1] / "vla_ros" / f"{snapshot.name}.json"


def _saved_listing(snapshot: Path) -> list[str] | None:
    try:
        return json.loads(_listing_path(snapshot).read_text())
    except (OSError, ValueError):
        return None
