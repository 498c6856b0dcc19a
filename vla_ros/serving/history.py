"""Earlier frames, for a client that sends only the newest to a policy that wants two."""

from collections import deque
from collections.abc import Mapping

from vla_ros.core.observation import Array

_MOST_MOMENTS = 64


class FrameHistory:
    """As in the node, the older frame is chosen by time, and never from across a pause."""

    def __init__(self, gap_ns: int, most_bytes: int) -> None:
        self._gap, self._most_bytes = gap_ns, most_bytes
        self._moments: deque[tuple[int, Mapping[str, Array]]] = deque()

    def older(self, stamp: int, newest: Mapping[str, Array]) -> tuple[Mapping[str, Array], int]:
        """Notes the newest frames. Returns those to go before them, and their age."""
        moments = self._moments
        if moments and (stamp < moments[-1][0] or newest.keys() != moments[-1][1].keys()):
            moments.clear()
        # A very fast client must not crowd out the frames that will be needed.
        if not moments or stamp - moments[-1][0] >= 2 * self._gap // _MOST_MOMENTS:
            moments.append((stamp, newest))
        candidates = [*moments, (stamp, newest)]
        then, frames = min(candidates, key=lambda moment: abs(stamp - self._gap - moment[0]))
        while moments and (moments[0][0] < min(then, moments[-1][0]) or self._is_too_large()):
            moments.popleft()
        return frames, stamp - then

    def clear(self) -> None:
        self._moments.clear()

    def _is_too_large(self) -> bool:
        held = sum(frame.nbytes for _, frames in self._moments for frame in frames.values())
        return held > self._most_bytes
