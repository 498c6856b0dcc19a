"""Run a plan's episodes, locally or on Ray, and write the summary and the report."""

import functools
import json
import logging
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from vla_ros.core.errors import WorkerError
from vla_ros.evaluation import output_folder
from vla_ros.rollouts.comparison import Json
from vla_ros.rollouts.report import render_report
from vla_ros.sim.films import best_and_worst
from vla_ros.sim.gates import Gate
from vla_ros.sim.plan import Job, Loop, Plan
from vla_ros.sim.results import Results
from vla_ros.sim.runner import Runner
from vla_ros.sim.summary import Summary

REPORT_FILE = "report.html"

logger = logging.getLogger(__name__)


class Batch:
    """The progress of one `vla-ros simulate`. It refuses a set-up that does not fit, at once."""

    def __init__(self, plan: Plan, runner: Runner, out: Path) -> None:
        self._plan, self._runner, self._results = plan, runner, Results(out, plan)
        for index, setup in reversed(list(enumerate(plan.setups))):
            runner.scene(index).check_policy(setup.info)
        self.policies = [each.settings.policy_node.policy for each in plan.setups]
        self.make_worker = functools.partial(Runner, plan)
        self.jobs: deque[Job] = deque()
        self._begun: dict[Job, Path] = {}

    def run(self, dispatch: Callable[["Batch"], None], gates: Sequence[Gate], resume: bool) -> Json:
        """Return the summary. After an error or interrupt, it is written for what is finished.

        `dispatch` does the jobs: `run_here`, or one that uses Ray.
        """
        plan, results = self._plan, self._results
        with results.locked(resume=resume):
            episodes = plan.episodes(self._latencies(dispatch))
            try:
                self._do(episodes, dispatch, "episodes")
            except BaseException:
                if plan.keeps_bags and (done := sum(bool(results.of(each)) for each in episodes)):
                    self._write(Summary(plan, results, episodes), gates, is_whole=False)
                    logger.warning(
                        f"Stopped after {done} of {len(episodes)} episodes, which are kept in "
                        f"{results.folder}. Add --resume to continue."
                    )
                raise
            return self._write(Summary(plan, results, episodes), gates, is_whole=True)

    def run_here(self) -> None:
        """Do the jobs one by one in this process."""
        while job := self.next_job():
            self.end(job, self._runner.evaluate(job, self.begin(job)))

    def next_job(self) -> Job | None:
        return self.jobs.popleft() if self.jobs else None

    def begin(self, job: Job) -> Path:
        self._begun[job] = output_folder.begin(self._results.folder_of(job))
        return self._begun[job]

    def end(self, job: Job, failure: str) -> None:
        """A failure ends the batch, since a rate without that episode would not be true."""
        if failure:
            raise WorkerError(failure)
        self._results.finish(job, self._begun.pop(job))
        self._bar.update()

    def _latencies(self, dispatch: Callable[["Batch"], None]) -> list[Sequence[float]]:
        """Return each set-up's latencies: the plan's, or else its measured one."""
        plan = self._plan
        if plan.latencies:
            return [plan.latencies] * len(plan.setups)
        jobs = [plan.job(index, Loop.MEASURE) for index in range(len(plan.setups))]
        self._do(dict.fromkeys(reversed(jobs)), dispatch, "policies")  # the first stays loaded
        return [[(self._results.of(each) or {})["latency_s"]] for each in jobs]

    def _do(self, jobs: Iterable[Job], dispatch: Callable[["Batch"], None], unit: str) -> None:
        jobs = list(jobs)
        self.jobs = deque(each for each in jobs if not self._results.of(each))
        done = len(jobs) - len(self.jobs)
        self._bar = tqdm(total=len(jobs), initial=done, unit=f" {unit}", leave=False, disable=None)
        with self._bar, logging_redirect_tqdm():
            if self.jobs:
                dispatch(self)

    def _write(self, summary: Summary, gates: Sequence[Gate], *, is_whole: bool) -> Json:
        folder, report = self._results.folder, summary.to_json()
        report["gates"] = [gate.judge(report) for gate in gates] if is_whole else []
        if not self._plan.keeps_bags:
            return report
        films, warnings = [], report["warnings"]
        if is_whole:
            films = list(best_and_worst(summary, self._runner, self._results, warnings.append))
        else:
            warnings.append("This run was stopped early. `--resume` adds the other episodes.")
        failed = [Gate.describe(each) for each in report["gates"] if not each["passed"]]
        page = render_report(
            f"Simulation: {self._plan.setups[0].settings.simulator.environment}",
            summary.conditions,
            facts=summary.facts(),
            warnings=[*failed, *warnings],
            films=films,
        )
        output_folder.write_whole(folder / "summary.json", json.dumps(report, indent=2) + "\n")
        output_folder.write_whole(folder / REPORT_FILE, page)
        return report
