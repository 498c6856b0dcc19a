"""What the outputs that stream velocities share: a ramp, and zero on every stop."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from vla_ros.core.chunk import Space
from vla_ros.core.observation import Array
from vla_ros.core.units import to_seconds
from vla_ros.executor.clock import StreamTimer, Tick
from vla_ros.executor.joint_history import STILL_TIME
from vla_ros.executor.outputs.output import Command, Output, OutputContext
from vla_ros.executor.path import Path, travel
from vla_ros.executor.playback import Playback
from vla_ros.executor.retiming import Demand
from vla_ros.robot.joints import METRES_PER_RADIAN, Joint

WATCHDOG_TIMEOUT = 0.5
"""How long the executor may be silent before the watchdog sends zeros (s)."""

_LONGEST_REPETITION = 0.8  # s of zeros to a ready controller that other nodes command too
_USUAL_LATENESS = 0.1  # s; a longer stall is no measure of how a joint follows
# How long ROS time may stand still before the velocity is set to 0 (s).
_FROZEN_WHILE_PLAYING, _FROZEN_WHILE_BRAKING = 0.5, 0.1


class VelocityStream(Output, ABC):
    """Sends at the command rate whatever the policy's, since receivers halt on an old command.

    The velocity is an array of [vectors, components]. Limits apply to each vector's length, so
    that its direction stays.
    """

    receiver_timeout = WATCHDOG_TIMEOUT
    """After this long without a message (s), the receiver or the watchdog has stopped the robot."""
    robot_waits = False
    """Whether the robot waits for a late message, or else keeps its velocity."""

    def __init__(
        self,
        context: OutputContext,
        spaces: Sequence[tuple[Space, ...]],
        speeds: Sequence[float],
        accelerations: Sequence[float],
        components: int,
        joints: Sequence[Joint] = (),
    ) -> None:
        super().__init__(context, spaces, joints)
        self._name, self._accelerations = context.name, np.array(accelerations)
        self._speeds = np.minimum(speeds, self._accelerations * context.executor.stop_time)
        self._velocity = np.zeros((len(speeds), components))
        self._zero_is_due = False
        self._zeros_since: float | None = None
        """Since when a ready controller has had only zeros (steady s); None once at rest."""
        self._travelled = np.zeros_like(self._velocity)
        self._units = np.array([[METRES_PER_RADIAN], [1.0]])
        """Each vector's `Joint.unit`, as [vectors, 1]. These are a linear and an angular one's."""

    def start(self, tick: Tick, *, live: bool) -> None:
        super().start(tick, live=live)
        self._timer = StreamTimer(self._settings.command_rate, tick)
        self._velocity, self._zero_is_due = np.zeros_like(self._velocity), False

    def demands(self, playback: Playback, tick: Tick) -> Sequence[Demand]:
        limits = self._speeds, self._accelerations, self._units[:, 0]
        return [Demand(self._path_of(playback), self._vector_names, *limits)]

    def release(self, tick: Tick) -> None:
        self.stop()
        self._velocity, self._zero_is_due = np.zeros_like(self._velocity), self.is_moving(tick)

    def observe(self, tick: Tick) -> None:
        super().observe(tick)
        if self._zeros_since is None or (self._live and self.is_moving(tick)):
            return
        if self._feedback.taken_over:
            self._zeros_since = None
        elif not self.controller.is_ready:
            self._zeros_since = tick.steady
        elif tick.steady - self._zeros_since >= STILL_TIME and self._is_at_rest(tick):
            self._zeros_since = None
        elif tick.steady - self._zeros_since >= _LONGEST_REPETITION and self._shares_the_robot:
            self._zeros_since = None  # a motion that goes on is another node's

    def owed_zero(self, tick: Tick) -> Command | None:
        if self._zeros_since is None or self.robot_waits:
            return None
        return self._command_for(np.zeros_like(self._velocity), tick)

    def update(self, tick: Tick) -> Command | None:
        seconds, playback = to_seconds(self._timer.advance(tick)), self._playback
        is_needed, self._zero_is_due = bool(playback) or self.is_moving(tick), False
        # On a clock that stands still a row never ends, and nor would its motion.
        patience = _FROZEN_WHILE_PLAYING if playback else _FROZEN_WHILE_BRAKING
        if self._timer.pause > self.receiver_timeout or self._timer.frozen_for >= patience:
            self._velocity, seconds = np.zeros_like(self._velocity), 0.0
        wanted, too_fast = np.zeros_like(self._velocity), 0
        if playback:
            wanted, too_fast = shorten(self._wanted(playback, tick), self._speeds * playback.speed)
        if self._timer.lateness and not self.robot_waits:
            self._make_up_braking(wanted)
        change, too_sudden = shorten(wanted - self._velocity, self._accelerations * seconds)
        self._velocity = self._velocity + change
        self._travelled += self._velocity * seconds
        if self._live and self._velocity.any():
            self._zeros_since = tick.steady
        if wanted.any():  # braking at the limit is no clamp
            self.clamps.update(velocity=too_fast, acceleration=too_sudden)
        if not is_needed and self._shares_the_robot:
            return None
        if not self.robot_waits:  # it has kept its velocity while this message was late
            seconds += min(self._timer.lateness, _USUAL_LATENESS)
        self._integrate(seconds)
        return self._command_for(self._velocity, tick)

    def command(self, tick: Tick) -> dict[str, float]:
        return dict(zip(self.names, self._velocity.ravel().tolist(), strict=True))

    def progress(self, tick: Tick) -> Array:
        return (self._travelled / self._units).ravel()

    def is_moving(self, tick: Tick) -> bool:
        return self._zero_is_due or bool(self._velocity.any())

    @property
    def _shares_the_robot(self) -> bool:
        """Whether other nodes may command it at rest, so that we must then be silent."""
        return bool(self.controller.other_publishers)

    @abstractmethod
    def _wanted(self, playback: Playback, tick: Tick) -> Array:
        """The velocity that the chunk asks for now, at its rate."""

    @abstractmethod
    def _command_for(self, velocity: Array, tick: Tick) -> Command:
        """The message for this velocity, which is [vectors, components]."""

    def _integrate(self, seconds: float) -> None:
        """Take note that the present velocity is sent, `seconds` after the last."""
        return

    def _is_at_rest(self, tick: Tick) -> bool:
        """Whether the robot is seen at rest. One that is not measured is taken to be."""
        return True

    def _make_up_braking(self, wanted: Array) -> None:
        """Slow down as much as a timely message would have. Speeding up is not made up."""
        speeds = np.linalg.norm(self._velocity, axis=1)
        kept = (wanted * self._velocity).sum(axis=1) / np.maximum(speeds, 1e-9)
        braked = speeds - self._accelerations * self._timer.lateness
        self._velocity, _ = shorten(self._velocity, np.maximum(np.maximum(kept, braked), 0))

    @property
    def _vector_names(self) -> Sequence[str]:
        return f"{self._name} (linear)", f"{self._name} (angular)"

    def _path_of(self, playback: Playback) -> Path:
        """Return where the chunk leads, with a column for each component of each vector."""
        return travel(self._velocities(playback), playback.step, self._speeds)

    def _velocities(self, playback: Playback) -> Array:
        """Return each row's velocity at the rate 1, as [rows, vectors * components]."""
        return playback.columns(self.names)

    def _due_velocity(self, playback: Playback, tick: Tick) -> Array:
        """Return the velocity of the row that is due, or zeros before and after the chunk."""
        if not playback.is_due(tick.now):
            return np.zeros_like(self._velocity)
        row = self._velocities(playback)[playback.due_index(tick.now)]
        return row.reshape(self._velocity.shape) * playback.rate(tick.now)


def shorten(vectors: Array, lengths: Array) -> tuple[Array, int]:
    """Cut each vector to at most its length, and count those that were too long."""
    norms = np.linalg.norm(vectors, axis=1)
    too_long = norms > lengths
    ratios = np.divide(lengths, norms, out=np.ones(len(norms)), where=too_long)
    return vectors * ratios[:, None], int((ratios < 1 - 1e-6).sum())
