"""`trajectory`: short joint trajectories that end at rest, for joint_trajectory_controller."""

import math
from collections import deque
from collections.abc import Iterator, Mapping

import numpy as np

from vla_ros.core.observation import Array
from vla_ros.core.units import to_ns, to_seconds
from vla_ros.executor.clock import Tick
from vla_ros.executor.feedback import ControllerReference
from vla_ros.executor.joint_history import STILL_TIME
from vla_ros.executor.motion import GRID, Motion
from vla_ros.executor.outputs.joint_output import JointOutput
from vla_ros.executor.outputs.output import OutputContext, OutputKind
from vla_ros.robot.codecs.trajectory import TrajectoryCommand
from vla_ros.robot.joints import joint_positions

_SAME = 1e-4  # rad or m between two commands that are one and the same
_REFERENCE_TOLERANCE = 0.1  # of `max_following_error`
_LARGEST_CLOCK_OFFSET = to_ns(0.3)
_OFFSET_SAMPLES = 5
_BRIDGE_DISTANCE = 0.05  # rad of sag that the first trajectory allows for
_PAUSED = 0.01  # a speed scaling below this
_LONGEST_CYCLE = 0.02  # s, of a controller
_HALT_TIME = to_ns(0.05)
_LATEST_NEWS = 0.1  # s after a change of the scaling by which we have heard of it


class TrajectoryOutput(JointOutput):
    """Each message replaces the last, and repeats it up to a moment that is still to come.

    The controller holds the last waypoint by itself, so nothing is sent at rest. Where it
    publishes its state, that is compared with the plan before anything more is sent.

    A controller with speed scaling starts each message at the present, and runs through it slowly.
    So the plan is pushed back by the time that the controller loses, and each message then starts
    where the last one has got to.
    """

    def __init__(self, context: OutputContext) -> None:
        super().__init__(context)
        self._ros_names = tuple(joint.ros_name for joint in self._group.joints)
        self._delay = to_ns(self._settings.command_delay)
        self._reference: ControllerReference | None = None
        self._reference_moved_at = self._sent_at = -math.inf
        self._clock_offsets: deque[int] = deque(maxlen=4 * _OFFSET_SAMPLES)
        self._needs_bridge, self._bridge_ends, self._was_under_way = False, 0, False
        self._coasted_at, self._coasting = 0, 0.0
        """How long the last trajectory will still run (s), once no more are sent."""
        self._scaled_at = 0

    def start(self, tick: Tick, *, live: bool) -> None:
        self._needs_bridge = live and self._starts_from_readings
        super().start(tick, live=live)
        self._bridge_ends, self._coasting, self._was_under_way = 0, 0.0, False

    def release(self, tick: Tick) -> None:
        self._coast(tick)
        super().release(tick)

    def observe(self, tick: Tick) -> None:
        super().observe(tick)
        self._push_back(round((1 - self._scaling) * (tick.now - self._scaled_at)), tick)
        self._scaled_at = tick.now
        if tick.step:
            # The controller's clock may or may not have stepped, so any stamp could be a jump.
            self._clock_offsets.clear()
            self._coast(tick)
        reference, before = self.controller.reference, self._reference
        if reference is before:
            return
        self._reference = reference
        if reference:
            self._clock_offsets.append(reference.stamp - tick.ros)
            if not before or before.positions != reference.positions:
                self._reference_moved_at = tick.steady
        self._follow_scaling(tick)

    @property
    def lead(self) -> int:
        return self._delay + max(0, self._clock_offset)

    def pace(self, tick: Tick) -> float:
        if not self._live:
            return 1.0
        is_bridging = (self._needs_bridge and self._joining) or tick.now < self._bridge_ends
        return 0.0 if is_bridging else self._scaling * super().pace(tick)

    def update(self, tick: Tick) -> TrajectoryCommand | None:
        if self._released:
            self._coasting -= to_seconds(tick.now - self._coasted_at) * self._scaling
            self._coasted_at = tick.now
        if self._live and self._scaling < _PAUSED:
            must_stop = self.is_moving(tick) and not (self._joining or self._chunk)
            return self._halt(tick) if must_stop else None
        if self._released:
            return None
        was_under_way, self._was_under_way = self._was_under_way, self._is_under_way(tick)
        if was_under_way and not self._needs_bridge:
            self._note_command(self._position(tick))
        if not self._was_under_way or tick.now < max(self._due, self._bridge_ends):
            return None
        if self._live and self._reference and not self._heard_since(self._sent_at):
            return None  # it may be inactive, and become active with the next message
        self._sent_at = tick.steady
        if self._needs_bridge:
            return self._bridge(tick)
        self._replan(tick, self.lead)
        # The controller bridges to a first waypoint that is in its future, which is a jolt.
        earliest = tick.now - self._delay + min(0, self._clock_offset)
        start, positions, velocities = self._motion.waypoints(earliest, tick.now + self._window)
        times = range(0, len(positions) * GRID, GRID)
        return TrajectoryCommand(self._ros_names, start + tick.offset, times, positions, velocities)

    def is_moving(self, tick: Tick) -> bool:
        if self._released:
            return self._coasting > 0
        return super().is_moving(tick) or tick.now < self._bridge_ends

    def is_behind(self, tick: Tick) -> bool:
        return tick.now < self._bridge_ends or super().is_behind(tick)

    def is_displaced(self, tick: Tick) -> bool:
        if self._is_under_way(tick) or tick.now < self._bridge_ends:
            return False
        if not self._reference:
            return self._group.has_been_moved
        return self._reference_errors(tick).max() > _SAME and self._reference_is_at_rest(tick)

    def start_problem(self, tick: Tick, *, live: bool) -> str | None:
        if problem := super().start_problem(tick, live=live):
            return problem
        if live and self._reference and not self.wait_reason(tick):
            held = self._held_commands()
            return self._group.following_problem(
                np.where(np.isnan(held), self._group.measured, held)
            )
        return None

    def wait_reason(self, tick: Tick) -> str | None:
        if (reason := super().wait_reason(tick)) or not self._reference:
            return reason
        is_ours = np.abs(self._held_commands() - self._group.held_commands()).max() <= _SAME
        if not is_ours and tick.steady - self._reference_moved_at < STILL_TIME:
            return "Waiting for the controller to stand still."
        return None

    def controller_problem(self, tick: Tick) -> str | None:
        if (problem := super().controller_problem(tick)) or not (reference := self._reference):
            return problem
        controller = f"The controller of {self.controller.topic}"
        if not self._heard_since(tick.steady - self._settings.joint_timeout):
            return f"{controller} has stopped publishing its state. Check that it is active."
        if not 0 <= reference.speed_scaling <= 1.01:
            return (
                f"{controller} has a speed scaling of {reference.speed_scaling:g}, with which it "
                "would exceed the limits. Set it to at most 1."
            )
        offset = max(self._clock_offsets) if len(self._clock_offsets) >= _OFFSET_SAMPLES else 0
        if abs(offset) > _LARGEST_CLOCK_OFFSET:
            return (
                f"{controller} has a clock that is off by {to_seconds(offset):.2f} s. Synchronize "
                "the clocks, and give both the same `use_sim_time`."
            )
        return None

    def control_problem(self, tick: Tick) -> str | None:
        if (problem := super().control_problem(tick)) or not self._reference or self._released:
            return problem
        errors = self._reference_errors(tick) / self._group.units
        if errors.max() <= _REFERENCE_TOLERANCE * self._settings.max_following_error:
            return None
        if not self._is_under_way(tick) and self._reference_is_at_rest(tick):
            return None  # another node is moving the arm, as it may
        return (
            f"The controller of {self.controller.topic} has stopped following our trajectory for "
            f"{self.names[errors.argmax()]}. Check its log for a violated tolerance, and that no "
            "other node commands it."
        )

    def warnings(self) -> Iterator[str]:
        yield from super().warnings()
        if self._scaling < _PAUSED:
            yield f"The controller of {self.controller.topic} is paused: its speed scaling is 0."

    @property
    def _clock_offset(self) -> int:
        """How far the controller's clock is ahead (ns). One that is unknown gets a sample more."""
        return max(self._clock_offsets, default=GRID) if self._live else 0

    def _push_back(self, lag: int, tick: Tick) -> None:
        """Move all that is planned by this many ns."""
        if lag and self._live and self.is_moving(tick):
            self._motion.origin += lag
            self._due += lag if self._due else 0
            self._bridge_ends += lag if tick.now < self._bridge_ends else 0

    def _follow_scaling(self, tick: Tick) -> None:
        """The reference's position shows how long ago the scaling has changed."""
        before, scaling = self._scaling, self._reference.speed_scaling if self._reference else 1.0
        self._scaling = min(scaling, 1.0) if scaling >= 0 else 0.0
        if self._scaling == before or not self._reference:
            return
        position, velocity = self._motion.sample(self._reference_time(tick))
        if square := velocity @ velocity:
            behind = (position - self._in_our_order(self._reference.positions, position)) @ velocity
            most = abs(self._scaling - before) * _LATEST_NEWS
            self._push_back(to_ns(np.clip(behind / square, -most, most)), tick)

    def _reference_time(self, tick: Tick) -> int:
        """The time in our plan that the controller's reference is for."""
        assert self._reference
        lag = (1 - self._scaling) * max(0, tick.steady - self._reference.received_at)
        return self._reference.stamp - tick.offset + to_ns(lag)

    def _held_commands(self) -> Array:
        if self._reference and not self._joints_problem():
            return self._in_our_order(self._reference.positions, super()._held_commands())
        return super()._held_commands()

    def _is_under_way(self, tick: Tick) -> bool:
        return bool(self._joining or self._chunk) or super().is_moving(tick)

    def _heard_since(self, steady: float) -> bool:
        return bool(self._reference and self._reference.received_at > steady)

    def _in_our_order(self, values: Mapping[str, float], unknown: Array) -> Array:
        """`unknown` stands in for the joints that the controller has no value for."""
        pairs = zip(self._ros_names, unknown.tolist(), strict=True)
        return np.array([values.get(name, default) for name, default in pairs])

    def _reference_errors(self, tick: Tick) -> Array:
        """How far the controller's reference is from our plan for the same moment."""
        assert self._reference
        planned = self._motion.sample(self._reference_time(tick))[0]
        return np.abs(self._in_our_order(self._reference.positions, planned) - planned)

    def _reference_is_at_rest(self, tick: Tick) -> bool:
        """Whether the reference is from well after the end of our motion."""
        return not self._motion.is_moving(self._reference_time(tick) - 5 * GRID)

    def _bridge(self, tick: Tick) -> TrajectoryCommand:
        """Let the controller go smoothly from its unknown reference to where we start."""
        assert self._joining
        distance, limits = _BRIDGE_DISTANCE * self._group.units, self._group.limits
        by_speed = 1.5 * distance / (limits.velocity * self._joining.playback.speed)
        seconds = np.maximum(np.sqrt(6 * distance / limits.acceleration), by_speed)
        duration = self._delay + to_ns(seconds.max(where=self._group.is_arm, initial=0.0))
        self._needs_bridge, self._bridge_ends = False, tick.now + duration + self._delay
        self._note_command(self._position(tick))
        positions = self._position(tick)[None]
        return TrajectoryCommand(self._ros_names, tick.ros, [duration], positions, 0 * positions)

    def _coast(self, tick: Tick) -> None:
        """Send no more trajectories. The last one brakes by itself."""
        if self._released or not self.is_moving(tick):
            return
        self.stop()
        ends = max(self._motion.end, self._bridge_ends) + self._delay
        self._released, self._coasted_at = True, tick.now
        self._coasting = to_seconds(ends - tick.now) if self._live else 0.0
        self._note_command(self._motion.positions[-1])

    def _halt(self, tick: Tick) -> TrajectoryCommand:
        """Replace a paused trajectory, whose rest would run whenever the robot is resumed."""
        assert self._reference
        position = self._in_our_order(self._reference.positions, self._position(tick))
        # The hardware stands at the output. A controller that cannot read that reports zeros.
        output = self._in_our_order(self._reference.outputs, position)
        is_plausible = np.abs(output - position) <= self._group.limits.velocity * _LONGEST_CYCLE
        position = np.where(is_plausible, output, position)
        self._motion, self._relief = Motion(self._group.limits, position, tick.now), None
        self._coasting, self._bridge_ends = 0.0, 0
        self._note_command(position)
        # Without velocities, the controller does not carry its own into the new trajectory.
        return TrajectoryCommand(self._ros_names, 0, [_HALT_TIME], position[None], np.zeros((1, 0)))


KIND = OutputKind(
    "trajectory",
    TrajectoryOutput,
    "trajectory_msgs/msg/JointTrajectory",
    measures=joint_positions,
    uses_joint_limits=True,
)
