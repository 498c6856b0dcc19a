import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from support.datasets import LEROBOT_V3, picture, write_v2
from vla_ros.core.errors import BagError
from vla_ros.recordings import episode_rows
from vla_ros.recordings.opening import open_recording

FRONT = "observation.images.front"


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(LEROBOT_V3 / "dataset", tmp_path / "data set é")


def ramps(*lengths):
    return [(rows := np.arange(2.0 * n).reshape(n, 2) + n, rows + 1) for n in lengths]


@pytest.mark.parametrize(("order", "batch"), [(1, 256), (1, 8), (-1, 40)])
def test_frames_and_values_equal_lerobots_own(order, batch, monkeypatch):
    monkeypatch.setattr(episode_rows, "_BATCH_ROWS", batch)
    expected = json.loads((LEROBOT_V3 / "expected/frames.json").read_text())
    with open_recording(LEROBOT_V3 / "dataset") as dataset:
        assert (dataset.meta.rate, dataset.meta.action.names[-1]) == (30, "gripper.pos")
        assert [len(dataset.episode(index)) for index in dataset.episodes] == [40, 33, 47]
        for each in expected[::order]:
            episode, row = dataset.episode(each["episode_index"]), each["frame_index"]
            assert episode.states[row].tolist() == each["observation.state"]
            assert episode.actions[row].tolist() == each["action"]
            assert episode.tasks[row] == each["task"]
            for camera in dataset.meta.cameras:
                pixels = np.asarray(Image.open(LEROBOT_V3 / "expected" / each[camera]))
                np.testing.assert_array_equal(episode.frame(camera, row), pixels)


@pytest.mark.parametrize("video", [False, True])
def test_v2_is_read_in_any_order_and_its_statistics_are_pooled(tmp_path, video):
    episodes = ramps(5, 9, 40)
    with open_recording(write_v2(tmp_path, episodes, [["a", "b"]], video=video)) as dataset:
        episode = dataset.episode(2)
        np.testing.assert_array_equal(episode.actions, episodes[2][1])
        for row in (39, 0, 1, 13, 11, 12, 12, 30, 23):
            assert episode.frame(FRONT, row)[40, 50] == pytest.approx(picture(row)[40, 50], abs=3)
    states, state = np.concatenate([states for states, _ in episodes]), dataset.meta.state
    assert state.names == ("a", "b")
    for name, values in state.statistics.items():
        assert values == pytest.approx(getattr(states, name)(0), rel=1e-5)
    assert len(state.statistics) == 4


def test_the_unnamed_task_column_of_older_releases_is_read(copy):
    file = copy / "meta/tasks.parquet"
    table = pq.read_table(file)
    names = [
        name.replace("task", "__index_level_0__") if name == "task" else name
        for name in table.column_names
    ]
    pq.write_table(table.rename_columns(names), file)
    assert open_recording(copy / "meta").episode(0).tasks[0] == "Put the red cube in the bowl"


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        (f"videos/{FRONT}/chunk-000/file-001.mp4", None, "is missing"),
        (f"videos/{FRONT}/chunk-000/file-001.mp4", b"version https://git-lfs", "git lfs pull"),
        (f"videos/{FRONT}/chunk-000/file-001.mp4", b"", "cut off"),
        ("data/chunk-000/file-000.parquet", b"PAR1 and no end", "cut off"),
    ],
)
def test_an_episode_that_was_not_downloaded_names_its_file(copy, file, content, cause):
    (copy / file).unlink() if content is None else (copy / file).write_bytes(content)
    with open_recording(copy) as dataset:
        assert cause in dataset.fault_of(2, [FRONT])
        assert file in dataset.fault_of(2, [FRONT])
        assert bool(dataset.fault_of(2, ["observation.images.wrist"])) == file.startswith("data")


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"codebase_version": "v1.6"}, "v1.6"), ({"fps": 0}, "fps is 0"), ({"data_path": "{x}"}, "x")],
)
def test_a_layout_that_cannot_be_read_is_named(copy, change, cause):
    file = copy / "meta/info.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(BagError, match=f"not laid out as LeRobot.*{cause}"):
        open_recording(copy)


@pytest.mark.parametrize(
    ("tasks", "cause"),
    [('\n{"task_index": 0, "ta', "Line 2 of .*tasks.jsonl"), ("", "has task_index 0, which")],
)
def test_a_damaged_list_of_tasks_is_named(tmp_path, tasks, cause):
    (write_v2(tmp_path, ramps(2)) / "meta/tasks.jsonl").write_text(tasks)
    with pytest.raises(BagError, match=cause):
        open_recording(tmp_path).episode(0)


def test_a_null_task_is_empty(tmp_path):
    (write_v2(tmp_path, ramps(2)) / "meta/tasks.jsonl").write_text('{"task_index":0,"task":null}')
    assert open_recording(tmp_path).episode(0).tasks == ["", ""]


ROWS, LIST = "data/chunk-000/file-000.parquet", "meta/episodes/chunk-000/file-000.parquet"


def set_column(file, name, values):
    table = pq.read_table(file)
    pq.write_table(table.set_column(table.column_names.index(name), name, pa.array(values)), file)


def contents(folder):
    with open_recording(folder) as dataset:
        episodes = (dataset.episode(index) for index in dataset.episodes)
        return [(e.actions.tolist(), e.frame(FRONT, len(e) - 1).tobytes()) for e in episodes]


@pytest.mark.parametrize(
    "files",
    [
        [range(40), range(40, 120)],
        [range(50), range(50, 120)],
        [range(50, 120), range(50)],
        [[*range(0, 120, 2), *range(1, 120, 2)]],
    ],
)
def test_rows_are_found_wherever_they_are(copy, files, monkeypatch):
    monkeypatch.setattr(episode_rows, "_BATCH_ROWS", 16)
    rows = pq.read_table(copy / ROWS)
    for number, taken in enumerate(files):
        pq.write_table(rows.take(list(taken)), (copy / ROWS).with_stem(f"file-00{number}"))
    assert contents(copy) == contents(LEROBOT_V3 / "dataset")


@pytest.mark.parametrize(
    ("taken", "cause"),
    [
        ([*range(50), *range(60, 120)], "has 23 rows in .*, but its `length` is 33"),
        ([*range(60), *range(50, 120)], "has 43 rows"),
        ([*range(50), 49, *range(51, 120)], "lacks or repeats a row after its `frame_index` 9"),
    ],
)
def test_an_episode_with_other_rows_than_its_length_is_refused(copy, taken, cause):
    pq.write_table(pq.read_table(copy / ROWS).take(taken), copy / ROWS)
    with open_recording(copy) as dataset:
        with pytest.raises(BagError, match=f"Episode 1 {cause}"):
            dataset.episode(1)
        assert len(dataset.episode(2)) == 47


@pytest.mark.parametrize(
    ("first", "counted_by", "rate", "kind"),
    [
        (8123.4, "index", 30, np.float64),
        (1.7e9, "index", 30, np.float32),
        (0, "index", 30, np.float32),
        (0, "frame_index", 33, np.float32),
        (0, "frame_index", 27, np.float32),
    ],
)
def test_timestamps_of_a_clock_give_each_row_its_frame(copy, first, counted_by, rate, kind):
    counts = pq.read_table(copy / ROWS)[counted_by].to_numpy()
    set_column(copy / ROWS, "timestamp", (first + counts / rate).astype(kind))
    assert contents(copy) == contents(LEROBOT_V3 / "dataset")


def test_no_frame_comes_from_beyond_the_episodes_window(copy):
    def version():
        return open_recording(copy).clips([0], [FRONT])[0][0].version

    ends, before = pq.read_table(copy / LIST)[f"videos/{FRONT}/to_timestamp"].to_pylist(), version()
    set_column(copy / LIST, f"videos/{FRONT}/to_timestamp", [20 / 30, *ends[1:]])
    episode = open_recording(copy).episode(0)
    assert episode.frame(FRONT, 19).shape == (120, 160, 3)
    with pytest.raises(BagError, match=r"ends after 0\.67 s, before its row 20"):
        episode.frame(FRONT, 20)
    assert version() != before


def test_episodes_that_claim_the_same_frames_are_left_out(copy):
    for name, last in (("file_index", 0), ("from_timestamp", 0.0), ("to_timestamp", 1.0)):
        values = pq.read_table(copy / LIST)[f"videos/{FRONT}/{name}"].to_pylist()
        set_column(copy / LIST, f"videos/{FRONT}/{name}", [*values[:2], last])
    with open_recording(copy) as dataset:
        found, (warning,) = dataset.available(None, [FRONT])
        assert (found, "Episodes 0 and 2 claim the same frames" in warning) == ([1], True)
        assert dataset.available(None, ["observation.images.wrist"]) == ([0, 1, 2], [])
