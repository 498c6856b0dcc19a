"""The native ACT and Diffusion Policy agree with the library on the options that no case covers."""

import json

import numpy as np
import pytest
import torch

from support.packs import TOLERANCE, LocalPolicy, distance
from vla_ros import Observation

STATE, ENVIRONMENT = "observation.state", "observation.environment_state"
TOP, WRIST = "observation.images.top", "observation.images.wrist"
SHAPES = {STATE: (5,), ENVIRONMENT: (7,), "observation.effort": (5,)}
SMALL = {
    "act": {"dim_model": 32, "dim_feedforward": 48, "chunk_size": 9, "n_action_steps": 4},
    "diffusion": {"down_dims": (16, 32), "horizon": 8, "n_action_steps": 4},
}
BLIND = [STATE, ENVIRONMENT]
DDIM = {"noise_scheduler_type": "DDIM", "num_inference_steps": 7}
SCALED = {"VISUAL": "MIN_MAX", "STATE": "QUANTILES", "ENV": "MEAN_STD", "ACTION": "MIN_MAX"}


def save(folder, kind, inputs, options):
    """Save a policy as LeRobot does, with random values in its norms and biases too."""
    from lerobot.configs.types import FeatureType, NormalizationMode, PolicyFeature
    from lerobot.policies import factory

    torch.manual_seed(0)
    types = {ENVIRONMENT: FeatureType.ENV, TOP: FeatureType.VISUAL, WRIST: FeatureType.VISUAL}
    features = {
        key: PolicyFeature(types.get(key, FeatureType.STATE), SHAPES.get(key, (3, 75, 101)))
        for key in inputs
    }
    action = {"action": PolicyFeature(FeatureType.ACTION, (3,))}
    options = {**SMALL[kind], **options, "device": "cpu", "pretrained_backbone_weights": None}
    config = factory.make_policy_config(
        kind, input_features=features, output_features=action, **options
    )
    config.normalization_mapping = {
        name: NormalizationMode(mode) for name, mode in config.normalization_mapping.items()
    }
    model = factory.get_policy_class(kind)(config)
    for tensor in model.state_dict().values():
        if tensor.ndim == 1:
            tensor += 0.2 * torch.rand_like(tensor) - 0.1
    stats = {}
    for key, feature in (features | action).items():
        low = 0.2 * torch.rand((3, 1, 1) if len(feature.shape) == 3 else feature.shape)
        ends = {"min": -low, "max": 1 + low, "q01": low, "q99": 0.7 + low}
        stats[key] = {"mean": 0.4 + low, "std": 0.3 + low, **ends}
    for part in (model, *factory.make_pre_post_processors(config, dataset_stats=stats)):
        part.save_pretrained(folder)


def check_engines_agree(folder):
    settings, random = {"checkpoint": folder, "placement": "cpu"}, np.random.default_rng(0)
    native, library = (LocalPolicy(settings | {"engine": name}) for name in ("native", "lerobot"))
    info = native.info
    for name in ("horizon", "rows_to_play", "cameras", "history", "environment_width"):
        assert getattr(info, name) == getattr(library.info, name)
    observation = Observation(
        {
            key: random.integers(0, 256, (info.history, 75, 101, 3), np.uint8)
            for key in info.cameras
        },
        random.random((info.history, 5)),
        environment_state=random.random((info.history, 7)),
    )
    ours, theirs = native.predict(observation), library.predict(observation)
    assert np.ptp(theirs.normalized) > 0.1
    assert distance(ours.normalized, theirs.normalized) <= TOLERANCE
    assert distance(ours.actions, theirs.actions) <= TOLERANCE


@pytest.mark.parametrize(
    ("kind", "inputs", "options"),
    [
        ("act", BLIND, {"pre_norm": True, "n_decoder_layers": 2, "feedforward_activation": "gelu"}),
        ("act", [*BLIND, TOP], {"vision_backbone": "resnet50", "normalization_mapping": SCALED}),
        ("act", [STATE, "observation.effort", TOP], {"use_vae": False, "n_decoder_layers": 3}),
        ("diffusion", BLIND, {}),
        ("diffusion", BLIND, {"down_dims": (128, 256, 512), "n_obs_steps": 3, **DDIM}),
        ("diffusion", BLIND, {"down_dims": (24,), "n_groups": 4, "kernel_size": 3, **DDIM}),
        ("diffusion", BLIND, {"beta_schedule": "linear", "beta_end": 0.05, "clip_sample": False}),
        ("diffusion", BLIND, {"beta_schedule": "scaled_linear", "clip_sample_range": 0.5, **DDIM}),
        ("diffusion", BLIND, {"beta_schedule": "sigmoid", "num_inference_steps": 6}),
        ("diffusion", BLIND, {"prediction_type": "sample", "num_train_timesteps": 12}),
        ("diffusion", BLIND, {"use_film_scale_modulation": False, "n_obs_steps": 1, **DDIM}),
        ("diffusion", [*BLIND, TOP], {"resize_shape": (64, 70), "crop_ratio": 0.9, **DDIM}),
        (
            "diffusion",
            [STATE, TOP, WRIST],
            {"crop_shape": (70, 66), "use_separate_rgb_encoder_per_camera": False, **DDIM},
        ),
    ],
)
def test_variant(tmp_path, kind, inputs, options):
    save(tmp_path, kind, inputs, options)
    check_engines_agree(tmp_path)


def test_a_normalizer_that_is_limited_to_some_inputs(tmp_path):
    save(tmp_path, "act", [*BLIND, TOP, WRIST], {"normalization_mapping": SCALED})
    pipeline = json.loads((path := tmp_path / "policy_preprocessor.json").read_text())
    options = pipeline["steps"][-1]["config"]
    options["normalize_observation_keys"] = [TOP, ENVIRONMENT]
    del options["features"][ENVIRONMENT]
    path.write_text(json.dumps(pipeline))
    check_engines_agree(tmp_path)


def test_verify(cli, packs):
    checkpoint = packs.settings("diffusion/tiny_ddpm")["checkpoint"]
    outcome = cli("verify", checkpoint, "--runs", 1, "--json", "-p", "placement:=cpu")
    assert outcome.code == 0, outcome
    assert 0 < json.loads(outcome.out)["difference"] <= TOLERANCE
