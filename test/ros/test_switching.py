"""Changing `placement` on a node that is publishing."""

import itertools

import psutil
import pytest

from support.packs import LIGHT, TOLERANCE, LocalPolicy, distance
from support.ros import actions_of
from support.sensors import Sensors, example_parameters
from support.waiting import wait_until, wait_until_gone
from vla_ros.core.units import message_ns


@pytest.fixture
def parameters(packs):
    return example_parameters(packs, LIGHT, cameras=["image0"], inference_period=0.5, num_steps=2)


@pytest.mark.slow
def test_switching_there_and_back(graph, packs, parameters):
    node, sensors = graph.policy_node(parameters), Sensors(graph, parameters)
    node.next_chunk()
    descriptors = psutil.Process(node.process.popen.pid).num_fds()
    order = ["cpu+cpu", "cpu"]  # the endurance trials make 200
    for placement in order:
        old = node.process.descendants()
        assert node.set("placement", placement).successful
        node.next_chunk(lambda chunk, placement=placement: chunk.placement == placement)
        wait_until_gone(old)
        assert len(node.process.descendants()) == 1 + placement.count("+")
    process = psutil.Process(node.process.popen.pid)
    wait_until(lambda: process.num_fds() <= descriptors, "descriptors to be closed", 10)

    chunks = list(node.chunks)
    assert len({chunk.stream_id for chunk in chunks}) == 1
    assert [chunk.sequence for chunk in chunks] == list(
        range(chunks[0].sequence, chunks[0].sequence + len(chunks))
    )
    changes = [b for a, b in itertools.pairwise(chunks) if a.placement != b.placement]
    assert [chunk.placement for chunk in changes] == order
    policy = LocalPolicy(packs.settings(LIGHT, num_steps=2))
    for chunk in changes:
        expected = policy.predict(sensors.observation(chunk.task, message_ns(chunk.header.stamp)))
        assert distance(actions_of(chunk), expected.actions) <= TOLERANCE


def test_refusal_reversion_restart_and_no_orphans(graph, parameters):
    node = graph.policy_node({**parameters, "placement": "cpu+cpu"})
    Sensors(graph, parameters)
    node.next_chunk()
    assert "not a placement" in node.set("placement", "gpu").reason
    assert "Choose from: auto, float32" in node.set("precision", "half").reason

    workers = node.process.descendants()
    assert node.set("placement", "cuda:99").successful
    message = node.wait_for_diagnostic(
        "policy", "Switching to placement cuda:99, precision float32 failed"
    )[1]
    assert "CUDA" in message or "no cuda:99" in message
    node.process.wait_for_log("placement cpu+cpu, precision float32 stays")
    assert node.get("placement") == node.next_chunk().placement == "cpu+cpu"
    wait_until(lambda: node.process.descendants() == workers, "the failed worker to go")

    workers[0].kill()
    assert node.wait_for_diagnostic("policy", "killed by SIGKILL")[0] == 2
    wait_until_gone(workers)
    node.next_chunk()

    workers = node.process.descendants()
    assert len(workers) == 2
    for worker in workers:
        worker.suspend()  # so that they cannot leave by themselves
    node.process.popen.kill()
    wait_until_gone(workers)
