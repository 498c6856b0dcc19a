"""The executor's logic, a controller and an arm, on a clock that the test turns."""

import dataclasses
import itertools
from collections import deque

import numpy as np
from trajectory_msgs.msg import JointTrajectory

from support.chunks import ACCELERATION, LOWER, UPPER, VELOCITY, arm_of, make_chunk
from support.messages import START
from vla_ros.executor.clock import ClockReading
from vla_ros.executor.executor import Executor
from vla_ros.executor.feedback import Feedback
from vla_ros.executor.heartbeat import Heartbeat, HeartbeatMonitor
from vla_ros.robot.codecs.trajectory import TrajectoryCommand
from vla_ros.robot.robot import Robot
from vla_ros.settings.building import build_settings
from vla_ros.settings.executor import ExecutorSettings
from vla_ros.sim.trajectory_controller import TrajectoryController

TICK = 10**7
SLACK = 1e-6
BRAKING = 0.03 + 0.5 + 0.02  # `command_delay`, `stop_time` and two ticks
STREAM = {"output.arm.type": "position"}


class ForwardController(TrajectoryController):
    """Goes at once to the positions that it is sent, in its own order."""

    def receive(self, message, now):
        if self.is_active:
            self.activate(message)

    def state(self, now, steady):
        return None


class Rig:
    """An arm behind the output `arm`, with the joints a, b and, for a third position, c.

    A controller of three joints has them in a rotated order, which is not its own inverse.

    `trace` holds the controller's time, position, velocity and acceleration, between waypoints too.
    With `plain`, the controller tells nothing about itself. A test may set:

    - `blocked`: for all joints or each, whether it ignores the controller;
    - `misreading`: from the true positions to the joint states, and `sensing`;
    - `heartbeat`: a sensor problem, "" for none, or None for silence;
    - `unknown_references`: the joints for which the controller's reference is NaN;
    - `delays`: the nanoseconds that each trajectory takes to arrive;
    - `clock`: from the true time to the executor's, and `controller_offset`.
    """

    takes_velocities = False
    unknown_references = ()

    def __init__(
        self,
        position=(0.2, -0.3),
        urdf=None,
        base=None,
        heartbeat="",
        plain=False,
        simulated=False,
        **changes,
    ):
        self.names = names = ("a", "b", "c")[: len(position)]
        self.order = ("b", "c", "a") if len(names) == 3 and not plain else names
        parameters = {**(arm_of(names) if base is None else base), **changes}
        self.settings, self._urdf = build_settings(ExecutorSettings, parameters), urdf
        self.now, self.clock, self.controller_offset = START, lambda now: now, 0
        self.plain, self.simulated = plain, simulated
        self.feedback = Feedback(HeartbeatMonitor(self.settings.heartbeat_timeout))
        self.status = self.feedback.controllers["arm"]
        self.status.topic = "/arm/commands"
        arm = self.settings.output.get("arm")
        self.is_stream = bool(arm) and arm.type != "trajectory"
        kind = ForwardController if self.is_stream else TrajectoryController
        self.controller = kind(names, position)
        self.position, self.blocked, self.heartbeat = np.array(position, float), False, heartbeat
        self.sensing, self.misreading, self.delays = True, lambda true: true, itertools.repeat(0)
        self.sent, self.trace, self._sequence = [], [], itertools.count()
        self._commanded, self._on_the_way = self.position, deque()
        self.stream_id = None
        self._sense()
        self.activate()
        self.run(0.35, tick=5 * TICK)

    def activate(self):
        robot = Robot.from_settings(self.settings)
        robot = robot.with_urdf(self._urdf) if self._urdf else robot
        self.executor = Executor(self.settings, robot, self.feedback, self._read_clock)

    @property
    def steady(self):
        return (self.now - START) / 1e9

    @property
    def report(self):
        return self.executor.report()

    @property
    def commanded(self):
        """What the controller asks of the arm."""
        return self.controller.sample(self.controller_now)[0]

    @property
    def controller_now(self):
        return self.now + self.controller_offset

    def enable(self):
        assert self.executor.enable() is None
        return self

    def columns(self, rows):
        """Rows for a, b and c as this output takes them, and the chunk's fields that say so."""
        return rows, {}

    def offer(self, rows, **changes):
        rows, fields = self.columns(rows)
        self.offer_columns(rows, **fields | changes)

    def offer_columns(self, rows, **changes):
        changes = {"sequence": next(self._sequence), "names": self.names, **changes}
        self.executor.offer(make_chunk(rows, self.clock(self.now), **changes))

    def run(self, seconds, tick=TICK, alive=True):
        for _ in range(max(1, round(seconds * 1e9 / tick))):
            for fraction in (0.31, 0.77, 1):
                self._deliver(time := self.now + round(fraction * tick))
                self.trace.append((time, *self.controller.sample(time + self.controller_offset)))
            self.now += tick
            self._sense()
            if alive:
                for name, command in self.executor.update().items():
                    self._send(name, command)
                self._deliver(self.now)

    def move_by_hand(self, goal, seconds=0.5):
        """Move the arm without its controller, and let it come to rest."""
        for position in np.linspace(self.position, goal, round(seconds * 100)):
            self.position = position
            self.run(0.01)
        self.run(0.4)

    def switch_controller(self, active):
        """As the controller manager does. A controller starts by holding where the arm is."""
        if active:
            self.controller.activate(self.position)
        else:
            self.controller.deactivate(self.controller_now)
        if self.plain:  # a driver's subscription goes and returns
            self.status.listening = active
        else:
            self.status.inactive, self.status.reference = not active, None
        self.status.restarts += 1
        self._sense()

    def seconds_to_rest(self, **run):
        began = self.now
        assert self.controller.sample(self.controller_now)[1].any()
        self.run(2, **run)
        return (max(time for time, _, velocity, _ in self.trace if velocity.any()) - began) / 1e9

    def check_limits(self):
        times, positions, velocities, accelerations = map(np.array, zip(*self.trace, strict=True))
        gaps = np.diff(times)[:, None] / 1e9
        assert not self.controller.rejections
        assert LOWER - SLACK <= positions.min() <= positions.max() <= UPPER + SLACK
        assert np.abs(velocities).max() <= VELOCITY + SLACK
        assert np.abs(accelerations).max() <= ACCELERATION + SLACK
        # No step where one trajectory replaces another.
        assert (np.abs(np.diff(positions, axis=0)) <= VELOCITY * gaps + SLACK).all()
        assert (np.abs(np.diff(velocities, axis=0)) <= ACCELERATION * gaps + SLACK).all()

    def position_after(self, command):
        """Where a streamed command takes the arm."""
        return self.joint_values(command)

    def joint_values(self, command):
        """The values of an array or a JointState, as the hardware's a, b and c get them."""
        if hasattr(command, "names"):  # a JointState, whose driver goes by the names
            return command.fields["position"]
        return command.values[[self.order.index(name) for name in self.names]]

    def readings(self, position):
        return dict(zip(self.controller.names, position, strict=True))

    def _read_clock(self):
        return ClockReading(self.clock(self.now), self.now - START, self.simulated)

    def _send(self, name, command):
        self.sent.append((self.now, name, command))
        if isinstance(command, TrajectoryCommand):
            command.fill(message := JointTrajectory())
            arrival = max([self.now + next(self.delays), *(t for t, _ in self._on_the_way)])
            self._on_the_way.append((arrival, message))
        elif name == "arm":
            self._on_the_way.append((self.now, self.position_after(command)))

    def _deliver(self, until):
        while self._on_the_way and self._on_the_way[0][0] <= until:
            arrival, message = self._on_the_way.popleft()
            self.controller.receive(message, arrival + self.controller_offset)

    def _sense(self):
        self.controller.check_tolerance(self.position, self.controller_now)
        # A test may move an arm whose command stands still, as a hand would.
        commanded = self.commanded
        if not np.array_equal(commanded, self._commanded):
            self.position = np.where(self.blocked, self.position, commanded)
        self._commanded = commanded
        if self.sensing:
            readings = self.readings(self.misreading(self.position))
            self.feedback.positions = {**self.feedback.positions, "c": 0.0, **readings}
            self.feedback.all_joints.update(
                zip(self.names, self.misreading(self.position), strict=True)
            )
            self.feedback.measured_at = self.steady
        if self.heartbeat is not None:
            heartbeat = Heartbeat(self.heartbeat or None, self.stream_id)
            self.feedback.heartbeat.note_heartbeat(heartbeat, self.steady)
        if not self.plain:
            state = self.controller.state(self.controller_now, self.steady)
            if state and self.unknown_references:
                unknown = dict.fromkeys(self.unknown_references, np.nan)
                state = dataclasses.replace(state, positions=state.positions | unknown)
            self.status.reference = state or self.status.reference
            self.status.joints = self.order
