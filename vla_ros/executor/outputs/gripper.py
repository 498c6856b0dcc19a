"""`gripper`: a gripper that a policy opens or closes, behind a forward controller."""

import dataclasses
import logging
import math
from collections.abc import Iterator

import numpy as np

from vla_ros.core.chunk import Space
from vla_ros.core.errors import SettingsError, listing
from vla_ros.core.observation import Array
from vla_ros.core.throttle import Throttle
from vla_ros.executor.clock import Tick
from vla_ros.executor.outputs.output import Command, Output, OutputContext, OutputKind
from vla_ros.executor.playback import Playback
from vla_ros.robot.codecs.array import ArrayCommand

KEYS = ("threshold", "hysteresis", "low", "high")
NEAR = 0.1
"""The fraction of the stroke within which two of a gripper's positions count as the same."""

_REPEAT, _DELIVERY = 0.1, 0.3  # s between repetitions, and until a listener surely has one
_PATIENCE = 20.0  # s of playing, after which the threshold should have been crossed

logger = logging.getLogger(__name__)


class GripperOutput(Output):
    """A value inside the hysteresis band changes nothing, so a wavering policy does not flap it.

    It is sent nothing until a value lies outside the band, and a stop leaves it as it is: neither
    must drop what it holds. Without a chunk, its command is repeated only until it has been
    delivered, so a gripper that someone else then moves stays there.
    """

    needs_listener = False

    def __init__(self, context: OutputContext) -> None:
        super().__init__(context, [(Space.GRIPPER,)])
        (self._joint,), self._name = context.joints(), context.name
        self.positioned_joints = [dataclasses.replace(self._joint, is_gripper=True)]
        threshold, hysteresis, low, high = (getattr(context.settings, key) for key in KEYS)
        if not self._joint.lower <= min(low, high) <= max(low, high) <= self._joint.upper:
            raise SettingsError(
                f"`output.{self._name}.low` and `high` must be within {self._joint.name}'s limits, "
                f"{self._joint.lower} to {self._joint.upper}."
            )
        self._levels: tuple[float, float] = low, high
        self._stroke: float = abs(high - low)
        self._band = threshold - hysteresis / 2, threshold + hysteresis / 2
        self._arm_is_behind, self._throttle = context.arm_is_behind, Throttle()
        self._target: float | None = None
        """The position that it has been asked for, unless someone else has moved it since."""
        self._first_target: float | None = None
        self._closest = math.inf
        """How near it has been to the target (rad or m)."""
        self._stream_id, self._sent_at, self._delivered_at, self._played = 0, 0.0, 0.0, 0.0
        self._sides_seen: set[bool] = set()

    def start(self, tick: Tick, *, live: bool) -> None:
        super().start(tick, live=live)
        self._target, self._updated_at = None, tick.steady

    def play(self, playback: Playback) -> None:
        if self._measured is None and playback.chunk.stream_id != self._stream_id:
            self._target = None  # nothing shows whether it has been moved since the last task
        self._playback, self._stream_id = playback, playback.chunk.stream_id

    def release(self, tick: Tick) -> None:
        self._playback = self._target = None

    def update(self, tick: Tick) -> Command | None:
        if self._target is not None and (measured := self._measured) is not None:
            distance = abs(measured - self._target)
            self._closest = distance if self._is_turning else min(self._closest, distance)
            if not self._playback and distance > self._closest + NEAR * self._stroke:
                self._target = None
        before = self._target
        if self._playback and self._playback.row(tick.now) >= 0:
            self._played += tick.steady - self._updated_at
            self._switch(self._asked_position(self._playback, tick), tick)
        self._updated_at = tick.steady
        if self._target is None:
            return None
        return self._command_for(self._target, tick, is_new=self._target != before)

    def command(self, tick: Tick) -> dict[str, float]:
        return {} if self._target is None else {self.names[0]: self._target}

    def progress(self, tick: Tick) -> Array:
        if self._first_target is None:
            self._first_target = self._target
        return np.array([float(self._target not in (None, self._first_target))])

    def controller_problem(self, tick: Tick) -> str | None:
        if len(joints := self.controller.joints or ()) > 1:
            return (
                f"The controller of {self.controller.topic} has the joints {listing(joints)}, but "
                f"`output.{self._name}` sends one value. Give the gripper a controller of its own."
            )
        return super().controller_problem(tick)

    def warnings(self) -> Iterator[str]:
        yield from super().warnings()
        (below, above), joint = self._band, self._joint
        if len(self._sides_seen) == 2:
            return
        fix = f"Check that `output.{self._name}.threshold` is in the ROS units of {joint.name}."
        if below <= joint.lower or above >= joint.upper:
            yield (
                f"{joint.name} switches below {below:g} and above {above:g}, but its limits are "
                f"{joint.lower:g} to {joint.upper:g}. {fix}"
            )
        elif self._played > _PATIENCE:
            yield (
                f"In {_PATIENCE:g} s of chunks, {joint.name} has not been both below {below:g} and "
                f"above {above:g}, so it has never switched. {fix}"
            )

    @property
    def _is_turning(self) -> bool:
        """Whether our own earlier command may still be moving it away from the target."""
        return False

    @property
    def _measured(self) -> float | None:
        """The measured position is known only for a gripper among `joints`."""
        return self._feedback.positions.get(self.names[0])

    def _command_for(self, target: float, tick: Tick, *, is_new: bool) -> Command | None:
        """Return what to send on this tick to bring it to `target`, if anything."""
        if is_new or (not self.controller.is_ready and self._sent_at < self._delivered_at):
            self._delivered_at = tick.steady + _DELIVERY
        is_undelivered = self._sent_at < self._delivered_at and not self.controller.other_publishers
        repeats = (self._playback or is_undelivered) and tick.steady - self._sent_at >= _REPEAT
        if not is_new and not repeats:
            return None
        self._sent_at = tick.steady
        return ArrayCommand(np.array([target]))

    def _asked_position(self, playback: Playback, tick: Tick) -> float | None:
        """A named pose gives a position. A policy's value chooses `low`, `high` or neither."""
        value = float(playback.current(self.names, tick.now)[0])
        if playback.spaces(self.names) == [Space.JOINT_POSITION]:
            return value
        if self._band[0] <= value <= self._band[1]:
            return None
        self._sides_seen.add(is_high := value > self._band[1])
        return self._levels[is_high]

    def _switch(self, position: float | None, tick: Tick) -> None:
        if position in (None, self._target):
            return
        if not self._arm_is_behind(tick):
            self._target, self._closest = position, math.inf
        elif self._target is not None and self._throttle.allows("behind"):
            logger.warning(
                f"{self.names[0]} waits to switch, since the arm is behind its rows. Raise the "
                "velocity and acceleration limits if the robot allows it."
            )


KIND = OutputKind(
    "gripper",
    GripperOutput,
    "std_msgs/msg/Float64MultiArray",
    required=KEYS,
    widths=(1,),
    uses_joint_limits=True,
)
