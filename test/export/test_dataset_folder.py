"""Appending, interruptions, and the robot that a data set records."""

import errno
import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from support import demonstrations as bags
from support.commands import overrides
from support.datasets import LEROBOT_V3
from support.demonstrations import demonstration
from vla_ros.export import dataset_writer
from vla_ros.export.staging import staged
from vla_ros.recordings.opening import open_dataset
from vla_ros.settings.parameter_file import read_parameter_file
from vla_ros.setup.draft_file import unconfirmed_guesses


def content(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_appending_gives_the_statistics_of_all_rows_and_adds_no_bag_twice(export, tmp_path):
    with mock.patch.object(dataset_writer, "_EPISODES_PER_FILE", 2):
        export(demonstration(1))
        for number in (1, 2, 3):
            records = demonstration(1, f"task {number % 2}", start=number)
            bags.write_bag(tmp_path / f"bags/later_{number}.mcap", records)
        assert "Add --append" in export(None).err
        result = export(None, "--append")
    assert (len(result.episodes), len(result.already_there), result.total_frames) == (3, 1, 40)
    assert result.rows["task_index"][::10].tolist() == [0, 1, 2, 1]
    statistics = json.loads((tmp_path / "dataset/meta/stats.json").read_text())["action"]
    assert statistics["q01"] == pytest.approx(np.quantile(result.rows["action"], 0.01, axis=0))
    with open_dataset(tmp_path / "dataset") as dataset:
        frame = dataset.episode(3).frame("observation.images.front", 4)
    assert abs(frame.astype(int) - bags.picture(3.4)).mean() < 3

    before = content(tmp_path / "dataset")
    assert (export(None, "--append").code, content(tmp_path / "dataset")) == (0, before)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"units": "radians"}, "pan in `joints` is 1 x + 0, but the data set was recorded with 57"),
        ({"joints": ["lift", "pan", "gripper"]}, "`joints` is lift, pan, gripper, but"),
        ({"control_rate": 5.0}, "`control_rate` is 5 Hz, but the data set has 10"),
        ({"camera.front.flip": "vertical"}, "`camera.front.flip` is vertical, but"),
        ({"camera.side.topic": "/side"}, "observation.images.side"),
        ({"action_space": "joint_velocity"}, "is joint_velocity, but"),
        ({"joint.pan.ros_name": "lift", "joint.lift.ros_name": "pan"}, "source of pan is lift"),
    ],
)
def test_what_does_not_fit_is_not_appended(export, tmp_path, changes, cause):
    export(demonstration(0.5))
    before = content(tmp_path / "dataset")
    assert cause in export(demonstration(1), "--append", **changes).err
    assert content(tmp_path / "dataset") == before


@pytest.mark.slow
def test_appending_to_lerobots_own_data_set(export, tmp_path):
    shutil.copytree(LEROBOT_V3 / "dataset", folder := tmp_path / "dataset")
    records, parameters = bags.so101()
    refusal = export(records, "--append", **parameters, units="radians").err
    assert "Check `units`" in refusal
    assert export(None, "--append", **parameters).total_frames == 150
    with open_dataset(folder) as dataset:
        assert (list(dataset.episodes), dataset.episode(3).tasks[0]) == ([0, 1, 2, 3], "new")
        frame = dataset.episode(3).frame("observation.images.wrist", 9)
    assert abs(frame.astype(int) - bags.picture(0.3, (96, 128))).mean() < 3
    next(folder.glob("videos/*/*/file-000.mp4")).unlink()
    assert "is not whole" in export(None, "--append", **parameters).err


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "")])
def test_a_failure_at_the_very_end_changes_nothing(export, tmp_path, error):
    export(demonstration(0.5))
    before = content(tmp_path / "dataset")
    with mock.patch("os.fsync", side_effect=error):
        failed = [export(demonstration(1), "--append"), export(None, out="new")]
    assert all(each.code == 130 or "No space left" in each.err for each in failed)
    assert content(tmp_path / "dataset") == before
    assert not (tmp_path / "new").exists()


def test_a_kill_between_the_two_renames_is_undone(export, tmp_path):
    export(demonstration(0.5))
    (tmp_path / ".dataset.partial/new").mkdir(parents=True)
    (tmp_path / "dataset").rename(tmp_path / ".dataset.partial/old")
    assert export(demonstration(1), "--append").total_frames == 15


def test_bad_input_is_refused(export, cli, tmp_path):
    assert "does not exist" in export(None).err
    assert "`units` is not set" in export(demonstration(0.5), units=None).err
    assert "`control_rate` is not set" in export(None, control_rate=None).err
    assert "neither a data set nor an empty folder" in export(None, out="bags").err
    assert "There is no data set" in export(None, "--append").err
    assert "None is of the chosen kind" in export(None, "--successes").err
    with staged(tmp_path / "busy", lambda: None):
        second = cli("export", "bags", "--params-file", "robot.yaml", "--out", "busy")
    assert "Another export is writing" in second.err
    assert not (tmp_path / "dataset").exists()


def test_init_copies_the_recorded_robot_and_check_compares_with_it(export, cli, packs, tmp_path):
    records, parameters = bags.so101()
    parameters |= {"camera.wrist.rotation": 180, "joint.elbow_flex.offset": 0.5, "speed_scale": 0.4}
    export(records, **parameters, checkpoint="/home/someone/private")
    assert "private" not in (tmp_path / "dataset/meta/vla_ros.json").read_text()
    source = ["--bag", "bags/run.mcap", "--dataset", "dataset"]
    assert not cli(
        "init", *overrides(packs.settings("pi05/tiny")), *source, "--out", "new.yaml"
    ).code
    assert not unconfirmed_guesses(Path("new.yaml"))
    drafted = read_parameter_file(Path("new.yaml"))
    assert drafted.items() >= (bags.PARAMETERS | parameters).items()

    def differences(*changes):
        outcome = cli("check", "--params-file", "new.yaml", *source, "--json", *changes)
        found = json.loads(outcome.out)["findings"]
        return [(x["level"], x["subject"]) for x in found if "was recorded with" in x["message"]]

    assert not differences()
    assert differences("-p", "joint.elbow_flex.offset:=0.6") == [("error", "units")] * 2
    swapped = {"camera.wrist.topic": bags.CAMERA, "camera.front.topic": "/wrist"}
    assert differences(*overrides(swapped)) == [("error", "cameras")] * 2
