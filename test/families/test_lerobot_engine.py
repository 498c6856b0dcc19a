"""What the `lerobot` engine says about a checkpoint before the library is needed."""

import functools
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support.packs import describe, first_case
from vla_ros import Observation, VlaError, load_policy
from vla_ros.core.request import make_request
from vla_ros.sensing.resize import shrink

ACT, BEFORE = "act/tiny", "policy_preprocessor.json"


@pytest.fixture
def act(variant):
    """ACT without its large tensors, for the `lerobot` engine."""
    pack = variant(ACT)
    pack.rename_tensors(lambda name: None if "backbone" in name else name)
    pack.settings = functools.partial(pack.settings, engine="lerobot")
    return pack


def test_engine_selection(packs, act):
    smolvla = packs.settings("smolvla/tiny")
    assert describe(smolvla).info.engine == "native"
    info = describe({**smolvla, "engine": "lerobot"}).info
    assert (info.family, info.engine, info.flow_steps) == ("smolvla", "lerobot", 10)
    act.edit("config.json", lambda config: config.update(type="vqbet", action_chunk_size=5))
    assert describe(act.settings(engine="auto")).info.engine == "lerobot"
    with pytest.raises(VlaError, match="native engine cannot run vqbet"):
        describe(act.settings(engine="native"))
    with pytest.raises(VlaError, match="lerobot engine cannot run openvla"):
        describe(packs.settings("openvla/tiny", engine="lerobot"))


@pytest.mark.parametrize("engine", ["native", "lerobot"])
def test_diffusion_policy_takes_a_history_of_states(packs, engine):
    info = describe(packs.settings("diffusion/tiny", engine=engine)).info
    assert (info.history, info.state_history, info.history_gap) == (2, 2, 1)
    assert (info.horizon, info.rows_to_play, info.flow_steps) == (15, 8, 0)
    request = make_request(info, first_case("diffusion/tiny").observation)
    assert (request.state.shape, request.noise.shape) == ((2, 6), (16, 6))
    with pytest.raises(VlaError, match=r"\[3, 6\], but .* takes 6 values, or up to 2 rows"):
        make_request(info, Observation(request.images, np.zeros((3, 6))))


def test_without_the_library_the_fix_is_named(act):
    assert "setup-lerobot" in describe(act.settings()).info.warnings[0]
    with pytest.raises(VlaError, match=r"vla-ros setup-lerobot.*`python`"):
        load_policy(**act.settings())


def test_act_needs_every_camera_and_gets_them_unshrunk(act):
    info, frame = describe(act.settings()).info, np.zeros((480, 640, 3), np.uint8)
    with pytest.raises(VlaError, match=r"every camera.*Add: observation\.images\.front"):
        make_request(info, Observation({"wrist": frame}, np.zeros(6)))
    assert shrink(frame, info) is frame  # its cameras have different sizes


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"type": "tdmpc"}, "carries its plan"),
        ({"type": "lingbot_va"}, "video cache"),
        ({"type": "gaussian_actor"}, "no chunks"),
        *[({"type": name}, "`trust_remote_code: true`") for name in ("pi0_fast", "wall_x")],
        (
            {
                "type": "mine",
                "input_features": {"observation.effort": {"type": "STATE", "shape": [4]}},
            },
            "also takes observation.effort",
        ),
    ],
)
def test_refused_configuration(act, change, message):
    act.edit("config.json", lambda config: config.update(change))
    with pytest.raises(VlaError, match=message):
        describe(act.settings())


@pytest.mark.parametrize(
    "step",
    [
        {"class": "my_lab.steps.Crop"},
        {"registry_name": "action_tokenizer_processor"},
        {"registry_name": "my_step", "config": {"trust_remote_code": True}},
    ],
)
def test_code_needs_an_opt_in(act, step):
    act.edit(BEFORE, lambda pipeline: pipeline["steps"].append(step))
    with pytest.raises(VlaError, match="not only data"):
        describe(act.settings())
    assert describe(act.settings(trust_remote_code=True)).info.family == "act"


@pytest.mark.parametrize("feature", ["observation.images.wrist", "observation.state", "action"])
def test_a_feature_without_statistics_does_not_pass_through(act, feature):
    for path in act.path("").glob("*processor.safetensors"):
        save_file({k: v for k, v in load_file(path).items() if not k.startswith(feature)}, path)
    with pytest.raises(VlaError, match=f"{feature}.*no statistics|no statistics for {feature}"):
        describe(act.settings())


@pytest.mark.parametrize(
    "setting", [{"num_steps": 3}, {"delta_mask": [True] * 5 + [False]}, {"tokenizer": "a/b"}]
)
def test_a_setting_without_effect(act, setting):
    with pytest.raises(VlaError, match=f"`{next(iter(setting))}`"):
        describe(act.settings(**setting))


def test_a_type_that_has_not_been_run_is_warned_of(act):
    act.edit("config.json", lambda config: config.update(type="eo1"))
    assert "has not been tested" in describe(act.settings()).info.warnings[0]


def test_an_old_checkpoint_has_its_statistics_among_the_weights(act):
    settings = act.settings()
    current, folder = describe(settings), Path(settings["checkpoint"])
    weights = load_file(folder / "model.safetensors")
    for key, value in load_file(next(folder.glob("policy_pre*.safetensors"))).items():
        feature, _, statistic = key.rpartition(".")
        module = "unnormalize_outputs" if feature == "action" else "normalize_inputs"
        weights[f"{module}.buffer_{feature.replace('.', '_')}.{statistic}"] = value
    save_file(weights, folder / "model.safetensors")
    for path in folder.glob("policy_*"):
        path.unlink()
    old = describe(settings)
    assert old.is_old
    assert old.statistics.keys() == {*current.info.cameras, "observation.state", "action"}
    assert old.scaling.training_record() == current.scaling.training_record()


def test_xvla_with_an_action_mode_of_another_width(act):
    act.edit("config.json", lambda config: config.update(type="xvla", action_mode="ee6d"))
    with pytest.raises(VlaError, match=r"ee6d, which gives 20 columns, but its actions have 6"):
        describe(act.settings())
    act.edit("config.json", lambda config: config.update(action_mode="auto"))
    assert describe(act.settings()).info.action_width == 6


def test_groots_relative_columns_and_its_base_model(variant):
    pack = variant("groot/tiny_lerobot_relative")
    pack.rename_tensors(lambda name: name if name.endswith("bias") else None)
    settings = pack.settings(engine="lerobot", trust_remote_code=True)
    checkpoint = describe(settings)
    assert checkpoint.info.delta_mask == (True,) * 5 + (False,)
    with pytest.raises(VlaError, match=r"nvidia/GR00T-N1\.7-3B, the `base_model_path`"):
        checkpoint.locate_companions()
