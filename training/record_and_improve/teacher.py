"""Stands in for a person: `demonstrate` drives each episode, and `correct` takes over if needed."""

import argparse
import contextlib

import numpy as np
import rclpy
from rclpy.duration import Duration
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from sensor_msgs.msg import JointState
from std_msgs.msg import Bool, Float64MultiArray, UInt32
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from vla_ros.msg import ExecutorState

STEP, SPEED = 0.1, 0.2  # s and m/s
CLEARANCE, TOO_CLOSE = 0.1, 0.08  # m from the obstacle's centre
PATIENCE = 40  # steps in which the policy must have arrived


def plan(position: complex, goal: complex, obstacle: complex) -> list[complex]:
    """Return a point x + iy for each step. The path passes the obstacle on the nearer side."""
    path = [position]
    while abs(to_goal := goal - path[-1]) > SPEED * STEP and len(path) < 60:
        to_obstacle = obstacle - path[-1]
        bearing = np.angle(to_goal / to_obstacle)
        tangent = np.arcsin(min(1, CLEARANCE / abs(to_obstacle)))
        heading = np.angle(to_obstacle) + np.copysign(max(abs(bearing), tangent), bearing)
        is_beyond = abs(to_goal) < abs(to_obstacle)
        path.append(
            path[-1] + SPEED * STEP * np.exp(1j * (np.angle(to_goal) if is_beyond else heading))
        )
    return [*path, goal]


class Teacher(Node):
    """Commands the same topic as the executor, which is silent during a take-over."""

    def __init__(self, *, corrects: bool) -> None:
        super().__init__("teacher")
        self._corrects, self._may_drive = corrects, not corrects
        self._steps: int | None = None
        """How long the episode has run, or None between two."""
        self._objects: list[complex] = []
        self._trajectory: JointTrajectory | None = None
        self._active = self.create_publisher(Bool, "teacher/active", 10)
        self._commands = self.create_publisher(
            JointTrajectory, "point_controller/joint_trajectory", 1
        )
        self.create_subscription(UInt32, "vla_trials/ready", self._begin, 10)
        self.create_subscription(Bool, "verdict", self._end, 10)
        self.create_subscription(Float64MultiArray, "objects", self._see, 1)
        self.create_subscription(ExecutorState, "vla_executor/state", self._watch, 1)
        self.create_subscription(JointState, "joint_states", self._act, 1)

    def _begin(self, seed: UInt32) -> None:
        self._steps = 0

    def _end(self, verdict: Bool) -> None:
        self._steps = self._trajectory = None
        self._active.publish(Bool(data=False))

    def _see(self, objects: Float64MultiArray) -> None:
        self._objects = np.array(objects.data).view(complex).tolist()

    def _watch(self, state: ExecutorState) -> None:
        extras = {pair.key: pair.value for pair in state.extras}
        self._may_drive = extras.get("taken_over") == "true" and not state.moving

    def _act(self, state: JointState) -> None:
        if self._steps is None or not self._objects:
            return
        self._steps += 1
        position, (goal, obstacle) = complex(*state.position), self._objects
        if self._corrects and (abs(position - obstacle) < TOO_CLOSE or self._steps > PATIENCE):
            self._active.publish(Bool(data=True))
        if self._may_drive and not self._trajectory and self._steps > 3:
            self._trajectory = JointTrajectory(header=state.header, joint_names=state.name)
            for index, point in enumerate(plan(position, goal, obstacle), 1):
                due = Duration(seconds=index * STEP).to_msg()
                waypoint = JointTrajectoryPoint(
                    positions=[point.real, point.imag], time_from_start=due
                )
                self._trajectory.points.append(waypoint)
        if self._trajectory:  # again and again, as a teleoperation node would
            self._commands.publish(self._trajectory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("role", choices=("demonstrate", "correct"))
    corrects = parser.parse_args().role == "correct"
    rclpy.init()
    with contextlib.suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(Teacher(corrects=corrects))


if __name__ == "__main__":
    main()
