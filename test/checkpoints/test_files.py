"""Finding a checkpoint, and what is said about a broken one."""

import errno
import hashlib
import json
import os
import shutil
from pathlib import Path
from unittest import mock

import huggingface_hub.constants
import huggingface_hub.errors
import pytest

from support.packs import LocalPolicy, describe
from vla_ros import VlaError
from vla_ros.checkpoints.folders import locate_tokenizer
from vla_ros.checkpoints.locate import locate_checkpoint

LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 14005618584\n"


def cache_as_hub_repository(cache, repository, folder):
    root = cache / f"models--{repository.replace('/', '--')}"
    shutil.copytree(folder, root / "snapshots" / ("a" * 40))
    (root / "refs").mkdir()
    (root / "refs" / "main").write_text("a" * 40)


def test_cached_hub_ids_load_without_a_network(packs, tmp_path, monkeypatch):
    folder = packs.folder("internvla_a1/tiny")
    cache_as_hub_repository(tmp_path, "lab/policy", folder / "checkpoint")
    cache_as_hub_repository(tmp_path, "Qwen/Qwen3-VL-2B-Instruct", folder / "processor")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    policy = LocalPolicy({"checkpoint": "lab/policy", "placement": "cpu"})
    assert (policy.info.family, policy.info.tokenizer) == (
        "internvla_a1",
        "Qwen/Qwen3-VL-2B-Instruct",
    )


def test_uncached_hub_id_says_what_to_check(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(VlaError, match=r"tokenizer 'google/x' .* not cached.*set `tokenizer`"):
        locate_tokenizer("google/x")


def test_gated_tokenizer_says_how_to_get_access(monkeypatch):
    def refuse(*_, **__):
        response = mock.Mock(status_code=403, headers={})
        raise huggingface_hub.errors.GatedRepoError("403", response=response)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    with pytest.raises(VlaError, match=r"is gated. Accept its terms.*hf auth login"):
        locate_tokenizer("google/paligemma-3b-pt-224")


@pytest.mark.parametrize("given", ["run", "run/checkpoints", "run/checkpoints/002000"])
def test_training_run_and_home_folder(tmp_path, monkeypatch, given):
    monkeypatch.setenv("HOME", str(tmp_path))
    for step in ("001000", "002000"):
        (tmp_path / "run/checkpoints" / step / "pretrained_model").mkdir(parents=True)
        (tmp_path / "run/checkpoints" / step / "pretrained_model/config.json").touch()
    with pytest.raises(VlaError, match=r"several checkpoints.*001000.*002000"):
        locate_checkpoint("~/run")
    (tmp_path / "run/checkpoints/last").symlink_to("002000")
    assert locate_checkpoint(f"~/{given}").resolve().parent.name == "002000"


def test_absent_or_empty_folder(tmp_path):
    with pytest.raises(VlaError, match="does not exist"):
        locate_checkpoint(str(tmp_path / "none"))
    with pytest.raises(VlaError, match=r"has no config\.json"):
        locate_checkpoint(str(tmp_path))
    with pytest.raises(VlaError, match="`checkpoint` is not set"):
        locate_checkpoint("")


@pytest.mark.parametrize(
    "name",
    [
        "model.safetensors",
        "policy_preprocessor_step_6_normalizer_processor.safetensors",
        "tokenizer.json",
    ],
)
def test_git_lfs_pointer(variant, name):
    settings = variant("pi0/tiny").settings()
    Path(settings["checkpoint"], name).write_text(LFS_POINTER)
    with pytest.raises(VlaError, match=f"{name} is a Git LFS pointer.*git lfs pull"):
        LocalPolicy(settings)


def test_truncated_weights_name_the_tensor(variant):
    settings = variant("pi0/tiny").settings()
    tensor = describe(settings).tensors["state_proj.weight"]
    content = tensor.path.read_bytes()
    tensor.path.write_bytes(content[: tensor.start + 10])
    with pytest.raises(VlaError, match=r"truncated.*ends in the tensor model\.state_proj\.weight"):
        describe(settings)
    tensor.path.write_bytes(content[:100])
    with pytest.raises(VlaError, match="no valid safetensors header"):
        describe(settings)


def test_missing_shard(variant):
    settings = variant("openvla/tiny").settings()
    Path(settings["checkpoint"], "model-00002-of-00003.safetensors").unlink()
    with pytest.raises(VlaError, match=r"shard model-00002-of-00003\.safetensors, one of 3"):
        describe(settings)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"adapter_config.json": {}}, "only a LoRA adapter.*Merge"),
        ({"config.json": {"model_type": "openvla"}, "adapter_config.json": {}}, "only a LoRA"),
        ({"config.json": {"type": "pi0"}, "adapter_config.json": {}}, "names no base model"),
        ({"config.json": {"model_type": "bert"}}, "type 'bert', which is not supported"),
        ({"config.json": {"type": "smolvla"}}, "no policy_preprocessor.json.*LeRobot 0.3"),
        ({"config.json": {"type": "pi0", "proj_width": 1024}}, "LeRobot 0.3"),
        ({"config.json": {"type": "pi05", "use_visual_memory": True}}, "use_visual_memory"),
        (
            {"config.json": {"model_type": "openvla"}, "action_head--1_checkpoint.pt": {}},
            "OpenVLA-OFT",
        ),
        (
            {"config.json": {"model_type": "openvla", "llm_backbone_id": "vicuna"}},
            "has llm_backbone_id vicuna",
        ),
        ({"config.json": {"type": "pi0"}, "pytorch_model.bin": {}}, "pickled weights"),
        ({"config.json": {"type": "pi0"}}, r"model\.safetensors is missing"),
        ({"config.json": []}, "must hold a JSON object"),
    ],
)
def test_unsupported_checkpoint(tmp_path, files, message):
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    with pytest.raises(VlaError, match=message):
        describe({"checkpoint": tmp_path})


def test_tokenizer_of_another_model(packs):
    other = packs.settings("internvla_a1/tiny")["tokenizer"]
    with pytest.raises(VlaError, match="belongs to another model"):
        LocalPolicy(packs.settings("pi0/tiny", tokenizer=other))


def test_folder_without_a_tokenizer(packs, tmp_path):
    with pytest.raises(VlaError, match="holds no tokenizer"):
        LocalPolicy(packs.settings("pi0/tiny", tokenizer=tmp_path))


@pytest.mark.parametrize(
    ("pack", "setting", "message"),
    [
        ("pi0/tiny", {"foresight": True}, "`foresight` does not apply to pi0"),
        ("openvla/tiny", {"num_steps": 3}, "`num_steps` does not apply"),
        ("pi05/tiny", {"placement": "cpu+cpu"}, "Cosmos encoder, which pi05 does not have"),
    ],
)
def test_setting_of_another_family(packs, pack, setting, message):
    with pytest.raises(VlaError, match=message):
        describe(packs.settings(pack, **setting))


def test_digest_is_that_of_the_file(packs):
    tensors = describe(packs.settings("pi0/tiny")).tensors
    assert tensors.sha256() == hashlib.sha256(tensors.origin.read_bytes()).hexdigest()


@pytest.fixture
def forbid(monkeypatch):
    """chmod does not stop root, which CI may be."""

    def forbid(folder):
        def guarded(function):
            def call(path=".", *arguments, **keywords):
                if f"{path}/".startswith(f"{folder}/"):
                    raise PermissionError(errno.EACCES, "Permission denied", str(path))
                return function(path, *arguments, **keywords)

            return call

        monkeypatch.setattr(os, "stat", guarded(os.stat))
        monkeypatch.setattr(Path, "stat", guarded(Path.stat))

    return forbid


def test_folders_that_may_not_be_read_name_their_parameter(variant, tmp_path, forbid):
    pack, private = variant("internvla_a1/tiny"), tmp_path / "trainer"
    step = {"type": "qwena1_processor", "pretrained_model_name_or_path": str(private / "qwen")}
    pack.edit(
        "train_config.json",
        lambda config: config["dataset"].update(data_transforms={"inputs": [step]}),
    )
    settings = pack.settings(tokenizer="")
    forbid(private)
    with pytest.raises(VlaError, match=r"trainer/qwen: Permission denied. Set `tokenizer`"):
        locate_tokenizer(describe(settings).info.tokenizer)
    with pytest.raises(VlaError, match=r"Permission denied. Set `checkpoint`"):
        describe({**settings, "checkpoint": private})
    with pytest.raises(VlaError, match=r"stats.json: Permission denied.*`stats`"):
        describe({**settings, "stats": private / "stats.json"})
    with pytest.raises(VlaError, match=r"does not exist. Set `tokenizer`"):
        locate_tokenizer("~nobody-here/qwen")
