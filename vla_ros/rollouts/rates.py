"""The success rates in a log of trials: for `--json`, for the terminal and as a page."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from vla_ros.checkpoints.run_record import RunRecord
from vla_ros.rollouts.attempts import Attempt, Condition
from vla_ros.rollouts.comparison import Json, compare
from vla_ros.rollouts.log import Trial, TrialLog, plain_task
from vla_ros.rollouts.report import describe_rate, difference_lines, render_report

_RATE = ("trials", "successes", "success_rate", "interval", "voided")


@dataclass(frozen=True)
class _Pool:
    """The trials of one checkpoint that share one record of what ran."""

    checkpoint: str
    record: RunRecord | None
    is_current: bool
    label: str
    trials: list[Trial]


class TrialRates:
    """`running` has the record of each checkpoint that has just run. Others go by their last."""

    def __init__(
        self, log: TrialLog, running: Mapping[str, RunRecord | None] | None = None
    ) -> None:
        self._pools = _pools(log, running or {})
        spellings = {plain_task(each.task): each.task for each in reversed(log.trials)}
        self._conditions = [
            Condition(pool.label, [_attempt(x, spellings[plain_task(x.task)]) for x in pool.trials])
            for pool in self._pools
        ]
        self._compared = compare(self._conditions)

    def summary(self) -> Json:
        """Return the `--json` report. A checkpoint or a task without a verdict is left out."""
        rates: dict[bool, list[Json]] = {True: [], False: []}
        for pool, rate in zip(self._pools, self._compared["conditions"], strict=True):
            if rate["trials"]:
                rates[pool.is_current].append(
                    {"checkpoint": pool.checkpoint, "label": pool.label}
                    | {key: rate[key] for key in _RATE}
                    | {"tasks": [task for task in rate["tasks"] if task["trials"]]}
                )
        return {
            "checkpoints": rates[True],
            "earlier": rates[False],
            "differences": self._compared["differences"],
            "unjudged": sum(each["voided"] for each in self._compared["conditions"]),
            "warnings": self.warnings(),
        }

    def table(self) -> Iterator[tuple[str, str]]:
        for rate in self._compared["conditions"]:
            yield rate["label"], describe_rate(rate)
            yield from ((f"  {task['task']}", describe_rate(task)) for task in rate["tasks"])

    def differences(self) -> list[str]:
        return list(difference_lines(self._compared))

    def page(self) -> str:
        return render_report(
            "vla_ros trials", self._conditions, facts=self._facts(), warnings=self.warnings()
        )

    def warnings(self) -> list[str]:
        """Return what a reader of the rates must know."""
        found = []
        for pool in self._pools:
            if helped := sum(each.taken_over and bool(each.success) for each in pool.trials):
                found.append(
                    f"{pool.label}: successes with a take-over count as failures: {helped}."
                )
            if warned := [each for each in pool.trials if each.warnings]:
                found.append(
                    f"{pool.label}: {len(warned)} of {len(pool.trials)} trials had warnings, such "
                    f"as: {warned[-1].warnings[0]}"
                )
        current = [(x.label, _settings(x.record)) for x in self._pools if x.is_current and x.record]
        for label, settings in current[1:]:
            if clauses := current[0][1].differences(settings):
                found.append(
                    f"From {current[0][0]} to {label}, more than the checkpoint has changed: "
                    f"{'; '.join(clauses)}."
                )
        return found

    def _facts(self) -> dict[str, str]:
        """Describe the first record in full, and the others by what differs."""
        facts, first = {}, next((pool for pool in self._pools if pool.record), None)
        for pool in self._pools:
            text = "Its set-up was not recorded."
            if pool.record and first and first.record and pool is not first:
                clauses = first.record.differences(pool.record) or ["nothing differs"]
                text = f"Against {first.label}: {'; '.join(clauses)}."
            elif pool.record:
                values = {**pool.record.contents, **pool.record.parameters}
                text = "; ".join(f"{name}: {value}" for name, value in values.items())
            facts[pool.label] = f"{pool.checkpoint or 'A server'}. {text}"
        return facts


def _pools(log: TrialLog, running: Mapping[str, RunRecord | None]) -> list[_Pool]:
    grouped: dict[str, dict[str, list[Trial]]] = {}
    for trial in log.trials:
        grouped.setdefault(trial.checkpoint, {}).setdefault(trial.setup, []).append(trial)
    current = {trial.checkpoint: trial.setup for trial in log.trials}
    current |= {checkpoint: log.setup_key(record) for checkpoint, record in running.items()}
    paths = [name for name in grouped if name.startswith("/")]
    shared = os.path.commonpath([*map(os.path.dirname, paths)]) if len(paths) > 1 else ""
    pools = []
    for checkpoint in (*sorted(grouped.keys() - running.keys()), *running):  # not as shuffled
        name = checkpoint.removeprefix(f"{shared}/") if len(shared) > 1 else checkpoint
        for key, trials in grouped.get(checkpoint, {}).items():
            label, is_current = name or "the server's policy", key == current[checkpoint]
            if not is_current:
                label += f" (earlier set-up {key})" if key else " (earlier, unrecorded set-up)"
            pools.append(_Pool(checkpoint, log.setups.get(key), is_current, label, trials))
    return pools


def _attempt(trial: Trial, task: str) -> Attempt:
    """What a person finished is a success of the episode, but not of the policy."""
    notes = []
    if trial.success is None:
        notes.append(trial.voided or "It has no verdict.")
    elif trial.voided or trial.outcome == "fault":
        notes.append(trial.voided or trial.reason)
    if trial.taken_over:
        notes.append("A person took over.")
    return Attempt(
        None if trial.success is None else trial.success and not trial.taken_over,
        trial.elapsed_s,
        seed=trial.seed,
        bag=trial.bag,
        task=task,
        note=" ".join([*notes, *map(str, trial.warnings)]),
    )


def _settings(record: RunRecord) -> RunRecord:
    return RunRecord({}, {k: v for k, v in record.parameters.items() if not k.startswith("model.")})
