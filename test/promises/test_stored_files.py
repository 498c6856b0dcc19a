"""Files that an earlier release wrote or read must open whole in every later one."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
import yaml
from mcap.reader import make_reader

from support.saving import STORED
from support.trials import Script
from vla_ros.recordings.bag import Bag
from vla_ros.rollouts.log import open_log
from vla_ros.rollouts.rates import TrialRates
from vla_ros.settings.building import build_settings
from vla_ros.settings.executor import ExecutorSettings
from vla_ros.settings.node import PolicyNodeSettings
from vla_ros.settings.parameter_file import read_parameters


def leaves(tree, *keys):
    if isinstance(tree, dict):
        return {name: leaf for key in tree for name, leaf in leaves(tree[key], *keys, key).items()}
    return {keys: list(tree) if isinstance(tree, tuple) else tree}


def test_a_parameter_file():
    file = STORED / "parameters.yaml"
    parameters, read = read_parameters(str(file), ()), {}
    for node in (PolicyNodeSettings, ExecutorSettings):
        read |= leaves(dataclasses.asdict(build_settings(node, parameters)))
    written = leaves(yaml.safe_load(file.read_text(encoding="utf-8"))["/**"]["ros__parameters"])
    assert {name: read.get(name) for name in written} == written


def test_trials_go_on_from_a_stored_log(tmp_path):
    stored = json.loads((STORED / "trials.json").read_text("utf-8"))["trials"]
    shutil.copy(STORED / "trials.json", tmp_path)
    robot, cube = Script("lab/tuned@v1"), "Put the cube in the bowl"
    with open_log(tmp_path) as log:
        robot.loop(log).complete([], [cube, "plié"], 2)
    assert robot.calls == ["home", *[cube, "home", "plié", "home"] * 2]
    assert "apart: 2, since they do not record what ran" in robot.said[0]
    saved = json.loads((tmp_path / "trials.json").read_text("utf-8"))["trials"]
    assert all(old.items() <= new.items() for old, new in zip(stored, saved[:4], strict=True))
    assert [each["bag"] for each in saved[4:6]] == ["trial_0005.mcap", "trial_0006.mcap"]
    report = TrialRates(log).summary()
    counts = [(each["successes"], each["trials"]) for each in report["checkpoints"]]
    assert (counts, report["unjudged"]) == ([(1, 1), (4, 4)], 1)
    assert [(each["successes"], each["trials"]) for each in report["earlier"]] == [(1, 2)]


def offline_chunk():
    with Bag(STORED / "messages.mcap") as bag:
        (arrival,) = bag.messages(["/vla_policy/action_chunk"])
    return arrival.message


def played(kind="ActionChunk"):
    """As a subscriber gets it from `ros2 bag play`, which ignores the definitions in the bag."""
    serialization = pytest.importorskip("rclpy.serialization")
    from vla_ros import msg

    with (STORED / "messages.mcap").open("rb") as file:
        found = {schema.name: each.data for schema, _, each in make_reader(file).iter_messages()}
    return serialization.deserialize_message(found[f"vla_ros/msg/{kind}"], getattr(msg, kind))


@pytest.mark.parametrize("read", [offline_chunk, played])
def test_a_recorded_chunk(read):
    chunk = read()
    times = (chunk.header.stamp, chunk.start, chunk.valid_until, chunk.step, chunk.inference_time)
    assert [(each.sec, each.nanosec) for each in times] == [(1, 2), (3, 4), (5, 6), (7, 8), (9, 10)]
    assert (chunk.header.frame_id, chunk.stream_id, chunk.sequence) == ("base", 2**63 + 1, 11)
    assert (list(chunk.names), list(chunk.spaces)) == (["elbow", "gripper"], [1, 5])
    np.testing.assert_array_equal(np.reshape(chunk.actions, (chunk.horizon, 2)), [[0.5, 1], [2, 4]])
    assert chunk.control_ready is True
    assert (chunk.task, chunk.policy, chunk.placement) == ("plié", "pi0", "cpu")
    assert [(each.key, each.value) for each in chunk.extras] == [("precision", "int8")]


def test_a_recorded_executor_state():
    state = played("ExecutorState")
    assert (state.header.stamp.sec, state.mode, state.reason) == (12, 2, "Playing.")
    assert (state.stream_id, state.sequence, state.row) == (13, 14, 1.5)
    assert (state.received_stream_id, state.received_sequence) == (15, 16)
    assert (state.moving, state.speed_scale, state.dry_run) == (True, 0.25, True)
    assert (list(state.names), list(state.command)) == (["elbow"], [0.75])
    assert [(each.key, each.value) for each in state.extras] == [("seam", "0.1")]
