"""A simulator as a robot's drivers would show it, for `vla-ros simulate --robot-only`."""

import functools
import itertools
import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing

from rclpy.executors import SingleThreadedExecutor
from rclpy.lifecycle import LifecycleNode
from rclpy.node import Node
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image
from std_msgs.msg import Bool, String, UInt32
from trajectory_msgs.msg import JointTrajectory

from vla_ros.core.units import to_ns, to_seconds
from vla_ros.ros.clients.trial_robot import LATCHED, READY_TOPIC, SEED_TOPIC
from vla_ros.ros.messages import image_message, message_class, time_message
from vla_ros.ros.process import plain_node
from vla_ros.ros.subscription import FollowingSubscription
from vla_ros.settings.simulator import NODE_NAME, SceneSettings
from vla_ros.sim.registry import open_simulator
from vla_ros.sim.running_robot import RunningRobot
from vla_ros.sim.scene import Scene

_CLOCK_RATE = 100.0  # Hz, at least
_START = to_ns(1.0)  # since 0 means that there is no clock
_CATCH_UP = 0.04  # s of lateness that the next ticks may make up for


class SimulatorNode:
    """Publishes the sensors on the topics that the scene's parameters name, and judges trials."""

    def __init__(
        self, node: Node, scene: Scene, first_seed: int, say: Callable[[str], None]
    ) -> None:
        self._node, self._scene, self._first_seed, self._say = node, scene, first_seed, say
        self._robot = RunningRobot(scene, first_seed)
        self._now, self._verdicts = _START, list[bool]()
        self._announcement: UInt32 | None = None

        self._clock = node.create_publisher(Clock, "/clock", 1)
        if urdf := scene.driven.urdf_content:
            description = String(data=urdf if isinstance(urdf, str) else urdf.decode())
            node.create_publisher(String, "robot_description", LATCHED).publish(description)
        self._sensors = {
            topic: node.create_publisher(message_class(kind), topic, 10)
            for topic, kind in scene.sensors.topics.items()
        }
        self._cameras = [
            (camera, node.create_publisher(Image, scene.robot.cameras[name].topic, 5))
            for name, camera in scene.cameras.items()
        ]
        self._verdict = node.create_publisher(Bool, "verdict", 10)
        self._ready = node.create_publisher(UInt32, READY_TOPIC, 10)
        node.create_subscription(UInt32, SEED_TOPIC, self._begin_trial, LATCHED)
        self._commands: list[FollowingSubscription] = []

    def run(self, interrupted: Callable[[], bool]) -> None:
        """Run in real time. Where the machine is too slow for that, the clock slows down."""
        step = self._scene.robot.step
        ticks_per_step = math.ceil(step * _CLOCK_RATE)
        tick = to_ns(step / ticks_per_step)
        with ExitStack() as stack:
            executor = SingleThreadedExecutor()
            executor.add_node(self._node)
            for output in self._robot.controllers:
                executor.add_node(controller := self._start_controller(output))
                stack.callback(controller.destroy_node)
            stack.callback(executor.shutdown)
            self._say(f"{self._scene.settings.simulator.environment} is running.")
            due = time.monotonic()
            for count in itertools.takewhile(lambda _: not interrupted(), itertools.count()):
                self._clock.publish(Clock(clock=time_message(self._now)))
                for subscription in self._commands:
                    subscription.poll()
                if count % ticks_per_step == 0:
                    self._publish_sensors()
                    self._step()
                    executor.spin_once(timeout_sec=0)
                due = max(due + to_seconds(tick), time.monotonic() - _CATCH_UP)
                time.sleep(max(0, due - time.monotonic()))
                self._now += tick

    def _start_controller(self, output: str) -> Node:
        """Make a node like ros2_control's, since `init` and `check` ask that for its joints."""
        topic = self._node.resolve_topic_name(self._scene.driven.outputs[output].topic)
        namespace, _, name = topic.rpartition("/")[0].rpartition("/")
        node = LifecycleNode(name or output, namespace=namespace, use_global_arguments=False)
        node.declare_parameter("joints", self._robot.controllers[output].names)
        node.trigger_configure()
        node.trigger_activate()
        obey = functools.partial(self._obey, output)
        # Each trajectory replaces the last, so a queue would only make them late.
        self._commands.append(
            FollowingSubscription(node, topic, [JointTrajectory], obey, depth=1, polled=True)
        )
        return node

    def _obey(self, output: str, trajectory: JointTrajectory) -> None:
        self._robot.command(output, trajectory, self._now)

    def _publish_sensors(self) -> None:
        values, now = self._robot.measurements(), self._now
        for topic, message in self._scene.sensors.messages(now, values, _empty_message):
            self._sensors[topic].publish(message)
        for camera, publisher in self._cameras:
            if publisher.get_subscription_count():
                publisher.publish(image_message(self._robot.picture(camera), now))

    def _begin_trial(self, announcement: UInt32) -> None:
        self._announcement = announcement
        self._robot.begin_trial(self._first_seed + announcement.data)

    def _step(self) -> None:
        if episode := self._robot.step(self._now):
            self._verdicts.append(episode.success)
            self._verdict.publish(Bool(data=episode.success))
            self._say(
                f"Seed {episode.seed}: {episode.outcome} after {episode.seconds:.1f} s, with a "
                f"best reward of {episode.best_reward:.3g}. That makes {sum(self._verdicts)} of "
                f"{len(self._verdicts)}."
            )
        if self._announcement and not self._robot.is_resetting:
            self._ready.publish(self._announcement)
            self._announcement = None


def _empty_message(kind: str) -> object:
    return message_class(kind)()


def run_robot(
    settings: SceneSettings, first_seed: int, ros_args: Sequence[str], say: Callable[[str], None]
) -> None:
    """Be the robot that the settings describe, until a stop signal arrives."""
    with (
        plain_node(NODE_NAME, ros_args) as (node, interrupted),
        closing(open_simulator(settings.simulator)) as simulator,
    ):
        SimulatorNode(node, Scene(settings, simulator), first_seed, say).run(interrupted)
