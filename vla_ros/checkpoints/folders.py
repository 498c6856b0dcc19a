"""Turn a path or hub id into a folder on disk, such as a tokenizer's."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

from vla_ros.checkpoints import hub
from vla_ros.checkpoints.files import check_downloaded
from vla_ros.core.errors import CheckpointError, listing
from vla_ros.core.user_files import exists, user_path

OPENPI_VOCABULARY = "paligemma_tokenizer.model"
VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json", OPENPI_VOCABULARY)
TOKENIZER_FILES = ("tokenizer*", "vocab.json", "merges.txt", "*_tokens*.json", OPENPI_VOCABULARY)


def has_tokenizer(folder: Path) -> bool:
    return any(exists(folder / name) for name in VOCABULARIES)


def tokenizer_source(setting: str, checkpoint: Path, named: str) -> str:
    """Choose the user's tokenizer, else the one in the checkpoint, else the one that it names."""
    if setting:
        return setting
    for folder in (checkpoint / "tokenizer", checkpoint, checkpoint / named):
        if has_tokenizer(folder):
            return str(folder)
    return named


def locate_tokenizer(source: str) -> Path:
    """Return the folder with a tokenizer's files, downloading them for a hub id."""
    folder = locate_folder(source, "tokenizer", TOKENIZER_FILES)
    if not has_tokenizer(folder):
        raise CheckpointError(
            f"{folder} holds no tokenizer (none of {listing(VOCABULARIES)}). Set `tokenizer` to "
            "a folder that does."
        )
    check_downloaded(next(folder / name for name in VOCABULARIES if (folder / name).exists()))
    return folder


def locate_folder(source: str, setting: str, patterns: Sequence[str]) -> Path:
    """Return `source` as a local folder, or else download a hub id's files that match `patterns`.

    `setting` is the parameter that error messages name.
    """
    return locate_files(source, setting, lambda names: matching(names, patterns))


def locate_files(source: str, setting: str, choose_files: hub.FileChooser) -> Path:
    """Return `source` as a local folder, or else download the hub id's chosen files."""
    # A checkpoint may name a folder of the machine that trained it, such as one under /root.
    fix = f"Set `{setting}` to a folder that this user can read, or to a hub id."
    try:
        path = user_path(source)
        if path.is_dir():
            next(path.iterdir(), None)
            return path.absolute()
        if path.is_file():
            raise CheckpointError(f"`{setting}` must be a folder, not a file. Use {path.parent}.")
    except OSError as error:
        cause = f"Cannot read the {setting} {source}: {error.strerror}."
        raise CheckpointError(f"{cause} {fix}") from None
    if not (hub_id := hub.HubId.parse(source)):
        raise CheckpointError(f"The {setting} folder {path.absolute()} does not exist. {fix}")
    return hub.download(hub_id, setting, choose_files)


def matching(names: Collection[str], patterns: Sequence[str], subfolder: str = ".") -> list[str]:
    """Return the files directly in `subfolder` that match a pattern."""
    paths = (path for path in map(PurePosixPath, names) if str(path.parent) == subfolder)
    return [str(path) for path in paths if any(fnmatch(path.name, each) for each in patterns)]
