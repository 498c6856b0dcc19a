"""The result of `vla-ros check`, and its forms for a terminal and as JSON."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from vla_ros.checks.state_survey import JointComparison
from vla_ros.core.finding import Finding
from vla_ros.core.observation import Array
from vla_ros.core.status import Level

_LEVELS = {Level.OK: "ok", Level.WARN: "warning", Level.ERROR: "error"}


@dataclass
class CheckReport:
    """All that `vla-ros check` has found and seen."""

    findings: list[Finding] = field(default_factory=list)
    joints: list[JointComparison] = field(default_factory=list)
    frames: dict[str, list[Array]] = field(default_factory=dict)
    """One observation, as the model would see it."""
    training_frames: dict[str, list[Array]] = field(default_factory=dict)
    """The most similar of some frames of the data set, for each camera."""

    @property
    def passed(self) -> bool:
        return not any(finding.is_error for finding in self.findings)

    def as_json(self, picture: Path) -> dict[str, object]:
        return {
            "passed": self.passed,
            "findings": [
                {"level": _LEVELS[each.level], "subject": each.subject, "message": each.message}
                for each in self.findings
            ],
            "joints": [asdict(joint) for joint in self.joints],
            "picture": str(picture) if self.frames else None,
        }

    def finding_rows(self) -> list[tuple[str, str]]:
        return [(_LEVELS[each.level], str(each)) for each in self.findings]

    def joint_rows(self) -> list[tuple[str, str]]:
        rows = [("joint", f"{'seen':>20}{'in training':>22}{'furthest':>12}{'spread':>9}")]
        for joint in self.joints:
            seen = f"{joint.low:.3g} to {joint.high:.3g}"
            trained = f"{joint.trained_low:.3g} to {joint.trained_high:.3g}"
            figures = f"{joint.furthest:>9.1f} sd{joint.spread_ratio:>9.0%}"
            rows.append((joint.name, f"{seen:>20}{trained:>22}{figures}"))
        return rows
