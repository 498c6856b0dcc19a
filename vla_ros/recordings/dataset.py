"""A recording that is indexed by episode and frame, as in training, whatever its file format."""

import math
from abc import abstractmethod
from collections.abc import Callable, Collection, Container, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vla_ros.core.errors import BagError, listing
from vla_ros.core.observation import Array
from vla_ros.recordings.dataset_meta import DatasetMeta
from vla_ros.recordings.recording import Clip, Recording, version_of


class VideoWindow(NamedTuple):
    """The part of a video file that holds an episode's frames, in seconds."""

    path: Path
    start: float = 0.0
    end: float = math.inf


@dataclass(frozen=True)
class EpisodeFiles:
    """Where an episode of `length` frames is stored. Episodes may share their files."""

    length: int
    table: Path
    """The file that the list of episodes names. `Dataset.tables_of` says where the rows are."""
    videos: Mapping[str, VideoWindow] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Episode:
    """One episode, a row per frame. `states` and `actions` are [rows, width], in its own units."""

    index: int
    states: Array
    actions: Array
    tasks: list[str]
    frame: Callable[[str, int], Array]
    """Decodes a camera's row to RGB uint8 [H, W, 3]. Raises BagError if it is damaged."""
    environment_states: Array = field(default_factory=lambda: np.zeros((0, 0)))
    """They are [rows, width] too, if the data set has them."""

    def __len__(self) -> int:
        return len(self.tasks)


class Dataset(Recording):
    """A format's reader takes a path, sets `path`, `meta` and `episodes`, and defines `episode`."""

    meta: DatasetMeta
    episodes: Mapping[int, EpisodeFiles]
    """Every episode that it lists, in order, whether downloaded or not."""
    tasks: Mapping[int, str] = {}
    """The tasks by number, if they are stored apart from the episodes."""
    unlisted = 0
    """How many more episodes it should have, as when a file of the list is missing."""

    @abstractmethod
    def episode(self, index: int) -> Episode:
        """Read an episode's rows. Raises BagError if they are damaged."""

    def tables_of(self, index: int) -> list[Path]:
        """Return the files that hold an episode's rows."""
        return [self.episodes[index].table]

    def fault_of(self, index: int, cameras: Collection[str]) -> str:
        """Say why not even the start of an episode can be read, or return "" if it can."""
        return ""

    def clips(
        self, episodes: Container[int] | None, cameras: Collection[str]
    ) -> tuple[list[Clip], list[str]]:
        available, warnings = self.available(episodes, cameras)
        clips, tasks = [], version_of([], self.tasks)
        for index in available:
            files = self.episodes[index]
            videos = [files.videos[key] for key in sorted(files.videos.keys() & cameras)]
            stored = [*self.tables_of(index), *(window.path for window in videos)]
            places = [(window.path, window.start) for window in videos]
            # A window's end matters only if it is not where the episode's length puts it.
            ends = [w.end for w in videos if not self._holds_every_row(w, files.length)]
            clips.append(Clip(self.path, index, version_of(stored, tasks, places, *ends)))
        return clips, warnings

    def first_available(self, cameras: Collection[str]) -> Episode:
        """Read the first episode that has been downloaded with these cameras."""
        faults = []
        for index in self.episodes:
            if not (fault := self.fault_of(index, cameras)):
                return self.episode(index)
            faults.append(fault)
        raise BagError(f"No episode of {self.path} can be read. {faults[0]}")

    def available(
        self, wanted: Container[int] | None, cameras: Collection[str]
    ) -> tuple[list[int], list[str]]:
        """Return the wanted episodes that have been downloaded, and warnings about the others."""
        chosen = [index for index in self.episodes if wanted is None or index in wanted]
        if not chosen:
            raise BagError(
                f"{self.path} has none of these --episodes. It has {min(self.episodes)} to "
                f"{max(self.episodes)}."
            )
        faults = {index: fault for index in chosen if (fault := self.fault_of(index, cameras))}
        found = [index for index in chosen if index not in faults]
        cause = next(iter(faults.values()), f"Its meta folder lists only {len(self.episodes)}.")
        if not found:
            raise BagError(f"None of {len(chosen)} episodes of {self.path} can be read. {cause}")
        total = len(chosen) + (self.unlisted if wanted is None else 0)
        which = f" ({listing(faults, 8)})" if faults else ""
        warning = (
            f"{total - len(found)} of {total} episodes of {self.path.name} are missing or damaged"
            f"{which}, as in a partial download, so only the rest is read. {cause}"
        )
        return found, [warning] if total > len(found) else []

    def _holds_every_row(self, window: VideoWindow, rows: int) -> bool:
        """Whether the window has a frame for each row, or is not limited."""
        frames = (window.end - window.start) * self.meta.rate
        return math.isinf(frames) or round(frames) == rows
