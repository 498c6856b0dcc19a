"""The node in its own process, driven over DDS."""

import math
import signal
from pathlib import Path

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from rcl_interfaces.srv import DescribeParameters
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import Image
from std_msgs.msg import String

from support import messages
from support.packs import FAMILY_PACKS, LIGHT, TOLERANCE, LocalPolicy, distance
from support.ros import actions_of
from support.sensors import Sensors, example_parameters
from support.waiting import wait_until, wait_until_gone
from vla_ros.core.chunk import Space
from vla_ros.core.units import message_ns
from vla_ros.msg import ActionChunk

QUICK = "pi05/tiny"


def test_spaces_are_the_messages():
    assert all(getattr(ActionChunk, space.name) == space for space in Space)


@pytest.mark.parametrize("pack", FAMILY_PACKS)
@pytest.mark.slow
def test_each_family_runs_from_its_example(graph, packs, pack):
    parameters = example_parameters(packs, pack)
    if pack in ("smolvla/tiny", "groot/tiny"):  # in radians, unlike their examples' robot
        parameters["ignore_checks"] = ["units"]
    node, sensors = graph.policy_node(parameters), Sensors(graph, parameters)
    chunk = node.next_chunk()
    stamp = message_ns(chunk.header.stamp)
    scale, offset = 1.0, 0.0
    observation = sensors.observation(parameters["task"], stamp)
    if parameters.get("units") == "degrees":
        scale, offset = np.array([180 / math.pi] * 5 + [52.08]), np.array([0] * 5 + [9.09])
        observation.state[:] = scale * observation.state + offset
    expected = (LocalPolicy(packs.settings(pack)).predict(observation).actions - offset) / scale
    assert distance(actions_of(chunk), expected) <= TOLERANCE
    assert (chunk.policy, chunk.placement, chunk.control_ready) == (pack.split("/")[0], "cpu", True)
    assert message_ns(chunk.step) == round(1e9 / parameters["control_rate"])
    assert chunk.spaces[-1] == ActionChunk.GRIPPER
    if pack == "openvla/tiny":
        assert (chunk.horizon, message_ns(chunk.start), chunk.header.frame_id) == (
            1,
            0,
            "wx250s/base_link",
        )
    else:
        assert chunk.names == parameters["joints"]
    maps = Path(f"/proc/{node.process.popen.pid}/maps").read_text()
    assert "rclpy" in maps
    assert "torch" not in maps


def says_active(heartbeat):
    return {each.key: each.value for each in heartbeat.values}["active"]


def test_a_shutdown_while_active_ends_with_an_inactive_heartbeat(graph, packs):
    node = graph.policy_node(example_parameters(packs, QUICK))
    heartbeats = graph.listen(DiagnosticStatus, "/vla_policy/heartbeat")
    wait_until(lambda: heartbeats and says_active(heartbeats[-1]) == "true", "a heartbeat")
    assert node.change("active_shutdown")
    wait_until(lambda: says_active(heartbeats[-1]) == "false", "the last heartbeat")


def test_lifecycle(graph, packs):
    good = example_parameters(packs, QUICK)
    bad = {"autostart": False, "checkpoint": "/nowhere", "threads": -1, "control_rate": 30}
    node = graph.policy_node({**good, **bad})
    Sensors(graph, good)
    assert not node.change("activate")
    assert not node.change("configure")
    node.wait_for_diagnostic("policy", "`threads` must be from 0 to 1024")
    assert node.set("threads", 1).successful
    assert not node.change("configure")
    node.process.wait_for_log("Cannot configure: The checkpoint folder /nowhere does not exist")
    assert (node.state, node.process.descendants()) == ("unconfigured", [])

    assert node.set("checkpoint", good["checkpoint"]).successful
    assert node.change("configure")
    assert not node.change("deactivate")
    node.wait_for_diagnostic("sensors", "OK")
    assert not node.chunks
    assert node.change("activate")
    first, workers = node.next_chunk(), node.process.descendants()
    assert "Deactivate it first" in node.set("control_rate", 5).reason
    assert "Did you mean `task`" in node.set("taks", "a").reason

    assert node.change("deactivate")
    wait_until(lambda: node.chunks[-1].horizon == 0, "the cancellation")
    assert node.set("control_rate", 10).successful
    assert node.change("activate")
    second = node.next_chunk()
    assert (second.stream_id > first.stream_id, message_ns(second.step)) == (True, 10**8)
    assert node.process.descendants() == workers  # the policy was not loaded again

    assert node.change("deactivate")
    assert node.set("checkpoint", packs.settings("pi0/tiny")["checkpoint"]).successful
    assert not node.change("activate")
    node.process.wait_for_log("Cannot activate: `cameras`: Camera 'wrist' is unknown")
    assert node.set("checkpoint", good["checkpoint"]).successful
    heartbeats = graph.listen(DiagnosticStatus, "/vla_policy/heartbeat")
    assert node.change("activate")
    node.next_chunk()
    wait_until(lambda: heartbeats and says_active(heartbeats[-1]) == "true", "a heartbeat")
    assert node.change("deactivate")
    assert node.change("cleanup")
    wait_until(lambda: says_active(heartbeats[-1]) == "false", "the last heartbeat")
    assert (node.state, node.process.descendants()) == ("unconfigured", [])
    (descriptor,) = graph.call(
        DescribeParameters, "/vla_policy/describe_parameters", names=["max_age"]
    ).descriptors
    assert ("stale" in descriptor.description, descriptor.floating_point_range[0].to_value) == (
        True,
        600,
    )
    assert node.change("unconfigured_shutdown")
    assert node.process.stop() == 0
    assert "Traceback" not in node.process.log


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
@pytest.mark.parametrize("moment", ["loading", "active"])
def test_signals_end_it_cleanly(graph, packs, number, moment):
    parameters = example_parameters(packs, QUICK)
    node = graph.policy_node(parameters)
    Sensors(graph, parameters)
    if moment == "active":
        node.next_chunk()
    workers = wait_until(node.process.descendants, "a worker")
    segments = node.process.own_shared_memory()
    node.process.popen.send_signal(number)
    assert node.process.popen.wait(30) == 0
    assert segments
    assert not any(path.exists() for path in segments)
    wait_until_gone(workers)
    assert "Traceback" not in node.process.log
    if moment == "active":
        wait_until(lambda: node.chunks[-1].horizon == 0, "the cancellation")


def test_a_result_from_before_a_new_task_or_a_deactivation_is_never_published(graph, packs):
    parameters = example_parameters(packs, QUICK, task="")
    node = graph.policy_node(parameters)
    Sensors(graph, parameters)
    node.wait_for_diagnostic("policy", "Waiting for a task")
    assert not node.chunks
    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    graph.node.create_publisher(String, "/vla_policy/task", latched).publish(String(data="first"))
    node.next_chunk()
    (worker,) = node.process.descendants()
    heartbeats = graph.listen(DiagnosticStatus, "/vla_policy/heartbeat")

    def hold_an_inference():
        worker.suspend()
        beats = len(heartbeats)
        wait_until(lambda: len(heartbeats) > beats + 5, "heartbeats while the policy is slow")
        assert heartbeats[-1].level == DiagnosticStatus.OK

    hold_an_inference()
    graph.publish_once("/vla_policy/task", String(data="second"))
    wait_until(lambda: node.get("task") == "second", "the parameter to follow the topic")
    assert node.set("task", "third").successful
    resumed = graph.now()
    worker.resume()
    assert message_ns(node.next_chunk().header.stamp) > resumed - 10**9  # not a backlog

    hold_an_inference()
    assert node.change("deactivate")
    assert node.change("activate")
    reactivated = graph.now()
    worker.resume()
    last = node.next_chunk()
    assert message_ns(last.header.stamp) > reactivated - 4 * 10**8

    streams = {}
    for chunk in node.chunks:
        streams.setdefault(chunk.stream_id, []).append(chunk)
    assert [{chunk.task for chunk in stream} for stream in streams.values()] == [
        {"first"},
        {"third"},
        {"third"},
    ]
    for stream in list(streams.values())[:-1]:
        assert [chunk.horizon for chunk in stream] == [50] * (len(stream) - 1) + [0]
        assert [chunk.sequence for chunk in stream] == list(range(len(stream)))


def test_namespace_remapping_best_effort_and_compressed(graph, packs):
    parameters = example_parameters(
        packs, LIGHT, foresight=True, cameras=["image1"], joint_topics=["joints"]
    )
    parameters["camera.image1.topic"] = "eye"
    remaps = ["__ns:=/left", "__node:=brain", "eye:=wrist/jpeg"]
    node = graph.policy_node(
        parameters, *(word for remap in remaps for word in ("-r", remap)), name="/left/brain"
    )
    foresight = graph.listen(Image, "/left/brain/foresight/image1")
    node.wait_for_diagnostic("sensors", "/left/wrist/jpeg: 0 frames")
    published = {**parameters, "camera.image1.topic": "wrist/jpeg"}
    Sensors(graph, published, namespace="/left", reliable=False, make=messages.compressed)
    chunk = node.next_chunk()
    stamp = message_ns(chunk.header.stamp) + 5 * 10**8
    (seen,) = wait_until(
        lambda: [f for f in foresight if message_ns(f.header.stamp) == stamp], "foresight"
    )
    assert (seen.width, seen.height, seen.encoding, len(set(seen.data)) > 50) == (
        256,
        256,
        "rgb8",
        True,
    )
    wait_until(lambda: "denoise_ms" in node.diagnostic("policy")[2], "timings")
    values = node.wait_for_diagnostic("sensors", "OK")[2]
    assert float(values["/left/wrist/jpeg rate_hz"]) > 0
    assert {"/left/joints age_s", "/left/joints stamp_skew_s", "camera_skew_s"} <= set(values)


def with_fields(**fields):
    def change(message):
        for name, value in fields.items():
            setattr(message, name, value)
        return message

    return change


def test_bad_sensors_are_named_and_recovered_from(graph, packs):
    parameters = example_parameters(packs, QUICK, max_age=1.0)
    node, sensors = graph.policy_node(parameters), Sensors(graph, parameters)
    heartbeats = graph.listen(DiagnosticStatus, "/vla_policy/heartbeat")
    faults = [
        ("/wrist/image_raw", lambda message: None, "the newest frame is"),
        ("/wrist/image_raw", with_fields(header=messages.header(0)), "its stamps are 0"),
        ("/front/image_raw", with_fields(encoding="16UC1"), "'16UC1' is a depth image"),
        ("/joint_states", with_fields(position=[math.nan] * 6), "gripper is nan"),
    ]
    for topic, fault, words in faults:
        node.next_chunk()
        sensors.faults[topic] = fault
        began = graph.now() + 10**8
        assert node.wait_for_diagnostic("sensors", f"{topic}: {words}")[0] == 2
        wait_until(lambda: heartbeats[-1].level == DiagnosticStatus.ERROR, "an unhealthy heartbeat")
        beats = len(heartbeats)
        wait_until(lambda beats=beats: len(heartbeats) > beats + 8, "some time in the fault")
        ended = graph.now() - 10**8
        sensors.faults.clear()
        node.next_chunk(lambda chunk, ended=ended: message_ns(chunk.header.stamp) > ended)
        assert not [
            chunk for chunk in node.chunks if began < message_ns(chunk.header.stamp) < ended
        ]
    assert node.process.log.count("is a depth image") == 1
    assert "Traceback" not in node.process.log


def test_a_topic_of_another_type_is_named(graph, packs):
    graph.node.create_publisher(String, "/wrist/image_raw", 1)
    node = graph.policy_node(example_parameters(packs, QUICK))
    node.wait_for_diagnostic("sensors", "/wrist/image_raw: it carries std_msgs/msg/String")


def test_degrees_for_a_joint_that_robot_description_calls_sliding(graph, packs):
    parameters = example_parameters(packs, QUICK)
    node = graph.policy_node(parameters)
    Sensors(graph, parameters)
    assert node.next_chunk().control_ready
    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    publisher = graph.node.create_publisher(String, "/robot_description", latched)
    publisher.publish(String(data='<robot><joint name="elbow_flex" type="prismatic"/></robot>'))
    node.wait_for_diagnostic("policy", "`units` would scale elbow_flex")
    assert not node.next_chunk().control_ready


def test_a_contradiction_withholds_control_ready_until_it_is_accepted(graph, packs):
    parameters = example_parameters(packs, QUICK, action_space="joint_velocity")
    node, sensors = graph.policy_node(parameters), Sensors(graph, parameters)
    heartbeats = graph.listen(DiagnosticStatus, "/vla_policy/heartbeat")
    assert not node.next_chunk().control_ready
    node.wait_for_diagnostic("policy", "add `actions` to `ignore_checks`")
    node.change("deactivate")
    node.set("ignore_checks", ["actions", "names"])
    node.change("activate")
    node.next_chunk(lambda chunk: chunk.horizon and chunk.control_ready)

    sensors.pictures["front"] = np.zeros((48, 64, 3), np.uint8)
    sensors.positions["elbow_flex"] = 9.0
    assert node.wait_for_diagnostic("sensors", "the picture is one flat colour")[0] == 1
    node.wait_for_diagnostic("sensors", "elbow_flex is far outside the training data")
    assert {each.key: each.value for each in heartbeats[-1].values}["sensors_ok"] == "true"
