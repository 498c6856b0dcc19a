"""A remote placement on servers that answer as openpi's and vLLM-Omni's do."""

import shutil
import ssl
import subprocess
import threading

import numpy as np
import pytest
from openpi_client import image_tools
from openpi_client.msgpack_numpy import packb

from support.robots import PARAMETERS, picture
from support.servers import OtherServer
from support.waiting import wait_until
from vla_ros import Observation, VlaError, load_policy
from vla_ros.robot.chunk_layout import ChunkLayout
from vla_ros.robot.robot import Robot
from vla_ros.runtime.policy import describe_policy
from vla_ros.settings.building import build_settings
from vla_ros.settings.node import PolicyNodeSettings
from vla_ros.settings.policy import policy_settings

FRAME, ACTIONS = picture(0, 480, 640), np.arange(80.0).reshape(10, 8)
BOXED = image_tools.resize_with_pad(FRAME, 224, 224)
SEEN = Observation({"image": FRAME}, np.arange(8), "wave")
VLLM_OMNI = "/v1/realtime/robot/openpi"


def as_openpi(request):
    return {"actions": ACTIONS, "server_timing": {"infer_ms": 0.01}}


@pytest.fixture
def server():
    with OtherServer(as_openpi) as server:
        yield server


def libero(server, **changes):
    return load_policy(placement=server.address, remote_keys="libero", **changes)


def once_it_may_try(policy):
    def attempt():
        try:
            return policy.predict(SEEN)
        except VlaError as error:
            if "The next try" not in str(error):
                raise

    return wait_until(attempt, "the back-off to pass", 20)


@pytest.mark.parametrize(
    ("keys", "camera", "width", "expected"),
    [
        (
            "aloha",
            "cam_high",
            14,
            {"images": {"cam_high": BOXED.transpose(2, 0, 1)}, "state": np.arange(14)},
        ),
        ("libero", "image", 8, {"observation/image": BOXED, "observation/state": np.arange(8)}),
        (
            "droid",
            "wrist_image_left",
            8,
            {
                "observation/wrist_image_left": BOXED,
                "observation/joint_position": np.arange(7),
                "observation/gripper_position": [7],
            },
        ),
    ],
)
def test_openpi_gets_what_its_own_client_would_send(server, keys, camera, width, expected):
    with load_policy(placement=server.address, remote_keys=keys) as policy:
        prediction = policy.predict(Observation({camera: FRAME}, np.arange(width), "wave"))
    np.testing.assert_equal(server.requests[-1], {**expected, "prompt": "wave"})
    assert (policy.info.horizon, policy.info.action_width) == (10, 8)
    assert (prediction.actions.dtype, prediction.actions.tolist()) == (np.float32, ACTIONS.tolist())


def test_the_keys_are_never_guessed(server):
    with pytest.raises(VlaError, match="Set `remote_keys` to one of: aloha, libero"):
        load_policy(placement=server.address)


def test_vllm_omni(server):
    server.greeting = {"image_resolution": [180, 320], "action_horizon": 10}
    server.answer = lambda request: np.pad(ACTIONS, ((0, 0), (0, 24)))
    seen = Observation({"base_0_rgb": FRAME}, np.zeros(8), "wave")
    with load_policy(placement=server.address + VLLM_OMNI, remote_action_width=8) as policy:
        assert np.array_equal(policy.predict(seen).actions, ACTIONS)
        assert server.requests[-1]["images"]["observation.images.base_0_rgb"].shape == (180, 320, 3)
        assert server.connections[0].request.path == VLLM_OMNI

        server.connections[0].close()  # as it does after 30 idle seconds
        wait_until(lambda: policy._connection.end, "the end of the connection")
        assert not policy.exit_error()
        assert np.array_equal(policy.predict(seen).actions, ACTIONS)

        server.answer = lambda request: {"type": "error", "message": "Internal inference error"}
        with pytest.raises(VlaError, match="reports: Internal inference error"):
            policy.predict(seen)


def test_named_arrays_are_joined_in_the_order_given(server):
    gripper = ACTIONS[None, :, 7:].astype("<f4")
    other_form = {b"nd": True, b"type": "<f4", b"shape": gripper.shape, b"data": gripper.tobytes()}
    server.answer = lambda request: {"gripper": other_form, "joints": ACTIONS[None, :, :7]}
    with pytest.raises(VlaError, match=r"only: gripper, joints.*`remote_actions`"):
        libero(server)
    with libero(server, remote_actions=["joints", "gripper"]) as policy:
        assert np.array_equal(policy.predict(SEEN).actions, ACTIONS)


def test_a_refused_probe_names_the_width_that_was_assumed(server):
    server.answer = lambda request: "ValueError: shapes do not match"
    with pytest.raises(VlaError, match=r"a state of 32 values.*set `remote_state_width`"):
        load_policy(placement=server.address, remote_keys="plain")


BAD_REPLIES = {
    r"reports: KeyError: 'state'. Check its log": "Traceback:\n  File x\nKeyError: 'state'\n",
    r"\[9, 8\], not \[10, 8\]": {"actions": ACTIONS[1:]},
    "not finite": {"actions": ACTIONS + np.inf},
    "is list, not an array": {"actions": ACTIONS.tolist()},
    "is NoneType": None,
    "not valid msgpack": packb({"actions": ACTIONS})[:-5],
}


@pytest.mark.parametrize("words", BAD_REPLIES)
def test_every_reply_is_validated(server, words):
    with libero(server) as policy:
        server.answer = lambda request: BAD_REPLIES[words]
        with pytest.raises(VlaError, match=words):
            policy.predict(SEEN)
        server.answer = as_openpi
        assert np.array_equal(once_it_may_try(policy).actions, ACTIONS)


def test_a_late_reply_is_never_taken_for_the_next(server):
    released = threading.Event()
    with libero(server, inference_timeout=1.0) as policy:
        server.answer = lambda request: released.wait(30) and {"actions": -ACTIONS}
        with pytest.raises(VlaError, match="no reply in 1 s"):
            policy.predict(SEEN)
        server.answer = as_openpi
        released.set()
        assert np.array_equal(once_it_may_try(policy).actions, ACTIONS)

        server.connections[-1].send(packb({"actions": -ACTIONS}))
        wait_until(lambda: policy._connection.end, "a reply out of turn to be noticed")
        assert np.array_equal(policy.predict(SEEN).actions, ACTIONS)


def test_reconnecting_backs_off(server):
    with libero(server) as policy:
        server.answer = lambda request: "broken"
        for _ in range(4):
            with pytest.raises(VlaError, match="reports: broken"):
                once_it_may_try(policy)
        tries = len(server.connections)
        with pytest.raises(VlaError, match=r"The next try may come in 0\.[5-8] s"):
            policy.predict(SEEN)
        assert len(server.connections) == tries == 4


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl for a certificate")
def test_tls_is_verified(tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    files = ["-keyout", key, "-out", certificate, "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with OtherServer(as_openpi, ssl=context) as server:
        server.address = server.address.replace("ws:", "wss:")
        with pytest.raises(VlaError, match="certificate verify failed"):
            libero(server)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        with libero(server) as policy:
            assert np.array_equal(policy.predict(SEEN).actions, ACTIONS)


@pytest.mark.parametrize(
    "address",
    ["http://a:1", "ws://", "ws://a:0", "ws://a:99999", "ws://a:1+cpu", "ws://a b", "ws://[::1"],
)
def test_bad_addresses(address):
    with pytest.raises(VlaError, match="not a placement"):
        policy_settings({"placement": address})


@pytest.mark.parametrize("address", ["ws://me:secret@a:1", "ws://a:1/?key=secret"])
def test_a_secret_in_an_address_is_refused_and_not_repeated(address):
    with pytest.raises(VlaError, match="VLA_ROS_API_KEY") as raised:
        policy_settings({"placement": address})
    assert "secret" not in str(raised.value)


def test_units_are_unknown_until_they_are_stated(server):
    def layout(**changes):
        joints = {"joints": [*"abcdefg", "gripper"], "placement": server.address + VLLM_OMNI}
        given = {name: x for name, x in PARAMETERS.items() if not name.startswith("camera.")}
        given |= {"cameras": ["base_0_rgb"], **joints, **changes}
        settings = build_settings(PolicyNodeSettings, given)
        return ChunkLayout(
            Robot.from_parameters(given), info := describe_policy(settings.policy)
        ), info

    unstated, info = layout()
    assert "`remote_robot_units`" in unstated.gaps[0]
    assert "`remote_cameras`" in info.warnings[0]
    assert server.requests[-1]["state"].shape == (8,)  # its pi0.5 refuses a padded state
    assert layout(remote_robot_units=True)[0].control_ready
    assert layout(placement=server.address, remote_keys="plain")[0].control_ready  # openpi's
    velocities = {"remote_robot_units": True, "action_space": "joint_velocity"}
    assert "no known unit" in layout(**velocities)[0].gaps[0]
    for group in ("action", "joint"):
        scales = {f"{group}.{name}.scale": 1.4 for name in "abcdefg"}
        assert layout(**velocities, **scales)[0].control_ready


@pytest.mark.parametrize(("keys", "rows"), [("droid", 8), ("libero", 5), ("plain", 10)])
def test_as_many_rows_are_played_as_by_openpis_client(server, keys, rows):
    with load_policy(placement=server.address, remote_keys=keys) as policy:
        assert (policy.info.rows_to_play, policy.info.horizon) == (rows, 10)
