import dataclasses
import json
import os
import shutil

import numpy as np
import pytest

from support.packs import PARITY, Case, LocalPolicy, describe, distance, read_image
from vla_ros import Observation, VlaError
from vla_ros.backends import kernel_choice
from vla_ros.backends.float_products import WidenedLinear
from vla_ros.families.openvla.model import center_crop

PACK = "openvla/tiny"
CASE = Case.read(PACK, "bridge_carrot")
IMAGES = PARITY / "openvla/images"
RUN = "openvla-7b+mine+b16+lr-0.0005+lora-r32+dropout-0.0"


@pytest.fixture(scope="module")
def policy(packs):
    return LocalPolicy(packs.settings(PACK))


def test_prompt_tokens(policy):
    expected = (
        "512 29901 1724 3158 881 278 19964 2125 304 5839 701 278 18002 29973 13 3744 29901 29871"
    )
    assert policy.family._encode("Pick up the cup") == [int(word) for word in expected.split()]


def test_a_prompt_is_refused_and_not_cut(policy):
    with pytest.raises(VlaError, match="Shorten the task"):
        policy.predict(dataclasses.replace(CASE.observation, task="箱" * 100))


def test_center_crop_is_within_a_level_of_tensorflows(packs):
    resized = read_image(IMAGES / "libero_cropped_step1_resized.png")
    assert distance(center_crop(resized), read_image(IMAGES / "libero_cropped.png")) <= 1
    case = Case.read(PACK, "libero_cropped")
    policy = LocalPolicy(packs.settings(PACK, center_crop=True, **case.settings))
    case.check(policy.predict(Observation({"image": resized}, task=case.observation.task)), PACK)


def test_tokens_at_the_ends_of_the_range(policy, monkeypatch):
    ids = np.array([31999, 31872, 31745, 31744, 31872, 31872, 31744])
    monkeypatch.setattr(policy.family, "action_logits", lambda _: np.eye(256)[ids - 31744])
    prediction, top = policy.predict(CASE.observation), 254 / 255
    assert prediction.normalized[0] == pytest.approx([-top, 0, top, top, 0, 0, top], abs=1e-7)
    assert prediction.actions[0, 6] == pytest.approx(top)  # the gripper is not rescaled


def test_float32_keeps_the_weights_in_bfloat16(packs, monkeypatch):
    monkeypatch.setattr(kernel_choice, "has_onnx_runtime", lambda: False)  # which may be faster
    policy = LocalPolicy(packs.settings(PACK))
    assert isinstance(policy.family._projector[0], WidenedLinear)
    assert policy.info.float32_bytes == policy.info.bfloat16_bytes


def test_layer_norms_have_the_references_epsilon(policy):
    """Too small an effect for the parity cases to see."""
    assert policy.family._towers[0]._blocks._blocks[0].attention_norm.epsilon == 1e-6


def test_stats_key_is_needed_where_there_are_several(packs):
    for key, message in ((None, "several sets"), ("libero", "no statistics named 'libero'")):
        with pytest.raises(VlaError, match=f"{message}.*bridge_orig, libero_spatial"):
            describe(packs.settings(PACK, stats_key=key))


def test_dataset_statistics_replace_the_base_models(variant):
    pack = variant(PACK)
    stats = {"mine": {"action": {"q01": [0] * 7, "q99": [4] * 7}}}
    pack.path("dataset_statistics.json").write_text(json.dumps(stats))
    with pytest.raises(VlaError, match="one of: mine"):
        describe(pack.settings())
    actions = (
        LocalPolicy(pack.settings(stats_key=None, center_crop=False))
        .predict(CASE.observation)
        .actions
    )
    assert distance(actions, 2 * (CASE.tensors["actions_normalized"] + 1)) <= 1e-6


@pytest.mark.parametrize(
    ("name", "is_fine_tune", "setting", "crops", "warns"),
    [
        ("openvla-7b", False, None, False, False),
        ("openvla-7b-finetuned-libero-10", True, None, True, False),
        ("mine", True, True, True, False),
        ("mine", True, False, False, False),
        (f"{RUN}--image_aug", True, None, True, False),
        (f"{RUN}--image_aug", True, False, False, True),
        (RUN, True, None, False, False),
    ],
)
def test_a_fine_tune_gets_its_crop(packs, tmp_path, name, is_fine_tune, setting, crops, warns):
    source = packs.folder(PACK) / "checkpoint"
    folder = shutil.copytree(source, tmp_path / name, copy_function=os.link)
    if is_fine_tune:
        stats = json.loads((folder / "config.json").read_text())["norm_stats"]
        (folder / "dataset_statistics.json").write_text(json.dumps(stats))
    info = describe(packs.settings(PACK, checkpoint=folder, center_crop=setting)).info
    assert (info.image_fit == "stretch_and_crop", bool(info.warnings)) == (crops, warns)
