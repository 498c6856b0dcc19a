"""--fail-above: limits on an evaluation's totals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from vla_ros.core.errors import SettingsError, listing

_PER_POLICY = {
    "mae": ("error", "mae"),
    "rmse": ("error", "rmse"),
    "ratio": ("ratio_to_hold_still",),
    "seam": ("seam_jump", "max"),
    "latency": ("latency_s", "p95"),
}
_NEED_EVERY_COLUMN = ("mae", "rmse", "ratio")
METRICS = (*_PER_POLICY, "difference", "dropped")


def parse_limit(
    text: str, option: str, metrics: Sequence[str], example: str, least: float = 0.0
) -> tuple[str, float]:
    """Parse an option's `[METRIC=]LIMIT`. The first of `metrics` is the default."""
    metric, _, number = text.replace(":=", "=").rpartition("=")
    metric = metric.strip() or metrics[0]
    try:
        limit = float(number)
    except ValueError:
        limit = math.nan
    if metric not in metrics or not math.isfinite(limit) or limit < least:
        raise SettingsError(
            f"{option} cannot be '{text}'. Write METRIC=NUMBER, such as {example}, with one of: "
            f"{listing(metrics)}."
        )
    return metric, limit


@dataclass(frozen=True)
class Gate:
    """An upper limit on one of `METRICS`."""

    metric: str
    limit: float

    @classmethod
    def parse(cls, text: str, *, comparing: bool) -> "Gate":
        """Parse `[METRIC=]LIMIT`. `comparing` says whether there is a second policy."""
        gate = cls(*parse_limit(text, "--fail-above", METRICS, "ratio=0.8"))
        if gate.metric == "difference" and not comparing:
            raise SettingsError("--fail-above difference needs a second policy. Add --compare.")
        return gate

    def judge(self, summary: dict[str, Any]) -> dict[str, Any]:
        """Test the limit on the worst policy. A metric that was not measured in full fails."""
        values: Sequence[Any] = self._values(summary) if summary["scores"] else [None]
        value = None if None in values else max(values)
        is_partial = summary["scores"] and self.metric in _NEED_EVERY_COLUMN
        unscored = summary["coverage"]["unscored"] if is_partial else []
        passed = value is not None and value <= self.limit and not unscored
        return {**vars(self), "value": value, "passed": passed, "unscored": unscored}

    def _values(self, summary: dict[str, Any]) -> Sequence[Any]:
        if self.metric == "dropped":
            return [summary["dropped"] / (summary["dropped"] + summary["observations"])]
        values = summary["scores"]["policies"]
        if self.metric == "difference":
            return [policy["difference"]["max"] for policy in values[1:]]
        for key in _PER_POLICY[self.metric]:
            values = [value[key] for value in values]
        return values
