"""The executor's logic, a controller and an arm, on a clock that the test turns."""

import itertools

import numpy as np

from support.chunks import ACCELERATION, ARM, JOINTS, LOWER, UPPER, VELOCITY, make_chunk
from support.messages import START
from support.trajectory_controller import TrajectoryController
from vla_ros.control.commands import TrajectoryCommand
from vla_ros.control.executor import Executor
from vla_ros.control.watchdogs import Watchdogs
from vla_ros.core.executor_settings import ExecutorSettings
from vla_ros.core.settings import build_settings
from vla_ros.ros.controllers import command_message

TICK = 10**7
SLACK = 1e-6


class Rig:
    """`trace` holds time, position, velocity and acceleration, between waypoints too."""

    def __init__(self, position=(0.2, -0.3), urdf=None, base=ARM, **changes):
        settings = build_settings(ExecutorSettings, {**base, **changes})
        self.now, self.watchdogs = START, Watchdogs(settings)
        self.executor = Executor(settings, urdf or {}, self.watchdogs)
        self.controller = TrajectoryController(JOINTS, position)
        self.position, self.blocked, self.heartbeat = np.array(position, float), False, ""
        self.sent, self.trace, self._sequence = [], [], itertools.count()
        self._commanded = self.position
        self.run(0.01)

    @property
    def steady(self):
        return (self.now - START) / 1e9

    @property
    def report(self):
        return self.executor.report(self.now)

    def enable(self):
        assert self.executor.enable(self.now, self.steady) == ""
        return self

    def offer(self, rows, **changes):
        chunk = make_chunk(rows, self.now, **{"sequence": next(self._sequence), **changes})
        self.executor.offer(chunk, self.now, self.steady)

    def run(self, seconds, tick=TICK, alive=True):
        for _ in range(max(1, round(seconds * 1e9 / tick))):
            for share in (0.31, 0.77, 1):
                self.trace.append(
                    (time := self.now + round(share * tick), *self.controller.sample(time))
                )
            self.now += tick
            # A test may move an arm that stands still, as a hand would.
            commanded = self.controller.sample(self.now)[0]
            if not self.blocked and not np.array_equal(commanded, self._commanded):
                self.position = commanded
            self._commanded = commanded
            self.watchdogs.measured = {"c": 0.0, **dict(zip(JOINTS, self.position, strict=True))}
            if self.heartbeat is not None:
                self.watchdogs.note_heartbeat(self.heartbeat, self.steady)
            for name, command in (
                self.executor.update(self.now, self.steady).items() if alive else ()
            ):
                self.sent.append((self.now, name, command))
                if isinstance(command, TrajectoryCommand):
                    self.controller.receive(command_message(command, self.now), self.now)

    def seconds_to_rest(self, **run):
        began = self.now
        assert self.controller.sample(began)[1].any()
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
