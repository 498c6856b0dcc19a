"""Every file, processor option and tensor is applied, known to be harmless, or named."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from support.packs import LocalPolicy, describe, first_case
from vla_ros import VlaError

BEFORE, AFTER = "policy_preprocessor.json", "policy_postprocessor.json"


@pytest.fixture
def pi05(variant):
    """pi0.5 with almost no weights, for tests that only describe it."""
    pack = variant("pi05/tiny")
    pack.rename_tensors(
        lambda name: name if "embed_tokens" in name or "proj." not in name else None
    )
    return pack


@pytest.mark.parametrize(
    ("file", "step", "option"),
    [
        (BEFORE, "tokenizer_processor", {"task_key": "subtask"}),
        (BEFORE, "tokenizer_processor", {"padding_side": "left"}),
        (BEFORE, "tokenizer_processor", {"truncation": False}),
        (BEFORE, "device_processor", {"float_dtype": "float16"}),
        (BEFORE, "normalizer_processor", {"added_later": False}),
        (AFTER, "unnormalizer_processor", {"clip": 1.0}),
    ],
)
def test_an_option_of_a_known_step(pi05, file, step, option):
    pi05.edit_step(file, step, lambda it: it["config"].update(option))
    with pytest.raises(VlaError, match=f"{step} with the {next(iter(option))}.*`engine: lerobot`"):
        describe(pi05.settings())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (list.reverse, "after tokenizer_processor"),
        (lambda steps: steps.append(steps[3]), "normalizer_processor twice"),
    ],
)
def test_the_order_of_the_steps(pi05, change, message):
    pi05.edit(BEFORE, lambda pipeline: change(pipeline["steps"]))
    with pytest.raises(VlaError, match=message):
        describe(pi05.settings())


@pytest.mark.parametrize("keys", [[], ["observation.state"]])
def test_a_normalizer_may_be_limited_to_some_inputs(pi05, keys):
    option = {"normalize_observation_keys": keys}
    pi05.edit_step(BEFORE, "normalizer_processor", lambda it: it["config"].update(option))
    scaling = describe(pi05.settings()).scaling
    assert (scaling.state.is_identity, scaling.action.is_identity) == (not keys, False)


def test_deltas_that_the_postprocessor_does_not_undo(pi05):
    pi05.edit_step(BEFORE, "relative_actions_processor", lambda it: it["config"].update(enabled=1))
    settings = pi05.settings()
    info = describe(settings).info
    assert info.action_mode == "delta"
    assert "absolute_actions_processor is `enabled`" in info.warnings[0]
    with pytest.raises(VlaError, match="absolute_actions_processor is `enabled`"):
        describe(settings | {"engine": "lerobot"})


@pytest.mark.parametrize("engine", ["native", "lerobot"])
def test_an_input_that_the_policy_never_reads(pi05, engine):
    logged = {
        "observation.effort": {"type": "STATE", "shape": [6]},
        "observation.environment_state": {"type": "ENV", "shape": [3]},
    }
    pi05.edit("config.json", lambda config: config["input_features"].update(logged))
    info = describe(pi05.settings(engine=engine)).info
    assert (info.state_width, info.environment_width) == (6, 0)


@pytest.mark.parametrize(
    ("pack", "name"),
    [
        ("pi0/tiny", "model.force_proj.weight"),
        ("smolvla/tiny", "model.vlm_with_expert.lm_expert.layers.0.self_attn.q_proj.bias"),
        ("act/tiny", "model.decoder.layers.1.linear1.weight"),
    ],
)
def test_a_tensor_without_a_place_in_the_model(variant, pack, name):
    changed = variant(pack)
    extra = {each: [[4], "F32", 0, 1] for each in (name, "model.rotary_emb.inv_freq")}
    changed.edit_tensors(lambda manifest: manifest.update(extra))
    with pytest.raises(VlaError, match=rf"does not have: (model\.)?{name[6:]}\. It was trained"):
        LocalPolicy(changed.settings())


def test_a_weight_file_that_is_not_loaded(pi05):
    folder = Path((settings := pi05.settings())["checkpoint"])
    for name in ("policy_preprocessor_step_9_normalizer_processor", "._model", "model_ema"):
        assert not describe(settings).info.warnings
        shutil.copy(folder / "model.safetensors", folder / f"{name}.safetensors")
    assert describe(settings).info.warnings[0].startswith("model_ema.safetensors in")


def test_an_adapter_that_the_weights_may_or_may_not_include(variant):
    pack = variant("openvla/tiny")
    pack.path("adapter_model.safetensors").touch()
    with pytest.raises(VlaError, match="adapter beside whole weights"):
        describe(pack.settings())


def test_a_missing_camera_is_reported_with_each_prediction(packs):
    policy = LocalPolicy(packs.settings("pi05/tiny", num_steps=1))
    observation, frame = first_case("pi05/tiny").observation, np.zeros((8, 8, 3), np.uint8)

    def said(*cameras):
        images = dict.fromkeys(cameras, frame)
        return " ".join(policy.predict(replace(observation, images=images)).warnings)

    assert not said("wrist", "front")
    for _ in range(2):
        assert said("wrist").endswith("the camera front, which is not given.")
    assert said("front").endswith("so it takes front for wrist.")
