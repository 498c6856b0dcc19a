"""The CUDA backend, on a GPU if there is one, and otherwise with torch.cuda emulated on the CPU.

`make test-gpu` insists on a GPU, and needs no ROS.
"""

import os
from dataclasses import replace

import numpy as np
import pytest
import torch

from support.packs import (
    FAMILY_PACKS,
    LIGHT,
    TINY_PACKS,
    TOLERANCE,
    Case,
    LocalPolicy,
    case_names,
    distance,
    first_case,
)
from support.recorders import emulate_cuda, verified_shapes
from vla_ros import load_policy
from vla_ros.backends import cuda
from vla_ros.core.request import synthetic_observations
from vla_ros.worker.warm_up import warm_up

EMULATED = not torch.cuda.is_available() and not os.environ.get("VLA_ROS_REQUIRE_CUDA")
needs_gpu = pytest.mark.skipif(EMULATED, reason="needs a CUDA device")


@pytest.fixture(autouse=True)
def device(monkeypatch):
    if EMULATED:
        emulate_cuda(monkeypatch)


def replaying(settings, case):
    """A policy that has captured and verified this case's shapes, on other inputs."""
    policy = LocalPolicy(settings)
    others = synthetic_observations(
        policy.info, list(case.observation.images), case.observation.task, size=(480, 640)
    )
    for _ in range(2):
        policy.predict(next(others))
    assert not policy.backend.warnings
    assert all(verified_shapes(stage) for stage in policy.backend.stages.values())
    return policy


@pytest.mark.parametrize("pack", FAMILY_PACKS if EMULATED else TINY_PACKS)
def test_float32_matches_the_references(packs, pack):
    names = [name for name in case_names(pack) if name != "rtc"]
    for name in names[-1:] if EMULATED else names:  # test_graphs.py runs them all without capture
        case = Case.read(pack, name)
        policy = replaying(packs.settings(pack, placement="cuda", **case.settings), case)
        case.check(policy.predict(case.observation, case.noise), pack)


@needs_gpu
@pytest.mark.parametrize("pack", FAMILY_PACKS)
def test_compiled_float32_matches_the_references(packs, pack):
    case = first_case(pack)
    settings = packs.settings(pack, placement="cuda", compile=True, **case.settings)
    case.check(replaying(settings, case).predict(case.observation, case.noise), pack)


@needs_gpu
@pytest.mark.parametrize("pack", FAMILY_PACKS)
def test_float32_matches_without_graphs(packs, pack):
    case = first_case(pack)
    policy = LocalPolicy(packs.settings(pack, placement="cuda", **case.settings))
    for stage in policy.backend.stages.values():
        stage.may_capture = False
    case.check(policy.predict(case.observation, case.noise), pack)


@pytest.mark.parametrize("compile", [False, pytest.param(True, marks=needs_gpu)])
@pytest.mark.parametrize("pack", ["pi0/tiny", "smolvla/tiny"])
def test_a_graph_captured_without_guidance_follows_it(packs, pack, compile):
    case = Case.read(pack, "rtc")
    policy = replaying(packs.settings(pack, placement="cuda", compile=compile), case)
    guidance = case.guidance(policy.checkpoint.scaling)
    case.check(policy.predict(case.observation, case.noise, guidance), pack)


@needs_gpu
def test_foresight_matches_the_reference(packs):
    case = Case.read("internvla_a1/tiny", "three_cameras")
    policy = replaying(packs.settings("internvla_a1/tiny", placement="cuda", foresight=True), case)
    images = np.stack(list(policy.predict(case.observation, case.noise).foresight.values()))
    expected = np.clip((case.tensors["foresight_stride7"] + 1) * 127.5, 0, 255)
    error = distance(images[:, ::7, ::7].transpose(0, 3, 1, 2), expected)
    assert error <= 0.5 + 127.5 * TOLERANCE  # half a grey level is the rounding to bytes


@pytest.mark.parametrize(
    ("precision", "compile"),
    [("bfloat16", False), ("float16", False), pytest.param("bfloat16", True, marks=needs_gpu)],
)
@pytest.mark.parametrize("pack", FAMILY_PACKS)
@pytest.mark.slow
def test_half_precision_stays_near(packs, pack, precision, compile):
    if EMULATED and (
        pack.startswith(("internvla", "groot"))
        or (precision == "float16" and "openvla" not in pack)
    ):
        pytest.skip("too slow in 16 bits on most processors")
    case = first_case(pack)
    settings = packs.settings(pack, placement="cuda", precision=precision, compile=compile)
    case.check_bfloat16(replaying(settings, case))


@pytest.mark.parametrize("pack", ["pi05/tiny", LIGHT])
@pytest.mark.slow
def test_nothing_is_captured_after_warm_up(packs, pack):
    policy = LocalPolicy(packs.settings(pack, placement="cuda", num_steps=2))
    cameras = policy.info.cameras[:2]
    warm_up(policy.family, cameras, "go")
    graphs = len(cuda._EVERY_GRAPH)
    observations = synthetic_observations(policy.info, cameras, "", size=(48, 64), chained=True)
    for words in (1, 15, 30, 45, 60):
        observation = next(observations)
        if words == 30:  # a camera repeats its frame
            observation.images[cameras[0]][-1] = observation.images[cameras[0]][0]
        policy.predict(replace(observation, task="lift " * words))
    assert not policy.backend.warnings
    policy.predict(next(synthetic_observations(policy.info, cameras[:1], "go")))
    assert "warm-up did not cover" in policy.backend.warnings[0]
    assert len(cuda._EVERY_GRAPH) == graphs


@needs_gpu
@pytest.mark.parametrize(
    ("pack", "placement"),
    [(pack, "cuda") for pack in FAMILY_PACKS]
    + [("internvla_a1/tiny", placement) for placement in ("cuda+cpu", "cpu+cuda")],
)
def test_placement_through_the_public_api(packs, pack, placement):
    case = first_case(pack)
    with load_policy(**packs.settings(pack, placement=placement, **case.settings)) as policy:
        policy.warm_up(list(case.observation.images))
        case.check(policy.predict(case.observation, case.noise), pack)
        assert (policy.placement, policy.warnings) == (placement, [])
