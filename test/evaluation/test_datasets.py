"""`eval`, `check` and `play` on LeRobot data sets, and the comparison of a training run."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support import messages
from support.commands import overrides
from support.datasets import LEROBOT_V3, picture, write_v2
from support.recordings import STEP, cut, write_ros2
from support.robots import JOINTS, policy_info, robot_parameters, small_robot
from support.scoring import score_with
from vla_ros.checks.dataset_fit import open_as_topics
from vla_ros.core.errors import SettingsError
from vla_ros.evaluation.evaluation import Evaluation
from vla_ros.evaluation.plan import Plan
from vla_ros.evaluation.policies import overrides_per_policy
from vla_ros.recordings.dataset import Dataset, Episode, EpisodeFiles
from vla_ros.recordings.dataset_meta import EPISODE_SPACING, DatasetMeta, Feature, read_meta
from vla_ros.recordings.opening import DATASET_READERS
from vla_ros.recordings.replay import Replay
from vla_ros.robot.robot import Robot
from vla_ros.settings.building import build_settings
from vla_ros.settings.node import PolicyNodeSettings

NOTHING = PolicyNodeSettings()


def motion(rows, width=6):
    path = 20 + 15 * np.sin(np.arange(rows + 1)[:, None] / 5 + np.arange(width))
    return path[:-1], path[1:]


def checkpoint_alone(packs):
    return overrides(packs.settings("pi05/tiny", num_steps=1))


def test_an_episode_scores_the_same_as_its_bag(tmp_path, packs, cli):
    (states, actions), records = map(np.float32, motion(12)), []
    write_v2(tmp_path / "data", [(states, actions)], JOINTS, ["wrist"])
    for row in range(12):
        stamp = EPISODE_SPACING + row * STEP
        for topic, values in {"/joint_states": states, "/leader": actions}.items():
            positions = dict(zip(JOINTS, values[row], strict=True))
            records.append((topic, stamp, messages.joint_state(positions, stamp)))
        records.append(("/wrist/image_raw", stamp, messages.image(picture(row), stamp)))
    write_ros2(tmp_path / "bag", records)
    same_units = {"units": "radians", "joint.gripper.scale": 1.0, "task": "pick", "threads": 1}
    robot = overrides(robot_parameters(packs, **same_units))
    of_bag, of_data = (
        json.loads(
            cli("eval", tmp_path / name, *words, "--out", name[0], "--stride", 3, "--json").out
        )
        for name, words in {
            "bag": [*robot, "--actions", "/leader"],
            "data": checkpoint_alone(packs),
        }.items()
    )
    assert of_data["observations"] == of_bag["observations"] == 4
    assert of_data["scores"]["hold_still"] == of_bag["scores"]["hold_still"]
    assert of_data["scores"]["policy"]["error"] == of_bag["scores"]["policy"]["error"]
    assert of_data["coverage"] == of_bag["coverage"]


def test_a_growing_training_run_on_a_partial_download(tmp_path, packs, cli):
    data = shutil.copytree(LEROBOT_V3 / "dataset", tmp_path / "data")
    (data / "videos/observation.images.front/chunk-000/file-001.mp4").unlink()
    run = tmp_path / "run/checkpoints"
    words = [data, *checkpoint_alone(packs), "-p", f"checkpoint:={run.parent}", "--stride", 20]
    words += ["--out", "out", "--resume", "--json"]

    def train(step, shift):
        folder = run / f"{step:06}/pretrained_model"
        shutil.copytree(packs.settings("pi05/tiny")["checkpoint"], folder)
        (file,) = folder.glob("policy_postprocessor*.safetensors")
        save_file({name: values + shift for name, values in load_file(file).items()}, file)
        (run / "last").unlink(missing_ok=True)
        (run / "last").symlink_to(folder.parent.name)

    train(100, 900)
    train(200, 0)
    outcome = cli("eval", *words, "--all-checkpoints")
    assert outcome.code == 0
    assert "1 of 3 episodes of data are missing" in outcome.err
    written = {file: file.stat().st_mtime_ns for file in tmp_path.glob("out/trials/*/*/*")}
    train(300, 300)
    summary = json.loads(cli("eval", *words, "--all-checkpoints").out)
    assert len(written) == 8
    assert written == {file: file.stat().st_mtime_ns for file in written}
    policies = summary["run"]["policies"]
    assert [(each["name"], each["training_step"]) for each in policies] == [
        ("000300", 300),
        ("000100", 100),
        ("000200", 200),
    ]
    assert [each["policy"] for each in summary["ranking"]] == [2, 0, 1]
    assert [(bag["episode"], bag["observations"]) for bag in summary["bags"]] == [(0, 2), (1, 2)]
    assert summary["bags"][0]["tasks"] == ["Put the red cube in the bowl"]
    assert "training step" in (tmp_path / "out/report.html").read_text()
    assert "none of these --episodes" in cli("eval", *words, "--episodes", "3:").err


def test_each_further_value_is_a_policy():
    assert overrides_per_policy(["seed:=1", "threads:=2", "seed:=2"]) == [
        ["seed:=1", "threads:=2"],
        ["seed:=2", "threads:=2"],
    ]
    with pytest.raises(SettingsError, match="2 values of `threads` for 3 policies"):
        overrides_per_policy(["seed:=1", "seed:=2", "seed:=3", "threads:=1", "threads:=2"])


class NpzDataset(Dataset):
    """A whole reader of another format, with one episode in a file."""

    def __init__(self, path):
        self.path, self._arrays = path, dict(np.load(path))
        state, action = (Feature(key, 6, tuple(JOINTS)) for key in ("state", "action"))
        self.meta = DatasetMeta(10.0, state, action, ("wrist",))
        self.episodes = {0: EpisodeFiles(len(self._arrays["state"]), path)}

    def episode(self, index):
        state, action, frames = (self._arrays[key] for key in ("state", "action", "wrist"))
        return Episode(index, state, action, ["pick"] * len(state), lambda _, row: frames[row])


def test_another_format_is_its_reader_and_one_line(tmp_path, packs, cli, monkeypatch):
    monkeypatch.setitem(DATASET_READERS, f"{__name__}:NpzDataset", lambda p: p.suffix == ".npz")
    states, actions = map(np.float32, motion(4))
    write_v2(tmp_path / "lerobot", [(states, actions)], JOINTS, ["wrist"])
    (tmp_path / "npz").mkdir()
    np.savez(tmp_path / "npz/a.npz", state=states, action=actions, wrist=[*map(picture, range(4))])
    usual, other = (
        json.loads(cli("eval", name, *checkpoint_alone(packs), "--out", name[0], "--json").out)
        for name in ("lerobot", "npz")
    )
    assert other["scores"]["policy"]["error"] == usual["scores"]["policy"]["error"]
    with open_as_topics(tmp_path / "npz/a.npz", Robot.from_parameters({})) as stream:
        played = [each.message.position for each in stream.messages(["/joint_states"])]
    np.testing.assert_array_equal(played, states)


def scored(folder, answer=lambda observation: 0, settings=NOTHING, **info):
    policy = policy_info(**{"cameras": ("front",), "horizon": 2, **info})
    evaluation = Evaluation(Plan(settings, stride=4), [policy], read_meta(folder))
    return evaluation, score_with(evaluation, folder, [answer], folder)


def test_history_and_columns_are_taken_as_in_training(tmp_path):
    states, actions = motion(9, 3)
    write_v2(tmp_path, [(states, actions)], ["a.pos", "b.pos", "c.pos"])
    seen = []
    history = {"history": 2, "history_gap": 3, "state_history": 2}
    evaluation, result = scored(
        tmp_path,
        lambda each: seen.append(each) or 0,
        state_width=2,
        action_names=("c", "a"),
        **history,
    )
    assert evaluation.layout.names == ("c.pos", "a.pos")
    for observation, rows in zip(seen, ([0, 0], [1, 4], [5, 8]), strict=True):
        np.testing.assert_allclose(observation.state, states[rows][:, [2, 0]], 1e-6)
        np.testing.assert_array_equal(observation.images["front"], list(map(picture, rows)))
    step = np.abs(actions - states)[::4, [2, 0]].mean()
    assert result["hold_still"]["by_step"][0] == pytest.approx(step, 1e-5)
    assert result["hold_still"]["count"] == 5 * 2  # the last chunk runs past the end


@pytest.mark.parametrize(("space", "still"), [("", 0.0), ("end_effector_delta", 0.5)])
def test_deltas_are_not_compared_with_the_state(tmp_path, space, still):
    episodes = [(motion(9)[0], np.full((9, 6), 0.5))]
    write_v2(tmp_path, episodes, list("uvwxyz"), keys=("state", "actions"))
    evaluation, result = scored(tmp_path, settings=PolicyNodeSettings(action_space=space))
    assert result["hold_still"]["mae"] == still
    assert any("set `action_space`" in each for each in evaluation.warnings) == (not space)


@pytest.mark.parametrize(("column", "space"), [(0, ""), (5, "joint_position")])
def test_only_a_grippers_actions_may_lie_apart_from_its_state(tmp_path, column, space):
    states, actions = motion(30)
    write_v2(tmp_path, [(states, actions + 20 * np.eye(6)[column])], JOINTS)
    assert scored(tmp_path)[0].first.robot.action_space == space


def test_errors_are_in_the_data_sets_units(tmp_path):
    angles = np.full((4, 1), 179.0)
    write_v2(tmp_path, [(angles, angles)], ["turn"])
    given = {"units": "degrees", "joint.turn.type": "continuous"}
    settings = build_settings(PolicyNodeSettings, given)
    evaluation, result = scored(tmp_path, lambda each: -179, settings, state_width=1)
    assert (evaluation.units, result["policy"]["error"]["mae"]) == (["deg"], pytest.approx(2))


def test_a_wrap_in_unknown_units_gives_a_warning(tmp_path):
    angles = np.tile([[3.1, 179, 50], [-3.1, -179, 56.3]], (2, 1))
    write_v2(tmp_path, [(angles, angles)], ["in_rad", "in_deg", "quick"])
    (warning,) = scored(tmp_path, state_width=3)[1]["warnings"]
    assert warning.startswith("in_rad, in_deg jumps by a whole turn")


def test_a_video_that_is_cut_off_is_scored_as_far_as_it_goes(tmp_path):
    write_v2(tmp_path, [motion(200)], video=True)
    cut(next(tmp_path.rglob("*.mp4")), 0.7)
    _, result = scored(tmp_path)
    assert 5 < result["observations"] < 50
    assert "is cut off or damaged at" in result["warnings"][0]


@pytest.mark.parametrize(
    ("given", "expected", "warning"),
    [
        ({}, {"a": "x.side", "b": "x.top"}, "go in order"),
        ({"camera.b.topic": "x.side"}, {"b": "x.side"}, None),
        ({"camera.a.topic": "/top/image_raw", "cameras": ["a"]}, {"a": "x.top"}, None),
        ({"camera.a.topic": "top", "control_rate": 15}, {"a": "x.top"}, "has 10 frames per"),
        ({"camera.a.topic": "top", "joints": ["q", "p"]}, {"a": "x.top"}, "another order"),
    ],
)
def test_matching_a_policy_to_a_data_set(given, expected, warning):
    feature = Feature("key", 2, ("p", "q"))
    meta = DatasetMeta(10.0, feature, feature, ("x.side", "x.top"))
    plan = Plan(build_settings(PolicyNodeSettings, given))
    evaluation = Evaluation(plan, [policy_info(cameras=("a", "b", "c"), state_width=2)], meta)
    assert evaluation.policies[0].fit.cameras == expected
    assert [warning in each for each in evaluation.warnings] == [True] * bool(warning)
    with pytest.raises(SettingsError, match="state has 2 values, and the checkpoint's has 6"):
        Evaluation(plan, [policy_info(cameras=("a", "b"))], meta)


def test_a_node_that_is_played_a_data_set_observes_its_own_values(tmp_path):
    names = ["a", "a.vel", "tool.x", "tool.y", "tool.z", "base.wz"]
    states, actions = motion(4)
    write_v2(tmp_path, [motion(2), (states, actions)], names, ["wrist"])
    corrections = {
        "crop": [2, 4, 48, 64],
        "rotation": 90,
        "flip": "vertical",
        "swap_red_blue": True,
    }
    given = {"joints": names, "grippers": [], "joint.gripper.scale": None, "joint.a.ros_name": "j1"}
    given |= {f"camera.wrist.{key}": value for key, value in corrections.items()}
    robot = small_robot(**given, tool_pose_topic="/pose")
    with open_as_topics(tmp_path, robot, {1}) as source:
        replay = Replay(source, robot, policy_info(), 0.1)
        seen = [
            each.observation for each in map(replay.step, source.messages(replay.topics)) if each
        ]
        first = next(source.messages(["/joint_states"])).message
        assert len(list(source.serialized(source.topics))) == 4 * 5 + 1
    assert (first.name, first.position) == (["j1"], pytest.approx(np.radians(states[0, :1])))
    np.testing.assert_allclose([each.state for each in seen], states, 1e-6)
    np.testing.assert_array_equal(seen[3].images["wrist"][0], picture(3))
    assert seen[0].task == "pick"


@pytest.mark.parametrize("with_file", [False, True])
def test_check_takes_a_data_set(packs, cli, tmp_path, with_file):
    parameters = (
        robot_parameters(packs, control_rate=30.0) if with_file else packs.settings("pi05/tiny")
    )
    (tmp_path / "robot.yaml").write_text(json.dumps({"/**": {"ros__parameters": parameters}}))
    words = ["--params-file", tmp_path / "robot.yaml"] if with_file else overrides(parameters)
    report = json.loads(cli("check", *words, "--bag", LEROBOT_V3 / "dataset", "--json").out)
    findings = {each["subject"]: each for each in report["findings"]}
    assert findings["observations"]["message"] == "7 were made."
    assert findings["/wrist/image_raw"]["message"].startswith("30.0 Hz")
    assert (len(report["joints"]), bool(report["picture"])) == (6, True)
