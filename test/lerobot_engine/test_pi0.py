"""pi0, pi0.5 and pi0-FAST through the library, which has to be told the miniatures' sizes."""

import importlib

import pytest
import torch

from support.packs import Case, LocalPolicy, first_case
from vla_ros import VlaError
from vla_ros.core.errors import PredictionError
from vla_ros.core.request import synthetic_observations
from vla_ros.worker.warm_up import warm_up


@pytest.fixture(autouse=True)
def miniature(monkeypatch):
    def shrunken(build):
        def build_small(config):
            getattr(config, "text_config", config).vocab_size = 512
            if vision := getattr(config, "vision_config", None):
                vision.hidden_size, vision.intermediate_size = 128, 272
                vision.num_hidden_layers, vision.projection_dim = 2, 192
            return build(config=config)

        return build_small

    for name in ("pi0", "pi05", "pi0_fast"):
        module = importlib.import_module(f"lerobot.policies.{name}.modeling_{name}")
        sizes = {
            variant: module.GemmaConfig(width, 3, hidden, 8, 1, 32)
            for variant, width, hidden in (("gemma_2b", 192, 640), ("gemma_300m", 96, 320))
        }
        monkeypatch.setattr(module, "get_gemma_config", sizes.get)
        for model in ("PaliGemmaForConditionalGenerationWithPiGemma", "PiGemmaForCausalLM"):
            if hasattr(module, model):
                monkeypatch.setattr(module, model, shrunken(getattr(module, model)))


@pytest.mark.parametrize("pack", ["pi0/tiny", "pi0/tiny_relative", "pi05/tiny"])
def test_case(packs, pack):
    case = Case.read(pack, "rtc") if pack == "pi0/tiny" else first_case(pack)
    policy = LocalPolicy(packs.settings(pack, engine="lerobot", **case.settings))
    guidance = case.guidance(policy.checkpoint.scaling)
    case.check(policy.predict(case.observation, case.noise, guidance), pack)


def test_a_tensor_that_the_library_leaves_random_is_named(variant):
    pack = variant("pi0/tiny")
    pack.rename_tensors(lambda name: None if name == "model.state_proj.weight" else name)
    with pytest.raises(VlaError, match=r"left model\.state_proj\.weight with its initial values"):
        LocalPolicy(pack.settings(engine="lerobot"))


@pytest.mark.parametrize(
    ("validates", "message"), [(True, "does not start with"), (False, "tokens that are no actions")]
)
def test_a_malformed_generation_costs_one_chunk(packs, tmp_path, validates, message):
    """Random weights write no actions. A text tokenizer stands in for FAST's, and decodes none."""
    from lerobot.configs.types import FeatureType, PolicyFeature
    from lerobot.policies import factory

    tokenizer = str(packs.folder("pi0/tiny") / "checkpoint")
    config = factory.make_policy_config(
        "pi0_fast",
        device="cpu",
        text_tokenizer_name=tokenizer,
        action_tokenizer_name=tokenizer,
        max_decoding_steps=3,
        validate_action_token_prefix=validates,
        input_features={
            "observation.state": PolicyFeature(FeatureType.STATE, (2,)),
            "observation.images.top": PolicyFeature(FeatureType.VISUAL, (3, 224, 224)),
        },
        output_features={"action": PolicyFeature(FeatureType.ACTION, (2,))},
    )
    stats = {"mean": torch.ones(2), "std": torch.ones(2)}
    torch.manual_seed(0)
    model = factory.get_policy_class("pi0_fast")(config)
    processors = factory.make_pre_post_processors(
        config, dataset_stats=dict.fromkeys(("observation.state", "action"), stats)
    )
    config.text_tokenizer_name = "google/paligemma-3b-pt-224"  # which is not in the cache
    for part in (model, *processors):
        part.save_pretrained(tmp_path)
    settings = {"placement": "cpu", "trust_remote_code": True, "tokenizer": tokenizer}
    policy = LocalPolicy({"checkpoint": tmp_path, **settings})
    policy.family._model.action_tokenizer.scale = 10
    warm_up(policy.family, (), "pick")
    with pytest.raises(PredictionError, match=message):  # the error that a worker outlives
        policy.predict(next(synthetic_observations(policy.info, (), "pick")))
