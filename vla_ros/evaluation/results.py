"""The output folder. It is locked while in use, and each subfolder appears whole or not at all."""

import fcntl
import hashlib
import json
import logging
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vla_ros.core.errors import SettingsError
from vla_ros.evaluation.evaluation import Evaluation
from vla_ros.evaluation.evaluator import Job
from vla_ros.evaluation.metrics import Json
from vla_ros.evaluation.predictor import NOTES_FILE
from vla_ros.recordings.recording import Clip
from vla_ros.settings.declaration import declarations
from vla_ros.settings.policy import PolicySettings

RESULT_FILE = "result.json"
_PLAN_FILE, _LOCK_FILE = "plan.json", "lock"
_UNFINISHED = ".unfinished"

logger = logging.getLogger(__name__)


def holds_evaluation(folder: Path) -> bool:
    return {"parameters", "compare"} <= (_read(folder / _PLAN_FILE) or {}).keys()


class Results:
    """The files under --out. `trials/POLICY/CLIP` has predictions, and `bags/CLIP` scores."""

    def __init__(self, folder: Path, evaluation: Evaluation) -> None:
        self.folder, self._evaluation = folder, evaluation
        self.keys = [evaluation.key(index) for index in range(len(evaluation.policies))]
        self.plan: Json = json.loads(json.dumps(evaluation.plan.describe()))

    @contextmanager
    def locked(self, *, resume: bool) -> Iterator[None]:
        """Take the folder, if it is new or can be resumed."""
        folder = self.folder
        has_files = any(each.name != _LOCK_FILE for each in folder.glob("*"))
        if folder.is_file() or (has_files and not holds_evaluation(folder)):
            raise SettingsError(f"{folder} exists, and holds no evaluation. Give a new --out.")
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / _LOCK_FILE).open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise SettingsError(
                    f"Another evaluation is writing to {folder}. Wait for it, or give a new --out."
                ) from None
            self._check_earlier(resume)
            self.write(_PLAN_FILE, json.dumps({**self.plan, "keys": self.keys}, indent=2))
            yield

    def discard_unfinished(self) -> None:
        for pattern in ("bags/*", "trials/*/*"):
            for folder in list(self.folder.glob(pattern + _UNFINISHED)):
                shutil.rmtree(folder, ignore_errors=True)

    def folder_of(self, clip: Clip) -> Path:
        """The hash of a clip's path separates those with the same name."""
        name = re.sub(r"[^A-Za-z0-9_-]+", "_", clip.path.name)[:80]
        name += "" if clip.episode is None else f"_episode_{clip.episode:06}"
        digest = hashlib.sha256(bytes(clip.path)).hexdigest()[:8]
        return self.folder / "bags" / f"{name}-{digest}"

    def predictions_folder(self, job: Job) -> Path:
        return self.folder / "trials" / self.keys[job.policy] / self.folder_of(job.clip).name

    def has_predictions(self, job: Job) -> bool:
        notes = _read(self.predictions_folder(job) / NOTES_FILE) or {}
        return notes.get("version") == job.clip.version

    def scored_from(self, clip: Clip) -> list[str]:
        """Say what a result must have been made from to count."""
        return [clip.version, *self.keys]

    def result_of(self, clip: Clip) -> Json | None:
        result = _read(self.folder_of(clip) / RESULT_FILE) or {}
        return result if result.get("scored_from") == self.scored_from(clip) else None

    def write(self, name: str, text: str) -> None:
        unfinished = self.folder / f"{name}{_UNFINISHED}"
        unfinished.write_text(text, encoding="utf-8", errors="replace")
        unfinished.replace(self.folder / name)

    def _check_earlier(self, resume: bool) -> None:
        folder, earlier = self.folder, _read(self.folder / _PLAN_FILE)
        finished = (f"bags/*/{RESULT_FILE}", f"trials/*/*/{NOTES_FILE}")
        if not earlier or not any(any(folder.glob(pattern)) for pattern in finished):
            return  # new, or an attempt that scored nothing
        if not resume:
            raise SettingsError(
                f"{folder} holds an earlier evaluation. Give a new --out, or --resume to keep its "
                "scores and add the rest."
            )
        changed = _differences(earlier, self.plan)
        if {*earlier.get("keys", [None])} <= {*self.keys}:  # policies may be added
            changed = [name for name in changed if name not in declarations(PolicySettings)]
        elif not changed:
            raise SettingsError(
                f"{folder} was made with other policies, or their weights, statistics, URDF or "
                "`output` have changed, as when a `last` link moves. So it cannot be resumed. Give "
                "a new --out."
            )
        if changed:
            raise SettingsError(
                f"{folder} was made with another `{changed[0]}`, so it cannot be resumed. Give a "
                "new --out."
            )
        if not all(each.info.fingerprint for each in self._evaluation.policies):
            logger.warning("The server does not say which weights it has. They may have changed.")


def begin(folder: Path) -> Path:
    """Make an empty folder to fill, and then to `finish` as `folder`."""
    shutil.rmtree(unfinished := folder.with_suffix(_UNFINISHED), ignore_errors=True)
    unfinished.mkdir(parents=True)
    return unfinished


def finish(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)  # an outdated or unreadable result
    folder.with_suffix(_UNFINISHED).rename(folder)


def _read(path: Path) -> Json | None:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    return content if isinstance(content, dict) else None


def _differences(earlier: Json, now: Json) -> list[str]:
    """Name the options and parameters that have changed. The policies' `keys` cover `compare`."""
    old, new = ({**plan, **plan["parameters"]} for plan in (earlier, now))
    names = [name for name in old if name not in ("parameters", "compare", "keys")]
    return [name for name in names if _differs(old[name], new.get(name))]


def _differs(old: object, new: object) -> bool:
    """The entries of a group such as `camera` may have gained keys in a later release."""
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        return not all(old[name].items() <= new[name].items() for name in old)
    return old != new
