"""The reference cases through the `lerobot` engine, and what it must not get silently wrong."""

import dataclasses
import functools
import json
import zlib

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from support.packs import TOLERANCE, Case, LocalPolicy, case_names, distance, in_the_old_format
from vla_ros import Guidance, VlaError

ACT, DIFFUSION, DDPM = "act/tiny", "diffusion/tiny", "diffusion/tiny_ddpm"
ACT_CASE = Case.read(ACT, "two_cameras")


@pytest.fixture(autouse=True)
def no_download(monkeypatch):
    monkeypatch.setattr(torch.hub, "download_url_to_file", lambda *_, **__: pytest.fail("download"))


@pytest.fixture(scope="module")
def act(packs):
    return through_lerobot(packs.settings(ACT))


def through_lerobot(settings):
    return LocalPolicy({**settings, "engine": "lerobot"})


def smolvla_settings(packs, pack, **changes):
    return packs.settings(
        pack, engine="lerobot", tokenizer=packs.folder(pack) / "backbone", **changes
    )


@pytest.mark.parametrize("name", ["two_cameras", "other_scene"])
def test_act(act, name):
    case = Case.read(ACT, name)
    case.check(act.predict(case.observation), ACT)


def check_diffusion(policy, case):
    prediction = policy.predict(case.observation, case.noise)
    assert prediction.actions.shape == (15, 6)
    assert distance(prediction.normalized[:8], case.tensors["actions_normalized"]) <= TOLERANCE
    assert distance(prediction.actions[:8], case.tensors["actions"]) <= TOLERANCE


def test_diffusion_keeps_nothing_from_one_chunk_to_the_next(packs):
    policy = through_lerobot(packs.settings(DIFFUSION))
    for name in ("history", "first_frame", "history"):
        check_diffusion(policy, case := Case.read(DIFFUSION, name))
    fewer = through_lerobot(packs.settings(DIFFUSION, num_steps=2))
    assert (
        distance(fewer.predict(case.observation, case.noise).actions[:8], case.tensors["actions"])
        > 1e-3
    )
    with pytest.raises(VlaError, match="no real-time chunking"):
        policy.predict(case.observation, guidance=Guidance(np.zeros((3, 6))))


def test_ddpm_draws_from_the_seed_and_the_noise(packs):
    case = Case.read(DDPM, "history")
    seed = (case.fields["torch_seed"] - zlib.crc32(case.noise.tobytes())) % 2**32
    policy = through_lerobot(packs.settings(DDPM, seed=seed))
    for _ in range(2):
        check_diffusion(policy, case)


@pytest.mark.parametrize("pack", ["smolvla/tiny", "smolvla/tiny_scratch"])
def test_smolvla(packs, pack):
    load = functools.cache(
        lambda steps: through_lerobot(smolvla_settings(packs, pack, num_steps=steps))
    )
    for name in case_names(pack):  # some follow `rtc`, whose guidance must not linger
        case = Case.read(pack, name)
        policy = load(case.fields.get("num_steps"))
        guidance = case.guidance(policy.checkpoint.scaling)
        case.check(policy.predict(case.observation, case.noise, guidance), pack)


@pytest.mark.parametrize(
    "option", [{"resize_imgs_with_padding": [192, 192]}, {"self_attn_every_n_layers": -1}]
)
def test_native_smolvla_agrees_where_there_is_no_case(variant, option):
    pack, case = variant("smolvla/tiny"), Case.read("smolvla/tiny", "two_cameras")
    pack.edit("config.json", lambda config: config.update(option))

    def all_cross(manifest):
        for name, entry in manifest.items():
            if "lm_expert" in name and name.endswith(("k_proj.weight", "v_proj.weight")):
                entry[:2] = [128, 128], "F32"

    if "self_attn_every_n_layers" in option:
        pack.edit_tensors(all_cross)
    settings = pack.settings(tokenizer=pack.folder / "backbone")
    native, library = (
        LocalPolicy({**settings, "engine": engine}).predict(case.observation, case.noise).actions
        for engine in ("native", "lerobot")
    )
    assert distance(native, library) <= TOLERANCE < distance(native, case.tensors["actions"])


def test_stats_replace_those_of_state_and_actions_only(packs, tmp_path):
    stored = load_file(next(packs.folder(ACT).glob("checkpoint/policy_pre*.safetensors")))
    stats = {
        name: {
            "mean": (stored[f"{name}.mean"] + shift).tolist(),
            "std": stored[f"{name}.std"].tolist(),
        }
        for name, shift in (("observation.state", 0), ("action", 1))
    }
    (tmp_path / "stats.json").write_text(json.dumps(stats))
    policy = through_lerobot(packs.settings(ACT, stats=tmp_path / "stats.json"))
    actions = policy.predict(ACT_CASE.observation).actions
    assert distance(actions - 1, ACT_CASE.tensors["actions"]) <= TOLERANCE


def test_a_checkpoint_from_before_the_processor_files(variant):
    policy = through_lerobot(in_the_old_format(variant(ACT).settings()))
    images = {k.replace("wrist", "left_wrist"): v for k, v in ACT_CASE.observation.images.items()}
    ACT_CASE.check(policy.predict(dataclasses.replace(ACT_CASE.observation, images=images)), ACT)


@pytest.mark.parametrize("save", [dict, in_the_old_format])
def test_a_missing_tensor_is_named(variant, save):
    pack = variant(ACT)
    pack.rename_tensors(lambda name: None if name == "model.action_head.weight" else name)
    with pytest.raises(VlaError, match=r"model\.action_head\.weight"):
        through_lerobot(save(pack.settings()))


def test_a_checkpoint_saved_on_a_gpu_runs_on_the_cpu(variant):
    pack = variant(ACT)
    pack.edit("config.json", lambda config: config.update(device="cuda"))
    pack.edit_step(
        "policy_preprocessor.json", "device_processor", lambda s: s["config"].update(device="cuda")
    )
    ACT_CASE.check(through_lerobot(pack.settings()).predict(ACT_CASE.observation), ACT)


def test_a_field_of_a_newer_lerobot_is_named(variant):
    pack = variant(ACT)
    pack.edit("config.json", lambda config: config.update(added_later=1))
    with pytest.raises(VlaError, match=r"added_later.*Use the version that saved it"):
        through_lerobot(pack.settings())


@pytest.mark.parametrize("precision", ["int8", "bfloat16"])
def test_a_precision_that_act_lacks(packs, precision):
    with pytest.raises(VlaError, match="`precision`"):
        through_lerobot(packs.settings(ACT, precision=precision))
