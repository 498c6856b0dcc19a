"""The simulated arm as a robot's drivers would show it: cameras, joint states and a controller."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import rclpy
from rclpy.node import Node
from sensor_msgs.msg import Image, JointState
from std_msgs.msg import Bool, String
from std_srvs.srv import SetBool
from trajectory_msgs.msg import JointTrajectory

from vla_ros.core.observation import Array
from vla_ros.demo import cameras, table
from vla_ros.demo.reach import NAMESPACE, URDF
from vla_ros.demo.referee import Episode
from vla_ros.robot.codecs.joint_state import JointValues
from vla_ros.ros.clients.trial_robot import LATCHED
from vla_ros.ros.messages import image_message
from vla_ros.ros.process import ros_context
from vla_ros.sim.trajectory_controller import TrajectoryController

_CAMERA_RATE, _JOINT_RATE = 15.0, 50.0
_HOME = (0.5, 2.1)


class SimulatedRobot(Node):
    """The simulated arm. Its names are absolute, so it never enables a real robot's executor."""

    def __init__(self, seed: int, *, swap_red_and_blue: bool = False) -> None:
        super().__init__("vla_demo_robot", namespace=NAMESPACE, use_global_arguments=False)
        self.random = np.random.default_rng(seed)
        self.views: dict[str, Array] = {}
        self.enabled = False
        self._encoding = "bgr8" if swap_red_and_blue else "rgb8"
        self._controller = TrajectoryController(table.JOINTS, _HOME)
        self.scatter_discs()

        self._cameras = {
            name: self.create_publisher(Image, f"{name}/image_raw", 5) for name in cameras.CAMERAS
        }
        description = String(data=URDF.read_text("utf-8"))
        self.create_publisher(String, "robot_description", LATCHED).publish(description)
        self._joint_states = self.create_publisher(JointState, "joint_states", 10)
        # Each trajectory replaces the last, so a queue would only make them late.
        self.create_subscription(JointTrajectory, "arm_controller/joint_trajectory", self._obey, 1)
        self.create_timer(1 / _CAMERA_RATE, self._publish_frames)
        self.create_timer(1 / _JOINT_RATE, self._publish_joints)
        self._enable = self.create_client(SetBool, "vla_executor/enable")
        self._enabling = self.create_timer(0.3, self._ask_to_enable)

    def now(self) -> int:
        return self.get_clock().now().nanoseconds

    def joints(self, now: int) -> Array:
        return self._controller.sample(now)[0]

    def disc_under_tip(self, now: int) -> str | None:
        return self.layout.disc_under(self.joints(now))

    def scatter_discs(self) -> None:
        """Lay the discs out anew, with none under the tip."""
        # From a generator of its own, so that the tip's place cannot change later layouts.
        tip = table.arm_points(self.joints(self.now()))[-1]
        self.layout = table.Layout.random(
            np.random.default_rng(self.random.integers(2**63)), clear_of=tip
        )

    def _obey(self, trajectory: JointTrajectory) -> None:
        self._controller.receive(trajectory, self.now())

    def _publish_frames(self) -> None:
        now = self.now()
        self.views = cameras.render(self.layout, self.joints(now))
        for name, view in self.views.items():
            message = image_message(view, now)
            message.encoding = self._encoding
            self._cameras[name].publish(message)

    def _publish_joints(self) -> None:
        now, message = self.now(), JointState()
        JointValues(now, table.JOINTS, {"position": self.joints(now)}).fill(message)
        self._joint_states.publish(message)

    def _ask_to_enable(self) -> None:
        """Ask until it has worked once. After that, a fault is the user's to clear."""

        def note(answer: Any) -> None:
            if answer.result().success:
                self.enabled = True
                self._enabling.cancel()

        if self._enable.service_is_ready():
            self._enable.call_async(SetBool.Request(data=True)).add_done_callback(note)


class Referee:
    """The trial loop's judge. It lays out new discs for each task, and watches the tip."""

    def __init__(self, robot: SimulatedRobot) -> None:
        self._robot = robot
        self.episode = Episode("", robot.now(), over=True)
        robot.create_timer(1 / _JOINT_RATE, self._watch)

    def begin(self, task: str, seed: int) -> None:
        self._robot.scatter_discs()
        self.episode = Episode(task, self._robot.now())

    def verdict(self) -> bool | None:
        return self.episode.success if self.episode.over else None

    def _watch(self) -> None:
        now = self._robot.now()
        self.episode.note_tip(self._robot.disc_under_tip(now), now)


def run_robot_alone(seed: int, ros_args: Sequence[str]) -> None:
    """Run the arm, and judge each task of `vla-ros trials` with a Bool on `verdict`."""
    with ros_context(ros_args) as interrupted:
        robot, verdicts = SimulatedRobot(seed), []
        referee, publisher = Referee(robot), robot.create_publisher(Bool, "verdict", 10)
        robot.create_subscription(
            String, "vla_trials/task", lambda task: referee.begin(task.data, seed), LATCHED
        )
        judged = referee.episode
        while not interrupted():
            rclpy.spin_once(robot, timeout_sec=0.1)
            if referee.episode is not judged and referee.episode.over:
                judged = referee.episode
                verdicts.append(judged.success)
                publisher.publish(Bool(data=judged.success))
                print(f"The referee counts {sum(verdicts)} of {len(verdicts)}.", flush=True)
        robot.destroy_node()
