import shutil
import sqlite3
from contextlib import closing

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from mcap.writer import CompressionType, IndexType, Writer
from rclpy.serialization import serialize_message
from rosgraph_msgs.msg import Clock

from support import messages
from support.messages import SECOND, START
from support.recordings import cut, episode, write_ros1, write_ros2
from vla_ros.core.errors import BagError
from vla_ros.recordings.bag import Bag
from vla_ros.recordings.message_types import typestore
from vla_ros.recordings.opening import find_recordings
from vla_ros.ros.messages import type_name

RECORDS = episode(30, task="lift")


def content(topic, received, message):
    if hasattr(message, "position"):
        return topic, received, list(message.name), list(message.position)
    return topic, received, message.data if isinstance(message.data, str) else bytes(message.data)


EXPECTED = [content(*record) for record in RECORDS]


def read(path):
    with Bag(path) as bag:
        arrivals = bag.messages(bag.topics)
        return [content(each.topic, each.now, each.message) for each in arrivals], bag.warnings


def storage_file(folder):
    return next(file for file in folder.iterdir() if file.name != "metadata.yaml")


def edit_metadata(folder, change):
    metadata = yaml.safe_load((folder / "metadata.yaml").read_text())
    change(metadata["rosbag2_bagfile_information"])
    (folder / "metadata.yaml").write_text(yaml.safe_dump(metadata))


def write_mcap(path, rename=str, **options):
    """By MCAP's own library, which can leave out what rosbag2's presets do."""
    with path.open("wb") as file:
        writer, channels = Writer(file, chunk_size=30_000, **options), {}
        writer.start(profile="ros2")
        for topic, received, message in RECORDS:
            if topic not in channels:
                schema = writer.register_schema(rename(type_name(type(message))), "ros2msg", b"")
                channels[topic] = writer.register_channel(rename(topic), "cdr", schema)
            writer.add_message(channels[topic], received, serialize_message(message), received)
        writer.finish()
    return path


def write_split(folder, parts=3):
    folder.mkdir()
    for part in range(parts):
        written = write_ros2(folder.with_name(f"part{part}"), RECORDS[21 * part : 21 * part + 21])
        storage_file(written).rename(folder / f"{folder.name}_{part}.mcap")
        shutil.move(written / "metadata.yaml", folder / "metadata.yaml")
        written.rmdir()
    names = [f"{folder.name}_{part}.mcap" for part in range(parts)]
    edit_metadata(folder, lambda metadata: metadata.update(relative_file_paths=names))
    return folder


@pytest.mark.parametrize("compression", ["NONE", "FILE", "MESSAGE"])
@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
def test_folder_and_lone_file_give_every_message(tmp_path, storage, compression):
    folder = write_ros2(tmp_path / "bag", RECORDS, storage, compression)
    assert read(folder) == (EXPECTED, [])
    odd = tmp_path / "50% done? #1"
    odd.mkdir()
    assert read(storage_file(folder).rename(odd / storage_file(folder).name)) == (EXPECTED, [])


@pytest.mark.parametrize(
    "options",
    [
        {"compression": CompressionType.LZ4},
        {"use_chunking": False},
        {"index_types": IndexType.CHUNK},
        {"rename": lambda name: name.replace("/msg/", "/").lstrip("/")},
    ],
)
def test_mcap_from_other_writers(tmp_path, options):
    assert read(write_mcap(tmp_path / "a.mcap", **options)) == (EXPECTED, [])


@pytest.mark.parametrize("compression", [None, "BZ2", "LZ4"])
def test_ros1_bag_comes_in_time_order_however_it_was_written(tmp_path, compression):
    by_topic = sorted(RECORDS, key=lambda record: record[0])
    assert read(write_ros1(tmp_path / "a.bag", by_topic, compression)) == (EXPECTED, [])


@pytest.mark.parametrize("version", [1, 3, 5, 9, 12])
def test_any_metadata_version(tmp_path, version):
    def change(metadata):
        # Up to version 3 the paths begin with the bag's folder.
        names = [f"bag/{name}" if version < 4 else name for name in metadata["relative_file_paths"]]
        metadata.clear()
        metadata.update(version=version, relative_file_paths=names)

    edit_metadata(folder := write_ros2(tmp_path / "bag", RECORDS, "SQLITE3"), change)
    assert read(folder) == (EXPECTED, [])


def test_split_bag_whole_and_with_files_lost(tmp_path):
    folder = write_split(tmp_path / "bag")
    assert read(folder) == (EXPECTED, [])
    (folder / "bag_0.mcap").unlink()
    (folder / "bag_2.mcap").write_bytes(b"")
    found, (missing, empty) = read(folder)
    assert found == EXPECTED[21:42]
    assert "1 of the 3 files in metadata.yaml are missing (bag_0.mcap)" in missing
    assert "bag_2.mcap: it is empty" in empty


WRITERS = {
    "mcap": lambda folder: storage_file(write_ros2(folder / "bag", RECORDS)),
    "mcap, zstd chunks": lambda folder: write_mcap(folder / "a.mcap"),
    "mcap, no chunks": lambda folder: write_mcap(folder / "a.mcap", use_chunking=False),
    "zstd file": lambda folder: storage_file(write_ros2(folder / "bag", RECORDS, "MCAP", "FILE")),
    "sqlite": lambda folder: storage_file(write_ros2(folder / "bag", RECORDS, "SQLITE3")),
    "ros1": lambda folder: write_ros1(folder / "a.bag", RECORDS),
}
REPAIRED_BY = {"sqlite": "ros2 bag reindex", "ros1": "rosbag reindex"}


@pytest.mark.parametrize("kind", [kind for kind in WRITERS if kind not in REPAIRED_BY])
def test_cut_off_recording_is_read_as_far_as_it_goes(tmp_path, kind):
    cut(file := WRITERS[kind](tmp_path), 0.7)
    found, (warning,) = read(file)
    assert 0.4 * len(EXPECTED) < len(found) < len(EXPECTED)
    assert found == EXPECTED[: len(found)]
    assert f"{file.name} is cut off" in warning


@pytest.mark.parametrize("kind", [kind for kind in WRITERS if kind not in REPAIRED_BY])
def test_a_cut_anywhere_gives_a_true_beginning_or_a_refusal(tmp_path, kind):
    whole = (file := WRITERS[kind](tmp_path)).read_bytes()

    @given(st.integers(0, len(whole) - 1))
    def check(length):
        file.write_bytes(whole[:length])
        try:
            found, warnings = read(file)
        except BagError:
            assert length < 0.6 * len(whole)
            return
        assert found == EXPECTED[: len(found)]
        assert warnings or found == EXPECTED

    check()


@pytest.mark.parametrize("kind", REPAIRED_BY)
def test_a_cut_off_file_that_needs_repair_names_the_tool(tmp_path, kind):
    whole = (file := WRITERS[kind](tmp_path)).read_bytes()
    for length in (100, 4096 * 20, len(whole) // 2 + 1, len(whole) - 1):
        file.write_bytes(whole[:length])
        with pytest.raises(BagError, match=f"Cannot read .*{file.name}.*`{REPAIRED_BY[kind]}`"):
            read(file)


def test_messages_left_in_sqlites_log_are_not_silently_lost(tmp_path):
    source = storage_file(write_ros2(tmp_path / "source", RECORDS[:-1], "SQLITE3"))
    (crashed := tmp_path / "bag").mkdir()
    with closing(sqlite3.connect(source)) as database:
        database.execute("PRAGMA journal_mode=WAL")
        _, received, message = RECORDS[-1]
        query = "INSERT INTO messages (topic_id, timestamp, data) VALUES (3, ?, ?)"
        database.execute(query, (received, serialize_message(message)))
        database.commit()
        for suffix in ("", "-wal"):
            shutil.copy(f"{source}{suffix}", crashed / f"bag_0.db3{suffix}")
    before = {file: file.read_bytes() for file in crashed.iterdir()}
    with pytest.raises(BagError, match=r"still in bag_0\.db3-wal.*ros2 bag reindex"):
        read(crashed)
    assert {file: file.read_bytes() for file in crashed.iterdir()} == before


def test_damage_in_the_middle_is_reported(tmp_path):
    data = bytearray((file := write_mcap(tmp_path / "a.mcap")).read_bytes())
    data[len(data) // 2 : len(data) // 2 + 50] = bytes(50)
    file.write_bytes(data)
    found, (warning,) = read(file)
    assert 0 < len(found) < len(EXPECTED)
    assert found == EXPECTED[: len(found)]
    assert "damaged" in warning


def test_a_message_that_cannot_be_decoded_is_counted(tmp_path):
    records = [*RECORDS, ("/joint_states", RECORDS[-1][1], b"\x00\x01\x00\x00junk")]
    assert read(write_ros2(tmp_path / "bag", records)) == (
        EXPECTED,
        ["1 messages on /joint_states are not valid sensor_msgs/msg/JointState."],
    )


def test_a_recorded_clock_replaces_receive_times(tmp_path):
    state = messages.joint_state({"a": 1}, 7 * SECOND)
    clock = Clock(clock=state.header.stamp)
    records = [("/j", START, state), ("/clock", START + 1, clock), ("/j", START + SECOND, state)]
    with Bag(write_ros2(tmp_path / "bag", records)) as bag:
        assert [(each.now, each.elapsed) for each in bag.messages(["/j"])] == [(7 * SECOND, 1.0)]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"time,joint\n0,1\n", "not an MCAP, sqlite3 or ROS 1"),
        (b"\x89MCAP0\r\n\x01", "cut off or damaged before its first message"),
    ],
)
def test_refusal_names_the_cause(tmp_path, data, cause):
    (tmp_path / "a.mcap").write_bytes(data)
    with pytest.raises(BagError, match=cause):
        read(tmp_path / "a.mcap")


def test_folders_that_are_no_bags(tmp_path):
    empty = write_ros2(tmp_path / "empty", [], "SQLITE3")
    storage_file(hollow := write_ros2(tmp_path / "hollow", RECORDS)).unlink()
    causes = {
        tmp_path / "absent": "does not exist",
        tmp_path: r"no \.mcap",
        empty: "holds no ROS messages",
        hollow: r"lacks the files .*hollow\.mcap",
    }
    for path, cause in causes.items():
        with pytest.raises(BagError, match=cause):
            read(path)


def test_finding_bags_in_folders(tmp_path):
    (day := tmp_path / "day").mkdir()
    (write_split(day / "crashed") / "metadata.yaml").unlink()
    write_ros2(day / "whole", RECORDS[:3])
    for name in ("run_10.mcap", "run_2.mcap", "._run_2.mcap", "notes.txt"):
        (day / name).touch()
    (day / "circle").symlink_to(tmp_path)
    found = find_recordings(
        [str(tmp_path), str(day / "whole" / "metadata.yaml"), str(day / "absent")]
    )
    assert found == [day / n for n in ("run_2.mcap", "run_10.mcap", "crashed", "whole", "absent")]
    assert read(day / "crashed")[0] == EXPECTED


def test_the_copied_action_chunk_definition_is_the_real_one(request):
    from rosbags.typesys import get_types_from_msg

    for kind in ("ActionChunk", "ExecutorState"):
        name, file = f"vla_ros/msg/{kind}", request.config.rootpath / f"msg/{kind}.msg"
        real = get_types_from_msg(file.read_text(), name)
        assert typestore().fielddefs[name] == real[name]
