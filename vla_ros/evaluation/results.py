"""The files of an evaluation, and whether they can be resumed."""

import hashlib
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from vla_ros.checkpoints.run_record import RunRecord
from vla_ros.core.errors import SettingsError
from vla_ros.evaluation import output_folder
from vla_ros.evaluation.evaluation import Evaluation
from vla_ros.evaluation.evaluator import Job
from vla_ros.evaluation.metrics import Json
from vla_ros.evaluation.output_folder import read_stored
from vla_ros.evaluation.predictor import NOTES_FILE
from vla_ros.recordings.recording import Clip

RESULT_FILE = "result.json"
_PLAN_FILE = "plan.json"


def holds_evaluation(folder: Path) -> bool:
    return {"parameters", "compare"} <= (read_stored(folder / _PLAN_FILE) or {}).keys()


@dataclass(frozen=True)
class PolicyEntry:
    """What plan.json says of one policy."""

    key: str
    """The name of the folder that holds its predictions."""
    fingerprint: str
    record: RunRecord

    @classmethod
    def from_json(cls, content: Json) -> "PolicyEntry":
        return cls(content["key"], content["fingerprint"], RunRecord.from_json(content["record"]))

    def to_json(self) -> Json:
        return {**vars(self), "record": self.record.to_json()}


class Results:
    """The files under --out. `trials/POLICY/CLIP` has predictions, and `bags/CLIP` scores."""

    def __init__(self, folder: Path, evaluation: Evaluation) -> None:
        self.folder, self.evaluation = folder, evaluation
        self.plan: Json = json.loads(json.dumps(evaluation.plan.describe()))
        self.policies = [
            PolicyEntry("", policy.info.fingerprint, evaluation.record(index))
            for index, policy in enumerate(evaluation.policies)
        ]
        self.keep({})
        self.unchecked: list[str] = []
        """The clips' folders from release 0.1.0 that `migration` has yet to check."""

    @property
    def keys(self) -> list[str]:
        return [each.key for each in self.policies]

    def keep(self, earlier: Mapping[int, PolicyEntry]) -> None:
        """Give the policies with these indices their earlier folders, and the others new ones."""
        taken = {each.key for each in earlier.values()}
        for index, entry in enumerate(self.policies):
            # Two copies of one checkpoint have the same record.
            names = (f"{entry.record.digest}-{copy}" for copy in itertools.count())
            key = next(name for name in names if name not in taken)
            self.policies[index] = earlier.get(index) or replace(entry, key=key)
            taken.add(self.policies[index].key)

    @contextmanager
    def locked(self, *, resume: bool) -> Iterator[Json | None]:
        """Take the folder, if it is new or may be resumed. Yield the plan of any results in it."""
        folder = self.folder
        with output_folder.locked(folder, "evaluation", holds_evaluation):
            finished = (f"bags/*/{RESULT_FILE}", f"trials/*/*/{NOTES_FILE}")
            has_results = any(any(folder.glob(pattern)) for pattern in finished)
            if has_results and not resume:
                raise SettingsError(
                    f"{folder} holds an earlier evaluation. Give a new --out, or --resume to keep "
                    "its scores and add the rest."
                )
            yield read_stored(folder / _PLAN_FILE) if has_results else None

    def write_plan(self) -> None:
        policies = [each.to_json() for each in self.policies]
        content = {**self.plan, "policies": policies, "unchecked": self.unchecked}
        self.write(_PLAN_FILE, json.dumps(content, indent=2))

    def discard_unfinished(self) -> None:
        output_folder.discard_unfinished(self.folder, "bags/*", "trials/*/*")

    def folder_of(self, clip: Clip) -> Path:
        """The hash of a clip's path separates those with the same name."""
        name = re.sub(r"[^A-Za-z0-9_-]+", "_", clip.path.name)[:80]
        name += "" if clip.episode is None else f"_episode_{clip.episode:06}"
        digest = hashlib.sha256(bytes(clip.path)).hexdigest()[:8]
        return self.folder / "bags" / f"{name}-{digest}"

    def predictions_of(self, key: str, clip: Clip) -> Path:
        return self.folder / "trials" / key / self.folder_of(clip).name

    def predictions_folder(self, job: Job) -> Path:
        return self.predictions_of(self.policies[job.policy].key, job.clip)

    def has(self, key: str, clip: Clip) -> bool:
        """Whether a policy's predictions are there for the clip as it is now."""
        notes = read_stored(self.predictions_of(key, clip) / NOTES_FILE) or {}
        return notes.get("version") == clip.version

    def count(self, key: str) -> int:
        """Count the clips for which a policy has predictions or scores."""
        names = {file.parent.name for file in self.folder.glob(f"trials/{key}/*/{NOTES_FILE}")}
        scored = self.folder.glob(f"bags/*/{RESULT_FILE}") if not names else ()
        return len(names) or sum(
            key in (read_stored(f) or {}).get("scored_from", ()) for f in scored
        )

    def is_outdated(self, clip: Clip) -> bool:
        """Whether the clip has changed since it was scored."""
        result = read_stored(self.folder_of(clip) / RESULT_FILE) or {}
        return result.get("scored_from", [clip.version])[0] != clip.version

    def forget(self, clip: Clip) -> None:
        """Have the clip predicted and scored again. Its tables stay until then."""
        for notes in self.folder.glob(f"trials/*/{self.folder_of(clip).name}/{NOTES_FILE}"):
            notes.unlink()
        (self.folder_of(clip) / RESULT_FILE).unlink(missing_ok=True)

    def reported_fingerprints(self) -> list[str]:
        """Return the policies' fingerprints in the last summary, if there is one."""
        run = (read_stored(self.folder / "summary.json") or {}).get("run") or {}
        return [each["fingerprint"] for each in run.get("policies", ())]

    def finish_predictions(self, job: Job) -> None:
        """Keep a job's predictions, unless `auto` or a fallback has changed their precision."""
        final = self.predictions_folder(job)
        others = (each for each in final.parent.glob("*") if each != final and not each.suffix)
        known = next(filter(None, map(_precision, others)), "")
        if known not in ("", precision := _precision(output_folder.unfinished(final))):
            raise SettingsError(
                f"{self.evaluation.policies[job.policy].name} has run in {known} so far, and now "
                f"runs in {precision}. Use the same device, or give a new --out and `precision`."
            )
        output_folder.finish(final)

    def scored_from(self, clip: Clip) -> list[str]:
        """Say what a result must have been made from to count."""
        return [clip.version, *self.keys]

    def result_of(self, clip: Clip) -> Json | None:
        result = read_stored(self.folder_of(clip) / RESULT_FILE) or {}
        return result if result.get("scored_from") == self.scored_from(clip) else None

    def write(self, name: str, text: str) -> None:
        output_folder.write_whole(self.folder / name, text)


def _precision(predictions: Path) -> str:
    return (read_stored(predictions / NOTES_FILE) or {}).get("policy", {}).get("precision", "")
