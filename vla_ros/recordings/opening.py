"""Find recordings, and open each with the reader of its kind."""

import pkgutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from vla_ros.core.errors import BagError
from vla_ros.core.user_files import user_path
from vla_ros.recordings.bag import Bag
from vla_ros.recordings.bag_files import is_bag_folder, loose_files, natural_order
from vla_ros.recordings.dataset import Dataset
from vla_ros.recordings.dataset_meta import info_file, is_dataset

DATASET_READERS: dict[str, Callable[[Path], bool]] = {
    "vla_ros.recordings.lerobot:LeRobotDataset": is_dataset,
}
"""Each `Dataset`, and how to recognize its file or folder. It is imported only when it is used."""


def open_recording(path: str | Path) -> Bag | Dataset:
    """Whatever no data set's reader recognizes is read as a bag."""
    return open_dataset(path) if _dataset_reader(user_path(path)) else Bag(path)


def open_dataset(path: str | Path) -> Dataset:
    if not (reader := _dataset_reader(user_path(path))):
        raise BagError(f"{user_path(path)} is not a data set.")
    return pkgutil.resolve_name(reader)(user_path(path))


def open_bag(given: str) -> Bag:
    """Open the one bag at or under a path, for a command that needs a robot's own messages."""
    path, *others = find_recordings([given])
    if others:
        raise BagError(f"{user_path(given)} holds several bags. Give one, such as {path}.")
    if _dataset_reader(path):
        raise BagError(f"{path} is a data set, which holds no run. Give a bag of the robot.")
    return Bag(path)


def find_recordings(
    paths: Iterable[str], skip: Callable[[Path], bool] = lambda folder: False
) -> list[Path]:
    """List each bag and data set once, without searching the folders to `skip`.

    A path with no recording is kept, so that opening it reports the cause.
    """
    found: dict[Path, None] = {}
    for given in paths:
        path = user_path(given).resolve()
        path = path.parent if path.name == "metadata.yaml" else path
        if is_dataset(given) and (file := info_file(given)):  # it may link into a download cache
            path = file.absolute().parent.resolve().parent
        found.update(dict.fromkeys(list(_recordings_under(path, set(), skip)) or [path]))
    return list(found)


def _dataset_reader(path: Path) -> str | None:
    return next((name for name, recognizes in DATASET_READERS.items() if recognizes(path)), None)


def _recordings_under(
    path: Path, visited: set[Path], skip: Callable[[Path], bool]
) -> Iterator[Path]:
    try:
        if path.resolve() in visited or skip(path):
            return
        visited.add(path.resolve())  # links may go in circles
        if _dataset_reader(path) or (path.is_dir() and is_bag_folder(path)):
            yield path
        elif path.is_dir():
            yield from loose_files(path)
            for child in sorted(path.glob("[!.]*"), key=natural_order):
                yield from _recordings_under(child, visited, skip)
    except OSError:
        yield path
