"""A simulated arm behind joint_trajectory_controller, on real topics."""

import itertools

import numpy as np
from sensor_msgs.msg import JointState
from trajectory_msgs.msg import JointTrajectory

from support import messages
from support.waiting import wait_until
from vla_ros.core.units import message_ns, to_ns
from vla_ros.sim.trajectory_controller import TrajectoryController

_STALL = to_ns(0.15)


class Arm:
    def __init__(self, graph, names, positions, topic="/arm/joint_trajectory"):
        self._graph = graph
        self.controller = TrajectoryController(names, positions)
        self.trajectories, self.trace, self.publishing = [], [], True
        self.stuck_at = None
        """What it reports instead, as a blocked arm would."""
        self._states = graph.node.create_publisher(JointState, "/joint_states", 10)
        self._commands = graph.node.create_subscription(JointTrajectory, topic, self._receive, 10)
        graph.node.create_timer(0.02, self._sense)

    @property
    def position(self):
        return wait_until(lambda: self.trace, "the arm's first state")[-1][1]

    def commanded_velocity(self, time):
        """What the trajectories asked for at a past time, however late they were taken."""
        controller = TrajectoryController(self.controller.names, self.position)
        for message in list(self.trajectories):
            if (start := message_ns(message.header.stamp)) <= time:
                controller.receive(message, start)
        return controller.sample(time)[1]

    def wait_until_moving(self, speed=0.05):
        seen = len(self.trace)
        wait_until(lambda: any(np.abs(v).max() > speed for _, _, v in self.trace[seen:]), "motion")

    def wait_until_still(self, seconds=0.5):
        """Returns when it last moved."""
        began = self._graph.now()

        def last_motion():
            return next((time for time, _, v in reversed(self.trace) if v.any()), 0)

        wait_until(
            lambda: self.trace[-1][0] - max(began, last_motion()) > seconds * 1e9, "the arm to rest"
        )
        return last_motion()

    def _receive(self, message):
        self.trajectories.append(message)
        sent, now = message_ns(message.header.stamp), self._graph.now()
        # This thread also plays the sensors, and may be held up. A controller would have had it.
        self.controller.receive(message, sent if self._has_stalled(sent, now) else now)

    def _has_stalled(self, since, now):
        times = [time for time, _, _ in self.trace[-100:]] + [now]
        return any(b > since and b - a > _STALL for a, b in itertools.pairwise(times))

    def _sense(self):
        # rclpy takes one message in each round, so on a busy machine the arm would fall behind.
        with self._commands.handle:
            while taken := self._commands.handle.take_message(JointTrajectory, False):
                self._receive(taken[0])
        now = self._graph.now()
        position, velocity, _ = self.controller.sample(now)
        self.trace.append((now, position, velocity))
        position = position if self.stuck_at is None else self.stuck_at
        if self.publishing:
            self._states.publish(
                messages.joint_state(dict(zip(self.controller.names, position, strict=True)), now)
            )
