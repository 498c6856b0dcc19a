"""LoRA adapters. test/lerobot_engine compares the merge with peft's."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

from support.packs import describe, distance
from vla_ros import VlaError
from vla_ros.backends.stored_weights import StoredWeights

LAYER = "base_model.model.model.action_time_mlp_out"


@pytest.fixture
def adapter(variant, tmp_path):
    """Writes an adapter for a base whose tensors have other names, as pi0_base's have."""
    pack = variant("pi0/tiny")
    pack.rename_tensors(lambda name: name.removeprefix("model."))
    base, folder = pack.settings()["checkpoint"], tmp_path / "adapter"
    shutil.copytree(base, folder, ignore=shutil.ignore_patterns("model.safetensors"))

    def write(tensors=(), **options):
        config = {"peft_type": "LORA", "r": 2, "lora_alpha": 8, "base_model_name_or_path": base}
        (folder / "adapter_config.json").write_text(json.dumps(config | options))
        factors = {
            f"{LAYER}.lora_A.weight": np.full((2, 96), 0.5, np.float32),
            f"{LAYER}.lora_B.weight": np.full((96, 2), 0.25, np.float32),
        } | dict(tensors)
        kept = {name: each for name, each in factors.items() if each is not None}
        save_file(kept, folder / "adapter_model.safetensors")
        return {"checkpoint": folder}

    write.base = base
    return write


def weight(settings):
    return StoredWeights(describe(settings).tensors).read("time_mlp_out.weight").numpy()


def test_it_is_merged_while_loading(adapter):
    assert distance(weight(adapter()), weight({"checkpoint": adapter.base}) + 1) < 1e-6


def test_the_identity_covers_adapter_and_base(adapter):
    other = {f"{LAYER}.lora_B.weight": np.ones((96, 2), np.float32)}
    base = describe({"checkpoint": adapter.base})
    seen = [(base.info.fingerprint, base.tensors.sha256())]
    for options in ({}, {"tensors": other}, {"lora_alpha": 4}):
        checkpoint = describe(adapter(**options))
        seen.append((checkpoint.info.fingerprint, checkpoint.tensors.sha256()))
        assert len(checkpoint.info.files) == 2
    assert len({fingerprint for fingerprint, _ in seen}) == 4
    assert len({digest for _, digest in seen[:3]}) == 3


def test_a_base_that_has_moved(adapter, packs):
    settings = adapter(base_model_name_or_path="/home/trainer/base")
    with pytest.raises(VlaError, match=r"does not exist\. Set `base_checkpoint`"):
        describe(settings)
    assert describe({**settings, "base_checkpoint": adapter.base}).info.family == "pi0"
    with pytest.raises(VlaError, match="not a whole pi0 model"):
        describe({**settings, "base_checkpoint": packs.settings("pi05/tiny")["checkpoint"]})
    with pytest.raises(VlaError, match=r"no LoRA adapter\. Remove `base_checkpoint`"):
        describe({"checkpoint": adapter.base, "base_checkpoint": adapter.base})


@pytest.mark.parametrize(
    "option",
    [
        {"use_dora": True},
        {"peft_type": "LOHA"},
        {"rank_pattern": {"q_proj": 4}},
        {"alpha_pattern": {"q_proj": 4}},
        {"init_lora_weights": "pissa"},
        {"bias": "all"},
        {"added_in_a_later_peft": True},
    ],
)
def test_an_unchecked_variant_is_refused(adapter, option):
    with pytest.raises(VlaError, match=f"has {next(iter(option))} .*merge_and_unload"):
        describe(adapter(**option))


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({f"{LAYER}.lora_B.weight": None}, "lora_B.weight is missing"),
        ({f"{LAYER}.lora_B.weight": np.ones((95, 2), np.float32)}, "fits no linear layer"),
        ({f"{LAYER}.lora_embedding_A": np.ones(2, np.float32)}, "fits no linear layer"),
    ],
)
def test_no_tensor_is_left_unused(adapter, tensors, message):
    with pytest.raises(VlaError, match=message):
        describe(adapter(tensors))


@pytest.mark.parametrize("use_peft", [True, False])
def test_use_peft_chooses_between_an_adapter_and_whole_weights(adapter, use_peft):
    folder = (settings := adapter())["checkpoint"]
    shutil.copy(f"{adapter.base}/model.safetensors", folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"use_peft": use_peft}))
    assert distance(weight(settings), weight({"checkpoint": adapter.base}) + use_peft) < 1e-6
    unread = "model" if use_peft else "adapter_model"
    assert describe(settings).info.warnings[0].startswith(f"{unread}.safetensors in")


def test_another_base_is_noticed(adapter, packs, tmp_path):
    def said(base, **options):
        return " ".join(describe(adapter(**options) | {"base_checkpoint": base}).info.warnings)

    copy = shutil.copytree(adapter.base, tmp_path / "copy")
    assert not said(copy)
    assert "has other weights" in said(packs.settings("pi0/tiny")["checkpoint"])
    assert not said(copy, base_model_name_or_path="lab/base")
    config = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(config | {"pretrained_path": "lab/base"}))
    assert "is a fine-tune of it" in said(copy, base_model_name_or_path="lab/base")
