"""When to take the next observation."""

from collections import deque

from vla_ros.core.units import to_ns

_MARGIN = 1.1


class Pacer:
    """Observes at a divisor of the history gap, where the policy is fast enough for one.

    The older frame is then an earlier observation's newest, whose Cosmos latents are cached.
    """

    def __init__(self, step: float, history_gap: int, fixed_period: float = 0.0) -> None:
        self._step, self._fixed_period = step, fixed_period
        self._periods = [n * step for n in range(2, history_gap + 1) if history_gap % n == 0]
        self._latencies: deque[float] = deque(maxlen=5)
        self._last_stamp: int | None = None

    @property
    def period(self) -> float:
        """Seconds between observations; 0 is back to back."""
        if self._fixed_period or not self._latencies:
            return self._fixed_period
        needed = _MARGIN * max(self._latencies)
        if needed <= self._step:
            return 0.0  # every frame is observed anyway
        # Waiting longer than the inference itself costs more than the cache saves.
        return next((period for period in self._periods if needed <= period <= 2 * needed), 0.0)

    @property
    def not_before(self) -> int:
        """The earliest stamp of the next observation, early enough to allow for jitter."""
        if self._last_stamp is None or not (period := self.period):
            return 0
        return self._last_stamp + to_ns(period - min(self._step, period) / 4)

    def record_observation(self, stamp: int) -> None:
        self._last_stamp = stamp

    def record_latency(self, seconds: float) -> None:
        self._latencies.append(seconds)

    def restart(self) -> None:
        self._last_stamp = None
