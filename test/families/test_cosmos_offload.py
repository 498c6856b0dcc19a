"""The real Cosmos worker, on torch 2.4.1 in CI. Only the torch_directml module is a fake."""

import os
from contextlib import closing

import pytest
import torch

from support.interpreters import COSMOS_PYTHON, with_directml
from support.packs import LIGHT, TOLERANCE, Case, describe, distance
from vla_ros import VlaError, load_policy
from vla_ros.backends.cpu import CpuBackend
from vla_ros.core.placement import Placement
from vla_ros.families.internvla_a1.cosmos_offload import CosmosOffload
from vla_ros.families.letterbox import letterbox
from vla_ros.ipc.child import Child
from vla_ros.settings.policy import policy_settings

PACK = "internvla_a1/tiny"
CASE = Case.read(PACK, "three_cameras")


def offload(settings, placement, python):
    chosen = policy_settings({**settings, "cosmos_python": python})
    return closing(
        CosmosOffload(
            Placement.parse(placement), describe(settings).tensors, chosen, CpuBackend("float32")
        )
    )


@pytest.mark.parametrize("placement", ["cpu+cpu", "cpu+directml:890m"])
def test_parity_through_the_worker(packs, tmp_path, placement):
    python = with_directml(tmp_path)
    settings = packs.settings(PACK, placement=placement, cosmos_python=python, threads=0)
    with load_policy(**settings) as policy:
        first, cached = (policy.predict(CASE.observation, CASE.noise) for _ in range(2))
    CASE.check(first, PACK)
    CASE.check(cached, PACK)
    assert policy.placement == placement
    assert policy.cosmos_device.startswith(
        "CPU (" if placement == "cpu+cpu" else "AMD Radeon(TM) 890M Graphics ("
    )
    if "VLA_ROS_OLD_TORCH" in os.environ:
        assert "torch 2.4.1" in policy.cosmos_device
    assert {"cosmos", "cosmos_overlap", "cosmos_wait"} <= set(first.timings)
    assert "cosmos" not in cached.timings


@pytest.mark.skipif("VLA_ROS_OLD_TORCH" not in os.environ, reason="needs the bare torch 2.4.1")
@pytest.mark.parametrize("module", ["transformers", "yaml", "psutil", "rclpy"])
def test_that_interpreter_has_none_of_our_packages(module):
    with (
        closing(Child("vla_ros.worker.probe_service", "probe", COSMOS_PYTHON)) as child,
        pytest.raises(VlaError, match="cannot import"),
    ):
        child.call("module_version", 60, name=module)


def test_separate_cosmos_folder_and_an_abandoned_call(variant):
    pack = variant(PACK)
    pack.rename_tensors(lambda name: None if ".cosmos._" in name else name)
    older = CASE.observation.images["observation.images.image0"][0]
    scale = 224 / max(older.shape[:2])
    frames = letterbox(older, [round(side * scale) for side in older.shape[:2]], (224, 224))[None]
    with offload(pack.settings(cosmos=pack.folder / "cosmos"), "cpu+cpu", COSMOS_PYTHON) as worker:
        worker.await_ready()
        with worker.encoding(torch.zeros_like(frames)):
            pass
        with worker.encoding(frames) as wait:
            assert distance(wait()[0], CASE.tensors["cosmos_latent"]) <= TOLERANCE


@pytest.mark.parametrize(
    ("adapter", "fault", "message"),
    [
        ("Intel", "", r"No DirectML adapters match 'Intel'.*0: NVIDIA GeForce RTX 5090, 1: AMD"),
        ("3", "", "No DirectML adapters match '3'"),
        ("Radeon", "", "2 DirectML adapters match"),
        ("1", "no_libraries", r"libd3d12\.so.*WSL2"),
        ("1", "segfault", r"crashed with signal 11.*vla-ros doctor"),
        ("1", "fallback", "890M Graphics leaves part of the work to the CPU.*native_group_norm"),
        ("2", "wrong_device", "RX 7600 gave its result on cpu"),
        ("0", "wrong_values", "RTX 5090 differs from the CPU by 0.01"),
    ],
)
def test_no_use_without_evidence(packs, tmp_path, adapter, fault, message):
    python = with_directml(tmp_path, fault)
    with (
        offload(packs.settings(LIGHT), f"cpu+directml:{adapter}", python) as worker,
        pytest.raises(VlaError, match=message),
    ):
        worker.await_ready()


def test_plugin_not_installed(packs):
    with (
        offload(packs.settings(LIGHT), "cpu+directml", COSMOS_PYTHON) as worker,
        pytest.raises(VlaError, match="setup-directml"),
    ):
        worker.await_ready()


@pytest.mark.parametrize(
    ("fault", "message"),
    [("later_nan", "16384 of them not finite"), ("later_shape", r"\[1, 8, 32, 32\] latents")],
)
def test_every_reply_is_checked(packs, tmp_path, fault, message):
    with offload(packs.settings(LIGHT), "cpu+directml", with_directml(tmp_path, fault)) as worker:
        worker.await_ready()
        with (
            worker.encoding(torch.zeros(1, 3, 224, 224)) as wait,
            pytest.raises(VlaError, match=message),
        ):
            wait()
