"""Find the checkpoint in a folder, a training run or a hub repository, and tell its format."""

from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath

from vla_ros.checkpoints import hub
from vla_ros.checkpoints.folders import locate_files, matching
from vla_ros.checkpoints.formats import pretrained
from vla_ros.checkpoints.formats.format import Format
from vla_ros.checkpoints.formats.openpi import folder as openpi
from vla_ros.core.errors import CheckpointError, listing

FORMATS = [pretrained.FORMAT, openpi.FORMAT]


def locate_checkpoint(source: str, setting: str = "checkpoint") -> Path:
    """Return the checkpoint's own folder, given it, its training run's folder or a hub id."""
    if not source:
        raise CheckpointError("`checkpoint` is not set. Give the policy's folder or hub id.")

    def choose_files(names: Collection[str]) -> Iterable[str]:
        for each in FORMATS:
            if subfolder := _choose_subfolder(each, names, source, ":"):
                # Only the files' content tells some formats apart.
                return {name for kind in FORMATS for name in kind.choose_files(names, subfolder)}
        return matching(names, ["*.json"])

    root = locate_files(source, setting, choose_files)
    for each in FORMATS:
        patterns = (f"{sub}/{name}" for sub in each.latest + each.steps for name in each.markers)
        found = {path.relative_to(root).as_posix() for glob in patterns for path in root.glob(glob)}
        if subfolder := _choose_subfolder(each, found, str(root), "/"):
            root /= subfolder
            break
    format_of(root)  # a hub repository may list a marker that was not downloaded
    return root


def format_of(folder: Path) -> Format:
    """Return the format of a folder that `locate_checkpoint` gave."""
    names = hub.file_names(folder)
    for each in sorted(FORMATS, key=lambda each: not each.claims):
        if set(each.markers).intersection(names) and (not each.claims or each.claims(folder)):
            return each
    raise CheckpointError(
        f"{folder} has no {FORMATS[0].markers[0]}, so it is not a checkpoint. It holds: "
        f"{listing(names, most=10)}."
    )


def _choose_subfolder(kind: Format, names: Collection[str], root: str, sep: str) -> str | None:
    """Return the subfolder that holds the checkpoint, given the relative paths of the files."""
    paths = {each for path in map(PurePosixPath, names) for each in (path, *path.parents)}
    folders = {path.parent for path in paths if path.name in kind.markers}
    for subfolder in kind.latest:
        if PurePosixPath(subfolder) in folders:
            return subfolder
    # A copy of a training run often loses its `last` link. With several steps, ask.
    steps = sorted(
        str(folder)
        for folder in folders
        if any(("/" / folder).match(f"/{pattern}") for pattern in kind.steps)
    )
    if len(steps) > 1:
        choices = listing(f"{root}{'/' if ':' in root else sep}{step}" for step in steps)
        raise CheckpointError(f"{root} holds several checkpoints. Choose one: {choices}.")
    return steps[0] if steps else None
