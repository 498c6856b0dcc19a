"""One result of `vla-ros check`."""

from collections.abc import Collection
from dataclasses import dataclass

from vla_ros.checks.mismatches import Mismatch

OK, WARNING, ERROR = "ok", "warning", "error"


@dataclass(frozen=True)
class Finding:
    """`level` is OK, WARNING or ERROR. `subject` names the topic, joint or check."""

    level: str
    subject: str
    message: str

    @classmethod
    def of(cls, mismatch: Mismatch, ignored: Collection[str], subject: str = "") -> "Finding":
        """A contradiction is an error, unless `ignore_checks` has its kind."""
        subject = subject or mismatch.kind
        if mismatch.kind in ignored:
            return cls(WARNING, subject, f"{mismatch.text} `ignore_checks` accepts this.")
        return cls(ERROR if mismatch.is_contradiction else WARNING, subject, str(mismatch))
