"""The policy node on a simulator's clock."""

import signal
import time

import numpy as np
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import JointState

from support import messages
from support.robots import PARAMETERS
from support.servers import OtherServer
from support.waiting import wait_until
from vla_ros.core.units import to_ns
from vla_ros.ros.messages import time_message


def test_stamps_are_not_ahead_of_a_clock_that_went_on_while_the_node_was_busy(graph):
    clock = graph.node.create_publisher(Clock, "/clock", 1)
    joints = graph.node.create_publisher(JointState, "/joint_states", 1)
    remote = {"remote_keys": "plain", "remote_cameras": ["wrist"], "autostart": True}

    def publish(seconds):
        clock.publish(Clock(clock=time_message(to_ns(seconds))))
        joints.publish(
            messages.joint_state(dict.fromkeys(PARAMETERS["joints"], 0.0), to_ns(seconds))
        )
        time.sleep(0.2)

    def skew():
        _, _, values = node.diagnostic("sensors") or (0, "", {})
        return values.get("/joint_states stamp_skew_s")

    with OtherServer(lambda request: np.zeros((10, 6))) as server:
        node = graph.policy_node(
            {**PARAMETERS, **remote, "placement": server.address, "use_sim_time": True}
        )
        wait_until(lambda: publish(1) or skew() == "0", "the first joint state")
        node.process.popen.send_signal(signal.SIGSTOP)
        publish(11)
        node.process.popen.send_signal(signal.SIGCONT)
        seen = len(graph.diagnostics)
        wait_until(lambda: len(graph.diagnostics) > seen + 1, "a second of the node's time")
    assert "ahead of" not in node.process.log
    assert (skew(), node.diagnostic("sensors")[2]["/joint_states age_s"]) == ("0", "0")
