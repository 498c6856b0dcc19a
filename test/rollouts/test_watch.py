"""What voids a task, and what a bag is found to lack."""

import json
import struct
import threading

import numpy as np
import pytest

from vla_ros.checkpoints.run_record import RunRecord
from vla_ros.core.status import Level, Status
from vla_ros.recordings.bag import Bag
from vla_ros.recordings.mcap_writer import McapWriter
from vla_ros.rollouts import bag_writer
from vla_ros.rollouts.completeness import Completeness
from vla_ros.rollouts.watch import TaskWatch


def status(level=Level.OK, weights="1", **values):
    record = json.dumps(RunRecord({"weights": weights}).to_json())
    return Status(level, "Why.", {"state": "active", "restarts": "2", "record": record, **values})


@pytest.mark.parametrize(
    ("later", "words"),
    [
        (status(Level.WARN), ""),
        (status(Level.ERROR), "The policy was down. Why."),
        (status(state="inactive"), "The policy was down. Why."),
        (status(restarts="3"), "The policy was down, and has been restarted."),
        (status(switching="true"), "The policy was being changed in the middle. Why."),
        (status(weights="2"), "The set-up was changed in the middle: the weights changed."),
    ],
)
def test_trouble_counts_although_it_has_passed(later, words):
    watch = TaskWatch("x")
    for each in (status(), later, status()):
        watch.note_status("policy", each)
    assert watch.conclusion() == words


def test_another_task_counts_only_once_ours_has_begun():
    watch = TaskWatch("go left")
    watch.note_chunk("the one before")
    watch.note_progress(0.1, is_playing=True)
    watch.note_chunk("go  left")
    assert not watch.trouble
    watch.note_chunk("go right")
    assert "changed to 'go right'" in watch.trouble


@pytest.mark.parametrize(
    ("latency", "silence", "is_void"), [(0.1, 7, True), (0.1, 2, False), (8, 9, False)]
)
def test_silence_is_an_outage_unless_the_policy_is_that_slow(latency, silence, is_void):
    watch = TaskWatch("x")
    watch.note_progress(latency, is_playing=True)
    watch.note_progress(latency + silence, is_playing=False)
    assert bool(watch.conclusion()) == is_void


def test_each_warning_is_passed_on_once_whatever_its_numbers():
    watch = TaskWatch("x", (said := []).append)
    watch.note_status("policy", status(warnings="The task is cut. | elbow is at 1.5."))
    watch.note_status("policy", status(warnings="elbow is at -2."))
    watch.note_status("sensors", Status(Level.WARN, "top is dark.", {}))
    assert said == watch.warnings == ["The task is cut.", "elbow is at 1.5.", "top is dark."]


@pytest.mark.parametrize("stamped", [True, False])
@pytest.mark.parametrize("lost", [[], [7], [20, 21, 22, 250], range(200, 300)])
def test_dropped_frames_are_counted_despite_jitter(lost, stamped):
    period, random = 10**9 / 29.97, np.random.default_rng(0)
    times = (np.arange(300) + random.uniform(0, 0.2, 300)) * period
    times[100] += 0.7 * period
    counts = Completeness({"top": "/top"}, ["/top"], [], 0)
    for time in np.delete(times, list(lost)).astype(int).tolist():
        stamp = divmod(time + 5 * 10**9, 10**9) if stamped else (0, 0)
        counts.note_message("/top", b"\0\1\0\0" + struct.pack("<iI", *stamp), time)
    found = counts.conclude(int(300 * period), needs_commands=False)
    assert found.dropped_frames == {"top": pytest.approx(len(lost), abs=len(lost) // 50)}
    assert bool(found.warnings) == bool(lost)


@pytest.mark.parametrize(("last_command", "is_warned"), [(0.1, True), (1.0, False)])
def test_a_take_over_without_the_persons_commands_is_pointed_out(last_command, is_warned):
    counts = Completeness({}, [], ["/arm"], 0)
    counts.note_takeover(True, 0)
    counts.note_message("/arm", b"", int(last_command * 1e9))
    warnings = counts.conclude(2 * 10**9, needs_commands=True).warnings
    assert ["during a take-over" in each for each in warnings] == ([True] if is_warned else [])


def test_a_slow_disk_costs_frames_but_no_memory_and_no_commands(tmp_path, monkeypatch):
    disk, add = threading.Event(), McapWriter.add
    monkeypatch.setattr(McapWriter, "add", lambda *given: disk.wait() and add(*given))
    monkeypatch.setattr(bag_writer, "_MAX_WAITING_BYTES", 250_000)
    writer, kind = bag_writer.BagWriter(tmp_path / "bag.mcap"), "std_msgs/msg/String"
    sizes = [100_000] * 5 + [8]
    taken = [writer.add("/a", kind, bytes(size), n + 1) for n, size in enumerate(sizes)]
    disk.set()
    writer.finish()
    assert taken == [True, True, True, False, False, True]
    with Bag(tmp_path / "bag.mcap") as bag:
        assert [record[1] for record in bag.serialized(["/a"])] == [1, 2, 3, 6]
