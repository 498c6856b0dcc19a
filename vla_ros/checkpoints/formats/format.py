"""The `Format` record, which `FORMATS` in checkpoints/locate.py lists."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vla_ros.settings.policy import PolicySettings


@dataclass(frozen=True)
class Format:
    """How to recognize, download and open one kind of checkpoint folder."""

    markers: tuple[str, ...]
    """A folder with a file or subfolder of one of these names is in this format."""
    choose_files: Callable[[Collection[str], str], Iterable[str]]
    """Given a repository's paths and the checkpoint's subfolder, returns the paths to download."""
    open: Callable[[Path, PolicySettings], tuple[Path, dict[str, Any]]]
    """Returns the folder and the configuration for a family's reader. Weights that cannot be
    read in place are converted with `checkpoints.conversions`."""
    latest: tuple[str, ...] = (".",)
    """The subfolders in which a training run keeps its newest checkpoint, best first."""
    steps: tuple[str, ...] = ()
    """Patterns for the subfolders in which it keeps each step's."""
    claims: Callable[[Path], bool] | None = None
    """For a format whose markers other folders have too, whether a folder is really in it."""
