"""What every kind of recording offers. `opening` chooses the reader for a path."""

import hashlib
from abc import abstractmethod
from collections.abc import Collection, Container, Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vla_ros.recordings.dataset_meta import DatasetMeta


@dataclass(frozen=True)
class Clip:
    """One run of a robot: a whole bag, or one `episode` of a data set."""

    path: Path
    episode: int | None = None
    version: str = ""
    """A hash of its files' sizes and modification times, which shows when they have changed."""

    @property
    def name(self) -> str:
        return str(Clip(Path(self.path.name), self.episode))

    def __str__(self) -> str:
        return str(self.path) if self.episode is None else f"{self.path} episode {self.episode}"


class Recording(AbstractContextManager[Any]):
    """A `Bag`, whose messages are replayed, or a `Dataset`, whose frames are indexed."""

    path: Path
    meta: DatasetMeta | None = None
    """This gives the rate, columns and cameras. If it is None, the robot's parameters must."""

    @abstractmethod
    def clips(
        self, episodes: Container[int] | None, cameras: Collection[str]
    ) -> tuple[list[Clip], list[str]]:
        """Return the wanted runs that have these cameras, and warnings about the others."""

    def close(self) -> None:
        """Release any open files."""

    def __exit__(self, *exception: object) -> None:
        self.close()


def version_of(files: Iterable[Path], *more: object) -> str:
    stamps = []
    for file in files:
        with suppress(OSError):
            status = file.stat()
            stamps.append((file.name, status.st_size, status.st_mtime_ns))
    return hashlib.sha256(repr((stamps, more)).encode()).hexdigest()[:16]
