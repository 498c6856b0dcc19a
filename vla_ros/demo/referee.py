"""Judge episodes by the tip's true position, and measure the chunks' latency and seams."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vla_ros.core.chunk import Chunk
from vla_ros.core.units import to_seconds
from vla_ros.demo.table import COLOURS

DWELL = 0.5  # seconds on a disc that count as having chosen it
TIME_LIMIT = 8.0


class Visit:
    """Distinguishes resting on a disc from passing over it."""

    def __init__(self) -> None:
        self.since = 0
        self._disc: str | None = None
        self._settled = False

    def settles(self, disc: str | None, now: int) -> str | None:
        """Return the disc, once, when the tip has been on it for `DWELL`. `now` is in ns."""
        if disc != self._disc:
            self._disc, self.since, self._settled = disc, now, False
        if self._settled or to_seconds(now - self.since) < DWELL:
            return None
        self._settled = True
        return disc


@dataclass
class Episode:
    """One attempt at one disc. `began` and `now` are in ns, latencies in s, and seams in rad."""

    task: str
    began: int
    reached: str | None = None
    seconds: float | None = None
    """The time until the tip reached the disc that it then rested on."""
    over: bool = False
    latencies: list[float] = field(default_factory=list)
    _visit: Visit = field(default_factory=Visit)
    _streams: set[int] = field(default_factory=set)
    _seams: dict[tuple[int, int], float] = field(default_factory=dict)

    @property
    def seams(self) -> list[float]:
        """The executor's seam at each chunk that followed another."""
        return list(self._seams.values())[1:]

    @property
    def success(self) -> bool:
        """Whether the tip rests on the disc whose colour the task names."""
        named = (name for name in COLOURS if name in self.task.lower())
        return self.reached == next(named, "")

    def note_tip(self, disc: str | None, now: int) -> None:
        if self.over:
            return
        if self._visit.settles(disc, now):
            self.reached, self.seconds = disc, to_seconds(self._visit.since - self.began)
        self.over = bool(self.reached) or to_seconds(now - self.began) >= TIME_LIMIT

    def note_chunk(self, chunk: Chunk, now: int) -> None:
        if chunk.task == self.task and len(chunk.actions):
            self.latencies.append(to_seconds(now - chunk.stamp))
            self._streams.add(chunk.stream_id)

    def note_playing(self, stream_id: int, sequence: int, seam: float) -> None:
        """Take the executor's state. It has a chunk's `seam` from a tick after that arrives."""
        if stream_id in self._streams:
            self._seams[stream_id, sequence] = seam


def summarize(episodes: Sequence[Episode]) -> dict[str, Any]:
    def spread(values: Sequence[float]) -> dict[str, float] | None:
        if not values:
            return None
        return {"median": float(np.median(values)), "p95": float(np.percentile(values, 95))}

    return {
        "episodes": len(episodes),
        "success_rate": sum(each.success for each in episodes) / len(episodes),
        "time_to_finish_s": spread([each.seconds or 0 for each in episodes if each.success]),
        "latency_ms": spread([1e3 * value for each in episodes for value in each.latencies]),
        "seam_rad": spread([max(each.seams) for each in episodes if each.seams]),
        "results": [
            {"task": each.task, "reached": each.reached, "seconds": each.seconds}
            for each in episodes
        ],
    }
