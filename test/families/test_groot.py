"""GR00T beyond its parity cases: embodiments, options, refusals and real-time chunking."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from support.packs import TOLERANCE, Case, LocalPolicy, describe, distance, first_case
from vla_ros import Guidance, VlaError
from vla_ros.core.chunk import Space
from vla_ros.core.request import make_request
from vla_ros.families.groot.frames import fit_frame
from vla_ros.robot.chunk_layout import ChunkLayout
from vla_ros.robot.codecs.pose import ROTATION_ROWS, pose_quantities
from vla_ros.robot.robot import Robot
from vla_ros.robot.rotations import to_matrix
from vla_ros.runtime.verification import compare
from vla_ros.settings.policy import policy_settings

NVIDIA, ABSOLUTE, RELATIVE = "groot/tiny", "groot/tiny_lerobot", "groot/tiny_lerobot_relative"
DROID = "oxe_droid_relative_eef_relative_joint"
KWARGS = "processor_config.json processor_kwargs"
ARM = f"{KWARGS} modality_configs new_embodiment"
PACK, ENCODE = (f"policy_preprocessor.json steps {index} config" for index in (2, 3))
STATE = np.array([0.017, 0.436, 0.157, 0.565, -0.659, 0.713])


@pytest.fixture
def edited(packs, tmp_path):
    """Gives the settings of a pack in which values are replaced, each named as `FILE KEY KEY`."""

    def edit(pack, values=(), **changes):
        settings, folder = packs.settings(pack, **changes), tmp_path / "checkpoint"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for source in (packs.folder(pack) / "checkpoint").iterdir():
            if source.suffix == ".json":
                shutil.copy(source, folder)
            else:
                (folder / source.name).symlink_to(source)
        for place, value in dict(values).items():
            file, *keys = (int(word) if word.isdigit() else word for word in place.split())
            parent = content = json.loads((folder / file).read_text())
            for key in keys[:-1]:
                parent = parent[key]
            parent[keys[-1]] = value
            (folder / file).write_text(json.dumps(content))
        return settings | {"checkpoint": str(folder)}

    return edit


def statistics(packs, kind, group):
    file = packs.folder(NVIDIA) / "checkpoint/statistics.json"
    found = json.loads(file.read_text())["new_embodiment"][kind][group]
    return {name: np.array(values) for name, values in found.items()}


def test_stats_key_names_the_embodiment(packs):
    with pytest.raises(VlaError, match=f"`stats_key` to one of: {DROID}, simpler_env_widowx, new_"):
        describe(packs.settings(NVIDIA, stats_key=""))
    info = describe(packs.settings(NVIDIA, stats_key=DROID.upper())).info
    assert info.cameras == ("exterior_image_1_left", "wrist_image_left")
    assert (info.history, info.history_gap, info.horizon, info.rows_to_play) == (2, 15, 40, 40)
    assert info.delta_mask == (True,) * 9 + (False,) + (True,) * 7
    assert info.action_names[8:11] == ("eef_9d.r23", "gripper_position", "joint_position[0]")
    assert "state: eef_9d 9, gripper_position 1, joint_position 7" in info.statistics
    assert info.fingerprint != describe(packs.settings(NVIDIA)).info.fingerprint


def test_a_missing_camera_is_refused(packs):
    observation = first_case(NVIDIA).observation
    only_front = dataclasses.replace(observation, images={"front": observation.images["front"]})
    with pytest.raises(VlaError, match="Add: wrist"):
        make_request(describe(packs.settings(NVIDIA)).info, only_front)


def test_a_training_runs_folder_is_found(edited, tmp_path):
    settings, run = edited(NVIDIA), tmp_path / "run"
    run.mkdir()
    step = (tmp_path / "checkpoint").rename(run / "checkpoint-2000")
    (step / "processor").mkdir()
    for name in ("processor_config.json", "statistics.json", "embodiment_id.json"):
        (step / name).rename(step / "processor" / name)
    assert describe(settings | {"checkpoint": str(run)}).info.cameras == ("wrist", "front")


@pytest.mark.parametrize(
    ("pack", "place", "value", "message"),
    [
        (NVIDIA, "config.json use_future_tokens", True, "use_future_tokens True"),
        (NVIDIA, "config.json use_vlln", False, "use_vlln False"),
        (NVIDIA, "config.json diffusion_model_cfg activation_fn", "geglu", "activation_fn geglu"),
        (NVIDIA, "config.json action_horizon", 8, "16 rows in a chunk"),
        (NVIDIA, "config.json model_name", "absent", "tokenizer folder .*absent"),
        (NVIDIA, f"{KWARGS} use_mean_std", True, "use_mean_std True"),
        (NVIDIA, f"{KWARGS} crop_fraction", 1.5, "`crop_fraction` must be"),
        (NVIDIA, f"{KWARGS} shortest_image_edge", 10**6, "`shortest_image_edge` must be"),
        (NVIDIA, f"{ARM} tactile", {"modality_keys": ["pad"]}, "has tactile"),
        (NVIDIA, f"{ARM} video delta_indices", [-9, -2, 0], "video's delta_indices"),
        (NVIDIA, f"{ARM} state delta_indices", [-1, 0], "2 steps of the state"),
        (NVIDIA, f"{ARM} action delta_indices", [0, 2, 4], "action's delta_indices"),
        (NVIDIA, f"{ARM} action delta_indices", [*range(17)], "cover 16 steps"),
        (NVIDIA, f"{ARM} action action_configs 0 state_key", "gripper", "the state gripper"),
        (NVIDIA, f"{ARM} action action_configs 0 type", "EEF", "type EEF and the format DEFAULT"),
        (NVIDIA, f"{ARM} action action_configs 1 rep", "RELATIVE", "no relative_action statis"),
        (NVIDIA, "statistics.json new_embodiment state gripper q01", [2.0], "runs backwards"),
        (NVIDIA, "embodiment_id.json new_embodiment", 32, "32 as its slot"),
        (ABSOLUTE, f"{PACK} state_horizon", 2, "state_horizon 2"),
        (ABSOLUTE, f"{ENCODE} mirror", True, "mirror True"),
        (ABSOLUTE, "policy_preprocessor.json steps 2 registry_name", "groot_pack_inputs_v3", "_v3"),
        (ABSOLUTE, "config.json output_features action shape", [7], "declares 7"),
        (ABSOLUTE, "config.json action_decode_transform", "other", "transform other"),
        (RELATIVE, "policy_postprocessor.json steps 0 config use_relative_action", False, "RELAT"),
    ],
)
def test_what_is_not_applied_is_refused_by_name(edited, pack, place, value, message):
    with pytest.raises(VlaError, match=message):
        describe(edited(pack, {place: value}))


def test_nvidias_other_ways_of_scaling(edited, packs):
    def scaling(values):
        return describe(edited(NVIDIA, values)).processing.scaling

    arm, gripper = (statistics(packs, "state", group) for group in ("single_arm", "gripper"))
    angles = {f"{ARM} state sin_cos_embedding_keys": ["single_arm"]}
    moments = {f"{ARM} {kind} mean_std_embedding_keys": ["gripper"] for kind in ("state", "action")}
    both = scaling(angles | moments | {f"{KWARGS} apply_sincos_state_encoding": True})
    state = np.append(STATE[:5], 3.0)
    expected = [*np.sin(state[:5]), *np.cos(state[:5]), *(3 - gripper["mean"]) / gripper["std"]]
    assert both.normalize_state(state[None])[0] == pytest.approx(expected)
    assert both.to_robot(np.full((16, 132), 2.0), state)[0, 5] == pytest.approx(0.42 + 2 * 0.39)

    unclipped = scaling(
        angles | {f"{KWARGS} {n}": False for n in ("clip_outliers", "use_percentiles")}
    )
    expected = [*2 * (state[:5] - arm["min"]) / (arm["max"] - arm["min"]) - 1, 5.0]
    assert unclipped.normalize_state(state[None])[0] == pytest.approx(expected)

    blind, offsets = scaling({f"{KWARGS} exclude_state": True}), np.ones((16, 132))
    assert not blind.normalize_state(state[None]).any()
    highest = statistics(packs, "relative_action", "single_arm")["max"]
    assert distance(blind.to_robot(offsets, state)[:, :5], state[:5] + highest) < 1e-6


def test_a_pose_with_a_rotation_vector_moves_in_the_tools_frame(edited):
    def spanning(values):
        return {"min": values, "max": values, "q01": values, "q99": values}

    pose = {"rep": "RELATIVE", "type": "EEF", "format": "XYZ_ROTVEC"}
    values = {f"{ARM} action action_configs 0": pose}
    for kind in ("state", "relative_action"):
        values[f"statistics.json new_embodiment {kind} single_arm"] = spanning(
            [0.1, 0, 0, 0, 0, 0.2]
        )
    scaling = describe(edited(NVIDIA, values)).processing.scaling
    actions = scaling.to_robot(np.zeros((16, 132)), np.array([1, 2, 3, 0, 0, np.pi / 2, 0]))
    assert actions[0, :6] == pytest.approx([1, 2.1, 3, 0, 0, np.pi / 2 + 0.2])


def test_leftovers_return_to_the_models_values(packs):
    case = Case.read(NVIDIA, "history_and_pose")
    scaling = describe(packs.settings(NVIDIA, **case.settings)).processing.scaling
    state, actions = np.array(case.observation.state), case.tensors["actions"]
    normalized, expected = scaling.to_model(actions, state), case.tensors["actions_normalized"]
    plain = [0, 1, 2, *range(9, 17)]  # a rotation's values have been orthonormalized
    assert distance(normalized[:, plain], expected[:, plain].clip(-1, 1)) < TOLERANCE
    with pytest.raises(VlaError, match="`state` has no pose for eef_9d"):
        scaling.to_robot(expected, np.zeros(17))


def test_a_pose_is_described_by_its_rows(packs):
    info = describe(packs.settings(NVIDIA, stats_key=DROID)).info

    def layout(state, actions):
        def columns(entries):
            tool = [f"tool.{each}" for each in ("x", "y", "z", *entries)]
            return [*tool, "finger", *(f"joint{index}" for index in range(7))]

        parameters = {"joints": columns(state), "action_names": columns(actions)}
        parameters |= {
            "cameras": list(info.cameras),
            "tool_pose_topic": "/pose",
            "units": "radians",
        }
        parameters |= {"control_rate": 15, "action_space": "joint_position", "action_frame": "base"}
        return ChunkLayout(Robot.from_parameters(parameters | {"grippers": ["finger"]}), info)

    by_columns = ("r11", "r21", "r31", "r12", "r22", "r32")
    assert layout(ROTATION_ROWS, ROTATION_ROWS).gaps == []
    assert "adds the state to tool.r12" in layout(by_columns, ROTATION_ROWS).gaps[0]
    with pytest.raises(VlaError, match="two rows of the rotation"):
        layout(by_columns, by_columns)
    rotation = to_matrix(Space.TOOL_AXIS_ANGLE, [0.3, -0.5, 0.7])
    measured = pose_quantities(np.zeros(3), rotation, ROTATION_ROWS)
    assert [measured[name] for name in ROTATION_ROWS] == rotation[:2].flatten().tolist()


def test_an_action_is_relative_to_its_group_wherever_the_state_has_it(edited):
    checkpoint = describe(edited(NVIDIA, {f"{ARM} state modality_keys": ["gripper", "single_arm"]}))
    to_robot, still = checkpoint.processing.scaling.to_robot, np.zeros((16, 132))
    moved = to_robot(still, STATE) - to_robot(still, np.zeros(6))
    assert distance(moved, [*STATE[1:], 0]) < 1e-6
    arm = [f"joint{index}" for index in range(5)]
    parameters = {"joints": ["finger.effort", *arm], "action_names": [*arm, "finger"]}
    parameters |= {"cameras": ["wrist", "front"], "units": "radians", "control_rate": 30}
    robot = Robot.from_parameters(parameters | {"action_space": "joint_position"})
    assert ChunkLayout(robot, checkpoint.info).gaps == []


def test_letterbox_overrides_the_checkpoint(edited):
    def fitted(flag, **changes):
        checkpoint = describe(edited(NVIDIA, {f"{KWARGS} letter_box_transform": flag}, **changes))
        return fit_frame(
            np.full((480, 640, 3), 200, np.uint8), checkpoint.processing.frames
        ).numpy()

    for square in (fitted(True), fitted(False, letterbox="always")):
        assert (square.shape, square[[0, 24, 28, 228, 255], 0, 0].tolist()) == (
            (256, 256, 3),
            [0, 0, 200, 200, 0],
        )
    whole = fitted(True, letterbox="never")
    assert (whole.shape, whole.min()) == ((256, 352, 3), 200)


def test_without_albumentations_nvidia_resizes_bilinearly(edited):
    recipe = describe(edited(NVIDIA, {f"{KWARGS} use_albumentations": False})).processing.frames
    frame = first_case(NVIDIA).observation.images["wrist"][0]
    image = Image.fromarray(frame).resize((256, 256), Image.BILINEAR).crop((13, 13, 243, 243))
    assert distance(fit_frame(frame, recipe), image.resize((256, 256), Image.BILINEAR)) <= 2


def test_a_sliver_of_a_frame_is_refused(packs):
    with pytest.raises(VlaError, match="over 8 times as long"):
        fit_frame(
            np.zeros((1, 8000, 3), np.uint8), describe(packs.settings(NVIDIA)).processing.frames
        )


def test_lerobots_configuration_applies(edited, tmp_path):
    (base := tmp_path / "base").mkdir()
    (base / "config.json").write_text('{"num_inference_timesteps": 7, "rtc_ramp_rate": 2}')
    renames = {"observation.images.a": "observation.images.wrist"}
    values = {
        "config.json base_model_path": str(base),
        "config.json rtc_ramp_rate": 3,
        "config.json n_action_steps": 12,
        "policy_preprocessor.json steps 0 config rename_map": renames,
    }
    checkpoint = describe(edited(ABSOLUTE, values))
    info = checkpoint.info
    assert info.cameras == ("observation.images.front", "observation.images.a")
    assert (info.flow_steps, checkpoint.network.ramp_rate, info.warnings) == (7, 3, ())
    assert (info.horizon, info.rows_to_play, info.noise_rows) == (12, 12, 40)
    shutil.rmtree(base)
    assert "base cannot be read" in describe(edited(ABSOLUTE, values)).info.warnings[0]


def test_lerobot_leaves_a_state_beyond_the_actions_unscaled(edited):
    checkpoint = describe(
        edited(RELATIVE, {"config.json input_features observation.state shape": [8]})
    )
    normalized = checkpoint.processing.scaling.normalize_state(np.array([[*STATE, 0.25, 3]]))
    assert normalized[0, 6:].tolist() == [-0.5, 1]
    assert (checkpoint.info.state_width, checkpoint.info.state_centre) == (8, ())


def test_another_backbone_must_have_the_same_constants(edited, packs, tmp_path):
    backbone = shutil.copytree(packs.folder(NVIDIA) / "backbone", tmp_path / "backbone")
    settings = edited(NVIDIA, {"config.json model_name": str(backbone)})
    assert describe(settings).info.family == "groot"
    config = json.loads((backbone / "config.json").read_text())
    config["vision_config"]["deepstack_visual_indexes"] = [8, 16, 24]
    (backbone / "config.json").write_text(json.dumps(config))
    with pytest.raises(VlaError, match="other constants than Cosmos-Reason2-2B"):
        describe(settings)


def test_lerobots_libero_plays_eight_rows_with_its_own_gripper(edited):
    values = {
        "config.json action_decode_transform": "libero",
        f"{PACK} embodiment_tag": "libero_sim",
    }
    checkpoint = describe(edited(RELATIVE, values))
    assert (checkpoint.info.rows_to_play, checkpoint.processing.slot) == (8, 2)
    opening = np.repeat([[-0.5], [0.5]], 8, axis=0) * np.ones(132)
    actions = checkpoint.processing.scaling.to_robot(opening, STATE)
    assert actions[:, 5].tolist() == [1] * 8 + [-1] * 8


def test_verify_does_not_compare_different_noise(packs):
    settings = policy_settings(packs.settings(ABSOLUTE, trust_remote_code=True))
    with pytest.raises(VlaError, match="draws groot's noise itself"):
        compare(settings, (), "", 1, "", None)


def test_real_time_chunking_keeps_the_rows_that_are_being_played(packs):
    """The last chunk came from another state, and these actions are relative."""
    case, policy = first_case(RELATIVE), LocalPolicy(packs.settings(RELATIVE))
    scaling, state = policy.checkpoint.processing.scaling, np.array(case.observation.state)
    leftover = scaling.to_robot(np.full((16, 132), -0.5), state + 0.001)[:12]
    guided = policy.predict(case.observation, case.noise, Guidance(leftover, delay=3, horizon=9))
    assert distance(guided.actions[:3], leftover[:3]) < 1e-6
    assert all(distance(guided.actions[row], leftover[row]) > 1e-3 for row in range(3, 12))
    unguided = Guidance(leftover, delay=3, max_weight=0)
    case.check(policy.predict(case.observation, case.noise, unguided), RELATIVE)
