"""Whatever ends the executor or its controller, and whoever takes the robot, nothing drives on."""

import json
import os
import signal

import psutil
import pytest
import rclpy
from std_msgs.msg import Bool, Float64MultiArray
from std_srvs.srv import Trigger

from support.arm import Arm
from support.chunk_source import Source
from support.chunks import JOINTS
from support.driving import STREAM, Driving
from support.waiting import wait_until, wait_until_gone
from vla_ros.core.units import message_ns


@pytest.mark.parametrize("name", ["SIGHUP", "SIGQUIT", "SIGKILL"])
def test_a_signal_to_its_whole_process_group_leaves_nothing_moving(graph, name):
    robot = Driving(graph)
    assert "can also publish" not in robot.process.log
    assert "executor" not in " ".join(robot.watchdog.cmdline()[1:])
    os.killpg(robot.process.popen.pid, getattr(signal, name))
    assert robot.process.popen.wait(30) == (-signal.SIGKILL if name == "SIGKILL" else 0)
    robot.wait_until_stopped()
    wait_until_gone([robot.watchdog])
    assert not any(robot.speeds)
    if name == "SIGKILL":  # a controller drops a command whose stamp is old
        stamps = [message_ns(message.header.stamp) for message in robot.tool[-2:]]
        assert stamps[0] < stamps[1]
        assert "The executor is gone or hangs" in robot.process.log


def test_a_suspended_executor_is_stopped_and_a_dead_watchdog_is_a_fault(graph):
    robot = Driving(graph)
    robot.process.popen.send_signal(signal.SIGSTOP)
    try:
        robot.wait_until_stopped()
    finally:
        robot.process.popen.send_signal(signal.SIGCONT)
    robot.executor.enable_when_ready()
    wait_until(lambda: robot.executor.states[-1].reason in ("", "Enabled."), "it to take command")
    robot.watchdog.kill()
    assert "watchdog for /" in robot.executor.next_state("FAULT").reason
    robot.wait_until_stopped()
    robot.executor.enable_when_ready()
    wait_until(lambda: robot.executor.states[-1].reason == "Enabled.", "a new watchdog")
    (child,) = robot.process.descendants()
    assert child.status() != psutil.STATUS_ZOMBIE


def test_a_driver_that_subscribes_anew_is_a_fault_although_another_node_listens(graph):
    def start_driver():
        driver = rclpy.create_node("driver", context=graph.node.context)
        driver.create_subscription(Float64MultiArray, "/arm/commands", lambda _: None, 1)
        return driver

    executor, source = graph.executor_node(STREAM), Source(graph)
    graph.listen(Float64MultiArray, "/arm/commands")
    driver = start_driver()
    Arm(graph, JOINTS, [0.2, -0.8])
    executor.enable_when_ready()
    source.play(executor, [[0.2, -0.8]] * 3000)
    recorded = json.loads({e.key: e.value for e in executor.states[-1].extras}["output.arm"])
    assert (recorded["topic"], recorded["joints"]) == ("/arm/commands", list(JOINTS))
    driver.destroy_node()
    driver = start_driver()
    assert "has been restarted" in executor.next_state("FAULT").reason
    driver.destroy_node()


def test_a_take_over_outlasts_transitions_and_changed_parameters(graph):
    executor = graph.executor_node(STREAM | {"takeover_topic": "/person"})
    commands = graph.listen(Float64MultiArray, "/arm/commands")
    Arm(graph, JOINTS, [0.2, -0.8])
    executor.enable_when_ready()
    graph.publish_once("/person", Bool(data=True))
    executor.wait_for_diagnostic("motion", "A person has taken over")
    assert all(map(executor.change, ("deactivate", "cleanup")))
    seen = len(commands)
    assert executor.set("takeover_topic", "/operator").successful
    assert all(map(executor.change, ("configure", "activate")))
    wait_until(lambda: "A person has taken over" in executor.enable().message, "enabling")
    assert len(commands) == seen
    graph.publish_once("/operator", Bool(data=False))
    wait_until(lambda: len(commands) > seen, "commands")


def test_after_the_enable_command_a_policy_node_that_comes_later_is_paused(graph):
    """A first node fails to load, and a second one begins with a task."""
    executor, pauses = graph.executor_node(STREAM), []
    graph.listen(Float64MultiArray, "/arm/commands")
    Arm(graph, JOINTS, [0.2, -0.8])

    def pause(request, response):
        pauses.append(request)
        return response

    graph.node.create_service(Trigger, "/vla_policy/pause", pause)
    wait_until(lambda: graph.call(Trigger, "/vla_executor/enable_paused").success, "enabling")
    wait_until(lambda: pauses and executor.states[-1].reason == "Enabled.", "the first pause")
    Source(graph)
    wait_until(lambda: len(pauses) > 1, "a pause at the first heartbeat")
