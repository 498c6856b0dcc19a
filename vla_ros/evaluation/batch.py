"""Run each policy over each clip, locally or on Ray, and write the summary and the report.

The jobs are ordered by policy, so that each is loaded once and only one is in memory.
"""

import functools
import json
import logging
import struct
from collections import deque
from collections.abc import Callable, Container, Sequence
from contextlib import closing
from pathlib import Path

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from vla_ros.core.errors import BagError, SettingsError
from vla_ros.core.user_files import user_path
from vla_ros.evaluation import output_folder as folders
from vla_ros.evaluation.evaluation import Evaluation
from vla_ros.evaluation.evaluator import Evaluator, Job
from vla_ros.evaluation.gates import Gate
from vla_ros.evaluation.metrics import Json
from vla_ros.evaluation.plan import Plan
from vla_ros.evaluation.report import render_report
from vla_ros.evaluation.results import RESULT_FILE, Results, holds_evaluation
from vla_ros.evaluation.resuming import resume_from
from vla_ros.evaluation.scoring import score_clip
from vla_ros.evaluation.summary import summarize
from vla_ros.recordings.opening import find_recordings, open_recording
from vla_ros.recordings.recording import Clip, Recording
from vla_ros.runtime.policy import describe_policy

_BAR = "{percentage:3.0f}%|{bar}| {n:.1f}/{total} {unit} [{elapsed}<{remaining}]"

logger = logging.getLogger(__name__)

Runner = Callable[["Batch"], None]
"""A runner takes each `next_job`, fills the folder from `begin`, and calls `end`."""


class Batch:
    """The progress of one `vla-ros eval` over the recordings at or under the `given` paths."""

    def __init__(
        self, plan: Plan, given: Sequence[str], episodes: Container[int] | None, out: Path
    ) -> None:
        recordings = _open_recordings(given)
        infos = [describe_policy(each.policy) for each in plan.policies]
        self.evaluation = evaluation = Evaluation(plan, infos, recordings[0].meta)
        cameras = {key for each in evaluation.policies for key in each.cameras.values()}
        self._clips: list[Clip] = []
        self._warnings: list[str] = []
        for recording in recordings:
            with recording:
                clips, warnings = recording.clips(episodes, cameras)
            self._clips += clips
            self._warnings += warnings
        self._results = Results(out, evaluation)
        self.policies = plan.policies
        self.make_worker = functools.partial(Evaluator, evaluation)
        self.jobs: deque[Job] = deque()
        self._failures: dict[Clip, str] = {}
        self._missing: dict[Clip, set[int]] = {}
        """The policies that have yet to run on each clip that is not scored."""
        self._done, self._total = 0, len(evaluation.policies) * len(self._clips)
        self._unit = "runs" if evaluation.plan.compared else evaluation.first.clip_kind

    def run(self, runner: Runner, gates: Sequence[Gate] = (), *, resume: bool = False) -> Json:
        """Return the summary. After an error or interrupt, it is written for what is finished."""
        with self._results.locked(resume=resume) as earlier:
            if earlier:
                resume_from(earlier, self._results, self._clips)
            self._results.write_plan()
            try:
                self._run(runner)
            except BaseException:
                self._stop(gates)
                raise
            self._results.discard_unfinished()
            return self._write(gates)

    def next_job(self) -> Job | None:
        while self.jobs:
            if (job := self.jobs.popleft()).clip not in self._failures:
                return job
            self._done += 1
        return None

    def begin(self, job: Job) -> Path:
        return folders.begin(self._results.predictions_folder(job))

    def show_progress(self, fraction_of_job: float) -> None:
        self._bar.update(self._done + min(max(fraction_of_job, 0), 0.99) - self._bar.n)

    def end(self, job: Job, failure: str) -> None:
        """Record a job as done or, if `failure` is not empty, its clip as failed."""
        if failure:
            if job.policy:
                failure += f" (with {self.evaluation.policies[job.policy].name})"
            self._failures.setdefault(job.clip, failure)
        else:
            self._results.finish_predictions(job)
            self._missing[job.clip].discard(job.policy)
            self._score_if_complete(job.clip)
        self._done += 1
        self.show_progress(0)

    def _run(self, runner: Runner) -> None:
        results, policies = self._results, range(len(self.evaluation.policies))
        keys = results.keys
        self._missing = {
            each: {policy for policy in policies if not results.has(keys[policy], each)}
            for each in self._clips
            if not results.result_of(each)
        }
        for clip in list(self._missing):
            self._score_if_complete(clip)
        self.jobs.extend(
            Job(policy, clip)
            for policy in policies
            for clip, missing in self._missing.items()
            if policy in missing
        )
        self._done = self._total - len(self.jobs)
        self._bar = tqdm(
            total=self._total, initial=self._done, unit=self._unit, bar_format=_BAR, disable=None
        )
        with self._bar, logging_redirect_tqdm():
            if self.jobs:
                runner(self)

    def _score_if_complete(self, clip: Clip) -> None:
        if self._missing[clip]:
            return
        results = self._results
        stored = [
            results.predictions_folder(Job(index, clip)) for index in range(len(results.keys))
        ]
        final = results.folder_of(clip)
        try:
            result = score_clip(self.evaluation, stored, folder := folders.begin(final))
            result["scored_from"] = results.scored_from(clip)
            (folder / RESULT_FILE).write_text(json.dumps(result, allow_nan=False))
            folders.finish(final)
            del self._missing[clip]
        except (BagError, ArithmeticError, ValueError, struct.error) as error:  # absurd values
            self._failures[clip] = f"{clip} cannot be scored: {error}"

    def _stop(self, gates: Sequence[Gate]) -> None:
        self._results.discard_unfinished()
        if self._done > len(self._failures):
            self._write(gates)
            logger.warning(
                f"Stopped after {self._done} of {self._total} {self._unit}, which are "
                f"kept in {self._results.folder}. Add --resume to continue."
            )
        for failure in self._failures.values():
            logger.error(failure)

    def _write(self, gates: Sequence[Gate]) -> Json:
        results = self._results
        summary = summarize(self.evaluation, results, self._clips, self._failures)
        summary["warnings"] = [*self._warnings, *self.evaluation.warnings]
        summary["gates"] = [gate.judge(summary) for gate in gates]
        results.write("summary.json", json.dumps(summary, indent=2, allow_nan=False) + "\n")
        results.write("report.html", render_report(summary, results.folder))
        return summary


def _open_recordings(given: Sequence[str]) -> Sequence[Recording]:
    for path in map(user_path, given):
        if holds_evaluation(path):
            raise SettingsError(f"{path} holds an evaluation's results. Give the recordings.")
    first, *others = map(open_recording, find_recordings(given, skip=holds_evaluation))
    for other in others:
        if other.meta != first.meta:  # totals over both would mean nothing
            raise SettingsError(
                f"{other.path} is another kind of recording than {first.path}, or has other "
                "columns, cameras or another rate. Evaluate each on its own."
            )
    return [first, *others]


def run_here(batch: Batch) -> None:
    """Do the jobs one by one in this process."""
    with closing(Evaluator(batch.evaluation)) as evaluator:
        while job := batch.next_job():
            batch.end(job, evaluator.evaluate(job, batch.begin(job), batch.show_progress))
