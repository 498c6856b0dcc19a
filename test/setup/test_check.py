import json
import math

import numpy as np
import pytest

from support import messages
from support.commands import overrides
from support.messages import SECOND
from support.packs import LocalPolicy, describe, read_image
from support.recordings import as_in_training, episode, without, write_ros2
from support.robots import JOINTS, picture, robot_parameters
from support.sensors import Sensors, example_parameters
from vla_ros import Observation
from vla_ros.checks.spread import Spread
from vla_ros.sensing.resize import as_the_model_sees


@pytest.fixture
def check(cli, packs, tmp_path):
    """Gives the report, with `said` for all that is not ok, by level and subject."""

    def run(records=None, **changes):
        bag = write_ros2(tmp_path / "bag", records or episode(30, as_in_training))
        outcome = cli(
            "check", "--bag", bag, "--json", *overrides(robot_parameters(packs, **changes))
        )
        assert outcome.out, outcome.err
        report = json.loads(outcome.out)
        assert outcome.code == (not report["passed"])
        said = [each for each in report["findings"] if each["level"] != "ok"]
        said = {(f["level"], f["subject"]): f["message"] for f in said}
        # These bags have one of the pack's two cameras.
        assert "the camera front" in said.pop(("warning", "cameras"), "the camera front")
        return {**report, "said": said}

    return run


def test_a_sound_set_up_passes_without_starting_a_worker(check):
    report = check(python="/no/such/interpreter")
    assert (report["passed"], report["said"]) == (True, {})
    camera = next(f["message"] for f in report["findings"] if f["subject"] == "/wrist/image_raw")
    assert camera == "10.0 Hz, longest gap 100 ms, stamps 5 to 5 ms old, 64x48 rgb8."
    # In the pack's statistics, this joint has these extremes and a deviation of 23.25.
    pan = report["joints"][0]
    assert (pan["trained_low"], pan["trained_high"]) == pytest.approx((-38.16, 97.0), abs=0.02)
    seen = 14 + 30 * np.sin(np.arange(30) / 3)
    assert pan["spread_ratio"] == pytest.approx(seen.std() / 23.25, rel=1e-3)


def test_radians_for_degrees_are_caught_though_they_are_in_range(check):
    report = check(units="radians")
    assert max(joint["furthest"] for joint in report["joints"][:3]) < 2
    assert list(report["said"]) == [("error", "units")]
    assert "Set `units: degrees`" in report["said"]["error", "units"]


def test_degrees_for_radians(cli, packs, tmp_path):
    parameters = example_parameters(packs, "internvla_a1/tiny", units="degrees", cameras=["image0"])
    state = messages.joint_state(dict.fromkeys(parameters["joints"], 0.5))
    bag = write_ros2(tmp_path / "bag", [("/joint_states", messages.START, state)])
    assert "Set `units: radians`" in cli("check", "--bag", bag, *overrides(parameters)).out


def test_a_gripper_in_metres_shows_in_its_spread(check):
    said = check(**{"joint.gripper.scale": 1.0})["said"]
    assert "spread in training: gripper." in said["warning", "spread"]


def test_a_jpeg_that_is_corrupt_now_and_then(check):
    records = episode(30, as_in_training)
    for row in range(1, len(records), 2):
        topic, received, raw = records[row]
        frame = messages.compressed(picture(row), kind="jpeg")
        frame.header, frame.data = raw.header, frame.data[: -200 if row == 7 else None]
        records[row] = topic, received, frame
    said = check(records)["said"]
    assert "1 of 30 frames are corrupt" in said["warning", "/wrist/image_raw"]


def test_an_arm_that_stands_still(check):
    report = check(episode(10, lambda step: as_in_training(0)))
    assert report["passed"]
    assert "move it and check again" in report["said"]["warning", "spread"]


def test_a_joint_far_outside_the_training_data(check):
    said = check(**{"joint.wrist_flex.offset": -360.0})["said"]
    assert list(said) == [("error", "wrist_flex")]


def test_missing_joint_lists_the_others(check):
    said = check(joints=["pan", *JOINTS[1:]])["said"]
    assert "No value arrived for pan. Other names there: shoulder_pan." in said["error", "joints"]


def test_missing_camera_still_checks_the_joints(check):
    report = check(**{"camera.wrist.topic": "/typo"})
    assert "/wrist/image_raw (Image)" in report["said"]["error", "topics"]
    assert (len(report["joints"]), report["picture"]) == (6, None)


@pytest.mark.parametrize(
    ("delay", "level", "words"),
    [
        (0.3, "warning", "far from their arrival"),
        (-0.2, "warning", "far from"),
        (9, "error", "clock"),
    ],
)
def test_skew(check, delay, level, words):
    records = episode(30, as_in_training)
    for _, received, frame in records[1::2]:
        frame.header = messages.header(received - int(delay * SECOND))
    assert words in check(records)["said"][level, "/wrist/image_raw"]


def test_dropouts_slow_topics_and_no_task(check):
    records = without(episode(40, as_in_training), "/wrist/image_raw", 10, 19)
    said = check(records, control_rate=30.0, task="")["said"]
    assert "longest gap 1100 ms" in said["warning", "/wrist/image_raw"]
    assert "were dropped" in said["warning", "observations"]
    assert "below `control_rate`" in said["warning", "/joint_states"]
    assert "task" not in str(said)


@pytest.mark.parametrize(
    ("changes", "words"),
    [({"control_rate": 0.0}, "control_ready"), ({"joints": JOINTS[::-1]}, "another order")],
)
def test_parameters_that_do_not_fit(check, changes, words):
    assert words in check(**changes)["said"]["error", "parameters"]


def test_the_picture_has_the_right_colours_and_replaces_nothing(check, cli, packs, tmp_path):
    (tmp_path / "check_1.png").write_text("mine")
    records = episode(5, as_in_training)
    for _, _, frame in records[1::2]:
        frame.encoding, frame.data = "bgr8", bytes([10, 20, 250]) * 64 * 24 + bytes(3 * 64 * 24)
    picture = read_image(tmp_path / check(records)["picture"])
    assert (picture == [250, 20, 10]).all(axis=2).sum() == 224 * 82
    words = [
        "check",
        "--bag",
        "bag",
        *overrides(robot_parameters(packs)),
        "--picture",
        "check_1.png",
    ]
    assert "--force" in cli(*words).err
    assert (tmp_path / "check_1.png").read_text() == "mine"
    assert cli(*words, "--force").code == 0
    np.testing.assert_array_equal(read_image(tmp_path / "check_1.png"), picture)


@pytest.mark.parametrize("pack", ["internvla_a1/tiny", "pi05/tiny"])
def test_the_view_is_what_the_policy_makes_of_a_frame(packs, pack):
    frame, policy = picture(0, 480, 640), LocalPolicy(packs.settings(pack))
    (shown,) = as_the_model_sees(Observation({"a": [frame]}), policy.info)["a"]
    given = 255 * policy.family._letterbox(frame).permute(1, 2, 0).numpy()
    assert np.abs(shown - given).max() <= 1  # the rounding to bytes


def test_openvla_stretches_and_may_crop(packs):
    frame = np.pad(np.full((96, 194, 3), 200, np.uint8), ((2, 2), (3, 3), (0, 0)))
    for crop, corner in [(False, 0), (True, 200)]:
        info = describe(packs.settings("openvla/tiny", center_crop=crop)).info
        (shown,) = as_the_model_sees(Observation({"a": [frame]}), info)["a"]
        assert (shown.shape, shown[0, 0, 0], shown[10, 10, 0]) == ((224, 224, 3), corner, 200)


def test_spread_passes_over_what_is_not_finite():
    spread = Spread()
    for value in (1, math.nan, 3, math.inf):
        spread.add(value)
    assert (spread.mean, spread.deviation, spread.low, spread.high) == (2, 1, 1, 3)


def test_init_and_check_on_live_topics(graph, packs, tmp_path):
    parameters = example_parameters(packs, "pi05/tiny")
    Sensors(graph, parameters, reliable=False, make=messages.compressed)
    file, picture = tmp_path / "robot.yaml", tmp_path / "seen.png"
    rate = ["-p", "control_rate:=15.0"]  # on a busy machine, the topics' rate suggests none
    drafting = graph.vla_ros(
        "init", parameters["checkpoint"], *rate, "--duration", 2, "--out", file
    )
    assert drafting.popen.wait(60) == 0
    assert "wrist: {topic: /wrist/image_raw}" in file.read_text()
    words = ["--params-file", file, "-p", "max_age:=2", "--duration", 2, "--picture", picture]
    checking = graph.vla_ros("check", *words)
    assert checking.popen.wait(60) == 0
    assert "Still marked GUESS: camera, action_space" in checking.log
    assert "joint_state_publisher" not in checking.log
    assert read_image(picture).shape[1] > 2 * 224
