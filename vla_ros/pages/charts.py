"""The geometry of line charts. chart.html draws them as SVG."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

WIDTH, HEIGHT = 520, 230
LEFT, RIGHT, TOP, BOTTOM = 56, 496, 10, 190


class Line(NamedTuple):
    """One curve. None in `y` leaves a gap."""

    kind: str
    """A class in the style sheet."""
    x: Sequence[float]
    y: Sequence[float | None]


@dataclass(frozen=True)
class Chart:
    """A chart in SVG coordinates. A tick is a position and its label."""

    title: str
    x_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    paths: list[tuple[str, str]]
    """Each line's kind and SVG path data."""
    bands: list[tuple[str, float, float]]
    """Shaded ranges of x: kind, left edge and width."""


def line_chart(
    title: str,
    x_label: str,
    lines: Sequence[Line],
    *,
    from_zero: bool,
    x_range: Sequence[float] = (),
    y_range: Sequence[float] = (),
    bands: Sequence[tuple[str, float, float]] = (),
) -> Chart:
    """Each axis covers the lines and its range. A band is a kind, and its first and last x."""
    heights = [*y_range, *(y for line in lines for y in line.y if y is not None)]
    to_x, x_ticks = axis([*x_range, *(x for line in lines for x in line.x)], LEFT, RIGHT)
    to_y, y_ticks = axis([*heights, 0.0] if from_zero else heights, BOTTOM, TOP)

    def strokes(line: Line) -> Iterator[str]:
        for known, points in itertools.groupby(
            zip(line.x, line.y, strict=True), key=lambda point: point[1] is not None
        ):
            if known:  # h0 makes a lone point show
                yield "M" + " ".join(f"{to_x(x):.1f},{to_y(y or 0):.1f}" for x, y in points) + "h0"

    paths = [
        (f"{line.kind} dots" if len(line.x) == 1 else line.kind, "".join(strokes(line)))
        for line in lines
    ]
    shaded = [
        (kind, round(to_x(a), 1), round(max(to_x(b) - to_x(a), 1), 1)) for kind, a, b in bands
    ]
    return Chart(title, x_label, x_ticks, y_ticks, paths, shaded)


def axis(
    values: Sequence[float], start: float, end: float
) -> tuple[Callable[[float], float], list[tuple[float, str]]]:
    """Return the map from a value to its SVG coordinate, and ticks at round values."""
    low, high = min(values, default=0.0), max(values, default=0.0)
    if high - low < 1e-9:
        high = low + 1
    magnitude = 10 ** math.floor(math.log10((high - low) / 6))
    step = next(n * magnitude for n in (1, 2, 5, 10, 20) if (high - low) / (n * magnitude) <= 6)

    def position(value: float) -> float:
        return start + (end - start) * (value - low) / (high - low)

    ticks = [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
    return position, [(round(position(tick), 1), f"{tick:.7g}") for tick in ticks]
