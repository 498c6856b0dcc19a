"""Present closed-loop results as a page, and as lines for the terminal."""

import base64
import mimetypes
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from vla_ros.pages.charts import Chart, Line, line_chart
from vla_ros.pages.rendering import render_page
from vla_ros.rollouts.attempts import Condition, Film
from vla_ros.rollouts.comparison import Group, Json, compare, groups_of

_COLOURS = 8


def render_report(
    title: str,
    conditions: Sequence[Condition],
    *,
    facts: Mapping[str, object] | None = None,
    warnings: Sequence[str] = (),
    films: Sequence[Film] = (),
) -> str:
    """Return the page's HTML. `facts` say what ran, as labels and values."""
    summary, groups = compare(conditions), groups_of(conditions)
    rows = [
        {**results, "colour": f"c{index % _COLOURS}", "attempts": group.attempts}
        for index, (results, group) in enumerate(zip(summary["conditions"], groups, strict=True))
    ]
    return render_page(
        Path(__file__).with_name("report.html"),
        heading=title,
        verdict=verdict(summary),
        rows=rows,
        differences=summary["differences"],
        finish_chart=_finish_chart(groups),
        latency_chart=_latency_chart(rows),
        facts=facts or {},
        warnings=warnings,
        films=[(film.caption, *_embedded(film.path)) for film in films],
        link=quote,
    )


def describe_rate(rate: Json) -> str:
    """Word an entry of `compare`'s `conditions`, or one of its `tasks`."""
    text = "nothing counts"
    if rate["trials"]:
        low, high = rate["interval"]
        text = (
            f"{rate['successes']} of {rate['trials']}, {rate['success_rate']:.0%} "
            f"(95% interval {low:.0%} to {high:.0%})"
        )
    return f"{text}; {rate['voided']} voided" if rate["voided"] else text


def difference_lines(summary: Json) -> Iterator[str]:
    """Yield a sentence for each of `compare`'s differences."""
    for each in summary["differences"]:
        low, high = (round(100 * end) for end in each["interval"])
        judgement = "more than chance" if each["more_than_chance"] else "could be chance"
        yield (
            f"{each['first']} minus {each['second']}: {100 * each['difference']:.0f} points "
            f"({low} to {high}), {judgement}."
        )


def verdict(summary: Json) -> str:
    """Sum up the result of `compare` in a sentence."""
    counted = [each for each in summary["conditions"] if each["trials"]]
    if not counted:
        return "No attempt counts yet."
    if len(counted) == 1:
        return f"Success: {describe_rate(counted[0])}."
    if not (differences := summary["differences"]):
        return "The conditions have nothing in common to compare them on."
    if not (clear := [each for each in differences if each["more_than_chance"]]):
        return "No difference in success is more than chance."
    largest = max(clear, key=lambda each: each["difference"])
    text = (
        f"Success is {100 * largest['difference']:.0f} points higher with {largest['first']} than "
        f"with {largest['second']}. That is more than chance"
    )
    if len(differences) == 1:
        return f"{text}."
    return f"{text}, which holds for {len(clear)} of the {len(differences)} differences."


def _finish_chart(groups: Sequence[Group]) -> Chart | None:
    """Failures count too, so a policy that is quick only on the easy scenes does not look best."""
    counted = [[each for each in group.attempts if each.success is not None] for group in groups]
    if not any(each.success for attempts in counted for each in attempts):
        return None
    end, lines = max(each.seconds for attempts in counted for each in attempts), []
    for index, attempts in enumerate(counted):
        if attempts:
            times = sorted(each.seconds for each in attempts if each.success)
            x = [0.0, *(time for time in times for _ in range(2)), end]
            y = [100 * (corner // 2) / len(attempts) for corner in range(len(x))]
            lines.append(Line(f"c{index % _COLOURS}", x, y))
    title = "Share that has succeeded, in %"
    return line_chart(title, "seconds", lines, from_zero=True, y_range=[100])


def _latency_chart(rows: Sequence[Json]) -> Chart | None:
    """A condition without a latency, such as a baseline, is a level line."""
    rows = [each for each in rows if each["trials"]]
    timed = [each for each in rows if each["latency_s"] is not None]
    if all(each["label"] == each["name"] for each in timed):
        return None
    lines, everywhere = [], sorted(1000 * each["latency_s"] for each in timed)
    for name in dict.fromkeys(each["name"] for each in timed):
        own = [each for each in timed if each["name"] == name]
        x, y = [1000 * one["latency_s"] for one in own], [100 * one["success_rate"] for one in own]
        lines.append(Line("still thin", x, y))
    for each in rows:
        rate, colour = 100 * each["success_rate"], each["colour"]
        if each["latency_s"] is None:
            lines.append(Line(f"{colour} dashed", [everywhere[0], everywhere[-1]], [rate, rate]))
        else:
            x = [1000 * each["latency_s"]]
            lines.append(Line(colour, x * 2, [100 * end for end in each["interval"]]))
            lines.append(Line(colour, x, [rate]))
    title = "Success, in %, with 95% intervals"
    return line_chart(title, "latency, in ms", lines, from_zero=True, y_range=[100])


def _embedded(path: Path) -> tuple[bool, str]:
    """Return whether the file is a video, and its data URL."""
    kind = mimetypes.guess_type(path)[0] or "image/gif"
    return kind.startswith(
        "video"
    ), f"data:{kind};base64,{base64.b64encode(path.read_bytes()).decode()}"
