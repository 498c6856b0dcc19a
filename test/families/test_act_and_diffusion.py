"""ACT and Diffusion Policy on the native engine. test/lerobot_engine compares their variants."""

import zlib
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from support.packs import TOLERANCE, Case, LocalPolicy, describe, distance, in_the_old_format
from support.recorders import TracingRecorder, verified_shapes
from vla_ros import Observation, VlaError
from vla_ros.backends.cpu_kernels import CpuKernels
from vla_ros.backends.cuda import GraphedBackend
from vla_ros.core.request import synthetic_observations
from vla_ros.families.diffusion.unet import UNet
from vla_ros.models.resnet import ResNet
from vla_ros.sensing.resize import as_the_model_sees

ACT, DIFFUSION, DDPM = "act/tiny", "diffusion/tiny", "diffusion/tiny_ddpm"
CASES = {
    ACT: ["two_cameras", "other_scene"],
    DIFFUSION: ["history", "first_frame"],
    DDPM: ["history"],
}


def settings_for(packs, pack, **changes):
    """DDPM's case needs the `seed` that, together with its noise, gives the reference's draws."""
    case = Case.read(pack, CASES[pack][0])
    if "torch_seed" in case.fields:
        changes["seed"] = (case.fields["torch_seed"] - zlib.crc32(case.noise.tobytes())) % 2**32
    return packs.settings(pack, **changes)


def check(policy, case):
    """The references hold only the rows that Diffusion Policy plays."""
    prediction, rows = policy.predict(case.observation, case.noise), len(case.tensors["actions"])
    assert distance(prediction.normalized[:rows], case.tensors["actions_normalized"]) <= TOLERANCE
    assert distance(prediction.actions[:rows], case.tensors["actions"]) <= TOLERANCE


@pytest.mark.parametrize("pack", CASES)
def test_cases(packs, pack):
    policy = LocalPolicy(settings_for(packs, pack, precision="auto"))
    assert (policy.info.engine, policy.family.precision) == ("native", "float32")
    assert (policy.info.horizon, policy.info.rows_to_play) == ((40, 25) if pack == ACT else (15, 8))
    for name in CASES[pack] * 2:  # the second time, Diffusion Policy has seen the frames
        check(policy, Case.read(pack, name))


@pytest.mark.parametrize("pack", [ACT, DDPM])
@pytest.mark.slow
def test_captured_stages_follow_their_inputs(packs, pack):
    backend = GraphedBackend(TracingRecorder(), "float32")
    policy = LocalPolicy(settings_for(packs, pack), backend)
    observations = synthetic_observations(policy.info, (), "")
    for _ in range(2):
        policy.predict(next(observations))
    assert all(verified_shapes(stage) == 1 for stage in backend.stages.values())
    check(policy, Case.read(pack, CASES[pack][0]))
    assert not backend.warnings


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
@pytest.mark.parametrize("pack", [ACT, DIFFUSION])
@pytest.mark.slow
def test_lower_precision_stays_near(packs, pack, precision):
    case = Case.read(pack, CASES[pack][0])
    policy = LocalPolicy(packs.settings(pack, precision=precision, int8_cache_size=0))
    normalized = policy.predict(case.observation, case.noise).normalized
    expected = case.tensors["actions_normalized"]
    assert distance(normalized[: len(expected)], expected) <= 0.1


def test_int8_leaves_the_u_net_unquantized(packs, monkeypatch):
    kinds, build = [], UNet.__init__

    def spy(unet, weights, *others):
        kinds.append(type(weights.kernels))
        build(unet, weights, *others)

    monkeypatch.setattr(UNet, "__init__", spy)
    LocalPolicy(packs.settings(DIFFUSION, precision="int8", int8_cache_size=0))
    assert kinds == [CpuKernels]


def test_a_frame_of_the_history_is_encoded_once(packs, monkeypatch):
    policy, calls, encode = LocalPolicy(packs.settings(DIFFUSION, num_steps=1)), [], ResNet.__call__
    monkeypatch.setattr(ResNet, "__call__", lambda it, x: calls.append(len(x)) or encode(it, x))
    observations = synthetic_observations(policy.info, (), "", chained=True)
    for _ in range(3):
        policy.predict(next(observations))
    assert sum(calls) == 2 * (2 + 1 + 1)


def test_act_gets_frames_of_its_training_size(packs):
    policy, observation = (
        LocalPolicy(packs.settings(ACT)),
        Case.read(ACT, "undeclared_size").observation,
    )
    (frame,) = observation.images[key := "observation.images.front"]
    resized = {**observation.images, key: np.asarray(Image.fromarray(frame).resize((160, 120)))}
    prediction = policy.predict(observation)
    expected = policy.predict(replace(observation, images=resized))
    assert np.array_equal(prediction.actions, expected.actions)
    assert "213 x 141, and is stretched to the 160 x 120" in prediction.warnings[0]
    assert not expected.warnings


def test_a_checkpoint_from_before_the_processor_files(variant):
    policy, case = (
        LocalPolicy(in_the_old_format(variant(ACT).settings())),
        Case.read(ACT, "two_cameras"),
    )
    images = {k.replace("wrist", "left_wrist"): v for k, v in case.observation.images.items()}
    check(policy, replace(case, observation=replace(case.observation, images=images)))


@pytest.fixture
def configured(variant):
    """Returns the settings of a pack with another config.json, and almost no weights."""

    def settings(name, change):
        pack = variant(name)
        pack.rename_tensors(lambda name: name if name.endswith("bias") else None)
        pack.edit("config.json", lambda config: config.update(change))
        return pack.settings()

    return settings


@pytest.mark.parametrize(
    ("pack", "change"),
    [
        (ACT, {"added_later": 1}),
        (ACT, {"replace_final_stride_with_dilation": True}),
        (ACT, {"feedforward_activation": "glu"}),
        (ACT, {"vision_backbone": "resnext50_32x4d"}),
        (ACT, {"n_obs_steps": 2}),
        (ACT, {"n_heads": 5}),
        (ACT, {"n_action_steps": 41}),
        (ACT, {"temporal_ensemble_coeff": "on"}),
        (DIFFUSION, {"beta_schedule": "laplace"}),
        (DIFFUSION, {"prediction_type": "v_prediction"}),
        (DIFFUSION, {"noise_scheduler_type": "PNDM"}),
        (DIFFUSION, {"crop_shape": [97, 84]}),
        (DIFFUSION, {"horizon": 18}),
        (DIFFUSION, {"n_groups": 7}),
    ],
)
def test_an_option_that_is_not_applied_is_named(configured, pack, change):
    with pytest.raises(VlaError, match=next(iter(change))):
        describe(configured(pack, change))


def test_more_steps_than_in_training_are_refused(configured):
    with pytest.raises(VlaError, match="`num_steps` to at most 100"):
        describe(configured(DIFFUSION, {}) | {"num_steps": 101})


@pytest.mark.parametrize("engine", ["native", "lerobot"])
@pytest.mark.parametrize("coefficient", [None, 0, 0.01])
def test_temporal_ensembling_is_reported(configured, engine, coefficient):
    settings = configured(ACT, {"temporal_ensemble_coeff": coefficient, "n_action_steps": 1})
    info = describe(settings | {"engine": engine}).info
    assert (info.ensemble_coefficient, info.rows_to_play, info.horizon) == (coefficient, 1, 40)


@pytest.mark.parametrize("engine", ["native", "lerobot"])
def test_a_shape_with_its_channels_last(configured, engine):
    features = {
        "observation.state": {"type": "STATE", "shape": [6]},
        "observation.images.front": {"type": "VISUAL", "shape": [120, 160, 3]},
    }
    settings = configured(ACT, {"input_features": features})
    assert describe(settings | {"engine": engine}).info.image_size == (120, 160)


@pytest.mark.parametrize("engine", ["native", "lerobot"])
@pytest.mark.parametrize(
    "crop", [{"crop_shape": [48, 64]}, {"resize_shape": [64, 64], "crop_ratio": 0.5}]
)
def test_the_picture_of_what_the_model_sees_is_cropped(configured, engine, crop):
    info = describe(configured(DIFFUSION, crop) | {"engine": engine}).info
    frame = np.pad(np.full((48, 64, 3), 200, np.uint8), ((24, 24), (32, 32), (0, 0)))
    (seen,) = as_the_model_sees(Observation({"front": [frame]}), info)["front"]
    assert (info.image_crop, seen.min()) == ((0.5, 0.5), 200)
