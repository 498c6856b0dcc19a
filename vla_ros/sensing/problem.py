"""Why no observation can be made."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    source: str
    """The topic, or topics, at fault."""
    kind: str
    """A fixed word, such as `stale`, to count and throttle by."""
    detail: str
    """The number and the fix."""

    def __str__(self) -> str:
        return f"{self.source}: {self.detail}"
