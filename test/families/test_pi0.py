"""pi0 and pi0.5 as the versions of LeRobot, and openpi, save them."""

import dataclasses
import json

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

from support.packs import Case, LocalPolicy, describe, distance, first_case
from vla_ros import VlaError
from vla_ros.backends.stored_weights import StoredWeights
from vla_ros.checkpoints.normalization import Normalizer, Statistics
from vla_ros.core.request import make_request
from vla_ros.models.attention import KeyValueCache, Rotation
from vla_ros.models.kernels import Kernels
from vla_ros.models.transformer import Decoder, DecoderSpec
from vla_ros.models.weights import Weights

BEFORE, AFTER = "policy_preprocessor.json", "policy_postprocessor.json"
TABLE = "paligemma.model.language_model.embed_tokens"


def tied(name):
    return None if "paligemma.lm_head" in name else name.replace(TABLE, "paligemma.lm_head")


def old_transformers(name):
    name = name.replace("paligemma.lm_head", "paligemma.language_model.lm_head")
    name = name.replace("paligemma.model.language_model", "paligemma.language_model.model")
    return name.replace("paligemma.model.", "paligemma.")


LAYOUTS = {
    "base model": lambda name: tied(name.removeprefix("model.")),
    "LeRobot 0.4": tied,
    "old transformers": old_transformers,
    "new transformers": lambda name: name.replace("vision_model.", ""),
    "other time MLP": lambda name: (
        name.replace("action_time", "time")
        if "action_time" in name
        else name.replace("time_mlp", "action_time_mlp")
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("pack", ["pi0/tiny", "pi05/tiny"])
def test_key_layout(variant, pack, layout):
    renamed, case = variant(pack), first_case(pack)
    renamed.rename_tensors(LAYOUTS[layout])
    policy = LocalPolicy(renamed.settings(lerobot_inputs="current"))
    case.check(policy.predict(case.observation, case.noise), pack)
    detected, is_old = describe(renamed.settings()), layout == "LeRobot 0.4"
    assert any("LeRobot 0.4" in text for text in detected.info.warnings) == is_old
    assert detected.inputs == ("v0.4" if is_old else "current")


def test_inputs_of_lerobot_04(variant):
    pack, case = variant("pi05/tiny"), first_case("pi05/tiny")
    pack.rename_tensors(tied)
    old, new = (LocalPolicy(pack.settings(lerobot_inputs=v)) for v in ("v0.4", "current"))
    assert not old.info.warnings + new.info.warnings
    request = make_request(old.info, case.observation)
    assert old.family._prompt_parts(request) == [
        new.family._prompt_parts(request)[0].replace(";", " 128" * 26 + ";")
    ]
    pixels = 2 * old.family._letterbox(np.full((100, 200, 3), 255, np.uint8)) - 1
    assert (pixels[0, 0, 0], pixels[0, 112, 112]) == (-3, 1)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("MEAN_STD", 0.5),
        ("MIN_MAX", -0.6),
        ("QUANTILES", -0.75),
        ("QUANTILE10", -1.0),
        ("IDENTITY", 4.0),
    ],
)
def test_normalization_mode(variant, mode, expected):
    pack = variant("pi05/tiny")
    values = {"mean": 3, "std": 2, "min": 0, "max": 20, "q01": 2, "q99": 18, "q10": 4, "q90": 16}
    tensors = {
        f"{feature}.{name}": np.full(6, value, np.float32)
        for feature in ("action", "observation.state")
        for name, value in values.items()
    }
    for path in pack.path("").glob("*processor.safetensors"):
        save_file(tensors, path)
    for file, step in ((BEFORE, "normalizer_processor"), (AFTER, "unnormalizer_processor")):
        pack.edit_step(
            file, step, lambda step: step["config"]["norm_map"].update(STATE=mode, ACTION=mode)
        )
    scaling = describe(pack.settings()).scaling
    assert scaling.normalize_state(np.full(6, 4.0)) == pytest.approx([expected] * 6)
    assert scaling.to_robot(np.full((1, 32), expected), np.ones(6))[0] == pytest.approx([4.0] * 6)


def test_a_joint_that_never_moved_stays_put():
    normalizer = Normalizer.from_statistics(
        Statistics({"q01": [2], "q99": [2]}, ""), "QUANTILES", 1e-8
    )
    assert normalizer.normalize(np.array([2.0])) == [-1]
    assert normalizer.unnormalize(np.array([0.7])) == pytest.approx([2])


@pytest.mark.parametrize(
    ("name", "config", "expected"),
    [
        ("relative_actions_processor", {}, (True,) * 5 + (False,)),
        (
            "delta_actions_processor",
            {"exclude_joints": ["WRIST"]},
            (True, True, True, False, False, True),
        ),
        ("relative_actions_processor", {"action_names": None}, (True,) * 6),
    ],
)
def test_relative_columns(variant, name, config, expected):
    def change(step):
        step["registry_name"] = name
        step["config"].update(enabled=True, **config)

    pack = variant("pi05/tiny")
    pack.edit_step(BEFORE, "relative_actions_processor", change)
    assert describe(pack.settings()).info.delta_mask == expected


def test_renamed_and_empty_cameras(packs):
    info = describe(packs.settings("pi0/tiny_relative")).info
    assert [key.split(".")[-1] for key in info.cameras] == ["top", "left_wrist", "right_wrist"]
    assert (info.state_width, info.rows_to_play) == (14, 25)


@pytest.fixture
def base_model(variant):
    pack = variant("pi0/tiny")
    for file, step in ((BEFORE, "normalizer_processor"), (AFTER, "unnormalizer_processor")):
        pack.edit_step(file, step, lambda step: step.pop("state_file"))

    def pad(config):
        config["input_features"]["observation.state"]["shape"] = [32]
        config["output_features"]["action"]["shape"] = [32]

    pack.edit("config.json", pad)
    return pack


def test_base_model_runs_and_says_that_it_has_no_units(base_model):
    policy = LocalPolicy(base_model.settings())
    prediction = policy.predict(first_case("pi0/tiny").observation)
    assert np.array_equal(prediction.actions, prediction.normalized)
    assert not policy.info.robot_units
    assert "not in robot units" in policy.info.warnings[0]


@pytest.mark.parametrize("padding", [0, 18])
def test_openpi_statistics(base_model, tmp_path, padding):
    stored = load_file(next(base_model.path("").glob("policy_preprocessor*.safetensors")))
    stats = {
        theirs: {
            name: stored[f"{ours}.{name}"].tolist() + [0] * padding for name in ("mean", "std")
        }
        for ours, theirs in (("observation.state", "state"), ("action", "actions"))
    }
    (tmp_path / "norm_stats.json").write_text(json.dumps({"norm_stats": stats}))
    policy, case = (
        LocalPolicy(base_model.settings(stats=tmp_path / "norm_stats.json")),
        first_case("pi0/tiny"),
    )
    case.check(policy.predict(case.observation, case.noise), "pi0/tiny")
    assert "`delta_mask`" in policy.info.warnings[0]
    assert "`openpi_conventions`" in policy.info.warnings[1]
    assert not policy.info.robot_units
    settings = base_model.settings(stats=tmp_path / "norm_stats.json", openpi_conventions="plain")
    assert describe(settings).info.robot_units


def test_openpi_prompts_and_images(packs):
    plain, stateless = (
        LocalPolicy(packs.settings("pi05/tiny", openpi_conventions=name))
        for name in ("plain", "no_state")
    )
    observation = dataclasses.replace(first_case("pi05/tiny").observation, task=" open_it\n")
    request = make_request(plain.info, observation)
    assert plain.family._prompt_parts(request)[0].startswith("Task: open it, State: ")
    assert stateless.family._prompt_parts(request) == ["open it", "\n"]
    image_tools = pytest.importorskip("openpi_client.image_tools")
    frame = np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)
    ours = 255 * plain.family._letterbox(frame).permute(1, 2, 0)
    assert distance(ours, image_tools.resize_with_pad(frame, 224, 224)) < 1e-3


def test_openpi_converts_an_alohas_joints(packs):
    plain, aloha = (
        describe(packs.settings("pi0/tiny_relative", openpi_conventions=name)).scaling
        for name in ("plain", "aloha")
    )
    # From openpi's formulas: the second and third joints change sign, and grippers become angles.
    state = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.5] * 2, np.float32)
    converted = np.array([0.1, -0.2, -0.3, 0.4, 0.5, 0.6, -0.14006] * 2, np.float32)
    assert distance(aloha.state.unnormalize(aloha.normalize_state(state)), converted) < 1e-4
    normalized = np.random.default_rng(0).normal(size=(3, 14)).astype(np.float32)
    expected = plain.to_robot(normalized, converted) * ([1, -1, -1, 1, 1, 1, 1] * 2)
    expected[:, [6, 13]] = (expected[:, [6, 13]] + 0.5476 + 0.6213) / 2.1123
    assert distance(aloha.to_robot(normalized, state), expected) < 1e-5
    assert distance(aloha.to_model(expected, state), normalized) < 1e-4
    with pytest.raises(VlaError, match="needs 14 joints"):
        describe(packs.settings("pi05/tiny", openpi_conventions="aloha"))


def test_statistics_of_another_robot(packs):
    other = next(
        (packs.folder("pi05/tiny") / "checkpoint").glob("policy_preprocessor*.safetensors")
    )
    with pytest.raises(VlaError, match=r"have 6 columns, but config\.json declares 14"):
        describe(packs.settings("pi0/tiny", stats=other))


def test_statistics_under_another_key_are_not_a_silent_identity(variant):
    pack = variant("pi0/tiny")
    for path in pack.path("").glob("*processor.safetensors"):
        save_file({f"so100.buffer.{name}": value for name, value in load_file(path).items()}, path)
    info = describe(pack.settings()).info
    assert not info.robot_units
    assert "so100.buffer.action" in info.warnings[0]


def test_named_statistics_file_is_absent(variant):
    pack = variant("pi0/tiny")
    next(pack.path("").glob("policy_postprocessor*.safetensors")).unlink()
    with pytest.raises(VlaError, match=r"unnormalizer_processor\.safetensors is missing"):
        describe(pack.settings())


def test_unknown_processor_step(variant):
    pack = variant("pi0/tiny")
    pack.edit(BEFORE, lambda p: p["steps"].append({"registry_name": "image_crop_resize_processor"}))
    with pytest.raises(VlaError, match="step image_crop_resize_processor"):
        describe(pack.settings())


def test_tokenizer_in_a_subfolder_or_by_name(variant):
    pack = variant("pi0/tiny")
    pack.path("tokenizer").mkdir()
    for file in pack.path("").glob("tokenizer*.json"):
        file.rename(pack.path("tokenizer") / file.name)
    assert describe(pack.settings()).info.tokenizer.endswith("checkpoint/tokenizer")
    (pack.folder / "checkpoint/tokenizer/tokenizer.json").unlink()
    assert (
        describe({"checkpoint": pack.folder / "checkpoint"}).info.tokenizer
        == "google/paligemma-3b-pt-224"
    )


def test_a_long_task_costs_pi05_its_state(packs):
    policy, case = LocalPolicy(packs.settings("pi05/tiny")), Case.read("pi05/tiny", "long_task")
    assert "state" in policy.predict(case.observation).warnings[0]
    assert not policy.predict(dataclasses.replace(case.observation, task="stop")).warnings


def test_the_stack_is_batched_and_differentiable(packs):
    class Trainable(StoredWeights):
        def read(self, name):
            return leaves.setdefault(name, super().read(name).requires_grad_())

    leaves, tensors = {}, describe(packs.settings("pi0/tiny")).tensors
    weights = Weights(Trainable(tensors), Kernels(torch.device("cpu")))
    stack = Decoder(weights / "paligemma_with_expert.gemma_expert.model", DecoderSpec(3, 8, 1, 32))
    generator = torch.Generator().manual_seed(0)
    x, angles = (
        torch.randn(2, 9, 96, generator=generator),
        torch.rand(2, 9, 16, generator=generator),
    )

    def run(x, angles):
        first = KeyValueCache()
        stack(x[:, :5], Rotation.by(angles[:, :5]), first, rows=0)
        return stack(
            x[:, 5:], Rotation.by(angles[:, 5:]), KeyValueCache(first.stacked(), reserve=4)
        )

    both = run(x, angles)
    assert distance(both[1].detach(), run(x[1:], angles[1:])[0].detach().numpy()) < 1e-5
    both.square().sum().backward()
    assert all(leaf.grad.abs().sum() > 0 for leaf in leaves.values())


def test_a_pasted_no_break_space_is_a_plain_one(packs):
    policy, observation = (
        LocalPolicy(packs.settings("pi0/tiny")),
        first_case("pi0/tiny").observation,
    )
    plain, pasted, other = (
        policy.predict(dataclasses.replace(observation, task=task)).actions
        for task in ("open it", "open\N{NO-BREAK SPACE}it", "open-it")
    )
    assert np.array_equal(pasted, plain)
    assert not np.array_equal(other, plain)
