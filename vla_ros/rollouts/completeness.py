"""Find out, while an episode is recorded, whether its bag has all that training needs."""

import array
import struct
from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from vla_ros.core.errors import listing
from vla_ros.core.units import to_ns
from vla_ros.rollouts.loop import Recorded

_HANDOVER = to_ns(0.3)  # in which the executor's own last command may still arrive
_SHORTEST_TAKEOVER = to_ns(1.0)
_NAME_THE_TOPIC = "Name the topic on which a person's commands go with --actions."


class Completeness:
    """Counts one bag's messages. Times are those of their arrival, in nanoseconds."""

    def __init__(
        self,
        cameras: Mapping[str, str],
        sensors: Collection[str],
        commands: Collection[str],
        now: int,
    ) -> None:
        """`cameras` has each camera's topic, which is among `sensors`."""
        self._cameras, self._sensors, self._commands, self._began = cameras, sensors, commands, now
        self._counts = Counter[str]()
        self._frames = {topic: array.array("q") for topic in cameras.values()}
        self._taken_over_at: int | None = None
        self._has_driven = self._lacks_corrections = False

    def note_message(self, topic: str, cdr: bytes, now: int) -> None:
        self._counts[topic] += 1
        if topic in self._frames:  # an image begins with its header's stamp
            seconds, rest = struct.unpack_from("<iI" if cdr[1] else ">iI", cdr, 4)
            self._frames[topic].extend((seconds * 10**9 + rest, now))
        elif topic in self._commands and self._taken_over_at is not None:
            self._has_driven |= now - self._taken_over_at > _HANDOVER

    def note_takeover(self, is_on: bool, now: int) -> None:
        if self._taken_over_at is None:
            self._taken_over_at, self._has_driven = now if is_on else None, False
        elif not is_on:
            is_long = now - self._taken_over_at > _SHORTEST_TAKEOVER
            self._lacks_corrections |= is_long and not self._has_driven
            self._taken_over_at = None

    def conclude(self, now: int, *, needs_commands: bool) -> Recorded:
        self.note_takeover(False, now)
        found, parts = Recorded(), []
        for name, topic in self._cameras.items():
            stamps, arrivals = np.array(self._frames[topic], np.int64).reshape(-1, 2).T
            found.dropped_frames[name], rate = _dropped(stamps, arrivals, self._began, now)
            parts.append(f"{name}: {len(stamps)} frames at {rate:.3g} Hz")
        found.summary = "; ".join(parts) or f"{sum(self._counts.values())} messages"
        if dropped := [
            f"{count} of {name}" for name, count in found.dropped_frames.items() if count
        ]:
            found.warnings.append(f"The bag lacks frames: {listing(dropped)}.")
        else:
            found.summary += "; no frame dropped"
        if silent := [topic for topic in self._sensors if self._counts[topic] < 2]:
            found.warnings.append(f"Nothing was recorded on {listing(silent)}. Check its driver.")
        if needs_commands and not any(self._counts[topic] for topic in self._commands):
            found.warnings.append(f"No command was recorded. {_NAME_THE_TOPIC}")
        elif self._lacks_corrections:
            found.warnings.append(f"No command was recorded during a take-over. {_NAME_THE_TOPIC}")
        return found


def _dropped(stamps: np.ndarray, arrivals: np.ndarray, began: int, ended: int) -> tuple[int, float]:
    """Return how many frames are missing, and the camera's own rate (Hz).

    A late frame makes one long gap and one short one, which cancel.
    """
    gaps = np.diff(stamps)
    if len(gaps) and (gaps.min() <= 0 or gaps.max() > 2 * (ended - began)):  # useless stamps
        gaps = np.diff(arrivals)
    if not len(gaps) or (period := np.median(gaps)) <= 0:
        return 0, 0.0
    between = max(0, int(np.rint(gaps / period).sum()) - len(gaps))
    at_the_ends = (
        max(0, int(gap / period) - 1) for gap in (arrivals[0] - began, ended - arrivals[-1])
    )
    return between + sum(at_the_ends), float(1e9 / period)
