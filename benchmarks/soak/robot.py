"""A two-armed robot on real topics. It can lose a camera or its controller, and jump in time."""

import threading
import time
from collections import defaultdict, deque

import numpy as np
from lifecycle_msgs.msg import State, TransitionEvent
from rclpy.node import Node
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image, JointState
from trajectory_msgs.msg import JointTrajectory

from vla_ros.demo.switching_scene import JOINTS
from vla_ros.ros.messages import image_message, time_message
from vla_ros.sim.trajectory_controller import TrajectoryController

ARM_TOPIC = "/arm/joint_trajectory"


class Robot:
    def __init__(
        self, node: Node, cameras: list[str], size: tuple[int, int], rate: float, own_clock: bool
    ) -> None:
        self.unplugged: set[str] = set()
        self.frames = 0
        self.stamps: dict[str, deque[int]] = defaultdict(lambda: deque(maxlen=2000))
        """Of the frames that each camera has sent lately."""
        self._offset = self._pending_jump = 0
        self._controller = TrajectoryController(JOINTS, np.zeros(len(JOINTS)))
        self._lock = threading.RLock()
        """Guards the controller, which both the trial's thread and the node's use."""
        self._image = image_message(
            np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8), 0
        )
        self._cameras = {c: node.create_publisher(Image, f"{c}/image_raw", 5) for c in cameras}
        self._joints = node.create_publisher(JointState, "joint_states", 10)
        self._clock = node.create_publisher(Clock, "/clock", 1) if own_clock else None
        self._events = node.create_publisher(TransitionEvent, "/arm/transition_event", 10)
        node.create_subscription(JointTrajectory, ARM_TOPIC, self._obey, 1)
        node.create_timer(1 / rate, self._publish_frames)
        node.create_timer(1 / 50, self._publish_joints)

    def now(self) -> int:
        return time.time_ns() + self._offset

    def jump(self, nanoseconds: int) -> None:
        self._pending_jump = nanoseconds

    @property
    def positions(self) -> list[float]:
        with self._lock:
            return self._controller.sample(self.now())[0].tolist()

    def switch_controller(self, *, active: bool) -> None:
        with self._lock:
            if active:
                self._controller.activate(np.array(self.positions))
            else:
                self._controller.deactivate(self.now())
        state = State.PRIMARY_STATE_ACTIVE if active else State.PRIMARY_STATE_INACTIVE
        self._events.publish(TransitionEvent(goal_state=State(id=state)))

    def _obey(self, trajectory: JointTrajectory) -> None:
        with self._lock:
            self._controller.receive(trajectory, self.now())

    def _publish_frames(self) -> None:
        now = self.now()
        self._image.header.stamp = time_message(now)
        for name, camera in self._cameras.items():
            if name not in self.unplugged:
                np.frombuffer(self._image.data, np.uint64)[0] += 1  # so that none is cached
                self.stamps[name].append(now)
                camera.publish(self._image)
                self.frames += 1

    def _publish_joints(self) -> None:
        with self._lock:
            positions = self.positions
            if self._pending_jump:  # as a simulator's reset: the arm stays where it is
                self._offset, self._pending_jump = self._offset + self._pending_jump, 0
                self._controller = TrajectoryController(JOINTS, positions)
        message = JointState(name=list(JOINTS), position=positions)
        message.header.stamp = time_message(self.now())
        if self._clock:
            self._clock.publish(Clock(clock=message.header.stamp))
        self._joints.publish(message)
