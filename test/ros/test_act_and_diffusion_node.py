"""ACT and Diffusion Policy through the node, natively and with the real library."""

import numpy as np
import pytest

from support.interpreters import LEROBOT_PYTHON
from support.packs import Case
from support.ros import actions_of
from support.sensors import Sensors, example_parameters
from support.waiting import wait_until
from vla_ros.msg import ActionChunk

pytestmark = pytest.mark.slow


def start(graph, packs, pack, case, **changes):
    """Start a node, and show it a case's newest frames and state in radians."""
    parameters = example_parameters(packs, pack, units="radians", **changes)
    parameters = {k: v for k, v in parameters.items() if not k.startswith("joint.")}
    parameters["ignore_checks"] = ["actions"]  # the packs' statistics are random
    sensors = Sensors(graph, parameters)
    sensors.pictures = {k.rpartition(".")[2]: v[-1] for k, v in case.observation.images.items()}
    sensors.positions = dict(zip(parameters["joints"], case.fields["state"], strict=True))
    node = graph.policy_node(parameters)
    chunk = node.next_chunk()
    assert (chunk.policy, chunk.control_ready) == (pack.split("/")[0], True)
    assert (chunk.names, chunk.spaces[-1]) == (parameters["joints"], ActionChunk.GRIPPER)
    return node, actions_of(chunk)


def test_diffusion_policy_publishes_chunks_and_switches_to_act(graph, packs):
    case = Case.read("act/tiny", "two_cameras")
    node, actions = start(graph, packs, "diffusion/tiny", case)
    assert actions.shape == (15, 6)
    assert np.ptp(actions, axis=0).min() > 0
    assert node.set("checkpoint", packs.settings("act/tiny")["checkpoint"]).successful
    wait_until(lambda: node.next_chunk().policy == "act", "a chunk from ACT")
    actions = actions_of(node.next_chunk())
    np.testing.assert_allclose(actions, case.tensors["actions"], rtol=0, atol=1e-4)


@pytest.mark.skipif(not LEROBOT_PYTHON, reason="VLA_ROS_LEROBOT_PYTHON is not set")
def test_the_library_publishes_the_references_chunk(graph, packs):
    case = Case.read("act/tiny", "two_cameras")
    _, actions = start(graph, packs, "act/tiny", case, engine="lerobot", python=LEROBOT_PYTHON)
    np.testing.assert_allclose(actions, case.tensors["actions"], rtol=0, atol=1e-4)
