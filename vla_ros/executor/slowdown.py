"""How much time the limits have cost a task, and which limit it was."""

import math
from collections import Counter

from vla_ros.executor.playback import Playback
from vla_ros.executor.retiming import Binding

_NOTABLE_SHARE, _NOTABLE_SECONDS = 0.1, 0.2
_LEAST_BLAME = 0.15


class Slowdown:
    """Adds up the time that is lost while a chunk plays more slowly than it was asked to."""

    def __init__(self) -> None:
        self.played = self.lost = 0.0
        """Both are in seconds."""
        self._weights: Counter[tuple[str, str]] = Counter()
        self._worst: dict[tuple[str, str], Binding] = {}

    def follow(self, playback: Playback, seconds: float, now: int) -> None:
        """Add the `seconds` up to `now`. What a controller's scaling costs is not counted."""
        if seconds and playback.scaling:
            share = playback.rate(now) / (playback.speed * playback.scaling)
            self.note(seconds, share, playback.binding(now) if share < 0.999 else None)

    def note(self, seconds: float, share: float, binding: Binding | None) -> None:
        """Add a stretch of playback, which went at this share of the wanted rate."""
        self.played += seconds
        self.lost += (lost := seconds * max(0.0, 1 - share))
        if binding:
            key = binding.name, binding.kind
            self._weights[key] += round(1e6 * lost)
            self._worst[key] = max(binding, self._worst.get(key, binding))

    @property
    def binding(self) -> Binding | None:
        """The limit that has cost most, once the loss is worth a word."""
        if self.lost < max(_NOTABLE_SECONDS, _NOTABLE_SHARE * self.played) or not self._weights:
            return None
        key, weight = self._weights.most_common(1)[0]
        # Starts, stops and seams cost time too, and are no reason to blame this limit.
        return self._worst[key] if weight >= _LEAST_BLAME * 1e6 * self.lost else None

    @property
    def cause(self) -> str:
        """A sentence that names that limit and the value that it would need, or nothing."""
        if not (binding := self.binding):
            return ""
        # Rounded up to two digits, so that the value is enough and the text seldom changes.
        digit = 10.0 ** (math.floor(math.log10(binding.needed)) - 1)
        needed = math.ceil(binding.needed / digit) * digit
        return (
            f"The {binding.kind} limit of {binding.name} slows the playback: it is "
            f"{binding.limit:.3g}, and the policy asks for up to {needed:g}."
        )

    @property
    def summary(self) -> str:
        """The cause with the time that was lost, or nothing."""
        return self.cause and f"{self.cause} Limits cost {self.lost:.1f} of {self.played:.1f} s."
