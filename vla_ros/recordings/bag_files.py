"""Find the storage files of a bag."""

import re
from pathlib import Path, PureWindowsPath

import yaml

from vla_ros.core.errors import BagError, listing

_STORAGE_NAME = re.compile(r"[^.].*\.(mcap|db3|bag|bag\.active)(\.zstd?)?")


def natural_order(name: object) -> list[str | int]:
    """Return a sorting key that puts joint2 before joint10."""
    parts = re.split(r"([0-9]+)", str(name))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def storage_files(bag: Path) -> tuple[list[Path], list[str]]:
    """Return a bag's storage files, and warnings about missing ones."""
    if not bag.is_dir():
        return [bag], []
    listed = _listed_files(bag)
    if present := [file for file in listed if file.exists()]:
        missing = [file.name for file in listed if file not in present]
        warning = (
            f"{len(missing)} of the {len(listed)} files in metadata.yaml are missing "
            f"({listing(missing, 3)}), so only the rest is read."
        )
        return present, [warning] if missing else []
    if files := loose_files(bag):
        return files, ["No metadata.yaml lists its files, as when the recorder has crashed."]
    if listed:
        names = listing((file.name for file in listed), 3)
        raise BagError(f"{bag} lacks the files that its metadata.yaml lists: {names}. Copy them.")
    raise BagError(
        f"{bag} holds no metadata.yaml, and no .mcap, .db3 or .bag file. Give a bag's folder "
        "or file."
    )


def is_bag_folder(folder: Path) -> bool:
    """The recorder names a bag's files after its folder. Other files are each a bag."""
    recorded = re.compile(rf"{re.escape(folder.name)}_\d+\.(mcap|db3).*")
    files = loose_files(folder)
    return bool(_listed_files(folder) or (files and all(recorded.fullmatch(f.name) for f in files)))


def loose_files(folder: Path) -> list[Path]:
    files = {f for f in folder.iterdir() if _STORAGE_NAME.fullmatch(f.name) and not f.is_dir()}
    # A crash during compression leaves the whole file beside half of its compressed copy.
    return sorted((file for file in files if file.with_suffix("") not in files), key=natural_order)


def _listed_files(folder: Path) -> list[Path]:
    """Return the files that metadata.yaml lists. Nothing else is read, so any version works."""
    try:
        metadata = yaml.safe_load((folder / "metadata.yaml").read_bytes())
        names = metadata["rosbag2_bagfile_information"]["relative_file_paths"]
        return [folder / PureWindowsPath(name).name for name in names]  # splits at / and at \
    except (OSError, yaml.YAMLError, KeyError, TypeError, ValueError):
        return []
