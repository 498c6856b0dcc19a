"""The client of NVIDIA's GR00T server, against a loopback server that answers as it does."""

import io
import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import msgpack
import numpy as np
import pytest

from support.packs import PARITY, Case
from support.waiting import wait_until
from vla_ros import VlaError, load_policy

zmq = pytest.importorskip("zmq")

DROID = "oxe_droid_relative_eef_relative_joint"
PROCESSOR = json.loads((PARITY / "groot/tiny/checkpoint/processor_config.json").read_text())
MODALITIES = PROCESSOR["processor_kwargs"]["modality_configs"][DROID]
WIDTHS = {"eef_9d": 9, "gripper_position": 1, "joint_position": 7}
OBSERVATION = Case.read("groot/tiny", "history_and_pose").observation


class Server:
    """Each action group is its state group plus the row's number. `change` may replace a reply."""

    def __init__(self, *, older=False, flat=False, key=None, port="*", modalities=MODALITIES):
        self._older, self._flat, self._key, self._modalities = older, flat, key, modalities
        self.seen, self.change, self._stopped = [], lambda reply: reply, threading.Event()
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.REP)
        self._socket.bind(f"tcp://127.0.0.1:{port}")
        self.address = self._socket.last_endpoint.decode()
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def stop(self):
        self._stopped.set()
        self._thread.join()

    def _run(self):
        while not self._stopped.is_set():
            if self._socket.poll(10):
                request = msgpack.unpackb(self._socket.recv(), object_hook=self._decode)
                try:
                    reply = self._answer(request)
                except Exception as error:
                    reply = {"error": str(error)}
                if reply is not None:
                    self._socket.send(msgpack.packb(reply, default=self._encode))
        self._context.destroy(linger=0)

    def _answer(self, request):
        if request.get("api_token") != self._key:
            return {"error": "Unauthorized: Invalid API token"}
        if request["endpoint"] == "get_modality_config":
            mark = "__ModalityConfig_class__" if self._older else "__ModalityConfig__"
            return {name: {mark: True, "as_json": each} for name, each in self._modalities.items()}
        return self.change(self._get_action(**request["data"]))

    def _get_action(self, observation, options):
        def get(kind, key):
            if not self._flat:
                return observation[kind][key]
            return [observation[key]] if kind == "language" else observation[f"{kind}.{key}"]

        seen = {
            key: get(kind, key)
            for kind in ("video", "state", "language")
            for key in self._modalities[kind]["modality_keys"]
        }
        for name, width in WIDTHS.items():
            if (seen[name].dtype, seen[name].shape) != (np.float32, (1, 1, width)):
                raise IndexError("boolean index did not match")
        self.seen.append(seen)
        rows = np.arange(40, dtype=np.float32)[:, None]
        prefix = "action." if self._flat else ""
        return [{prefix + name: seen[name] + rows for name in sorted(WIDTHS, reverse=True)}, {}]

    def _decode(self, fields):
        if self._older and "__ndarray_class__" in fields:
            return np.load(io.BytesIO(fields["as_npy"]))
        if not self._older and fields.get(b"nd") and fields[b"kind"] == b"":
            return np.frombuffer(fields[b"data"], fields[b"type"]).reshape(fields[b"shape"])
        return fields

    def _encode(self, array):
        if self._older:
            np.save(file := io.BytesIO(), array)
            return {"__ndarray_class__": True, "as_npy": file.getvalue()}
        kind, data = (
            (b"O", pickle.dumps(array)) if array.dtype == object else (b"", array.tobytes())
        )
        shape, dtype = array.shape, array.dtype.str
        return {b"nd": True, b"type": dtype, b"kind": kind, b"shape": shape, b"data": data}


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def start(**options):
            stack.callback((server := Server(**options)).stop)
            return server

        yield start


def connect(server, **changes):
    settings = {"remote_state_groups": [9, 1, 7], "connect_timeout": 30, **changes}
    return load_policy(placement=server.address, **settings)


def expected_actions():
    return np.float32(OBSERVATION.state) + np.arange(40, dtype=np.float32)[:, None]


@pytest.mark.parametrize("flat", [False, True], ids=["nested", "flat"])
@pytest.mark.parametrize("older", [False, True], ids=["newer", "older"])
def test_groups_become_columns(serve, monkeypatch, older, flat):
    monkeypatch.setenv("VLA_ROS_API_KEY", "secret")
    server = serve(older=older, flat=flat, key="secret")
    with connect(server) as policy:
        info = policy.info
        assert (info.history, info.history_gap, info.horizon, info.state_width) == (2, 15, 40, 17)
        assert info.action_names[4:6] == ("eef_9d.r12", "eef_9d.r13")
        assert np.array_equal(policy.predict(OBSERVATION).actions, expected_actions())
    seen = server.seen[-1]
    assert seen["annotation.language.language_instruction"] == [[OBSERVATION.task]]
    for camera, frames in OBSERVATION.images.items():
        assert seen[camera].dtype == np.uint8
        assert np.array_equal(seen[camera], [frames])


def test_remote_actions_chooses_groups(serve):
    with connect(serve(), remote_actions=["joint_position", "gripper_position"]) as policy:
        actions = policy.predict(OBSERVATION).actions
    assert np.array_equal(actions, expected_actions()[:, [*range(10, 17), 9]])


@pytest.mark.parametrize(
    ("server", "changes", "message"),
    [
        ({}, {"remote_state_groups": []}, "one for each of: eef_9d, gripper_position, joint_pos"),
        ({}, {"remote_state_groups": [9, 7, 1]}, "did not match.*`remote_state_groups`"),
        ({}, {"remote_actions": ["arm"]}, "groups are: eef_9d"),
        ({}, {"remote_keys": "droid"}, "`remote_keys` does not apply"),
        ({"key": "secret"}, {}, "Invalid API token.*API key"),
        ({"modalities": {}}, {}, "does not describe its model"),
    ],
)
def test_a_mismatch_is_named(serve, server, changes, message):
    with pytest.raises(VlaError, match=message):
        connect(serve(**server), **changes)


UNPICKLED = []


class Witness:
    def __reduce__(self):
        return note_unpickling, ()


def note_unpickling():
    UNPICKLED.append(True)


@pytest.mark.parametrize("older", [False, True], ids=["newer", "older"])
@pytest.mark.parametrize(
    ("gripper", "message"),
    [
        (np.array([Witness()]), "dtype .O|no plain .npy"),
        (np.zeros((1, 39, 1), np.float32), "the shape"),
        (np.full((1, 40, 1), np.nan, np.float32), "not finite"),
        (None, "NoneType"),
    ],
    ids=["pickle", "short", "nan", "absent"],
)
def test_a_bad_reply_is_refused(serve, older, gripper, message):
    server = serve(older=older)
    with connect(server) as policy:
        server.change = lambda reply: [reply[0] | {"gripper_position": gripper}, {}]
        with pytest.raises(VlaError, match=message):
            policy.predict(OBSERVATION)
    assert not UNPICKLED


def answer_of(policy):
    try:
        return policy.predict(OBSERVATION).actions
    except VlaError as error:
        return error


def test_a_late_reply_is_not_taken_for_the_next(serve):
    server, gave_up = serve(), threading.Event()

    def late(reply):
        server.change = lambda reply: reply
        gave_up.wait(60)
        return [{name: part + 100 for name, part in reply[0].items()}, {}]

    with connect(server, inference_timeout=0.3) as policy:
        server.change = late
        assert "gave no reply" in str(answer_of(policy))
        gave_up.set()
        answers = []
        wait_until(
            lambda: answers.append(answer_of(policy)) or isinstance(answers[-1], np.ndarray),
            "a reply",
        )
    assert np.array_equal(answers[-1], expected_actions())


def test_a_server_that_returns_with_another_model_is_refused(serve):
    first = serve()
    with connect(first) as policy:
        first.stop()
        video = MODALITIES["video"] | {"delta_indices": [0]}
        second = serve(
            port=first.address.rpartition(":")[2], modalities=MODALITIES | {"video": video}
        )
        wait_until(lambda: "another model" in str(answer_of(policy)), "the refusal")
    assert all(seen["wrist_image_left"].shape[1] == 1 for seen in second.seen)  # only its probe


@pytest.mark.parametrize(
    ("ending", "message"), [("server", "closed the c"), ("client", "been closed")]
)
def test_a_waiting_call_ends_with_either_side(serve, ending, message):
    server = serve()
    with connect(server) as policy, ThreadPoolExecutor() as pool:
        server.change = lambda reply: None
        waiting = pool.submit(answer_of, policy)
        wait_until(lambda: len(server.seen) == 2, "the request")
        (server.stop if ending == "server" else policy.close)()
        assert message in str(waiting.result(60))


def test_an_absent_server_is_named(serve):
    (server := serve()).stop()
    with pytest.raises(VlaError, match="No GR00T server answers"):
        connect(server, connect_timeout=0.2)
