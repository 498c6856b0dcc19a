"""The files of a simulation, and whether they can be resumed."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vla_ros.checkpoints.run_record import RunRecord
from vla_ros.core.errors import SettingsError
from vla_ros.evaluation import output_folder
from vla_ros.evaluation.output_folder import read_stored
from vla_ros.sim.plan import Job, Loop, Plan
from vla_ros.sim.runner import BAG_FILE, RESULT_FILE

_RECORDS_FILE = "simulation.json"
_JOBS = "episodes/*/*/*"

logger = logging.getLogger(__name__)


class Results:
    """Each job has a folder, `episodes/KEY/LOOP/SEED`. KEY is the digest of its record."""

    def __init__(self, folder: Path, plan: Plan) -> None:
        self.folder, self._plan = folder, plan
        self._finished: dict[Job, dict[str, Any]] = {}
        self.ran_on: dict[str, str] = {}
        """The placement and precision of each policy, by its key, with `auto` resolved."""

    @contextmanager
    def locked(self, *, resume: bool) -> Iterator[None]:
        """Take the folder, if it is new or can be resumed."""
        with output_folder.locked(self.folder, "simulation", _holds_simulation):
            if any(self.folder.glob(f"{_JOBS}/{RESULT_FILE}")):
                self._check_earlier(resume)
            records = [each.record.to_json() for each in self._plan.setups]
            text = json.dumps({"records": records}, indent=2)
            output_folder.write_whole(self.folder / _RECORDS_FILE, text)
            try:
                yield
            finally:
                output_folder.discard_unfinished(self.folder, _JOBS)

    def folder_of(self, job: Job) -> Path:
        run = job.loop.value
        if job.loop in (Loop.OURS, Loop.WAITING):
            run += f"_{1000 * job.latency:.15g}ms"
        return (
            self.folder / "episodes" / self._plan.keys[job.loop][job.policy] / run / str(job.seed)
        )

    def of(self, job: Job) -> dict[str, Any] | None:
        """Return a job's result, or None if it is not finished."""
        if job not in self._finished and (found := read_stored(self.folder_of(job) / RESULT_FILE)):
            self._check_device(job, found["ran_on"])
            self._finished[job] = found
        return self._finished.get(job)

    def finish(self, job: Job, filled: Path) -> None:
        """Keep a job's folder, unless its result cannot be pooled with the others."""
        self._check_device(job, (read_stored(filled / RESULT_FILE) or {})["ran_on"])
        output_folder.finish(self.folder_of(job))

    def _check_device(self, job: Job, ran_on: str) -> None:
        first = self.ran_on.setdefault(self._plan.keys[Loop.OWN][job.policy], ran_on)
        if ran_on != first:
            raise SettingsError(
                f"The policy ran on {first} before, and now on {ran_on}, so the episodes cannot be "
                "pooled. Set `placement` and `precision`, and give a new --out."
            )

    def _check_earlier(self, resume: bool) -> None:
        folder, setups = self.folder, self._plan.setups
        if not resume:
            raise SettingsError(
                f"{folder} holds an earlier simulation. Give a new --out, or --resume to keep its "
                "episodes and add the rest."
            )
        try:
            stored = (read_stored(folder / _RECORDS_FILE) or {})["records"]
            earlier = [*map(RunRecord.from_json, stored)]
        except (LookupError, TypeError, ValueError):
            raise SettingsError(f"{folder / _RECORDS_FILE} is damaged. Give a new --out.") from None
        for record in earlier:  # set-ups may be added
            if changes := min((record.differences(each.record) for each in setups), key=len):
                raise SettingsError(
                    f"{folder} cannot be resumed: {'; '.join(changes)}. Give a new --out."
                )
        if not all(each.info.fingerprint for each in setups):
            logger.warning("The server does not say which weights it has. They may have changed.")


def simulated_verdict(bag: Path) -> bool | None:
    """Return whether a simulation's episode succeeded, or None for any other bag."""
    result = read_stored(bag.with_name(RESULT_FILE)) if bag.name == BAG_FILE else None
    return success if isinstance(success := (result or {}).get("success"), bool) else None


def _holds_simulation(folder: Path) -> bool:
    return (folder / _RECORDS_FILE).is_file()
