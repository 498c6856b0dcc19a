"""Bad requests, limits and access: each is refused clearly, and the server goes on."""

import contextlib
import json
import socket
import ssl

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from openpi_client.msgpack_numpy import packb, unpackb
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from support.waiting import wait_until
from vla_ros import VlaError
from vla_ros.cli.main import main
from vla_ros.serving.access import Access

FRAME = np.zeros((8, 8, 3), np.uint8)
GOOD = {"images": {"top": FRAME}, "state": np.zeros(14), "prompt": "wave"}


@contextlib.contextmanager
def talk(server, **options):
    with connect(server.address, compression=None, max_size=None, **options) as connection:
        connection.recv()
        yield connection


def ask(connection, message):
    connection.send(message if isinstance(message, bytes | str) else packb(message))
    return connection.recv(60)


def assert_serving(server):
    with talk(server) as connection:
        assert unpackb(ask(connection, GOOD))["actions"].shape == (50, 14)


def array(**fields):
    whole = {"__ndarray__": True, "data": bytes(8), "dtype": "<f4", "shape": [2], **fields}
    return {**GOOD, "state": {key.encode(): value for key, value in whole.items()}}


FAULTS = {
    "is text": "hello",
    "not valid msgpack": b"\xc1",
    "Send a map": [1, 2],
    "extension 5": {"state": msgpack.ExtType(5, b"x")},
    "dtype |O": array(dtype="|O"),
    "dtype <c8": array(dtype="<c8"),
    "has 8 bytes, not 4000000000000": array(shape=[10**6, 10**6]),
    "impossible shape": array(shape=[-1]),
    "the limit is 33554432": lambda: {**GOOD, "state": np.zeros(2**25 + 1, np.uint8)},
    "over 16384 items": {**GOOD, "images": {"top": np.zeros((99, 99, 3), int).tolist()}},
    "keys are: state": {"state": 1},
    "not clear whether camera 'mine'": {**GOOD, "images": {"mine": FRAME}},
    "[8, 8, 4]": {**GOOD, "images": {"top": np.zeros((8, 8, 4), np.uint8)}},
    "floats from 0 to 255": {**GOOD, "images": {"top": 255 * np.eye(3)[None]}},
    "Sides may be 1 to 8192": {**GOOD, "images": {"top": np.zeros((1, 9000, 3), np.uint8)}},
    "has 2 frames": {**GOOD, "images": {"top": [FRAME, FRAME]}},
    "takes 14": {**GOOD, "state": np.zeros(7)},
    "not finite": {**GOOD, "state": np.full(14, np.inf)},
    "no `prompt`": {**GOOD, "prompt": None},
    "the limit is 4096": {**GOOD, "prompt": "x" * 5000},
    "`guidance` must be": {**GOOD, "guidance": {"leftover": 1, "when": 0}},
    "`delay` must be": {**GOOD, "guidance": {"leftover": np.zeros((1, 14)), "delay": "soon"}},
}


def test_each_fault_is_named_and_the_connection_goes_on(pi0):
    with talk(pi0) as connection:
        for words, message in FAULTS.items():
            assert words in ask(connection, message() if callable(message) else message)
        assert isinstance(ask(connection, GOOD), bytes)


PLAIN = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text()
ARRAYS = arrays.arrays(
    st.sampled_from(["u1", "i8", "f2", ">f4", "f8", "?", "U2", "S2"]),
    arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3),
)
KEYS = st.sampled_from(
    [
        *GOOD,
        *("top", "noise", "guidance", "leftover", "delay", "schedule", "stamp_ns", "endpoint"),
        *("vla_ros", "id", "observation/image", "observation/joint_position"),
        *(b"__ndarray__", b"__npgeneric__", b"nd", b"data", b"dtype", b"shape"),
    ]
)
VALUES = st.recursive(
    PLAIN | st.binary() | ARRAYS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=6,
)
PACKED = packb(GOOD)
MESSAGES = st.one_of(
    st.binary(),
    st.builds(
        lambda at, junk: PACKED[:at] + junk + PACKED[at + 1 :],
        st.integers(0, len(PACKED)),
        st.binary(max_size=2),
    ),
    st.builds(lambda changes: GOOD | changes, st.dictionaries(KEYS, VALUES, min_size=2)),
    st.builds(lambda key, value: GOOD | {key: value}, st.sampled_from(list(GOOD)), VALUES),
    st.builds(lambda value: GOOD | {"images": {"top": value}}, VALUES),
)


def test_arbitrary_messages_leave_it_serving(pi0):
    workers = pi0.process.descendants()
    with talk(pi0) as connection:

        @given(MESSAGES)
        @settings(max_examples=200)
        def check(message):
            if isinstance(reply := ask(connection, message), str):
                assert reply.startswith(("MessageError", "ObservationError", "PredictionError"))
            else:
                assert np.isfinite(unpackb(reply)["actions"]).all()

        check()
    assert_serving(pi0)
    assert pi0.process.descendants() == workers


def frame_header(length):
    return b"\x82\xff" + length.to_bytes(8, "big") + bytes(4)


@pytest.mark.parametrize("excess", [1, 2**40])
def test_an_oversized_message_is_refused_at_its_header(pi0, excess):
    with talk(pi0) as connection, pytest.raises(ConnectionClosed, match="1009"):  # noqa: PT012
        connection.socket.sendall(frame_header(64 * 2**20 + 1 + excess))
        connection.recv(20)
    assert_serving(pi0)


def test_slow_and_vanished_clients_hold_up_nobody(pi0):
    with talk(pi0) as slow, socket.create_connection(("127.0.0.1", pi0.port)) as mute:
        slow.socket.sendall(frame_header(1000) + bytes(10))
        mute.sendall(b"GET / HT")
        with pi0.held():
            for _ in range(20):  # more than the queue holds
                with talk(pi0) as leaving:
                    leaving.send(PACKED)
            with talk(pi0) as patient:
                patient.send(PACKED)
                assert patient.ping().wait(20)
                with pytest.raises(TimeoutError):
                    patient.recv(0.2)  # neither refused nor answered
        assert_serving(pi0)
        slow.socket.shutdown(socket.SHUT_RDWR)


def test_a_full_queue_and_too_many_clients(pi0):
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(talk(pi0)) for _ in range(12)]
        with pytest.raises(InvalidStatus, match="503") as refused:
            stack.enter_context(talk(pi0))
        assert b"--max-connections" in refused.value.response.body
        with pi0.held():
            for client in clients[:8]:
                client.send(PACKED)
                assert client.ping().wait(20)
            assert "7 requests are waiting already" in ask(clients[8], GOOD)
            assert pi0.http("/healthz")[0] == 200
        assert all(isinstance(client.recv(60), bytes) for client in clients[:8])


def test_the_key_is_needed_everywhere_but_for_health(internvla):
    for value in ("", "Api-Key wrong", f"Basic {internvla.key}", "Api-Key é"):
        assert internvla.http("/props", Authorization=value)[0] == 401
        assert internvla.http("/v1/actions", b"x", Authorization=value)[0] == 401
        assert internvla.http("/healthz", Authorization=value)[0] == 200
    with pytest.raises(InvalidStatus, match="401"), talk(internvla):
        pass
    with socket.create_connection(("127.0.0.1", internvla.port)) as garbled:
        garbled.sendall(f"GET / HTTP/1.1\r\nAuthorization : {internvla.key}\r\n\r\n".encode())
        assert b" 400 " in garbled.recv(100)
    assert internvla.key not in internvla.process.log


def test_web_pages_are_refused(pi0, internvla):
    for origin in ("https://example.test", "null", "http://127.0.0.1:1"):
        with pytest.raises(InvalidStatus, match="403"), talk(pi0, origin=origin):
            pass
        assert internvla.http("/v1/actions", b"x", Origin=origin)[0] == 403
    status, body = pi0.http("/", Host="example.test", Origin="http://example.test")
    assert (status, "loopback" in json.loads(body)["error"]) == (403, True)
    with talk(pi0, origin=f"http://127.0.0.1:{pi0.port}"):  # as some libraries send it
        pass


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1"])
def test_another_address_needs_a_key_and_tls_or_insecure(host):
    """`address` only decides. Nothing is bound here."""
    with pytest.raises(VlaError, match=r"VLA_ROS_API_KEY.*--insecure"):
        Access().address(host, 0)
    with pytest.raises(VlaError, match=r"in the clear.*ssh.*--tls-certificate.*--insecure"):
        Access("key").address(host, 0)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with pytest.raises(VlaError, match="VLA_ROS_API_KEY"):
        Access(tls=tls).address(host, 0)
    assert Access("key", tls=tls).address(host, 0) == Access(insecure=True).address(host, 0)
    assert Access().address("localhost", 0)[1][0] == "127.0.0.1"


def test_mistakes_at_the_start(pi0, capsys, tmp_path):
    (empty := tmp_path / "key").touch()
    mistakes = {
        "Address already in use": ["--port", str(pi0.port)],
        "a server runs the policy itself": ["-p", f"placement:={pi0.address}"],
        "must hold one word": ["-p", f"api_key_file:={empty}"],
        "Cannot read `api_key_file`": ["-p", "api_key_file:=secret"],
        "Cannot load --tls-certificate": ["--tls-certificate", str(empty)],
        "without --tls-certificate": ["--tls-key", str(empty)],
        "Camera 'nose' is unknown": [pi0.parameters["checkpoint"], "--camera", "a=nose"],
    }
    for words, arguments in mistakes.items():
        assert main(["serve", "--port", "0", *arguments]) == 1
        error = capsys.readouterr().err
        assert (words in error, "secret" in error) == (True, False)


def test_a_dead_worker_is_reported_and_replaced(pi0):
    with talk(pi0) as connection:
        with pi0.held() as worker:
            connection.send(PACKED)
            assert connection.ping().wait(20)
            worker.kill()
        assert "killed by SIGKILL" in connection.recv(60)
        wait_until(lambda: pi0.http("/healthz")[0] == 503, "the server to be unhealthy")
        wait_until(lambda: pi0.http("/healthz")[0] == 200, "a new worker")
        assert isinstance(ask(connection, GOOD), bytes)
