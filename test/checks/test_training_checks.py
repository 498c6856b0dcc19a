"""What `check` finds by comparing a set-up with the training data."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest

from support import datasets, messages, setups
from support.commands import overrides
from support.messages import START
from support.packs import describe, read_image
from support.recordings import STEP, as_in_training, write_ros2
from support.robots import JOINTS, policy_info, robot_parameters
from vla_ros.checks.mismatches import find_mismatches
from vla_ros.checks.training import Training
from vla_ros.core.finding import Level
from vla_ros.core.policy_info import training_record, with_training
from vla_ros.core.request import still_state_warnings
from vla_ros.core.training_record import TrainingRecord
from vla_ros.recordings.dataset_meta import DatasetMeta, Feature
from vla_ros.robot.chunk_layout import ChunkLayout
from vla_ros.robot.robot import Robot

ARM = setups.generated(0)  # in radians
WIDTH = len(ARM.names) - 1


def with_column(statistics, index, **values):
    return {
        key: (*each[:index], values.get(key, each[index]), *each[index + 1 :])
        for key, each in statistics.items()
    }


@pytest.mark.parametrize(
    ("pattern", "space", "is_contradiction"),
    [
        ("ee.{}", "joint_position", True),
        ("{}", "joint_position", True),
        ("motor_{}.vel", "joint_position", True),
        ("motor_{}.pos", "joint_velocity", True),
        ("motor_{}.pos", "joint_position", False),
        ("motor_{}.vel", "joint_velocity", False),
        ("wrist_{}", "joint_position", False),
    ],
)
def test_the_names_of_training_must_fit_the_space(pattern, space, is_contradiction):
    axes = ["x", "y", "z", "roll", "pitch", "yaw", "w"][:WIDTH]
    names = (*(pattern.format(axis) for axis in axes), "ee.gripper_pos")
    setup = replace(ARM, description={"action_names": names}).changed(action_space=space)
    assert (("error", "names") in setup.check(with_dataset=False)) == is_contradiction


def test_joints_that_are_numbered_from_another_start_are_no_other_order():
    shifted = (*ARM.names[1:-1], "axis_z", "gripper")
    assert replace(ARM, trained_names=shifted).check() == {}


def test_deltas_are_named_and_the_override_makes_them_a_warning():
    deltas = replace(ARM, action=ARM.velocities)
    assert "`delta_mask`" in deltas.check()["error", "actions"]
    assert list(deltas.changed(ignore_checks=["actions"]).check()) == [("warning", "actions")]
    assert replace(deltas, description={"delta_mask": (True,) * WIDTH + (False,)}).check() == {}
    assert deltas.changed(action_space="joint_velocity").check() == {}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"offset": 2 * math.tau}, "-2 whole turns"),
        ({"scale": 1000.0}, "multiplied by 0.001"),
        ({"scale": -1.0}, "opposite sign"),
    ],
)
def test_the_cause_of_a_wrong_range_is_named(changes, words):
    name = ARM.names[np.argmax(np.abs(ARM.state["mean"][:-1]))]
    said = ARM.changed(**{f"joint.{name}.{key}": x for key, x in changes.items()}).check()
    assert words in said["error", name]


def test_a_rare_value_of_training_is_no_alarm():
    rare = with_column(ARM.state, WIDTH, mean=0.0, std=1.0)  # the gripper reaches 100
    assert replace(ARM, state=rare).check() == {}


def test_a_joint_that_never_moved():
    still = with_column(ARM.state, 0, mean=0.5, std=0.0, min=0.5, max=0.5)
    for tick, expected in ((0.0, []), (0.0015, [("warning", "state")])):
        poses = ARM.poses.copy()
        poses[:, 0] = 0.5 + tick
        setup = replace(ARM, state=still, action=still, poses=poses)
        assert list(said := setup.check()) == expected
        assert len(still_state_warnings(setup.info(), poses[0])) == len(expected)
    assert "axis_a (at 0.5)" in said["warning", "state"]


def test_a_joint_that_only_flickered_in_training():
    still = with_column(ARM.state, 0, mean=0.5, std=2e-4, min=0.4995, max=0.5005)
    for change, expected in ((0.0005, []), (0.005, [("warning", "state")])):
        poses = ARM.poses.copy()
        poses[:, 0] = 0.5 + change
        setup = replace(ARM, state=still, action=still, poses=poses)
        assert list(setup.check()) == expected
        assert len(still_state_warnings(setup.info(), poses[0])) == len(expected)


def test_a_gripper_that_went_beyond_the_urdf_in_training():
    urdf = setups.urdf_text({"gripper": (0, 0.4)})
    assert "twice one finger" in replace(ARM, urdf=urdf).check()["warning", "limits"]


def test_percent_taken_for_degrees_and_another_rate():
    arm = setups.generated(1)
    ends = {"min": (-90.0,) * len(arm.names), "max": (100.0,) * len(arm.names)}
    said = replace(arm, state=arm.state | ends, action=arm.state | ends).check()
    assert "in percent" in said["error", "units"]
    assert "the data set has 5" in arm.changed(control_rate=4.0).check()["error", "rate"]


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        ([-30, 5, 2], [20, 100, 40], True),
        ([-100, 5, 2], [20, 90, 40], True),
        ([-30, 5, 2], [20, 90, 100], False),
        ([-130, 5, 0], [20, 100, 100], False),
    ],
)
def test_only_an_arm_joint_at_100_shows_percent(low, high, expected):
    action = Feature(statistics={"min": np.array(low), "max": np.array(high)})
    assert DatasetMeta(action=action).in_percent == expected


def test_another_data_sets_statistics_are_not_used():
    moved = {key: np.add(values, 9 * (key != "std")) for key, values in ARM.state.items()}
    training = Training.gather(ARM.info(), DatasetMeta(state=Feature(statistics=moved)))
    assert "may not have been trained on it" in training.warnings[0]
    assert tuple(training.state.mean) == ARM.state["mean"]


def test_a_slot_that_the_fine_tune_left_empty(variant, cli, tmp_path):
    pack = variant("pi05/tiny")
    slot = {"observation.images.spare": {"type": "VISUAL", "shape": [3, 224, 224]}}
    pack.edit("config.json", lambda config: config["input_features"].update(slot))
    settings = pack.settings()
    record = training_record(describe(settings).info)
    assert record.cameras == ("observation.images.wrist", "observation.images.front")
    assert record.frame_sizes == dict.fromkeys(record.cameras, (240, 320))
    parameters = robot_parameters(SameSettings(settings), **{"camera.spare.topic": "/front"})
    outcome = cli("check", "--bag", two_camera_bag(tmp_path), *overrides(parameters))
    assert (outcome.code, "The slot of spare was empty in training" in outcome.out) == (1, True)


@pytest.mark.parametrize(("camera", "shifts"), [("wrist", False), ("front", True)])
def test_a_missing_camera_that_shifts_another_is_a_contradiction(packs, camera, shifts):
    info = describe(packs.settings("pi05/tiny")).info
    given = robot_parameters(packs, cameras=[camera]).items()
    others = "camera.front" if camera == "wrist" else "camera.wrist"
    robot = Robot.from_parameters({k: v for k, v in given if not k.startswith(others)})
    found = find_mismatches(ChunkLayout(robot, info), info, Training.gather(info))
    (missing,) = (each for each in found if each.kind == "cameras")
    assert (missing.level, "takes front for wrist" in missing.message) == (
        Level.ERROR if shifts else Level.WARN,
        shifts,
    )


def test_a_large_square_frame_is_the_data_sets_own(variant):
    pack, key = variant("pi05/tiny"), "observation.images.front"
    for side, expected in ((224, None), (480, (480, 480))):
        shape = {"shape": [3, side, side]}
        pack.edit(
            "config.json", lambda config, new=shape: config["input_features"][key].update(new)
        )
        assert training_record(describe(pack.settings()).info).frame_sizes.get(key) == expected


class SameSettings:
    def __init__(self, settings):
        self.settings = lambda pack: settings


def view(row, camera=0):
    frame = np.zeros((48, 64, 3), np.uint8)
    frame[np.s_[:20, :40] if camera else np.s_[20:, 10:]] = (200, 90 + row, 30)
    return frame


def two_camera_bag(folder):
    records = []
    for step in range(15):
        stamp, pose = START + step * STEP, dict(zip(JOINTS, as_in_training(2 * step), strict=True))
        records.append(("/joint_states", stamp, messages.joint_state(pose, stamp)))
        for camera, topic in enumerate(("/wrist/image_raw", "/front")):
            records.append((topic, stamp, messages.image(view(step, camera), stamp)))
    return write_ros2(folder / "bag", records)


def test_the_data_set_in_train_config_shows_swapped_cameras(variant, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "picture", view)
    monkeypatch.setenv("HF_LEROBOT_HOME", str(tmp_path / "cache"))
    states = np.array([[*np.degrees(x[:5]), 100 * x[5]] for x in map(as_in_training, range(19))])
    datasets.write_v2(tmp_path / "cache/me/pick", [(states, states)], JOINTS, ("wrist", "front"))
    pack = variant("pi05/tiny")
    dataset = {"repo_id": "me/pick", "root": str(tmp_path / "gone")}
    pack.path("train_config.json").write_text(json.dumps({"dataset": dataset}))
    parameters = robot_parameters(
        SameSettings(pack.settings()), task="pick", **{"camera.front.topic": "/front"}
    )
    words = ["check", "--bag", two_camera_bag(tmp_path), *overrides(parameters)]
    sound = cli(*words)
    assert (sound.code, "warning" in sound.out, "me/pick" in sound.out) == (0, False, True)
    picture = read_image(tmp_path / "check_1.png")
    live, trained = picture[62:286], picture[304:528]
    assert np.abs(live.astype(int) - trained).max() <= 20
    swapped = {"camera.front.topic": "/wrist/image_raw", "camera.wrist.topic": "/front"}
    assert cli(*words, *overrides(swapped)).out.count("The two seem swapped") == 2
    narrow = datasets.write_v2(tmp_path / "other", [(states[:, :2], states[:, :2])])
    assert "has 2 values" in cli(*words, "--dataset", narrow).err


@pytest.mark.parametrize("record", [None, {}, {"state": {"mean": ["x"]}}])
def test_a_servers_malformed_record_is_refused(record):
    sound = vars(training_record(with_training(policy_info(), state=ARM.state)))
    assert TrainingRecord.from_json(json.loads(json.dumps(sound))).state == ARM.state
    with pytest.raises(ValueError, match=r"."):
        TrainingRecord.from_json(record and sound | record)


@pytest.mark.parametrize("pattern", ["delta_{}", "tool_{}", "ee_{}_joint"])
def test_the_robots_own_joints_may_be_called_anything(pattern):
    names = [*map(pattern.format, range(WIDTH)), "gripper"]
    setup = replace(ARM, names=names, trained_names=tuple(f"{name}.pos" for name in names))
    assert setup.changed(joints=names).check() == {}
    assert ("error", "names") in setup.changed(joints=names, action_space="joint_velocity").check()


def test_one_name_of_a_tool_is_a_joint():
    assert replace(ARM, trained_names=(*ARM.names[:-2], "tool_roll", "gripper")).check() == {}


def test_deltas_of_an_arm_that_works_around_zero():
    poses = ARM.poses - ARM.poses.mean(axis=0)
    state = setups.statistics(poses)
    centred = replace(ARM, poses=poses, state=state, action=state, urdf="")
    centred = centred.changed(**{"joint.gripper.scale": 1.0})
    assert centred.check() == {}
    deltas = replace(centred, action=setups.statistics(0.4 * poses))
    assert list(deltas.check()) == [("error", "actions")]


def test_an_idle_joint_is_no_alarm():
    poses, index = ARM.poses.copy(), np.argmax(np.abs(ARM.state["mean"][:-1]))
    poses[:, index] = ARM.state["mean"][index]
    assert replace(ARM, poses=poses).check() == {}
