"""Present a summary as report.html, and in the terminal."""

import json
from collections.abc import Iterator
from pathlib import Path

from vla_ros.core.errors import listing
from vla_ros.evaluation.highlights import MAX_WORST
from vla_ros.evaluation.metrics import Json
from vla_ros.evaluation.results import RESULT_FILE
from vla_ros.pages.charts import Chart, Line, line_chart
from vla_ros.pages.rendering import figure, render_page

_MAX_DRAWN = 6
_COLOURS = 8
_UNRANKED = {"interval": None, "ratio_interval": None}
_CLEARLY_BETTER = 0.95  # of the error of holding still


def unit_of_totals(run: Json) -> str:
    """Name the unit of an error over all columns."""
    units = list(dict.fromkeys(run["units"]))
    if all(units):
        return " and ".join(units)
    return "the data set's units" if run["source"] == "dataset" else "ROS units"


def verdict(summary: Json) -> str:
    """Say how the best policy compares with the others and with the hold-still baseline."""
    if not (ranking := summary["ranking"]):
        return "There are no recorded actions to score against."
    names = [policy["name"] for policy in summary["run"]["policies"]]
    best, sentences = ranking[0]["policy"], []
    if unscored := summary["coverage"]["unscored"]:
        sentences.append(
            f"{len(unscored)} of {len(summary['run']['joints'])} columns went unscored in some or "
            f"all recordings: {listing(unscored, 8)}. This holds only for the rest:"
        )
    if len(names) > 1:
        sentences.append(f"{names[best]} has the lowest error{_doubt(ranking, names)}.")
    subject = "It" if len(names) > 1 else "The policy"
    if (ratio := summary["scores"]["policies"][best]["ratio_to_hold_still"]) is None:
        sentences.append("The scored columns never move, so holding still is a perfect score.")
    else:
        sentences.append(f"{subject} {_against_holding_still(ratio, ranking[0]['ratio_interval'])}")
    return " ".join(sentences)


def describe_gate(gate: Json) -> str:
    text = f"{gate['metric']} is {figure(gate['value'])}, and --fail-above is {gate['limit']:g}"
    missing = f", but {listing(gate['unscored'], 8)} went unscored" if gate["unscored"] else ""
    return f"{text}{missing}."


def render_report(summary: Json, folder: Path) -> str:
    details = _details(summary, folder) if summary["scores"] else {}
    template = Path(__file__).with_name("report.html")
    return render_page(template, describe_gate=describe_gate, **summary, **details)


def problem_lines(summary: Json) -> Iterator[str]:
    """Yield the lines for stderr: failures, warnings, dropped observations and exceeded limits."""
    yield from (f"warning: {warning}" for warning in summary["warnings"])
    for bag in summary["bags"]:
        if bag["error"]:
            yield f"error: {bag['error']}"
            continue
        prefix = f"warning: {bag['name']}:"
        yield from (f"{prefix} {warning}" for warning in bag["warnings"])
        for each in bag["dropped"]:
            cause = f"{each['source']}: {each['detail']}"
            yield f"{prefix} {each['count']} observations dropped. {cause}"
    yield from (f"error: {describe_gate(gate)}" for gate in summary["gates"] if not gate["passed"])


def table_rows(summary: Json) -> Iterator[tuple[str, object]]:
    """Yield the labelled totals for the terminal."""
    bags, run = summary["bags"], summary["run"]
    scored = sum(bag["status"] == "scored" for bag in bags)
    yield "bags" if bags[0]["episode"] is None else "episodes", f"{scored} of {len(bags)} scored"
    if not (scores := summary["scores"]):
        return
    yield "observations", f"{summary['observations']}, and {summary['dropped']} dropped"
    yield "coverage", f"{summary['coverage']['share']:.0%} of the predicted values"
    yield "errors in", unit_of_totals(run)
    yield "hold still", f"mean error {figure(scores['hold_still']['mae'])}"
    intervals = {each["policy"]: each["interval"] for each in summary["ranking"]}
    for index in intervals or range(len(run["policies"])):
        each = scores["policies"][index]
        p50, p95 = (figure(each["latency_s"][key], 1000) for key in ("p50", "p95"))
        error, seam = (figure(each[key]["mae"]) for key in ("error", "seam_jump"))
        if interval := intervals.get(index):
            error += f" ({figure(interval[0])} to {figure(interval[1])})"
        text = f"mean error {error}, seam jump {seam}, {p50} ms (p95 {p95} ms)"
        yield run["policies"][index]["name"], text
    if len(run["policies"]) == 2:
        mean, largest = (figure(scores["difference"][key]) for key in ("mae", "max"))
        yield "difference", f"mean {mean}, largest {largest}"
    yield "verdict", verdict(summary)


def _against_holding_still(ratio: float, interval: list[float] | None) -> str:
    size = f"holding still: its error is {ratio:.2f} times as large"
    if interval:
        size += f" (95% interval {interval[0]:.2f} to {interval[1]:.2f})"
    if ratio >= 1:
        return f"is no better than {size}."
    if interval and interval[1] < _CLEARLY_BETTER:
        return f"is better than {size}."
    doubt = "" if interval else ", but so short a recording cannot show whether that is chance"
    return f"is not clearly better than {size}{doubt}."


def _doubt(ranking: list[Json], names: list[str]) -> str:
    if not ranking[0]["interval"]:
        return ", though one recording cannot show whether that is chance"
    tied = [names[each["policy"]] for each in ranking[1:] if each["behind_best_interval"][0] <= 0]
    return f", but is not clearly ahead of {listing(tied, 5)}" if tied else ""


def _details(summary: Json, folder: Path) -> Json:
    scores, run, ranking = summary["scores"], summary["run"], summary["ranking"]
    policies = [
        {**facts, **each, "colour": f"c{index % _COLOURS}", "rank": 0, **_UNRANKED}
        for index, (facts, each) in enumerate(zip(run["policies"], scores["policies"], strict=True))
    ]
    for rank, each in enumerate(ranking, 1):
        policies[each["policy"]].update(each, rank=rank)
    scored = [bag for bag in summary["bags"] if bag["status"] == "scored"]
    scored.sort(key=lambda bag: -(bag["scores"]["policy"]["error"]["mae"] or 0))
    drawn: list[Json] = []
    worst: list[Json] = []
    for bag in scored:
        highlights = json.loads((folder / bag["folder"] / RESULT_FILE).read_bytes())["highlights"]
        worst += [{**moment, "name": bag["name"]} for moment in highlights["worst"]]
        worst = sorted(worst, key=lambda moment: -moment["mae"])[:MAX_WORST]
        if len(drawn) < _MAX_DRAWN:
            joints = list(_joint_charts(highlights["chunks"], run))
            drawn.append({**bag, "charts": joints, "one_chunk_in": highlights["one_chunk_in"]})
    unit = unit_of_totals(run)
    return {
        "verdict": verdict(summary),
        "unit": unit,
        "policies": policies,
        "training_chart": _training_chart(scores["hold_still"], policies, unit),
        "horizon_chart": _horizon_chart(scores["hold_still"], policies, unit),
        "latency_chart": _latency_chart(policies),
        "drawn": drawn,
        "not_drawn": len(scored) - len(drawn),
        "worst": worst,
    }


def _training_chart(still: Json, policies: list[Json], unit: str) -> Chart | None:
    known = [each for each in policies if each["training_step"] is not None and each["rank"]]
    known.sort(key=lambda each: each["training_step"])
    steps = [each["training_step"] for each in known]
    if len({*steps}) < 2:
        return None
    lines = [Line("still", [steps[0], steps[-1]], [still["mae"]] * 2)]
    if len({*steps}) == len(steps):
        lines.append(Line("recorded thin", steps, [each["mae"] for each in known]))
    for step, each in zip(steps, known, strict=True):
        lines.append(Line(each["colour"], [step], [each["mae"]]))
        if each["interval"]:
            lines.append(Line(each["colour"], [step, step], each["interval"]))
    return line_chart(f"Mean absolute error, in {unit}", "training step", lines, from_zero=True)


def _horizon_chart(still: Json, policies: list[Json], unit: str) -> Chart:
    steps = range(len(still["by_step"]))
    lines = [Line("still", steps, still["by_step"])]
    lines += [Line(each["colour"], steps, each["error"]["by_step"]) for each in policies]
    title = f"Mean absolute error, in {unit}"
    return line_chart(title, "step of the horizon", lines, from_zero=True)


def _latency_chart(policies: list[Json]) -> Chart:
    lines = []
    for each in policies:
        latency = each["latency_s"]
        percents = [100 if key == "max" else int(key[1:]) for key in latency]
        lines.append(Line(each["colour"], percents, [1000 * value for value in latency.values()]))
    return line_chart("Latency, in ms", "percentile", lines, from_zero=True)


def _joint_charts(chunks: list[Json], run: Json) -> Iterator[Chart]:
    for column, (name, unit) in enumerate(zip(run["joints"], run["units"], strict=True)):
        predicted, recorded = [], []
        for chunk in chunks:
            times = [chunk["time_s"] + row * run["step_s"] for row in range(run["horizon"])]
            recorded.append(Line("recorded", times, chunk["recorded"][column]))
            for index, actions in enumerate(chunk["predicted"]):
                predicted.append(Line(f"c{index} thin", times, actions[column]))
        title = f"{name}, in {unit}" if unit else name
        yield line_chart(title, "seconds", predicted + recorded, from_zero=False)
