"""A simulation of joint_trajectory_controller, held to a trace of the real one by the tests."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from vla_ros.core.observation import Array
from vla_ros.core.units import message_ns, to_ns, to_seconds
from vla_ros.executor.feedback import ControllerReference

_CYCLE = to_ns(0.002)
_DERIVATIVES = ("positions", "velocities", "accelerations")


class TrajectoryController:
    """Acts like the real one at 500 Hz with `interpolate_from_desired_state`. Times are in ns.

    Unlike the real one, it can be sampled between cycles, and it keeps a list of its rejections.
    """

    def __init__(self, names: Sequence[str], positions: Sequence[float] | Array) -> None:
        self.names = list(names)
        self.rejections: list[str] = []
        self.is_active, self.speed_scaling = True, 1.0
        self.tolerance = math.inf
        """Every joint has this as its `constraints.JOINT.trajectory`."""
        self._hold(np.array(positions, float))
        self._anchor = (0, 0)
        """A ROS time, and the time in the trajectory at that moment."""

    def deactivate(self, now: int) -> None:
        """It keeps its subscription, but drops all messages."""
        self._hold(self.sample(now)[0])
        self.is_active = False

    def activate(self, measured: Array) -> None:
        self._hold(measured)
        self.is_active = True

    def set_speed_scaling(self, factor: float, now: int) -> None:
        self._anchor, self.speed_scaling = (now, self._trajectory_time(now)), factor

    def shift_clock(self, step: int) -> None:
        """A running trajectory goes by the time since the last cycle, so a step leaves it alone."""
        self._anchor = (self._anchor[0] + step, self._anchor[1])

    def check_tolerance(self, measured: Array, now: int) -> None:
        """Give up the trajectory, and hold where the joints are, if they are too far from it."""
        if np.abs(self.sample(now)[0] - measured).max() > self.tolerance:
            self._hold(measured)

    def receive(self, message: Any, now: int) -> None:
        """Take a JointTrajectory that has arrived since the cycle at `now`."""
        if not self.is_active:
            return
        if reason := self._reason_to_reject(message, now):
            self.rejections.append(reason)
            return
        order = [message.joint_names.index(name) for name in self.names]
        start = message_ns(message.header.stamp) or now + _CYCLE
        times = np.array([start + message_ns(point.time_from_start) for point in message.points])
        given = [name for name in _DERIVATIVES if len(getattr(message.points[0], name))]
        points = np.array([[getattr(p, name) for name in given] for p in message.points])[
            ..., order
        ]
        if times[0] > now:
            # It bridges from its last command, which is a cycle ahead of the time that it is given.
            last = self._evaluate(self._trajectory_time(now) + _CYCLE)[: len(given)]
            times, points = np.concatenate([[now], times]), np.concatenate([[last], points])
        # Whatever the speed scaling has delayed so far is forgotten.
        self._times, self._points, self._anchor = times, points, (now, now)

    def sample(self, now: int) -> tuple[Array, Array, Array]:
        """Return the reference's position, velocity and acceleration, before speed scaling."""
        position, velocity, acceleration = self._evaluate(self._trajectory_time(now))
        return position, velocity, acceleration

    def state(self, now: int, steady: float) -> ControllerReference | None:
        """Return what `~/controller_state` carries, which is nothing while it is inactive."""
        if not self.is_active:
            return None
        time = self._trajectory_time(now)
        positions, outputs = (
            dict(zip(self.names, self._evaluate(each)[0].tolist(), strict=True))
            for each in (time, time + _CYCLE)
        )
        return ControllerReference(now, steady, positions, outputs, self.speed_scaling)

    def _hold(self, positions: Array) -> None:
        self._times, self._points = np.array([0]), np.array([[positions]])
        """The times are [waypoints], and the points [waypoints, derivatives, joints]."""

    def _trajectory_time(self, now: int) -> int:
        return self._anchor[1] + round((now - self._anchor[0]) * self.speed_scaling)

    def _evaluate(self, time: int) -> Array:
        """Return [3, joints] on a linear, cubic or quintic segment, as the waypoints allow."""
        if time >= self._times[-1] or len(self._times) == 1:
            return np.vstack([self._points[-1, 0], np.zeros((2, len(self.names)))])
        index = max(0, int(np.searchsorted(self._times, time, "right")) - 1)
        span, given = to_seconds(self._times[index + 1] - self._times[index]), self._points.shape[1]
        # With time in multiples of the span, so that the system is well conditioned.
        scales = span ** np.arange(3)[:, None]
        ends, origin = self._points[index : index + 2] * scales[:given], self._points[index, 0]
        ends[:, 0] -= origin  # so that a hold has no rounding error
        fraction = to_seconds(time - self._times[index]) / span
        values = _basis(fraction, 2 * given) @ _hermite(given) @ np.vstack(ends) / scales
        values[0] += origin
        return values

    def _reason_to_reject(self, message: Any, now: int) -> str | None:
        points, start = message.points, message_ns(message.header.stamp)
        times = [message_ns(point.time_from_start) for point in points]
        if sorted(message.joint_names) != sorted(self.names):
            return "other joints"
        if not points:
            return "empty"
        if np.abs(points[-1].velocities).max(initial=0) > np.finfo(np.float32).eps:
            return "ends in motion"
        if start and start + times[-1] < now:
            return "ends in the past"
        if (np.diff(times) <= 0).any():
            return "times do not rise"
        widths = {tuple(len(getattr(point, name)) for name in _DERIVATIVES) for point in points}
        allowed = [{(len(self.names),) * count + (0,) * (3 - count)} for count in (1, 2, 3)]
        return None if widths in allowed else "wrong widths"


@functools.cache
def _hermite(given: int) -> Array:
    """Return the matrix that turns `given` derivatives at 0 and at 1 into coefficients."""
    return np.linalg.inv(np.vstack([_basis(end, 2 * given)[:given] for end in (0.0, 1.0)]))


def _basis(x: float, count: int) -> Array:
    """Return [3, count]: the first `count` powers of x, and their first two derivatives."""
    return np.array(
        [[math.perm(n, order) * x ** max(n - order, 0) for n in range(count)] for order in range(3)]
    )
