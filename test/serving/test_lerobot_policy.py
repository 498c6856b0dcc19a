"""Diffusion Policy behind `vla-ros serve`."""

from contextlib import closing

import pytest
from openpi_client.websocket_client_policy import WebsocketClientPolicy

from support.packs import TOLERANCE, Case, distance
from support.servers import Server
from vla_ros import load_policy

pytestmark = pytest.mark.slow


def test_a_history_of_frames_and_states_is_taken_whole_or_kept(packs, tmp_path):
    case = Case.read("diffusion/tiny", "history")
    observation, expected = case.observation, case.tensors["actions"]
    parameters = packs.settings("diffusion/tiny", control_rate=10)
    with Server(tmp_path, parameters) as server:
        with load_policy(placement=server.address) as remote:
            actions = remote.predict(observation, noise=case.noise).actions
        assert distance(actions[:8], expected) <= TOLERANCE

        client = WebsocketClientPolicy("127.0.0.1", server.port)

        def send(step, tenths):
            images = {name: frames[step] for name, frames in observation.images.items()}
            rest = {"prompt": "", "noise": case.noise, "stamp_ns": tenths * 10**8}
            return client.infer({"images": images, "state": observation.state[step], **rest})

        with closing(client._ws):
            replies = [send(0, 10), send(1, 11), send(1, 19), send(1, 27)]
    assert distance(replies[1]["actions"][:8], expected) <= TOLERANCE
    assert [reply["history_gap_s"] for reply in replies] == [0, 0.1, 0, 0]
    assert ["warnings" in reply for reply in replies] == [False, False, False, True]
