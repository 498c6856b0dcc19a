"""The unmodified openpi-client against `vla-ros serve`."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from openpi_client.action_chunk_broker import ActionChunkBroker
from openpi_client.msgpack_numpy import packb
from openpi_client.websocket_client_policy import WebsocketClientPolicy

from support.packs import TOLERANCE, Case, LocalPolicy, distance, first_case
from support.robots import picture
from support.servers import Server
from support.waiting import wait_until_gone
from vla_ros import Observation, load_policy

SCENE, LEFT, RIGHT = (picture(index, 48, 64) for index in range(3))
STATE, TASK = np.linspace(-0.5, 0.5, 14), "fold the towel"


@pytest.fixture
def connect():
    clients = []

    def connect(server):
        clients.append(WebsocketClientPolicy("127.0.0.1", server.port, server.key or None))
        return clients[-1]

    yield connect
    for client in clients:
        client._ws.close()


@pytest.fixture(scope="module")
def api(pi0):
    with load_policy(**pi0.parameters) as policy:
        yield policy


def chw(image):
    return image.transpose(2, 0, 1)


ALOHA = {"cam_high": SCENE, "cam_left_wrist": LEFT, "cam_right_wrist": RIGHT, "cam_low": LEFT}
LAYOUTS = {
    "aloha": (3, {"images": {name: chw(each) for name, each in ALOHA.items()}, "state": STATE}),
    "libero": (
        2,
        {"observation/image": SCENE, "observation/wrist_image": LEFT, "observation/state": STATE},
    ),
    "droid": (
        2,
        {
            "observation/exterior_image_1_left": SCENE,
            "observation/wrist_image_left": LEFT,
            "observation/joint_position": STATE[:-1],
            "observation/gripper_position": STATE[-1],
        },
    ),
    "own names": (1, {"images": {"top": SCENE}, "state": STATE.tolist()}),
    "floats": (1, {"observation.images.top": chw(SCENE) / 255, "observation.state": STATE}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_gets_the_python_apis_actions(pi0, api, connect, layout):
    cameras, message = LAYOUTS[layout]
    images = dict(zip(api.info.cameras[:cameras], (SCENE, LEFT, RIGHT), strict=False))
    reply = connect(pi0).infer({**message, "prompt": TASK})
    assert np.array_equal(
        reply["actions"], api.predict(Observation(images, STATE, TASK, 0)).actions
    )
    assert reply["server_timing"]["infer_ms"] >= reply["policy_timing"]["infer_ms"] > 0


def test_metadata_health_fresh_noise_and_the_chunk_broker(pi0, connect):
    client, message = connect(pi0), {"images": {"top": SCENE}, "state": STATE, "prompt": TASK}
    metadata = client.get_server_metadata()
    assert (metadata["action_horizon"], metadata["action_dim"]) == (50, 14)
    assert pi0.http("/healthz") == (200, b"OK\n")
    first, second = client.infer(message), client.infer(message)
    assert distance(first["actions"], second["actions"]) > 0.1
    assert set(second["server_timing"]) == {"infer_ms", "prev_total_ms"}
    broker = ActionChunkBroker(connect(pi0), action_horizon=10)
    assert np.array_equal(
        [broker.infer(message)["actions"] for _ in range(3)], first["actions"][:3]
    )


def test_eight_clients_at_once_each_get_their_own_answer(pi0, api, connect):
    def observation(client, turn):
        images = {"top": picture(client, 48, 64)}
        return Observation(images, STATE + client / 10, f"task {client}", 100 * client + turn)

    def converse(number, client):
        sent = [observation(number, turn) for turn in range(2)]
        fields = [
            {"images": o.images, "state": o.state, "prompt": o.task, "stamp_ns": o.stamp_ns}
            for o in sent
        ]
        return [(o, client.infer(f)["actions"]) for o, f in zip(sent, fields, strict=True)]

    with ThreadPoolExecutor(8) as pool:
        talks = list(pool.map(converse, range(8), [connect(pi0) for _ in range(8)]))
    for sent, actions in (turn for talk in talks for turn in talk):
        assert np.array_equal(actions, api.predict(sent).actions)


def test_a_history_sent_whole_reproduces_the_reference(internvla, connect):
    case = Case.read("internvla_a1/tiny", "missing_camera")
    images = {name: np.stack(frames) for name, frames in case.observation.images.items()}
    fields = {"state": case.observation.state, "prompt": case.observation.task}
    reply = connect(internvla).infer({"images": images, "noise": case.noise, **fields})
    assert distance(reply["actions"], case.tensors["actions"]) <= TOLERANCE


def test_histories_are_kept_per_connection(internvla, packs, connect):
    local = LocalPolicy(packs.settings("internvla_a1/tiny"))

    def check(client, frames, stamp):
        message = {"images": {"cam_high": frames[-1]}, "state": STATE, "stamp_ns": stamp}
        expected = local.predict(Observation({"image0": frames}, STATE, "tidy up", stamp))
        reply = client.infer(message)
        assert distance(reply["actions"], expected.actions) <= TOLERANCE
        return reply["history_gap_s"]

    one, other = connect(internvla), connect(internvla)
    assert check(one, [SCENE], 10**9) == 0
    assert check(other, [LEFT], 14 * 10**8) == 0
    assert check(one, [SCENE, RIGHT], 15 * 10**8) == 0.5
    one.infer({"endpoint": "reset"})
    assert check(one, [LEFT], 2 * 10**9) == 0


def test_the_server_ends_in_order_when_its_terminal_closes(packs, tmp_path):
    with Server(tmp_path, packs.settings("pi0/tiny")) as server:
        server.process.popen.send_signal(signal.SIGHUP)
        assert server.process.popen.wait(30) == 0
        assert "Traceback" not in server.process.log


def test_openvla_a_renamed_camera_and_sigterm(packs, tmp_path, connect):
    case = first_case("openvla/tiny")
    ((frame,),) = case.observation.images.values()
    with Server(tmp_path, packs.settings("openvla/tiny"), "--camera", "eye=image") as server:
        reply = connect(server).infer({"observation/eye": frame, "prompt": case.observation.task})
        assert distance(reply["actions"], case.tensors["actions"]) <= 1e-6
        with load_policy(placement=server.address) as remote:
            case.check(remote.predict(case.observation), "openvla/tiny")
        assert server.http("/props")[0] == 404

        with server.held() as worker:  # it ends in order, even with a request that never will
            client = connect(server)._ws
            client.send(packb({"observation/eye": frame[:8, :8], "prompt": "wait"}))
            assert client.ping().wait(20)
            server.process.popen.terminate()
            assert server.process.popen.wait(30) == 0
            wait_until_gone([worker])
