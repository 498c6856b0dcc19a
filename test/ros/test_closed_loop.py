"""Both nodes, a real policy and a simulated arm."""

import itertools

import numpy as np
import pytest
from geometry_msgs.msg import TwistStamped
from std_msgs.msg import Float64MultiArray

from support.arm import Arm
from support.ros import actions_of
from support.sensors import Sensors, example_parameters
from support.waiting import wait_until
from vla_ros.core.units import message_ns

PACK = "pi05/tiny"
# Patient, since a test machine may be busy with much else.
TIMES = {
    "max_age": 3.0,
    "heartbeat_timeout": 3.0,
    "joint_timeout": 10.0,
    "window": 0.5,
    "command_delay": 0.1,
    "stop_time": 0.25,
    "max_following_error": 5.9,  # a state that is held up counts as one
}
PATIENT = {"max_age": 5.0, "heartbeat_timeout": 10.0}
BRAKING = TIMES["command_delay"] + TIMES["stop_time"]
SCHEDULING = 0.5  # ticks of three processes, and their wait for a core


@pytest.fixture
def robot(graph, packs):
    def start(**changes):
        parameters = example_parameters(packs, PACK, pacing="auto", speed_scale=1.0, **TIMES)
        parameters |= {
            "output.arm.type": "trajectory",
            "output.arm.topic": "/arm/joint_trajectory",
            "max_start_distance": 0.0,  # seeded weights ask for any pose
            **changes,
        }
        for name in parameters["joints"]:
            parameters |= {
                f"joint.{name}.{key}": value
                for key, value in (("min_position", -3), ("max_position", 3), ("max_velocity", 1))
            }
        arm = Arm(graph, parameters["joints"], np.zeros(6))
        sensors = Sensors(graph, {**parameters, "joints": None}, changing=True)
        policy, executor = graph.policy_node(parameters), graph.executor_node(parameters)
        policy.next_chunk()
        assert not arm.trajectories
        return parameters, policy, executor, arm, sensors

    return start


def extras(message):
    return {each.key: each.value for each in message.extras}


@pytest.mark.slow
def test_each_mishap_brings_the_arm_to_rest_in_the_configured_time(graph, robot):
    parameters, policy, executor, arm, sensors = robot(control_rate=10.0)

    def seconds_to_rest(mishap):
        executor.enable_when_ready()
        executor.next_state("PLAYING")
        arm.wait_until_moving()
        mishap()
        happened = graph.now()
        return (arm.wait_until_still(seconds=2) - happened) / 1e9

    def change_task():
        (worker,) = policy.process.descendants()
        worker.suspend()  # so that the new task's first chunk does not move the arm again
        assert policy.set("task", "another").successful

    assert seconds_to_rest(change_task) <= BRAKING + SCHEDULING
    assert executor.next_state("WAITING").reason == "The stream was cancelled."
    policy.process.descendants()[0].resume()

    unplug = {"/wrist/image_raw": lambda message: None}
    assert (
        seconds_to_rest(lambda: sensors.faults.update(unplug))
        <= TIMES["max_age"] + BRAKING + SCHEDULING
    )
    assert "/wrist/image_raw" in executor.next_state("FAULT").reason
    sensors.faults.clear()

    assert (
        seconds_to_rest(policy.process.popen.kill)
        <= TIMES["heartbeat_timeout"] + BRAKING + SCHEDULING
    )
    assert "heartbeat is lost" in executor.next_state("FAULT").reason
    graph.policy_node(parameters).next_chunk()

    assert seconds_to_rest(executor.process.popen.kill) <= TIMES["window"] + BRAKING + SCHEDULING
    assert not arm.controller.rejections
    assert max(np.abs(velocity).max() for _, _, velocity in arm.trace) <= 1 + 1e-6


@pytest.mark.slow
def test_real_time_chunking_makes_chunks_agree_where_they_meet(robot):
    _, policy, executor, _, _ = robot(control_rate=5.0, inference_period=0.2, **PATIENT)
    wait_until(lambda: len(policy.chunks) > 8, "chunks while the executor is disabled")
    executor.enable_when_ready()
    wait_until(
        lambda: sum(extras(c)["guided"] == "true" for c in policy.chunks) > 8, "guided chunks"
    )
    gaps = {"true": [], "false": []}
    for old, new in itertools.pairwise(list(policy.chunks)):
        observed = message_ns(new.header.stamp)
        row = (observed - message_ns(old.header.stamp)) / message_ns(old.step)
        if extras(new)["guided"] == "true":  # limits slow the playback, so the executor must say
            key = old.stream_id, old.sequence
            states = [s for s in list(executor.states) if (s.stream_id, s.sequence) == key]
            if not states:
                continue
            stamps = [message_ns(state.header.stamp) - observed for state in states]
            row = np.interp(0, stamps, [state.row for state in states])
        expected = [np.interp(row, np.arange(50), column) for column in actions_of(old).T]
        gaps[extras(new)["guided"]].append(np.abs(actions_of(new)[0] - expected).mean())
    assert np.median(gaps["true"]) < 0.2 * np.median(gaps["false"])


@pytest.mark.slow
def test_a_policy_slower_than_its_horizon_still_moves_the_arm(robot):
    _, policy, executor, arm, _ = robot(control_rate=2000.0, num_steps=30, **PATIENT)
    policy.process.wait_for_log("pacing is stop-and-go")
    executor.enable_when_ready()

    def played():
        return {state.sequence for state in list(executor.states) if state.stream_id}

    wait_until(lambda: len(played()) >= 3, "three chunks to be played")
    assert max(np.abs(position).max() for _, position, _ in arm.trace) > 0.1
    for chunk in [chunk for chunk in policy.chunks if chunk.sequence in played()]:
        assert message_ns(chunk.inference_time) > chunk.horizon * message_ns(chunk.step)
        velocity = arm.commanded_velocity(message_ns(chunk.header.stamp))
        assert (message_ns(chunk.start), np.abs(velocity).max() < 0.01) == (0, True)


def test_a_one_row_policy_moves_the_end_effector(graph, packs):
    parameters = example_parameters(packs, "openvla/tiny", pacing="auto", **TIMES | PATIENT)
    twists = graph.listen(TwistStamped, parameters["output.arm.topic"])
    grips = graph.listen(Float64MultiArray, parameters["output.hand.topic"])
    Sensors(graph, parameters)
    policy, executor = graph.policy_node(parameters), graph.executor_node(parameters)
    (row,) = actions_of(policy.next_chunk())  # the scene is still, so every chunk is this one
    executor.enable_when_ready()

    def linear(twist):
        return np.array([twist.twist.linear.x, twist.twist.linear.y, twist.twist.linear.z])

    fast = wait_until(
        lambda: [t for t in list(twists) if np.linalg.norm(linear(t)) > 0.02], "a twist"
    )[0]
    assert linear(fast) / np.linalg.norm(linear(fast)) == pytest.approx(
        row[:3] / np.linalg.norm(row[:3]), abs=1e-3
    )
    assert fast.header.frame_id == "wx250s/base_link"
    assert list(wait_until(lambda: grips, "the gripper")[0].data) == [
        0.037 if row[6] > 0.5 else 0.015
    ]
    assert policy.change("deactivate")
    wait_until(
        lambda: (
            executor.states[-1].reason != ""
            and not executor.states[-1].moving
            and not linear(twists[-1]).any()
        ),
        "a zero twist",
    )
