"""The node with its policy on a server."""

import itertools

import numpy as np
import pytest

from support.sensors import Sensors, example_parameters
from support.servers import OtherServer, Server
from support.waiting import wait_until, wait_until_gone
from vla_ros.core.units import message_ns

PACK = "pi0/tiny"
SMALL = {"num_steps": 2, "cameras": ["top"], "inference_period": 0.2}


def extras(chunk):
    return {each.key: each.value for each in chunk.extras}


@pytest.mark.slow
def test_it_outlives_its_server_and_publishes_nothing_stale(graph, packs, tmp_path):
    parameters = example_parameters(packs, PACK, **SMALL, real_time_chunking="always")
    with Server(tmp_path, packs.settings(PACK, num_steps=2)) as server:
        node = graph.policy_node({**parameters, "placement": server.address, "checkpoint": ""})
        Sensors(graph, parameters)
        first = node.next_chunk(lambda chunk: extras(chunk)["guided"] == "true")
        assert (first.placement, first.policy, first.control_ready) == (server.address, "pi0", True)
        assert not node.process.descendants()

        with server.held() as worker:
            beats = len(graph.diagnostics)
            wait_until(lambda: len(graph.diagnostics) > beats + 1, "a request to be in flight")
            before = len(node.chunks)
            server.process.popen.kill()
            wait_until_gone([worker])
        assert node.wait_for_diagnostic("policy", f"Cannot reach {server.address}")[0] == 2
        restarted = graph.now()
        assert len(node.chunks) == before
        server.launch().wait()
        node.next_chunk()
        assert all(message_ns(chunk.header.stamp) > restarted for chunk in node.chunks[before:])
        assert {b.sequence - a.sequence for a, b in itertools.pairwise(list(node.chunks))} == {1}
    assert "Traceback" not in node.process.log


def test_switching_to_a_server_falling_back_and_returning(graph, packs):
    parameters = example_parameters(
        packs, PACK, **SMALL, real_time_chunking="always", fallback_placement="cpu"
    )
    remote = {"remote_keys": "plain", "remote_cameras": ["top"]}
    node = graph.policy_node({**parameters, **remote})
    Sensors(graph, parameters)
    node.next_chunk()
    workers = node.process.descendants()
    with OtherServer(lambda request: {"actions": np.ones((20, 14))}) as server:
        assert node.set("placement", server.address).successful
        node.wait_for_diagnostic("policy", "serves another model than was configured")
        wait_until(lambda: node.get("placement") == "cpu", "the parameter to revert")

        def sound(request):
            return {"actions": np.ones((50, 14))}

        for attempt in range(2):
            server.answer = sound
            assert node.set("placement", server.address).successful
            chunk = node.next_chunk(lambda chunk: chunk.placement == server.address)
            assert (chunk.policy, extras(chunk)["guided"]) == ("remote", "false")
            assert set(chunk.actions) == {1}
            if not attempt:
                wait_until_gone(workers)
                server.answer = lambda request: "RuntimeError: the GPU is lost"
                node.wait_for_diagnostic("policy", "Falling back to cpu")
                node.next_chunk(lambda chunk: chunk.placement == "cpu")
    assert len({chunk.stream_id for chunk in node.chunks}) == 1
