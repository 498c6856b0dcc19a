"""The policy node on a simulator's clock."""

import numpy as np
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import JointState

from support import messages
from support.robots import PARAMETERS
from support.servers import OtherServer
from support.waiting import wait_until
from vla_ros.core.units import to_ns
from vla_ros.ros.messages import time_message


def test_stamps_that_come_before_the_clock_are_not_called_ahead_of_it(graph):
    stamp, clock = to_ns(10), graph.node.create_publisher(Clock, "/clock", 1)
    joints = graph.node.create_publisher(JointState, "/joint_states", 1)
    state = messages.joint_state(dict.fromkeys(PARAMETERS["joints"], 0.0), stamp)
    graph.node.create_timer(0.05, lambda: joints.publish(state))
    given = {"remote_keys": "plain", "remote_cameras": ["wrist"], "use_sim_time": True}
    with OtherServer(lambda request: np.zeros((10, 6))) as server:
        node = graph.policy_node(
            PARAMETERS | given | {"placement": server.address, "autostart": True}
        )
        wait_until(joints.get_subscription_count, "a subscriber")
        seen = len(graph.diagnostics)
        wait_until(lambda: len(graph.diagnostics) > seen + 2, "two seconds without a clock")
        graph.node.create_timer(0.05, lambda: clock.publish(Clock(clock=time_message(stamp))))
        wait_until(lambda: "/joint_states age_s" in node.diagnostic("sensors")[2], "a joint state")
    assert "ahead of" not in node.process.log
