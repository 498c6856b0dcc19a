"""Nothing older replaces a parameter that a user has set. A server spares these the loading."""

import threading

import numpy as np
import pytest
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import String

from support.robots import PARAMETERS
from support.servers import OtherServer
from support.waiting import wait_until


@pytest.fixture
def node(graph):
    remote = {"remote_keys": "plain", "remote_cameras": ["wrist"], "autostart": True}
    with OtherServer(lambda request: np.zeros((10, 6))) as server:
        node = graph.policy_node({**PARAMETERS, **remote, "placement": server.address})
        node.process.wait_for_log("is ready")
        yield node


def some_ticks(graph):
    seen = len(graph.diagnostics)
    wait_until(lambda: len(graph.diagnostics) > seen + 1, "a second of the node's time")


def test_a_latched_task_is_taken_once(graph, node):
    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    publisher = graph.node.create_publisher(String, "/vla_policy/task", latched)
    publisher.publish(String(data="old"))
    wait_until(lambda: node.get("task") == "old", "the latched task")
    assert node.set("task", "newer").successful
    for transitions in (["activate"], ["cleanup", "configure", "activate"]):
        assert node.change("deactivate")
        assert node.set("max_age", float(len(transitions))).successful
        assert all(map(node.change, transitions))
        some_ticks(graph)
        assert node.get("task") == "newer"
    publisher.publish(String(data="newest"))
    wait_until(lambda: node.get("task") == "newest", "a new message")


def test_a_failed_switch_reverts_only_its_own_values(node):
    released = threading.Event()
    with OtherServer(lambda request: released.wait(60) and "broken") as slow:
        assert node.set("placement", slow.address).successful
        wait_until(lambda: slow.requests, "the switch to begin")
        assert node.change("deactivate")
        assert node.set("placement", "cuda:1").successful
        assert node.set("precision", "bfloat16").successful
        released.set()
        node.process.wait_for_log("reports: broken")
    assert (node.get("placement"), node.get("precision")) == ("cuda:1", "bfloat16")
