import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import xxhash

from support.packs import describe
from vla_ros import VlaError
from vla_ros.checkpoints import file_hashes
from vla_ros.checkpoints.file_hashes import hash_file
from vla_ros.checkpoints.identity import verify_unchanged
from vla_ros.checkpoints.run_record import RunRecord, model_differences
from vla_ros.settings.building import build_settings
from vla_ros.settings.node import PolicyNodeSettings


@pytest.fixture
def run(packs, tmp_path):
    """A training run's folders, whose `last` is a link."""
    settings = packs.settings("internvla_a1/tiny")
    for step in ("1", "2"):
        shutil.copytree(settings["checkpoint"], tmp_path / step)
    (tmp_path / "last").symlink_to("1")
    return {**settings, "checkpoint": tmp_path / "last"}


def test_a_link_that_moves_to_a_copy_is_the_same_model_but_not_during_a_load(run, tmp_path):
    first = describe(run)
    verify_unchanged(first)
    (tmp_path / "last").unlink()
    (tmp_path / "last").symlink_to("2")
    assert not model_differences(first.info, describe(run).info)
    assert describe({**run, "foresight": True}).info.fingerprint == first.info.fingerprint
    with pytest.raises(VlaError, match="changed while they were being loaded"):
        verify_unchanged(first)


@pytest.mark.parametrize("part", ["weights", "statistics", "configuration"])
def test_the_part_that_changed_is_named(run, tmp_path, part):
    known = describe(run)
    if part == "weights":  # one bit, in the first row of the head
        tensor = known.tensors["model.action_out_proj.weight"]
        content = bytearray(tensor.path.read_bytes())
        content[tensor.start] ^= 1
        tensor.path.write_bytes(content)
    else:
        file = tmp_path / "1" / ("stats.json" if part == "statistics" else "config.json")
        content = json.loads(file.read_text())
        if part == "statistics":
            content["aloha"]["action"]["std"][3] *= 1.01
        else:
            content["max_period"] = 5.0
        file.write_text(json.dumps(content))
    found = describe(run).info
    assert found.fingerprint != known.info.fingerprint
    assert model_differences(known.info, found) == [part]
    old, new = RunRecord.of_model(known.info), RunRecord.of_model(found)
    assert old.differences(new) == [f"the {part} changed"]


def test_a_record_of_parameters_survives_storage_and_says_what_differs(tmp_path):
    def record(**more):
        values = {"joints": ["a"], "urdf": str(urdf), "camera.top.topic": "/top", "seed": 3, **more}
        return RunRecord.of_settings(build_settings(PolicyNodeSettings, values))

    (urdf := tmp_path / "robot.urdf").write_text("<robot/>")
    old = RunRecord.from_json(json.loads(json.dumps(record().to_json())))
    assert old == record(load_timeout=5.0, checkpoint="/moved")
    assert old.digest == record().digest
    urdf.write_text("<robot name='other'/>")
    new = record(**{"camera.top.swap_red_blue": True, "seed": 4})
    assert old.differences(new) == [
        "the URDF changed",
        "`seed` was 3 and is now 4",
        "`camera.top.swap_red_blue` was at its default and is now true",
    ]
    assert old.digest != new.digest


@pytest.fixture
def hashing(tmp_path, monkeypatch):
    """Every file counts as large. `passes` counts how often one was read through."""
    passes, real = [], xxhash.xxh3_128
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(file_hashes, "_LEAST_BYTES", 1)
    monkeypatch.setattr(file_hashes, "_in_memory", {})
    monkeypatch.setattr(xxhash, "xxh3_128", lambda: passes.append(1) or real())
    (file := tmp_path / "weights").write_bytes(b"first")

    def set_age(seconds):
        now = file.stat().st_ctime_ns + seconds * 10**9
        monkeypatch.setattr(file_hashes, "time", SimpleNamespace(time_ns=lambda: now))

    return SimpleNamespace(file=file, passes=passes, set_age=set_age, cache=tmp_path / "cache")


def test_a_file_is_read_once_until_it_changes_even_with_its_time_set_back(hashing):
    file, before = hashing.file, hashing.file.stat()
    hashing.set_age(60)
    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(hash_file, [file] * 32)) == {xxhash.xxh3_128_hexdigest(b"first")}
    file_hashes._in_memory.clear()  # as in another process
    hashing.passes.clear()
    assert (hash_file(file), hashing.passes) == (xxhash.xxh3_128_hexdigest(b"first"), [])
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        time.sleep(0.01)
        file.write_bytes(b"other")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert hash_file(file) == xxhash.xxh3_128_hexdigest(b"other")


def test_a_file_that_may_change_within_one_timestamp_is_not_remembered(hashing, monkeypatch):
    monkeypatch.setattr(file_hashes, "_stamp", lambda status: "1 1 5 0 0")
    hashing.set_age(1)
    hash_file(hashing.file)
    hashing.file.write_bytes(b"other")
    assert hash_file(hashing.file) == xxhash.xxh3_128_hexdigest(b"other")


def test_a_cache_that_is_damaged_or_cannot_be_written_does_no_harm(hashing):
    hashing.set_age(60)
    right = hash_file(hashing.file)
    (entry,) = hashing.cache.glob("vla_ros/hashes/*")
    entry.write_bytes(entry.read_bytes()[:-3] + b"\xff")
    file_hashes._in_memory.clear()
    assert hash_file(hashing.file) == right
    shutil.rmtree(hashing.cache)
    hashing.cache.touch()  # even root cannot make a folder there
    file_hashes._in_memory.clear()
    hashing.passes.clear()
    assert (hash_file(hashing.file), hash_file(hashing.file), hashing.passes) == (right, right, [1])
