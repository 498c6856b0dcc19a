"""Every tiny case, against the references' outputs."""

import numpy as np
import pytest
from torch.nn import functional

from support.packs import (
    FAMILY_PACKS,
    TINY_PACKS,
    TOLERANCE,
    Case,
    LocalPolicy,
    case_names,
    distance,
    first_case,
)
from vla_ros.backends import cpu

CASES = [(pack, name) for pack in TINY_PACKS for name in case_names(pack) if name != "rtc"]


def test_every_case_is_found():
    assert len(CASES) == 33


@pytest.mark.parametrize(("pack", "name"), CASES)
def test_case(packs, pack, name):
    case = Case.read(pack, name)
    policy = LocalPolicy(packs.settings(pack, threads=0, **case.settings))
    case.check(policy.predict(case.observation, case.noise), pack)
    if "action_logits" in case.tensors:
        assert distance(policy.logits(case.observation), case.tensors["action_logits"]) <= TOLERANCE


@pytest.mark.parametrize("pack", ["pi0/tiny", "smolvla/tiny"])
def test_real_time_chunking_case(packs, pack):
    case, policy = Case.read(pack, "rtc"), LocalPolicy(packs.settings(pack))
    guidance = case.guidance(policy.checkpoint.scaling)
    case.check(policy.predict(case.observation, case.noise, guidance), pack)


def summed_in_float32(convolve):
    """Sum as bfloat16 instructions do. Without them, torch takes a hundred times as long."""

    def convolution(x, weight, bias, *options):
        assert x.dtype == weight.dtype == bias.dtype
        return convolve(x.float(), weight.float(), bias.float(), *options).to(x.dtype)

    return convolution


@pytest.mark.parametrize("native", [True, False], ids=["native", "widened"])
@pytest.mark.parametrize("pack", FAMILY_PACKS)
@pytest.mark.slow
def test_bfloat16_stays_near(packs, monkeypatch, pack, native):
    if not cpu.has_bfloat16_instructions():
        monkeypatch.setattr(functional, "conv2d", summed_in_float32(functional.conv2d))
    monkeypatch.setattr(cpu, "has_bfloat16_instructions", lambda: native)
    case = first_case(pack)
    policy = LocalPolicy(packs.settings(pack, precision="bfloat16"))
    case.check_bfloat16(policy)


def test_foresight_matches_and_leaves_the_actions_alone(packs):
    case = Case.read("internvla_a1/tiny", "three_cameras")
    policy = LocalPolicy(packs.settings("internvla_a1/tiny", foresight=True))
    prediction = policy.predict(case.observation, case.noise)
    case.check(prediction, "internvla_a1/tiny")
    images = np.stack(list(prediction.foresight.values()))
    assert (images.shape, images.dtype) == ((3, 256, 256, 3), np.uint8)
    expected = np.clip((case.tensors["foresight_stride7"] + 1) * 127.5, 0, 255)
    # Half a grey level is the rounding to bytes.
    error = distance(images[:, ::7, ::7].transpose(0, 3, 1, 2), expected)
    assert error <= 0.5 + 127.5 * TOLERANCE
