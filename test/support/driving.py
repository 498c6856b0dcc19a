"""A real executor that drives joints, a base and a tool by their velocities."""

import sys

from geometry_msgs.msg import Twist, TwistStamped
from std_msgs.msg import Float64MultiArray

from support.arm import Arm
from support.chunk_source import PATIENT, Source
from support.chunks import ARM, DELTAS, JOINTS, SERVO
from support.drives import BASE
from support.ros import ExecutorNode
from support.waiting import wait_until
from vla_ros.core.chunk import Space

STREAM = {**ARM, **PATIENT, "output.arm.type": "position", "output.arm.topic": "/arm/commands"}
DRIVING = {
    **STREAM,
    **SERVO,
    **{name.replace(".arm.", ".base."): value for name, value in BASE.items()},
    "output.arm.type": "velocity",
    "output.base.topic": "/cmd_vel",
    "max_following_error": 1000.0,  # the joint states stand still
}
FORWARD = {
    "names": (*JOINTS, "base.vx", "base.wz", *DELTAS),
    "spaces": (Space.JOINT_VELOCITY,) * 2
    + (Space.BASE_LINEAR_VELOCITY, Space.BASE_ANGULAR_VELOCITY)
    + (Space.TRANSLATION_DELTA,) * 3
    + (Space.ROTATION_DELTA,) * 3,
    "frame_id": "base",
    "rate": 1,
}


class Driving:
    """Joints, a base and a tool that all move, with the executor in a process group of its own."""

    def __init__(self, graph):
        self.joints, self.base = (
            graph.listen(Float64MultiArray, "/arm/commands"),
            graph.listen(Twist, "/cmd_vel"),
        )
        self.tool, source = graph.listen(TwistStamped, "/servo"), Source(graph)
        Arm(graph, JOINTS, [0, 0])
        words = ["-m", "vla_ros", "executor", "--params-file", graph.parameter_file(DRIVING)]
        self.process = graph.start("setsid", sys.executable, *words)
        self.executor = ExecutorNode(graph, "/vla_executor", self.process)
        self.executor.enable_when_ready()
        source.play(self.executor, [[0.05] * 10] * 300, **FORWARD)
        wait_until(lambda: self.joints and self.base and self.tool and all(self.speeds), "motion")
        (self.watchdog,) = self.process.descendants()

    @property
    def speeds(self):
        return self.joints[-1].data[0], self.base[-1].linear.x, self.tool[-1].twist.linear.x

    def wait_until_stopped(self):
        wait_until(lambda: not any(self.speeds), "zeros", 30)
