"""trials.json: every trial that was begun in a folder, saved after each step."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from vla_ros.core.errors import SettingsError
from vla_ros.core.input_limits import MAX_JSON_BYTES
from vla_ros.core.user_files import read_small_file

VERSION = 1
FILE_NAME = "trials.json"
_BAG = "trial_{:04d}.mcap"


@dataclass
class Trial:
    """One attempt at a task."""

    checkpoint: str
    task: str
    bag: str
    """The file's name in the same folder."""
    outcome: str = "interrupted"
    reason: str = ""
    elapsed_s: float = 0.0
    success: bool | None = None
    """The verdict. A trial without one is kept, but not counted."""


class TrialLog:
    """The trials so far. Without a folder, they are kept only in memory."""

    def __init__(self, folder: Path | None = None) -> None:
        """Raise SettingsError for a file that is not ours, and leave it as it is."""
        self.folder = folder
        self.trials: list[Trial] = []
        if not folder or not (path := folder / FILE_NAME).exists():
            return
        try:
            content = json.loads(read_small_file(path, MAX_JSON_BYTES))
            if content["version"] != VERSION:
                raise ValueError(f"its version is {content['version']!r}, not {VERSION}")
            self.trials = [Trial(**each) for each in content["trials"]]
            if not all(isinstance(trial.success, bool | None) for trial in self.trials):
                raise ValueError("each `success` must be true, false or null")
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise SettingsError(
                f"Cannot continue {path}: {error}. Repair it, or choose another --out."
            ) from None

    def judged(self, checkpoint: str, task: str) -> list[Trial]:
        return [
            trial
            for trial in self.trials
            if (trial.checkpoint, trial.task) == (checkpoint, task) and trial.success is not None
        ]

    def begin(self, checkpoint: str, task: str) -> Trial:
        """Add a trial, with the name of a bag that does not exist yet."""
        number = len(self.trials) + 1
        while self.folder and (self.folder / _BAG.format(number)).exists():
            number += 1
        self.trials.append(Trial(checkpoint, task, _BAG.format(number)))
        self.save()
        return self.trials[-1]

    def save(self) -> None:
        """Write the file so that it is always whole, even after a power cut."""
        if not self.folder:
            return
        path = self.folder / FILE_NAME
        content = {"version": VERSION, "trials": [asdict(trial) for trial in self.trials]}
        with (temporary := path.with_suffix(".tmp")).open("w", encoding="utf-8") as file:
            json.dump(content, file, indent=2, ensure_ascii=False)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)


@contextmanager
def open_log(folder: Path) -> Iterator[TrialLog]:
    """Create the folder or continue it, and keep other runs out of it meanwhile."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield TrialLog(folder)
        finally:
            os.close(descriptor)
    except BlockingIOError:
        raise SettingsError(
            f"Other trials are running in {folder}. Choose another --out."
        ) from None
    except BrokenPipeError:
        raise
    except OSError as error:
        raise SettingsError(f"Cannot write in {folder}: {error.strerror}.") from None
