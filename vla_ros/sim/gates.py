"""--fail-below: limits on a simulation's totals."""

import math
from dataclasses import dataclass
from typing import Any

from vla_ros.core.errors import SettingsError
from vla_ros.evaluation.gates import parse_limit

_KEYS = {"success": "success_rate", "reward": "mean_reward"}
_GAIN = "_gain"
METRICS = (*_KEYS, *(name + _GAIN for name in _KEYS))


@dataclass(frozen=True)
class Gate:
    """A lower limit on one of `METRICS`. A gain is counted from the policy's own loop."""

    metric: str
    limit: float

    @classmethod
    def parse(cls, text: str, *, has_baseline: bool) -> "Gate":
        gate = cls(*parse_limit(text, "--fail-below", METRICS, "success=0.7", least=-math.inf))
        if gate.metric.endswith(_GAIN) and not has_baseline:
            raise SettingsError(f"--fail-below {gate.metric} needs the own loop. Add --baseline.")
        if gate.metric.startswith("success") and not -1 <= gate.limit <= 1:
            raise SettingsError(f"--fail-below takes {gate.metric} as a share. For 70%, give 0.7.")
        return gate

    def judge(self, report: dict[str, Any]) -> dict[str, Any]:
        """Test the limit on the worst set-up and latency that ran through vla_ros."""
        key, is_gain = _KEYS[self.metric.removesuffix(_GAIN)], self.metric.endswith(_GAIN)
        value, label = min(
            (round(each[key] - (each["baseline"][key] if is_gain else 0), 12), each["label"])
            for each in report["conditions"]
            if each["loop"] == "vla_ros"
        )
        return {**vars(self), "value": value, "worst": label, "passed": value >= self.limit}

    @staticmethod
    def describe(verdict: dict[str, Any]) -> str:
        """Word a result of `judge` that has not passed."""
        return "{metric} is {value:.3g} for {worst}, which is below {limit:g}.".format(**verdict)
