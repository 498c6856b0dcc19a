"""A simulation's finished episodes, as the report's conditions and as the values of `--json`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from vla_ros.core.errors import listing
from vla_ros.rollouts.attempts import Attempt, Condition
from vla_ros.rollouts.comparison import Json, compare
from vla_ros.rollouts.report import describe_rate
from vla_ros.sim.plan import Job, Loop, Plan
from vla_ros.sim.results import Results
from vla_ros.sim.runner import BAG_FILE

_BASELINES = {Loop.OWN: "own loop", Loop.WAITING: "waiting loop"}


class Summary:
    """A *run* is the episodes of one set-up, loop and latency. It is named by its job of seed 0."""

    def __init__(self, plan: Plan, results: Results, jobs: Sequence[Job]) -> None:
        self._plan, self._results = plan, results
        self.episodes = {job: result for job in jobs if (result := results.of(job))}
        self._runs: dict[Job, list[Job]] = {}
        for job in sorted(self.episodes, key=lambda each: list(Loop).index(each.loop)):
            self._runs.setdefault(job._replace(seed=0), []).append(job)
        attempts: dict[str, list[Attempt]] = {}
        for run, own in self._runs.items():
            attempts.setdefault(self.name_of(run), []).extend(map(self._attempt, own))
        self.conditions = [Condition(*each) for each in attempts.items()]

    def name_of(self, job: Job) -> str:
        name = self._plan.setups[job.policy].name
        if job.loop is Loop.OURS:
            return name
        has_several = len({*self._plan.keys[job.loop]}) > 1
        return _BASELINES[job.loop] + (f" of {name}" if has_several else "")

    def to_json(self) -> Json:
        """The top level is the first set-up at the first latency, and `baseline` its own loop."""
        compared, runs = compare(self.conditions), {}
        entries = {(each["name"], each["latency_s"]): each for each in compared["conditions"]}
        for run, jobs in self._runs.items():
            runs[run] = entry = entries[self.name_of(run), _charged(run)]
            entry |= {"episodes": entry.pop("trials"), "loop": run.loop.value}
            entry["attempts"] = [self._episode(each) for each in jobs]
            del entry["tasks"], entry["voided"]
        for run, entry in runs.items():
            if run.loop is Loop.OURS and (own := runs.get(self._plan.job(run.policy, Loop.OWN))):
                entry["baseline"] = _headline(own)
        first = next(iter(runs.values()))
        return {
            **_headline(first),
            "latency_s": first["latency_s"],
            **({"baseline": first["baseline"]} if "baseline" in first else {}),
            **compared,
            "warnings": list(self._warnings()),
        }

    def facts(self) -> dict[str, str]:
        """Say what ran, for the report."""
        plan, seeds = self._plan, self._plan.seeds
        facts = {"Seeds": f"{seeds[0]} to {seeds[-1]}"}
        facts["Latency"] = "as given" if plan.latencies else "as measured for each policy"
        for setup, key in zip(plan.setups, plan.keys[Loop.OWN], strict=True):
            node, simulator = setup.settings.policy_node, setup.settings.simulator
            scene = listing([simulator.environment, *simulator.options])
            facts[setup.name] = (
                f"{setup.info.family} from {node.checkpoint or node.placement} (fingerprint "
                f"{setup.info.fingerprint or 'unknown'}), on "
                f"{self._results.ran_on.get(key, 'nothing yet')}. {scene}. "
                f"Task: {node.task or 'none'}"
            )
        if plan.baseline:
            facts[_BASELINES[Loop.OWN]] = (
                "The policy's rows as they are, as many of each chunk as its checkpoint says, with "
                "no latency or limits."
            )
        if any(run.loop is Loop.WAITING for run in self._runs):
            facts[_BASELINES[Loop.WAITING]] = "The same, but it stands still during each inference."
        return facts

    def _attempt(self, job: Job) -> Attempt:
        each = self._episode(job)
        attempt = Attempt(each["success"], each["seconds"], each["reward"], job.seed, _charged(job))
        note = "" if each["success"] else ": ".join(filter(None, (each["outcome"], each["reason"])))
        return replace(attempt, bag=each["bag"] or "", note=note)

    def _episode(self, job: Job) -> Json:
        bag = self._results.folder_of(job).relative_to(self._results.folder) / BAG_FILE
        has_bag = self._plan.keeps_bags and job.loop is Loop.OURS
        return {**self.episodes[job], "bag": str(bag) if has_bag else None}

    def _warnings(self) -> Iterator[str]:
        faults = {job: each for job, each in self.episodes.items() if each["outcome"] == "fault"}
        for name, count in Counter(map(self.name_of, faults)).items():
            job = next(each for each in faults if self.name_of(each) == name)
            yield (
                f"{name}: a FAULT of the executor ended {count} of the episodes, which count as "
                f"failures. With seed {job.seed}: {faults[job]['reason']}"
            )


def table_rows(report: Json) -> Iterator[tuple[str, str]]:
    """Yield a line for each run of `Summary.to_json`."""
    for each in report["conditions"]:
        label = each["name"]
        if each["latency_s"] is not None:
            label += f" at {1000 * each['latency_s']:.4g} ms"
        parts = [describe_rate({**each, "trials": each["episodes"], "voided": 0})]
        parts.append(f"mean reward {each['mean_reward']:.3g}")
        if each["time_to_finish_s"] is not None:
            parts.append(f"median {each['time_to_finish_s']:.3g} s to finish")
        yield label, "; ".join(parts)


def _charged(job: Job) -> float | None:
    return None if job.loop is Loop.OWN else job.latency


def _headline(entry: Json) -> Json:
    return {name: entry[name] for name in ("episodes", "success_rate", "mean_reward")}
