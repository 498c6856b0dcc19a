"""Spread the jobs over Ray actors, each of which holds one policy at a time.

Recordings and checkpoints must have the same paths on every node. Results come back through Ray.
"""

import logging
import shutil
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

from vla_ros.core.errors import PlacementError, VlaError, WorkerError
from vla_ros.core.placement import Placement
from vla_ros.evaluation.ray_cluster import ray_cluster
from vla_ros.settings.policy import PolicySettings

_ATTEMPTS = 3
_BLOCK = 8 << 20

logger = logging.getLogger(__name__)


class Worker(Protocol):
    """Does jobs in one process. A job is hashable, has the index `policy`, and prints its name."""

    def load(self, index: int, /) -> object:
        """Get ready for the jobs of this policy."""

    def evaluate(self, job: Any, folder: Path, /) -> str:
        """Write the job's files into `folder`. Return the reason if that failed, or else ""."""

    def close(self) -> None: ...


class Jobs(Protocol):
    """The work of `eval` or `simulate`. Each `next_job` fills a folder from `begin`, and ends."""

    jobs: deque[Any]

    @property
    def policies(self) -> Sequence[PolicySettings]: ...

    @property
    def make_worker(self) -> Callable[[], Worker]:
        """It is pickled, and called on each node."""

    def next_job(self) -> Any: ...

    def begin(self, job: Any, /) -> Path: ...

    def end(self, job: Any, failure: str, /) -> None: ...


class JobActor:
    """Runs jobs on one Ray node. It returns errors, since Ray wraps raised ones in tracebacks."""

    def __init__(self, make_worker: Callable[[], Worker]) -> None:
        self._worker = make_worker()
        self._scratch = tempfile.TemporaryDirectory(prefix="vla_ros_actor_")
        self._folder = Path(self._scratch.name, "job")

    def evaluate(self, job: Any, only_load: bool) -> VlaError | str:
        """A string is the job's failure, or empty. An error ends all the work."""
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir()
        try:
            self._worker.load(job.policy)
            return "" if only_load else self._worker.evaluate(job, self._folder)
        except VlaError as error:
            return error

    def files(self) -> list[str]:
        return [each.name for each in self._folder.iterdir()]

    def read(self, name: str, offset: int) -> bytes:
        with (self._folder / name).open("rb") as file:
            file.seek(offset)
            return file.read(_BLOCK)

    def close(self) -> None:
        self._worker.close()
        self._scratch.cleanup()


def run_on_ray(batch: Jobs, address: str, workers: int) -> None:
    with ray_cluster(address, workers) as ray:
        _Dispatcher(ray, batch).run(workers)


def gpus_per_actor(policies: Sequence[PolicySettings], most_on_a_node: int) -> int:
    """An actor sees only the GPUs that it reserves, numbered from 0, so `cuda:1` needs two."""

    def needed(placement: str) -> int:
        devices = Placement.parse(placement).devices(auto="cuda" if most_on_a_node else "cpu")
        return max((int(each[5:]) + 1 for each in devices if each.startswith("cuda")), default=0)

    counts = []
    for policy in policies:
        wanted = [needed(each) for each in (policy.placement, policy.fallback_placement) if each]
        if min(wanted) > most_on_a_node:
            raise PlacementError(
                f"The placement {policy.placement} needs {wanted[0]} GPUs on one Ray node, and the "
                f"most that one has is {most_on_a_node}. Use another placement, or start Ray with "
                "--num-gpus."
            )
        counts += [count for count in wanted if count <= most_on_a_node]
    return max(counts)


class _Dispatcher:
    """Gives jobs to idle actors, copies their results back, and replaces lost actors."""

    def __init__(self, ray: Any, batch: Jobs) -> None:
        self._ray, self._batch = ray, batch
        self._calls: dict[Any, tuple[Any, Any]] = {}
        self._losses: Counter[Any] = Counter()
        self._nodes = [int(n["Resources"].get("GPU", 0)) for n in ray.nodes() if n["Alive"]]
        self._gpus = gpus_per_actor(batch.policies, max(self._nodes))

    def run(self, workers: int) -> None:
        ray, batch = self._ray, self._batch
        # A policy uses all of a machine's cores, so more than one there gains little.
        workers = workers or sum(gpus // self._gpus if self._gpus else 1 for gpus in self._nodes)
        for _ in range(min(workers, len(batch.jobs))):
            self._start_actor()
        # Only a loaded actor is given a job, so none waits for one that has found no room.
        while batch.jobs or any(job for _, job in self._calls.values()):
            for call in ray.wait(list(self._calls), timeout=1)[0]:
                actor, job = self._calls.pop(call)
                try:
                    self._collect(ray.get(call), actor, job)
                except ray.exceptions.RayError as error:
                    self._replace(actor, job, error)
                else:
                    self._keep_busy(actor)

    def _start_actor(self) -> None:
        resources = {"num_cpus": 1, "num_gpus": self._gpus, "scheduling_strategy": "SPREAD"}
        actor = self._ray.remote(**resources)(JobActor).remote(self._batch.make_worker)
        self._calls[actor.evaluate.remote(self._batch.jobs[0], True)] = (actor, None)

    def _keep_busy(self, actor: Any) -> None:
        if job := self._batch.next_job():
            self._calls[actor.evaluate.remote(job, False)] = (actor, job)
        else:
            self._ray.wait([actor.close.remote()], timeout=30)
            self._ray.kill(actor)

    def _collect(self, outcome: VlaError | str, actor: Any, job: Any) -> None:
        if isinstance(outcome, VlaError):
            raise outcome
        if not job:
            self._losses[None] = 0
            return
        folder = self._batch.begin(job)
        for name in [] if outcome else self._ray.get(actor.files.remote()):
            with (folder / name).open("wb") as file:
                while block := self._ray.get(actor.read.remote(name, file.tell())):
                    file.write(block)
        self._batch.end(job, outcome)

    def _replace(self, actor: Any, job: Any, error: Exception) -> None:
        self._ray.kill(actor)
        self._losses[job] += 1
        cause = " ".join(str(getattr(error, "cause", None) or error).split())[-300:]
        if self._losses[job] < _ATTEMPTS:
            logger.warning(f"A Ray actor was lost on {job or 'loading'}. Starting another.")
            self._batch.jobs.extendleft([job] if job else [])
        elif job:
            self._batch.end(job, f"{_ATTEMPTS} Ray actors were lost on {job}: {cause}")
        else:
            raise WorkerError(
                f"{_ATTEMPTS} Ray actors were lost while loading the policy. Check that each node "
                f"has vla_ros and enough memory. Ray says: {cause}"
            )
        if self._batch.jobs:
            self._start_actor()
