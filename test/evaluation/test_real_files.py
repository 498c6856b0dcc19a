"""Other people's recordings, read in place from under the folder that VLA_ROS_SHARED names."""

import csv
import json
from collections import Counter

import numpy as np
import pytest

from support.commands import overrides
from support.packs import LIGHT
from support.recordings import episode, write_ros2
from support.robots import policy_info
from support.scoring import score_with
from support.sensors import CONFIG
from vla_ros.evaluation.evaluation import Evaluation
from vla_ros.evaluation.plan import Plan
from vla_ros.recordings.bag import Bag
from vla_ros.recordings.dataset_meta import read_meta
from vla_ros.recordings.opening import open_recording
from vla_ros.recordings.stream import topics_of
from vla_ros.robot.codecs.image import IMAGES, decode_image
from vla_ros.settings.node import PolicyNodeSettings
from vla_ros.settings.parameter_file import read_parameter_file

MESSAGES = {
    "camera_mcap_message_zstd": 2,
    "camera_mcap_message_zstd/soccer_goal_12.mcap": 2,
    "droid_panda": 1066,
    "file_zstd_sqlite": 6,
    "kuka_sqlite_v4": 2839 + 2844,
    "pr2_joint_states.bag": 1598,
    "sim_arm_mcap_v9": 1866 + 4712,
    "split_mcap": 6074,
    "spot_compressed.bag": 4,
    "spot_raw.bag": 4,
}


@pytest.mark.parametrize("name", MESSAGES)
def test_every_message_is_decoded(real_files, name):
    with Bag(real_files / "bags" / name) as bag:
        counts = Counter(arrival.topic for arrival in bag.messages(bag.topics))
    assert counts.total() == MESSAGES[name]
    expected = ["12 of the 13 files"] * (name == "camera_mcap_message_zstd")
    assert [warning[:18] for warning in bag.warnings] == expected


def test_ros1_images_raw_and_compressed_agree(real_files):
    def colour(name):
        with Bag(real_files / "bags" / name) as bag:
            topics = [topic for topic in topics_of(bag, IMAGES) if "hand_color" in topic]
            return decode_image(next(bag.messages(topics)).message).astype(float)

    assert np.abs(colour("spot_raw.bag") - colour("spot_compressed.bag")).mean() < 6


def test_droid_gives_a_report_and_the_rest_are_refused_with_their_cause(
    real_files, packs, cli, tmp_path
):
    stats = real_files / "policies" / "droid_delta_stats.json"
    panda = tmp_path / "panda.yaml"  # the recording is of the older arm
    panda.write_text((CONFIG / "droid_franka.yaml").read_text().replace("fr3_", "panda_"))
    words = ["--params-file", panda]
    words += overrides(packs.settings(LIGHT, stats=stats))
    words += overrides({"task": "Put the block in the bowl", "joint_topics": ["/joint_states"]})
    # The recording has DROID's own gripper value, on a topic of its own.
    gripper = {"topic": "/gripper/joint_states", "ros_name": "gripper", "scale": 1, "offset": 0}
    words += overrides({f"joint.gripper.{key}": value for key, value in gripper.items()})
    assert cli("check", *words, "--bag", real_files / "bags" / "droid_panda").code == 0
    words += ["--actions", "/leader/joint_states", "--stride", 45, "--out", "out", "--json"]
    summary = json.loads(cli("eval", real_files / "bags", *words).out)
    errors = {bag["path"].rpartition("/")[2]: bag["error"] for bag in summary["bags"]}
    assert errors.pop("droid_panda") is None
    assert "holds no ROS messages" in errors.pop("empty_sqlite")
    assert len(errors) == 8
    assert all("There is no message on" in error for error in errors.values())
    assert "Worst moments" in (tmp_path / "out" / "report.html").read_text()

    # The bag was made from this episode, so its commands are known apart from any bag reader.
    source = json.loads((real_files / "episodes" / "droid_1" / "annotation.json").read_text())
    commands = np.array(source["action.joint_position"])
    with next(tmp_path.glob("out/bags/*/steps.csv")).open() as file:
        rows = [row for row in csv.DictReader(file) if row["panda_joint4.recorded"]]
    assert len(rows) > 250
    for row in rows:
        expected = commands[round(float(row["time_s"]) * 15), 3]
        assert float(row["panda_joint4.recorded"]) == pytest.approx(expected, abs=1e-4)


def test_so101_draft_from_its_urdf_and_data_set(real_files, packs, cli, tmp_path):
    words = ["--urdf", real_files / "urdf" / "so101_new_calib.urdf", "--out", "robot.yaml"]
    words += ["--dataset", real_files / "policies" / "so101_dataset_v3"]
    words += ["--bag", write_ros2(tmp_path / "bag", episode(3))]
    assert cli("init", packs.settings("pi05/tiny")["checkpoint"], *words).code == 0
    drafted = read_parameter_file(tmp_path / "robot.yaml")
    assert drafted["control_rate"] == 30.0
    assert drafted["joint.gripper.scale"] == pytest.approx(100 / (1.74533 + 0.174533), abs=1e-3)
    assert drafted["joint.shoulder_lift.scale"] == pytest.approx(100 / 1.74533, abs=1e-3)


def test_a_partly_downloaded_humanoid_data_set(real_files, tmp_path):
    folder = real_files / "g1_lerobot_v21"
    info = policy_info(cameras=("observation.images.cam_high",), state_width=26)
    evaluation = Evaluation(Plan(PolicyNodeSettings(), stride=100), [info], read_meta(folder))
    with open_recording(folder) as dataset:
        episodes, (warning,) = dataset.clips(None, info.cameras)
    assert ([each.episode for each in episodes], warning[:9]) == ([29, 30], "98 of 100")
    result = score_with(evaluation, folder, [lambda seen: seen.state], tmp_path, episode=30)
    assert (evaluation.layout.names[3], evaluation.warnings) == ("kLeftElbow", [])
    assert result["tasks"] == ["Pick up the yellow bottle on the table."]
    assert result["policy"]["ratio_to_hold_still"] == pytest.approx(1)
