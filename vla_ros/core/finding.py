"""What a check has found: a fault, a warning, or that something is in order."""

from dataclasses import dataclass, replace

from vla_ros.core.status import Level


@dataclass(frozen=True)
class Finding:
    """One result of any check, such as that of a sensor, a chunk or the parameters."""

    subject: str
    """The topic, joint or part that was checked. It is empty if the message says that itself."""
    kind: str
    """A fixed word, such as `stale`, to count, throttle or ignore findings by. It may be empty."""
    message: str
    """What was measured, and how to fix it."""
    level: Level = Level.ERROR
    count: int = 1
    """How often it came up."""

    @classmethod
    def ok(cls, subject: str, message: str) -> "Finding":
        return cls(subject, "", message, Level.OK)

    @classmethod
    def warning(cls, subject: str, message: str) -> "Finding":
        return cls(subject, "", message, Level.WARN)

    @classmethod
    def error(cls, subject: str, message: str) -> "Finding":
        return cls(subject, "", message, Level.ERROR)

    @property
    def is_error(self) -> bool:
        return self.level == Level.ERROR

    def __str__(self) -> str:
        return f"{self.subject}: {self.message}" if self.subject else self.message


class FindingCounts(dict[tuple[str, str], Finding]):
    """Keeps the first finding of each subject and kind, and counts the later ones in it."""

    def add(self, finding: Finding, count: int = 1) -> None:
        first = self.get((finding.subject, finding.kind), replace(finding, count=0))
        self[finding.subject, finding.kind] = replace(first, count=first.count + count)

    def commonest_first(self) -> list[Finding]:
        return sorted(self.values(), key=lambda finding: -finding.count)
