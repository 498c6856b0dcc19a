"""A remote placement on our own server."""

import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest
from openpi_client.msgpack_numpy import unpackb
from websockets.sync.client import connect

from support.commands import overrides
from support.packs import TOLERANCE, Case, LocalPolicy, describe, distance
from support.robots import picture, robot_parameters
from support.servers import OtherServer, Server, silent_address
from support.waiting import wait_until
from vla_ros import Guidance, Observation, VlaError, load_policy
from vla_ros.checkpoints.run_record import model_differences
from vla_ros.core.observation import seeded_noise
from vla_ros.core.policy_info import letterboxed_size
from vla_ros.runtime.doctor import Report, _examine_server
from vla_ros.runtime.remote import wire
from vla_ros.runtime.remote.own_server import OwnServer
from vla_ros.runtime.supervisor import Supervisor
from vla_ros.sensing.resize import shrink
from vla_ros.settings.policy import policy_settings

CASE = Case.read("pi0/tiny", "all_cameras")
SMALL = Observation({"top": picture(0)}, np.zeros(14), "wave")


def test_it_is_the_local_policy_with_seed_and_guidance(pi0):
    local = LocalPolicy(pi0.parameters)
    guidance = Guidance(CASE.tensors["actions"][3:], delay=3, schedule="exp", max_weight=2)
    with load_policy(placement=pi0.address, shrink_images=False) as remote:
        assert (remote.placement, remote.precision) == (pi0.address, "float32")
        assert remote.info == dataclasses.replace(local.info, files=())
        for given in ((), (CASE.noise,), (CASE.noise, guidance)):
            found, expected = (each.predict(CASE.observation, *given) for each in (remote, local))
            assert distance(found.actions, expected.actions) <= TOLERANCE
            assert distance(found.normalized, expected.normalized) <= TOLERANCE
        assert {"denoise", "server", "network", "total"} <= set(found.timings)
        with pytest.raises(VlaError, match="not finite"):
            remote.predict(dataclasses.replace(SMALL, state=np.full(14, 3e38)))
        remote.predict(SMALL)
    with pytest.raises(VlaError, match="has been closed"):
        remote.predict(SMALL)


@pytest.mark.parametrize("pack", ["internvla_a1/tiny", "pi0/tiny"])
def test_the_model_sees_a_shrunk_frame_as_it_would_the_whole(packs, pack):
    policy, random = LocalPolicy(packs.settings(pack)), np.random.default_rng(0)
    for size in [(480, 640), (720, 1280), (1000, 2), (100, 50), *random.integers(30, 900, (60, 2))]:
        frame = random.integers(0, 256, (*size, 3), np.uint8)
        small = shrink(frame, policy.info)
        assert max(small.shape) <= 224
        seen, expected = (policy.family._letterbox(each).numpy() for each in (small, frame))
        assert distance(seen, expected) <= 1 / 255


def test_keys_pins_and_settings_that_the_server_does_not_share(internvla, tmp_path, monkeypatch):
    with pytest.raises(VlaError, match=r"HTTP 401.*VLA_ROS_API_KEY"):
        load_policy(placement=internvla.address)
    (file := tmp_path / "key").write_text(f"{internvla.key}\n")
    with load_policy(placement=internvla.address, api_key_file=file, precision="int8") as remote:
        assert "another `precision`" in remote.warnings[0]
    monkeypatch.setenv("VLA_ROS_API_KEY", internvla.key)
    with pytest.raises(VlaError, match="has not verified the weights"):
        load_policy(placement=internvla.address, checkpoint_sha256="0" * 64)


def test_histories_and_foresight_cross(internvla, packs, monkeypatch):
    monkeypatch.setenv("VLA_ROS_API_KEY", internvla.key)
    seen = dataclasses.replace(SMALL, images={"image1": [picture(0), picture(1)]}, stamp_ns=7)
    asked = {"foresight": True, "seed": 3}
    local = LocalPolicy(packs.settings("internvla_a1/tiny", **asked))
    expected = local.predict(seen, seeded_noise(3, 7, (50, 32)))
    with load_policy(placement=internvla.address, **asked) as remote:
        found = remote.predict(seen)
    assert distance(found.actions, expected.actions) <= TOLERANCE
    assert (
        distance(*(each.foresight["observation.images.image1"] for each in (found, expected))) <= 1
    )


def test_no_server_is_an_error_or_a_fallback(pi0):
    with silent_address() as nowhere:
        with pytest.raises(VlaError, match=f"Cannot reach {nowhere}: Connection refused"):
            load_policy(placement=nowhere, connect_timeout=0.3)
        changes = {"fallback_placement": pi0.address, "connect_timeout": 0.5}
        with load_policy(placement=nowhere, **changes) as policy:
            assert policy.placement == pi0.address
        report = Report()
        for placement in (nowhere, pi0.address):
            settings = policy_settings({"placement": placement, "connect_timeout": 0.5})
            _examine_server(report, settings)
    assert ([not each.is_error for each in report.findings], report.placements) == (
        [False, True],
        [pi0.address],
    )


@pytest.fixture
def replica(pi0):
    """Greets as our server does, and answers as a test wants."""
    with connect(pi0.address) as connection:
        greeting = unpackb(connection.recv())

    def answer(request, **changes):
        details = {"id": request["vla_ros"]["id"], "normalized": np.zeros((50, 32)), **changes}
        return {"actions": np.zeros((50, 14)), "vla_ros": details}

    with OtherServer(answer, greeting) as server:
        yield server


def test_frames_are_shrunk_and_only_the_reply_to_this_request_counts(replica):
    with load_policy(placement=replica.address) as remote:
        remote.predict(dataclasses.replace(SMALL, images={"top": picture(0, 480, 640)}))
        assert replica.requests[0]["images"]["observation.images.top"][0].shape == (168, 224, 3)
        sound, replica.answer = replica.answer, lambda request: sound(request, id=1)
        with pytest.raises(VlaError, match="not the one to this request"):
            remote.predict(SMALL)


@pytest.mark.parametrize(
    "change", [{"horizon": "50"}, {"cameras": 3}, {"horizon": 10**9}, {"image_size": [1]}]
)
def test_a_description_is_validated(replica, change):
    replica.greeting["vla_ros"]["info"].update(change)
    with pytest.raises(VlaError, match="Its description of the model"):
        load_policy(placement=replica.address)


def test_the_server_says_how_its_family_rounds_frames(packs):
    info = describe(packs.settings("internvla_a1/tiny")).info
    fields = json.loads(json.dumps(dataclasses.asdict(info)))
    greeting = {"version": wire.EXTENSION_VERSION, "info": fields}
    found = OwnServer(greeting, policy_settings({})).describe(ask=None)
    assert letterboxed_size(found, 499, 700) == (160, 224)  # 159.68
    assert not model_differences(info, found)


def test_a_server_that_is_too_old_to_say_so_is_refused(replica):
    del replica.greeting["vla_ros"]["info"]["image_rounding"]
    with pytest.raises(VlaError, match=r"another version of vla_ros.*--version"):
        load_policy(placement=replica.address)


def test_a_server_that_comes_back_with_another_model_is_refused(replica, packs):
    supervisor = Supervisor(policy_settings({"placement": replica.address}), ["top"], "wave")
    try:
        supervisor.start(lambda info: None, lambda: False)
        with load_policy(placement=replica.address) as remote:
            other = describe(packs.settings("pi0/tiny_relative")).info.fingerprint
            replica.greeting["vla_ros"]["info"]["fingerprint"] = other
            for connection in list(replica.connections):
                connection.close()
            wait_until(remote.exit_error, "the loss to be noticed")
            with pytest.raises(VlaError, match="now serves another model: it differs in finger"):
                remote.predict(SMALL)
        wait_until(lambda: supervisor.poll() or "another model" in supervisor.fault, "a refusal")
        assert not supervisor.policy
    finally:
        supervisor.close()


WITHOUT_TORCH = """
import contextlib, io, json, sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "safetensors", "huggingface_hub"]))
import psutil, subprocess
subprocess.Popen = None  # nor may a worker stand in
from vla_ros.cli.main import main
reports = []
for command in json.loads(sys.argv[1]):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        code = main(command if command[0] == "init" else [*command, "--json"])
    reports.append(json.loads(out.getvalue() or str(code)))
print(json.dumps(reports))
"""


def test_the_commands_need_neither_torch_nor_the_checkpoint(packs, tmp_path):
    pytest.importorskip("rclpy")  # for the bag's messages
    from support.recordings import episode, write_ros2

    parameters, bag = robot_parameters(packs), write_ros2(tmp_path / "bag", episode(40))
    with Server(tmp_path, parameters) as server:
        robot = overrides({**parameters, "checkpoint": "/nowhere", "placement": server.address})
        commands = [
            ["inspect", *robot],
            ["bench", "--runs", "1", *robot],
            ["check", "--bag", str(bag), *robot],
            ["eval", str(bag), "--out", "out", *robot],
            ["init", "--bag", str(bag), "--out", "draft.yaml", *robot],
        ]
        result = subprocess.run(
            [sys.executable, "-c", WITHOUT_TORCH, json.dumps(commands)],
            capture_output=True,
            text=True,
            cwd=tmp_path,
        )
    assert result.returncode == 0, result.stderr
    inspected, bench, checked, summary, drafted = json.loads(result.stdout)
    assert (drafted, server.address in (tmp_path / "draft.yaml").read_text()) == (0, True)
    assert inspected["fingerprint"] == describe(packs.settings("pi05/tiny")).info.fingerprint
    assert (bench["placement"], bench["stages"]["network"]["min"] > 0) == (server.address, True)
    assert [joint["name"] for joint in checked["joints"]] == parameters["joints"]
    assert (tmp_path / checked["picture"]).exists()
    assert [each["status"] for each in summary["bags"]] == ["scored"]
    assert server.address in (tmp_path / "out" / "report.html").read_text()
