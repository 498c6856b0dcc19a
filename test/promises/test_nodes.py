"""The topics, services, parameters and keys of both nodes, as another node sees them."""

import os
from pathlib import Path

import pytest

pytest.importorskip("rclpy")

from builtin_interfaces.msg import Duration, Time
from diagnostic_msgs.msg import DiagnosticStatus
from promises.surface import hold, promised
from rcl_interfaces.srv import ListParameters
from std_msgs.msg import Header, String

from support.packs import LIGHT
from support.sensors import Sensors
from support.waiting import wait_until
from vla_ros.msg import ActionChunk, ExecutorState

# ROS adds these to every node, differently from one distribution to the next.
BUILT_IN = ("/rosout", "/parameter_events", "/get_type_description", "type_description_service")
KEYS = ("checkpoint", "switching")  # of the diagnostics' values, only these are public
CARTESIAN = ["dx", "dy", "dz", "roll", "pitch", "yaw"]
LIMITS = {"min_position": -1.0, "max_position": 1.0, "max_velocity": 1.0}
EXECUTOR = {
    "autostart": True,
    "joint": {"elbow": {**LIMITS}, "wrist": {**LIMITS}, "finger": {**LIMITS}},
    "output": {
        "arm": {"type": "trajectory", "topic": "/trajectory", "joints": ["elbow"]},
        "head": {"type": "position", "topic": "/position", "joints": ["wrist"]},
        "servo": {"type": "twist", "topic": "/twist", "joints": CARTESIAN}
        | {"max_linear_speed": 0.1, "max_angular_speed": 0.1},
        "hand": {"type": "gripper", "topic": "/gripper", "joints": ["finger"]}
        | {"threshold": 0.5, "hysteresis": 0.1, "low": 0.0, "high": 1.0},
    },
}


def endpoints(graph, name):
    node = graph.node
    for topic, (kind, *_) in node.get_publisher_names_and_types_by_node(name, "/"):
        for each in node.get_publishers_info_by_topic(topic):
            if each.node_name == name and not topic.endswith(BUILT_IN):
                qos = each.qos_profile
                yield f"publishes {topic} {kind} {qos.reliability.name} {qos.durability.name}"
                # Humble has no type hashes. The actions are promised by their fields.
                if kind.startswith("vla_ros/msg/") and hasattr(each, "topic_type_hash"):
                    advertised = f"RIHS01_{bytes(each.topic_type_hash.value).hex()}"
                    assert f"hash {kind.split('/')[-1]} {advertised}" in promised("hash")
    for verb, listed in [
        ("subscribes to", node.get_subscriber_names_and_types_by_node(name, "/")),
        ("serves", node.get_service_names_and_types_by_node(name, "/")),
    ]:
        yield from (f"{verb} {at} {kind}" for at, (kind, *_) in listed if not at.endswith(BUILT_IN))


def interface(graph, name):
    """What a node shows without any message being read."""
    parameters = graph.call(ListParameters, f"/{name}/list_parameters").result.names
    statuses = {each.name for array in list(graph.diagnostics) for each in array.status}
    prefixes = graph.environment["AMENT_PREFIX_PATH"].split(os.pathsep)
    executable = f"{name.removeprefix('vla_')}_node"
    installed = any(Path(prefix, "lib/vla_ros", executable).exists() for prefix in prefixes)
    return [
        *endpoints(graph, name),
        *(f"has parameter {each}" for each in parameters if not each.endswith(BUILT_IN)),
        *(f"diagnoses {each}" for each in statuses),
        *[f"is installed as {executable}"] * installed,
    ]


def keys_of(field, entries):
    return {f"{field} {each.key}" for each in entries}


def test_the_policy_node(graph, packs):
    parameters = packs.settings(LIGHT, num_steps=1, foresight=True) | {
        "autostart": True,
        "task": "tidy up",
        "cameras": ["image0"],
        "joints": [f"joint{index}" for index in range(14)],
        "max_age": 2.0,
        "inference_timeout": 60.0,
    }
    node = graph.policy_node(parameters)
    heartbeats = graph.listen(DiagnosticStatus, "/vla_policy/heartbeat")
    states = graph.node.create_publisher(ExecutorState, "/vla_executor/state", 1)
    Sensors(graph, parameters)
    waiter = graph.vla_ros("wait")
    facts = keys_of("chunk extras", node.next_chunk().extras)
    facts |= {f"makes `wait` exit with {waiter.popen.wait(60)}"}
    graph.publish_once("/vla_policy/task", String(data=""))
    cancellation = wait_until(lambda: [c for c in node.chunks if not c.horizon], "a cancellation")
    facts |= keys_of("cancellation extras", cancellation[0].extras)
    facts |= keys_of("heartbeat", wait_until(lambda: heartbeats, "a heartbeat", 10)[-1].values)
    wait_until(states.get_subscription_count, "a subscriber of the executor's state", 10)
    wait_until(lambda: node.diagnostic("sensors"), "diagnostics", 10)
    facts |= {f"policy diagnostics {key}" for key in node.diagnostic("policy")[2] if key in KEYS}
    facts |= {*interface(graph, "vla_policy"), f"exits with {node.process.stop()} when interrupted"}
    waiter = graph.vla_ros("wait", "/absent", "--timeout", 0.1)
    hold("node vla_policy", {*facts, f"makes `wait` exit with {waiter.popen.wait(60)} if absent"})


def unplayable_chunks(now):
    """One for each cause of a refusal, after one that is fine."""
    spaces = [ActionChunk.JOINT_POSITION] * 2 + [ActionChunk.GRIPPER]
    spaces += [ActionChunk.TRANSLATION_DELTA] * 3 + [ActionChunk.ROTATION_DELTA] * 3
    stamp, later = Time(sec=now // 10**9), Time(sec=now // 10**9 + 600)
    fine = {
        "header": Header(stamp=stamp, frame_id="base"),
        "stream_id": 1,
        "valid_until": later,
        "step": Duration(nanosec=10**8),
        "names": ["elbow", "wrist", "finger", *CARTESIAN],
        "spaces": spaces,
        "horizon": 1,
        "actions": [0.0] * 9,
        "control_ready": True,
    }
    faults = [
        {},
        {"sequence": 0},
        {"control_ready": False},
        {"step": Duration()},
        {"actions": [float("nan")] * 9},
        {"names": ["knee", "wrist", "finger", *CARTESIAN]},
        {"spaces": [ActionChunk.UNKNOWN] * 9},
        {"valid_until": Time(sec=1)},
        {"start": later},
    ]
    return [ActionChunk(**fine | {"sequence": n} | each) for n, each in enumerate(faults, 1)]


def test_the_executor(graph):
    node = graph.executor_node(EXECUTOR)
    chunks = graph.node.create_publisher(ActionChunk, "/vla_policy/action_chunk", 10)
    heartbeats = graph.node.create_publisher(DiagnosticStatus, "/vla_policy/heartbeat", 1)
    Sensors(graph, {"joints": ["elbow", "wrist"]})
    wait_until(lambda: node.states, "the executor's state", 60)
    wait_until(heartbeats.get_subscription_count, "a subscriber of the heartbeat", 10)
    sent = unplayable_chunks(graph.now())

    def is_received(chunk):
        chunks.publish(chunk)
        seen = len(node.states)
        wait_until(lambda: len(node.states) > seen + 1, "the next state", 10)
        state = node.states[-1]
        return (state.received_stream_id, state.received_sequence) == (1, chunk.sequence)

    for chunk in sent:
        wait_until(lambda chunk=chunk: is_received(chunk), "the chunk to arrive", 10)
    wait_until(lambda: node.diagnostic("motion"), "diagnostics", 10)
    facts = {*keys_of("state extras", node.states[-1].extras), *interface(graph, "vla_executor")}
    (description,) = graph.node.get_subscriptions_info_by_topic("/robot_description")
    facts.add(f"takes /robot_description as {description.qos_profile.durability.name}")
    hold("node vla_executor", {*facts, f"exits with {node.process.stop()} when interrupted"})
