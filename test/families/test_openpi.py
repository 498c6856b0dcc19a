"""openpi's own folders, against the outputs of openpi."""

import dataclasses
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from support.openpi_folders import ALOHA, LORA, TOLERANCE, copy_folder, openpi_settings, resave
from support.packs import PARITY, Case, LocalPolicy, case_names, describe, distance, first_case
from vla_ros import VlaError
from vla_ros.backends.stored_weights import StoredWeights
from vla_ros.checkpoints import conversions
from vla_ros.checkpoints.formats.lerobot.tensor_names import canonical_name
from vla_ros.checkpoints.formats.openpi import names
from vla_ros.checkpoints.formats.openpi.orbax import OrbaxArrays
from vla_ros.core.policy_info import training_record
from vla_ros.core.request import make_request

Q = "PaliGemma/llm/layers/attn/q_einsum/"
OWN = {"openpi_config": "", "openpi_action_horizon": 16, "openpi_conventions": "plain"}


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def _cache(shared_cache, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(shared_cache))


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/vla_ros/converted"


def check(pack, case=None, **changes):
    case = case or first_case(pack)
    policy = LocalPolicy(openpi_settings(pack, **changes))
    prediction, expected = policy.predict(case.observation, case.noise), case.tensors["actions"]
    normalized = prediction.normalized[:, : expected.shape[1]]
    assert prediction.actions.shape == expected.shape
    assert distance(normalized, case.tensors["actions_normalized"]) <= TOLERANCE
    assert distance(prediction.actions, expected) <= TOLERANCE
    return policy


def edit_statistics(folder, change):
    (path,) = folder.rglob("norm_stats.json")
    content = json.loads(path.read_text())
    change(content["norm_stats"])
    path.write_text(json.dumps(content))


@pytest.mark.parametrize(
    ("pack", "name"), [(pack, name) for pack in (LORA, ALOHA) for name in case_names(pack)]
)
def test_case_by_name_and_field_by_field(pack, name, tmp_path):
    case = Case.read(pack, name)
    assert not check(pack, case).info.warnings
    told = case.fields["openpi"]
    shutil.copy(PARITY / pack / "tokenizer/paligemma_tokenizer.model", tmp_path)
    check(
        pack,
        case,
        openpi_config="",
        openpi_action_horizon=told["action_horizon"],
        openpi_max_token_len=told["max_token_len"],
        openpi_conventions="aloha" if told["adapt_to_pi"] else "plain",
        delta_mask=told["delta_mask"],
        stats_key=told["asset_id"],
        tokenizer=tmp_path,
    )


@pytest.mark.parametrize(
    ("pack", "config", "horizon", "played", "deltas", "cameras", "max_tokens"),
    [
        (LORA, "pi05_droid", 15, 8, 0, 2, 200),
        (LORA, "pi05_full_droid_finetune", 16, 8, 7, 2, 200),
        (LORA, "pi05_libero", 10, 5, 0, 2, 200),
        (ALOHA, "pi0_aloha", 50, 25, 12, 3, 48),
        (ALOHA, "pi0_aloha_sim", 50, 10, 0, 1, 48),
        (ALOHA, "pi0_libero_low_mem_finetune", 50, 5, 6, 2, 48),
        (ALOHA, "pi0_droid_jointpos_polaris", 10, 8, 7, 2, 100),
    ],
)
def test_named_configuration(pack, config, horizon, played, deltas, cameras, max_tokens):
    checkpoint = describe(openpi_settings(pack, openpi_config=config))
    info = checkpoint.info
    assert (info.horizon, info.rows_to_play, sum(info.delta_mask)) == (horizon, played, deltas)
    assert (len(training_record(info).cameras), checkpoint.max_tokens) == (cameras, max_tokens)
    assert info.action_space == ("joint_velocity" if config == "pi05_droid" else "")


def test_libero_keeps_seven_columns_and_hides_the_state():
    policy = LocalPolicy(openpi_settings(LORA, openpi_config="pi05_libero"))
    observation = first_case(LORA).observation
    moved = dataclasses.replace(observation, state=np.zeros(8))
    actions = policy.predict(observation).actions
    assert actions.shape == (10, 7)
    assert np.array_equal(actions, policy.predict(moved).actions)
    assert "8 action columns, and only the first 7" in policy.info.warnings[0]
    blind = dataclasses.replace(observation, images=dict([*observation.images.items()][:1]))
    with pytest.raises(VlaError, match="Add: left_wrist_0_rgb"):
        policy.predict(blind)


def test_an_empty_task_gets_the_default_prompt():
    policy = LocalPolicy(openpi_settings(ALOHA, openpi_config="pi0_aloha_towel"))
    request = make_request(policy.info, dataclasses.replace(first_case(ALOHA).observation, task=""))
    assert policy.family._prompt_parts(request) == ["fold the towel", "\n"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"openpi_config": "pi05_driod"}, "Did you mean pi05_droid"),
        ({"openpi_config": "pi0_droid"}, "is for pi0, but the weights are those of pi05"),
        ({"openpi_config": "pi05_aloha"}, "needs 14 joints"),
        (OWN, r"your own, set `delta_mask`\.$"),
        ({"delta_mask": [False] * 33}, "have 32 columns, but the configuration keeps 33"),
        ({"stats_key": "ur5e"}, "no statistics named 'ur5e'.*droid"),
        ({"openpi_lora_scale": [1.0]}, "needs two numbers"),
        ({"lerobot_inputs": "v0.4"}, "`lerobot_inputs` has no effect"),
        ({"base_checkpoint": "base"}, "Remove `base_checkpoint`"),
        ({"engine": "lerobot"}, "lerobot engine cannot run pi05"),
    ],
)
def test_settings_that_do_not_fit(changes, message):
    with pytest.raises(VlaError, match=message):
        describe(openpi_settings(LORA, **changes))


def test_a_lerobot_folder_takes_no_configuration_of_openpi(packs):
    with pytest.raises(VlaError, match="`openpi_config` is for openpi's own folders"):
        describe(packs.settings("pi05/tiny", openpi_config="pi05_droid"))


def test_a_training_run_is_searched_and_its_name_is_only_a_hint(tmp_path, empty_cache):
    run = tmp_path / "a #1 100%/pi05_droid_finetune"
    step = copy_folder(LORA, run / "mine/999")
    with pytest.raises(VlaError, match=r"suggests pi05_droid_finetune.*`openpi_action_horizon`"):
        describe({"checkpoint": run})
    assert not empty_cache.exists()
    before = {path: path.stat().st_mtime_ns for path in run.rglob("*")}
    infos = [
        describe(openpi_settings(LORA, checkpoint=folder)).info
        for folder in (run, step.parent, step, step / "params")
    ]
    assert infos[1:] == infos[:-1]
    assert before == {path: path.stat().st_mtime_ns for path in run.rglob("*")}
    copy_folder(LORA, run / "mine/500")
    with pytest.raises(VlaError, match=r"several checkpoints.*500.*999"):
        describe(openpi_settings(LORA, checkpoint=run))


def test_statistics_are_chosen_by_the_configuration_or_by_name(tmp_path):
    folder = copy_folder(LORA, tmp_path / "base")
    shutil.copytree(PARITY / ALOHA / "checkpoint/assets/trossen", folder / "assets/me/towels")
    settings = openpi_settings(LORA, checkpoint=folder)
    assert describe(settings).info.state_width == 8
    settings |= OWN | {"delta_mask": [False] * 14}
    with pytest.raises(VlaError, match="one of: droid, me/towels"):
        describe(settings)
    assert describe(settings | {"stats_key": "me/towels"}).info.state_width == 14


def test_padding_that_is_not_exactly_zero_and_a_further_input(tmp_path):
    folder = copy_folder(LORA, tmp_path / "step")
    settings = openpi_settings(LORA, checkpoint=folder, **OWN, delta_mask=[False] * 8)
    edit_statistics(folder, lambda s: s["state"].update(q01=s["state"]["q01"][:8] + [-1e-10] * 24))
    assert describe(settings).info.state_width == 8
    edit_statistics(folder, lambda statistics: statistics.update(tactile=statistics["state"]))
    with pytest.raises(VlaError, match="also normalizes tactile"):
        describe(settings)


def test_the_tokenizer_that_openpi_downloaded_is_used(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENPI_DATA_HOME", str(tmp_path))
    settings = openpi_settings(LORA, tokenizer="")
    assert describe(settings).info.tokenizer == "google/paligemma-3b-pt-224"
    (tmp_path / "big_vision").mkdir()
    shutil.copy(PARITY / LORA / "tokenizer/paligemma_tokenizer.model", tmp_path / "big_vision")
    assert describe(settings).info.tokenizer == str(tmp_path / "big_vision")


@pytest.mark.parametrize("driver", ["zarr", "zarr3"])
def test_the_layout_of_a_base_model(tmp_path, driver):
    check(LORA, checkpoint=resave(LORA, tmp_path, driver=driver))


def test_another_rank_needs_its_scale(tmp_path):
    def double_the_rank(arrays):
        """With the attention's product doubled, a scale of 0.5 gives the same model."""
        for path, values in arrays.items():
            if "lora" in path and "_1" not in path:
                second = values if "/attn/" in path else 0 * values
                arrays[path] = np.concatenate([values, second], -1 if path[-1] == "a" else -2)

    folder = resave(LORA, tmp_path, double_the_rank)
    with pytest.raises(VlaError, match=r"rank 32 where openpi's has 16.*`openpi_lora_scale`"):
        describe(openpi_settings(LORA, checkpoint=folder))
    check(LORA, checkpoint=folder, openpi_lora_scale=[0.5, 1.0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: a.update({"force_proj/bias": a[Q + "w"]}), "holds force_proj/bias"),
        (lambda a: a.update({"state_proj/bias": a[Q + "w"]}), "holds state_proj/bias"),
        (lambda a: a.pop(Q + "lora_b"), f"lacks the arrays {Q}lora_b"),
        (lambda a: [a.pop(f"action_in_proj/{n}") for n in ("kernel", "bias")], "pi0-FAST"),
        (lambda a: a.update({Q + "lora_b": a[Q + "lora_b"][:, :4]}), "lora_b.*does not fit"),
        (lambda a: a.update({Q + "w": a[Q + "w"].astype(np.int8)}), "is int8"),
    ],
)
def test_arrays_that_do_not_fit(tmp_path, change, message):
    with pytest.raises(VlaError, match=message):
        describe(openpi_settings(LORA, checkpoint=resave(LORA, tmp_path, change)))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (Path.unlink, "Cannot read the array"),
        (lambda path: os.truncate(path, 1000), "Cannot read the array"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "Git LFS"),
    ],
)
def test_a_damaged_folder_leaves_no_conversion(tmp_path, empty_cache, damage, message):
    folder = copy_folder(LORA, tmp_path / "step")
    damage(max(folder.glob("params/ocdbt*/d/*"), key=os.path.getsize))
    with pytest.raises(VlaError, match=message):
        describe(openpi_settings(LORA, checkpoint=folder))
    assert not list(empty_cache.rglob("*.safetensors"))


def test_a_folder_is_converted_once_and_again_if_the_cache_is_damaged(empty_cache, monkeypatch):
    first = describe(openpi_settings(LORA)).info
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "tensorstore", None)
        assert describe(openpi_settings(LORA)).info == first
        os.truncate(next(empty_cache.glob("*/model.safetensors")), 50000)
        with pytest.raises(VlaError, match="pip install tensorstore"):
            describe(openpi_settings(LORA))
    assert describe(openpi_settings(LORA)).info == first


def test_weights_that_change_during_the_conversion(tmp_path, empty_cache, monkeypatch):
    folder, read = copy_folder(LORA, tmp_path / "step"), OrbaxArrays.read
    manifest = folder / "params/manifest.ocdbt"
    monkeypatch.setattr(OrbaxArrays, "read", lambda *a: os.utime(manifest, (1, 1)) or read(*a))
    with pytest.raises(VlaError, match="changed while they were being converted"):
        describe(openpi_settings(LORA, checkpoint=folder))
    assert not list(empty_cache.rglob("*.safetensors"))


def test_the_cache_drops_its_oldest_and_never_fills_the_disk(empty_cache, monkeypatch):
    for age in range(5):
        (empty_cache / f"old{age}").mkdir(parents=True)
        os.utime(empty_cache / f"old{age}", (100 - age, 100 - age))
    describe(openpi_settings(LORA))
    assert sorted(path.name for path in empty_cache.glob("old*")) == ["old0", "old1", "old2"]
    monkeypatch.setattr(conversions, "_DISK_RESERVE", 2**60)
    with pytest.raises(VlaError, match=r"must be free.*XDG_CACHE_HOME"):
        describe(openpi_settings(ALOHA))
    assert len(list(empty_cache.glob("old*"))) == 3  # deleting them would not have been enough


def pytorch_folder(folder, config=None, **extra):
    """Save the ALOHA pack's weights as openpi's PyTorch trainer or its converter does."""
    weights = StoredWeights(describe(openpi_settings(ALOHA)).tensors)
    renames = {
        "vision_tower.": "vision_tower.vision_model.",
        "model.language_model.embed_tokens": "lm_head",
        "time_mlp": "action_time_mlp",
    }
    tensors = {"paligemma_with_expert.gemma_expert.lm_head.weight": torch.ones(512, 48), **extra}
    for name in weights.names():
        old = next((old for old in renames if old in name), "")
        tensors[name.replace(old, renames.get(old, ""))] = weights.read(name)
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors")
    if config:
        (folder / "config.json").write_text(json.dumps({"paligemma_variant": "gemma_2b", **config}))
    else:
        shutil.copytree(PARITY / ALOHA / "checkpoint/assets", folder / "assets")
        for name in ("metadata.pt", "optimizer.pt"):
            (folder / name).write_text("never read")
    return folder


def test_the_pytorch_trainers_folder(tmp_path):
    folder = pytorch_folder(tmp_path / "3000")
    check(ALOHA, checkpoint=tmp_path)
    shutil.copytree(PARITY / LORA / "checkpoint/params", folder / "params")
    (warning,) = describe(openpi_settings(ALOHA, checkpoint=folder)).info.warnings
    assert "the first is used" in warning
    (folder / "adapter_model.safetensors").touch()
    with pytest.raises(VlaError, match=r"holds adapter_model\.safetensors"):
        describe(openpi_settings(ALOHA, checkpoint=folder))
    changed = pytorch_folder(tmp_path / "changed", **{"action_in_proj.lora_A": torch.ones(1)})
    with pytest.raises(VlaError, match=r"holds action_in_proj\.lora_A"):
        describe(openpi_settings(ALOHA, checkpoint=changed))


def test_the_converters_folder(tmp_path):
    folder = pytorch_folder(tmp_path / "converted", {"action_horizon": 10})
    settings = openpi_settings(ALOHA, checkpoint=folder)
    with pytest.raises(VlaError, match="converted with 10 rows, but pi0_aloha has 50"):
        describe(settings)
    with pytest.raises(VlaError, match="Set `stats`"):
        describe(settings | {"openpi_action_horizon": 50})
    stats = PARITY / ALOHA / "checkpoint/assets/trossen/norm_stats.json"
    check(ALOHA, checkpoint=folder, stats=stats, openpi_action_horizon=50)
    own = {"openpi_config": "", "openpi_conventions": "plain", "delta_mask": [False] * 14}
    assert describe(settings | own | {"stats": stats}).info.horizon == 10
    spoilt = pytorch_folder(tmp_path / "lora", {"action_expert_variant": "gemma_300m_lora"})
    with pytest.raises(VlaError, match="converter drops LoRA"):
        describe(openpi_settings(ALOHA, checkpoint=spoilt))


@pytest.mark.parametrize("family", ["pi0", "pi05"])
def test_every_tensor_of_a_full_size_model_is_known(family):
    folder = PARITY.parents[1] / "benchmarks/packs" / family / "checkpoint"
    tensors = json.loads((folder / "model.safetensors.manifest.json").read_text())
    assert names.family_of(folder, [name.removeprefix("model.") for name in tensors]) == family
    names.check_tensors(folder, family, [canonical_name(name) for name in tensors])
