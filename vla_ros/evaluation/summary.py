"""summary.json. Later releases may add keys to version 1, but never rename or redefine one."""

from collections.abc import Mapping, Sequence

import numpy as np

from vla_ros.evaluation.evaluation import Evaluation
from vla_ros.evaluation.metrics import Json, Scores
from vla_ros.evaluation.ranking import rank_policies
from vla_ros.evaluation.results import Results
from vla_ros.recordings.recording import Clip

FORMAT, VERSION = "vla_ros.evaluation", 1

_COPIED = ("duration_s", "tasks", "observations", "dropped", "rejected_messages", "warnings")


def summarize(
    evaluation: Evaluation,
    results: Results,
    clips: Sequence[Clip],
    failures: Mapping[Clip, str],
) -> Json:
    """Merge the results in the given order, so that the sums are reproducible."""
    entries: list[Json] = []
    wholes: list[list[float]] = []
    parts: list[list[float]] = []
    run, total = None, _empty_scores(evaluation)
    for clip in clips:
        entry = {"path": str(clip.path), "name": clip.name, "episode": clip.episode}
        if not (result := results.result_of(clip)):
            status = "failed" if clip in failures else "not_run"
            entries.append({**entry, "status": status, "error": failures.get(clip)})
            continue
        run = run or _describe_run(results, result["policies"])
        scores = _empty_scores(evaluation)
        for each in (scores, total):
            each.merge(result["sums"])
        parts += result.get("parts") or [scores.totals()]
        wholes.append(scores.totals())
        entries.append(
            {
                **entry,
                "status": "scored",
                "error": None,
                "folder": results.folder_of(clip).relative_to(results.folder).as_posix(),
                "version": clip.version,
                **{key: result[key] for key in _COPIED},
                "scores": scores.summary(),
                "mae_by_policy": [errors.total()["mae"] for errors in scores.errors],
            }
        )
    scored = [entry for entry in entries if entry["status"] == "scored"]
    policies = [
        {**total.of_policy(index), "difference": total.difference(index)}
        for index in range(len(evaluation.policies))
    ]
    return {
        "format": FORMAT,
        "version": VERSION,
        "plan": results.plan,
        "run": run,
        "observations": sum(entry["observations"] for entry in scored),
        "dropped": sum(each["count"] for entry in scored for each in entry["dropped"]),
        "scores": {**total.summary(), "policies": policies} if scored else None,
        "coverage": _coverage(evaluation, scored) if scored else None,
        "ranking": rank_policies(wholes, parts),
        "bags": entries,
    }


def _empty_scores(evaluation: Evaluation) -> Scores:
    return Scores(evaluation.layout.names, evaluation.horizon, len(evaluation.policies))


def _describe_run(results: Results, as_run: Sequence[Json]) -> Json:
    evaluation = results.evaluation
    return {
        "source": evaluation.first.recording_kind,
        "joints": evaluation.layout.names,
        "spaces": [space.name.lower() for space in evaluation.layout.spaces],
        "units": evaluation.units,
        "horizon": evaluation.horizon,
        "step_s": evaluation.step,
        "period_s": evaluation.period,
        "policies": [
            {
                **facts,
                # Results are kept for a checkpoint that has moved.
                **({"checkpoint": policy.settings.checkpoint} if policy.is_local else {}),
                "name": policy.name,
                "fingerprint": entry.fingerprint,
                "training_step": policy.training_step,
            }
            for policy, entry, facts in zip(
                evaluation.policies, results.policies, as_run, strict=True
            )
        ],
    }


def _coverage(evaluation: Evaluation, scored: Sequence[Json]) -> Json:
    """A column that an `ignore` output takes is never commanded, so it is not missed."""
    names = evaluation.layout.names
    counts = np.array(
        [[e["scores"]["hold_still"]["by_joint"][name]["count"] for name in names] for e in scored]
    )
    predicted_rows = evaluation.horizon * sum(each["observations"] for each in scored)
    shares = counts.sum(axis=0) / predicted_rows
    outputs = evaluation.plan.outputs.values()
    ignored = {name for output in outputs if output.type == "ignore" for name in output.joints}
    absent = zip(names, (counts == 0).any(axis=0), strict=True)
    return {
        "share": float(shares.mean()),
        "by_joint": dict(zip(names, shares.tolist(), strict=True)),
        "unscored": [name for name, is_absent in absent if is_absent and name not in ignored],
    }
