"""trials.json: every trial that was begun in a folder. People may edit it at any time.

The file's `revision` shows which changes an editor's older copy lacks.
"""

import fcntl
import itertools
import json
import logging
import math
import os
import random
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from vla_ros.checkpoints.run_record import RunRecord
from vla_ros.core.errors import SettingsError
from vla_ros.core.input_limits import MAX_JSON_BYTES
from vla_ros.core.user_files import read_small_file

VERSION = 1
FILE_NAME = "trials.json"
_BAG = "trial_{:04d}.mcap"
_KINDS: dict[str, tuple[Any, str]] = {
    "success": (bool | None, "true, false or null"),
    "seed": (int | None, "a whole number or null"),
    "taken_over": (bool, "true or false"),
    "elapsed_s": (int | float, "a number"),
    "warnings": (list, "a list"),
    "dropped_frames": (dict, "a map"),
    **dict.fromkeys(
        ("checkpoint", "task", "bag", "outcome", "reason", "setup", "voided"), (str, "text")
    ),
}

Json = dict[str, Any]
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trial:
    """One attempt at a task, or one demonstration of it."""

    checkpoint: str
    task: str
    bag: str
    """The file's name in the same folder."""
    outcome: str = "interrupted"
    reason: str = ""
    elapsed_s: float = 0.0
    success: bool | None = None
    """The verdict. A trial without one is kept, but not counted."""
    voided: str = ""
    """Why it got no verdict."""
    taken_over: bool = False
    setup: str = ""
    """The key of the record of what ran in the log's `setups`, or empty if there is none."""
    seed: int | None = None
    """The seed of its scene, if the judge has made the scene from one."""
    warnings: Sequence[str] = field(default_factory=list)
    dropped_frames: Mapping[str, int] = field(default_factory=dict)
    """How many frames of each camera the bag lacks."""


def plain_task(task: str) -> str:
    """Return the text that tasks share if they differ only in their spaces or Unicode form."""
    return " ".join(unicodedata.normalize("NFC", task).split())


class TrialLog:
    """The trials so far. Without a folder, they are kept only in memory.

    Each change reads the file again and alters only its own keys, so people's edits stay.
    """

    def __init__(self, folder: Path | None = None, command: str = "trials") -> None:
        """Raise SettingsError for a file that is not ours, and leave it as it is."""
        self.folder = folder
        self._changes: list[tuple[int, Callable[[Json], object]]] = []
        content = {"version": VERSION, "command": command, "trials": []}
        try:
            self._take(self._read() or content)
        except (OSError, ValueError) as error:
            raise SettingsError(
                f"Cannot read {self._path}: {error}. Repair it, or choose another folder."
            ) from None
        self._first_revision = self._content.get("revision", 0)
        self.seed: int = self._content.get("seed", random.randrange(10**6))
        """Orders the checkpoints. It is stored with the next change."""

    @property
    def command(self) -> str:
        """The command that made the folder: `trials` or `record`."""
        return str(self._content.get("command", "trials"))

    def setup_key(self, record: RunRecord | None) -> str:
        """Return the key that this record has in `setups`, or that it would get."""
        if record is None:
            return ""
        known = (key for key, each in self.setups.items() if not each.differences(record))
        unused = (key for key in map(str, itertools.count(1)) if key not in self.setups)
        return next(itertools.chain(known, unused))

    def judged(self, checkpoint: str, task: str, record: RunRecord | None) -> list[Trial]:
        wanted = (checkpoint, plain_task(task), self.setup_key(record))
        return [
            trial
            for trial in self.trials
            if (trial.checkpoint, plain_task(trial.task), trial.setup) == wanted
            and trial.success is not None
        ]

    def begin(
        self, checkpoint: str, task: str, record: RunRecord | None, seed: int | None
    ) -> Trial:
        """Add a trial, with the name of a bag that does not exist yet."""
        self.refresh()
        taken = {trial.bag for trial in self.trials}
        bags = map(_BAG.format, itertools.count(len(self.trials) + 1))
        free = (
            x for x in bags if x not in taken and not (self.folder and (self.folder / x).exists())
        )
        trial = Trial(checkpoint, task, next(free), setup=self.setup_key(record), seed=seed)

        def add(content: Json) -> None:
            if all(each["bag"] != trial.bag for each in content["trials"]):
                content["trials"].append(asdict(trial))
            if record is not None:
                content.setdefault("setups", {})[trial.setup] = record.to_json()

        self._change(add)
        return trial

    def update(self, trial: Trial, **values: Any) -> None:
        self._change(
            lambda content: [x.update(values) for x in content["trials"] if x["bag"] == trial.bag]
        )

    def discard(self, trial: Trial) -> None:
        """Delete a trial and its bag."""
        if self.folder:
            (self.folder / trial.bag).unlink(missing_ok=True)
        self._change(
            lambda content: content.update(
                trials=[each for each in content["trials"] if each["bag"] != trial.bag]
            )
        )

    def refresh(self) -> None:
        """Take in people's edits. A file that an edit has broken is set aside."""
        try:
            content = self._read() or self._content
            if content.get("revision", 0) < self._first_revision:
                raise ValueError("it was made to a copy that lacks an earlier command's trials")
            # An editor that was opened earlier saves a file that lacks our later changes.
            missed = [each for each in self._changes if each[0] > content.get("revision", 0)]
            for revision, change in missed:
                change(content)
                content["revision"] = revision
            self._take(content)
        except ValueError as error:
            names = (self._path.with_stem(f"trials_unreadable_{n}") for n in itertools.count(1))
            aside = self._path.rename(next(name for name in names if not name.exists()))
            logger.warning(
                f"Your edit of {self._path} is not used: {error}. It is kept as {aside.name}. "
                "Make it again."
            )
        else:
            if not missed:
                return
        self._save()

    @property
    def _path(self) -> Path:
        return (self.folder or Path()) / FILE_NAME

    def _change(self, change: Callable[[Json], object]) -> None:
        self.refresh()
        change(content := self._content)
        content.update(seed=self.seed, revision=content.get("revision", 0) + 1)
        self._changes.append((content["revision"], change))
        self._take(content)
        self._save()

    def _read(self) -> Json | None:
        if not self.folder or not self._path.exists():
            return None
        return _checked(json.loads(read_small_file(self._path, MAX_JSON_BYTES)))

    def _take(self, content: Json) -> None:
        names = [each.name for each in fields(Trial)]
        self.setups = {
            key: RunRecord.from_json(each) for key, each in content.get("setups", {}).items()
        }
        self.trials = [
            Trial(**{name: each[name] for name in names if name in each})
            for each in content["trials"]
        ]
        self._content = content

    def _save(self) -> None:
        if self.folder:
            write_whole(self._path, json.dumps(self._content, indent=2, ensure_ascii=False))


def _checked(content: Any) -> Json:
    """Raise ValueError unless this is a log. Keys that people have added are no fault."""
    if not isinstance(content, dict) or not isinstance(content.get("trials"), list):
        raise ValueError("it has no list of `trials`")
    if content.get("version") != VERSION:
        raise ValueError(f"its version is {content.get('version')!r}, not {VERSION}")
    for key, kind in (("seed", int), ("revision", int), ("setups", dict)):
        if not isinstance(content.get(key, kind()), kind):
            raise ValueError(f"its `{key}` cannot be {json.dumps(content[key])}")
    for number, trial in enumerate(content["trials"], 1):
        if not isinstance(trial, dict) or not {"checkpoint", "task", "bag"} <= trial.keys():
            raise ValueError(f"trial {number} lacks its `checkpoint`, `task` or `bag`")
        for key, (kind, words) in _KINDS.items():
            if key in trial and not _is_of_kind(trial[key], kind):
                given = json.dumps(trial[key], ensure_ascii=False)
                raise ValueError(f"`{key}` of trial {number} must be {words}, not {given}")
    return content


def _is_of_kind(value: object, kind: Any) -> bool:
    return isinstance(value, kind) and (not isinstance(value, float) or math.isfinite(value))


def write_whole(path: Path, text: str) -> None:
    """Write a file so that it is always whole, even after a power cut."""
    temporary = path.with_suffix(".tmp")
    with temporary.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    temporary.replace(path)


@contextmanager
def open_log(folder: Path, command: str = "trials") -> Iterator[TrialLog]:
    """Create the folder or continue it, and keep other runs out of it meanwhile."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if (log := TrialLog(folder, command)).command != command:
                raise SettingsError(
                    f"{folder} was made by `vla-ros {log.command}`. Choose another --out."
                )
            yield log
        finally:
            os.close(descriptor)
    except BlockingIOError:
        raise SettingsError(
            f"Another command is writing in {folder}. Choose another --out."
        ) from None
    except BrokenPipeError:
        raise
    except OSError as error:
        raise SettingsError(
            f"Cannot write in {folder}: {error.strerror}. What was finished there is kept."
        ) from None
