"""A force and torque sensor as a source of state, in the commands and in the node."""

import csv
import json

import numpy as np
import pytest
from geometry_msgs.msg import WrenchStamped

from support import messages
from support.commands import overrides
from support.datasets import picture, write_v2
from support.packs import TOLERANCE, distance
from support.recordings import STEP, write_ros2
from support.robots import JOINTS, policy_info, robot_parameters, small_robot
from support.ros import actions_of
from vla_ros import Observation, VlaError, load_policy
from vla_ros.core.units import message_ns
from vla_ros.recordings.dataset_meta import EPISODE_SPACING
from vla_ros.robot.chunk_layout import ChunkLayout

ROWS = 6
STATE = [*JOINTS[:4], "wrench.ty", "wrench.fz"]
WITH_WRENCH = {
    "joints": STATE,
    "action_names": JOINTS,
    "joint.wrench.topic": "/ft",
    "joint.wrench.fz.scale": -2.0,
    "joint.gripper.scale": 1.0,
    "task": "pick",
    "threads": 1,
}
STATES = np.float32(20 + 15 * np.sin(np.arange(ROWS)[:, None] / 5 + np.arange(6)))
"""These are in the policy's units, whose angles are degrees."""


def write_bag(path):
    records = []
    for row, state in enumerate(STATES.tolist()):
        stamp = EPISODE_SPACING + row * STEP
        wrench = WrenchStamped(header=messages.header(stamp))
        wrench.wrench.torque.y, wrench.wrench.force.z = state[4], state[5] / -2
        wrench.wrench.force.y = wrench.wrench.torque.z = 99.0
        positions = dict(zip(JOINTS, np.radians(state), strict=True))
        records += [
            ("/ft", stamp, wrench),
            ("/joint_states", stamp, messages.joint_state(positions, stamp)),
            ("/wrist/image_raw", stamp, messages.image(picture(row), stamp)),
        ]
    return write_ros2(path, records)


def write_dataset(path):
    return write_v2(path, [(STATES, STATES)], None, ["wrist"])


def test_its_columns():
    names = ["wrench.fx", "left_wrench.tz", "wrench"]
    state = small_robot(joints=names, grippers=[]).state
    assert [(c.unit, c.scale) for c in state[:2]] == [("N", 1), ("N m", 1)]
    assert state[2].source.kind == "joint"


def test_it_needs_a_topic_and_is_no_action():
    def layout(**changes):
        given = {"joints": [*JOINTS[1:], "left_wrench.fx"], **changes}
        return ChunkLayout(small_robot(**given), policy_info())

    with pytest.raises(VlaError, match=r"`joint.left_wrench.topic` is empty.*WrenchStamped"):
        layout()
    (gap,) = layout(**{"joint.left_wrench.topic": "/ft"}).gaps
    assert gap.startswith("left_wrench.fx would be played as positions")


@pytest.mark.parametrize("write", [write_bag, write_dataset])
def test_check_sees_it_in_the_policys_units(cli, packs, tmp_path, write):
    given = overrides(robot_parameters(packs, **WITH_WRENCH))
    report = json.loads(cli("check", "--bag", write(tmp_path / "data"), "--json", *given).out)
    seen = {each["name"]: (each["low"], each["high"]) for each in report["joints"]}
    for name, values in zip(STATE, STATES.T, strict=True):
        assert seen[name] == pytest.approx((values.min(), values.max()))


def test_eval_predicts_the_same_from_a_bag_and_a_data_set(cli, packs, tmp_path):
    given = overrides(robot_parameters(packs, **WITH_WRENCH))
    predicted = []
    for write in (write_bag, write_dataset):
        out = tmp_path / f"{write.__name__}_out"
        recording = write(tmp_path / write.__name__)
        assert cli("eval", recording, *given, "--out", out, "--stride", 99).code == 0
        (table,) = out.glob("bags/*/steps.csv")
        rows = csv.DictReader(table.read_text().splitlines())
        predicted.append([float(row[f"{JOINTS[0]}.predicted"]) for row in rows])
    assert len(predicted[0])
    assert np.degrees(predicted[0]) == pytest.approx(predicted[1], abs=1e-3)


@pytest.mark.slow
def test_the_node_gets_it_from_a_played_data_set(graph, packs, tmp_path):
    parameters = robot_parameters(packs, **WITH_WRENCH, use_sim_time=True, pacing="continuous")
    parameters |= {"ignore_checks": ["state", "units", "names"], "inference_timeout": 60.0}
    node = graph.policy_node(parameters | {"autostart": True})
    node.wait_for_diagnostic("sensors", "/clock: the time is 0")
    file, data = graph.parameter_file(parameters), write_dataset(tmp_path / "data")
    graph.vla_ros("play", data, "--params-file", file, "--rate", 0.2, "--loop")
    chunk = node.next_chunk()
    stamp = message_ns(chunk.header.stamp)
    row = (stamp - EPISODE_SPACING) // STEP
    with load_policy(**packs.settings("pi05/tiny", num_steps=1)) as policy:
        expected = policy.predict(Observation({"wrist": picture(row)}, STATES[row], "pick", stamp))
    assert distance(actions_of(chunk)[:, :5], np.radians(expected.actions[:, :5])) <= TOLERANCE
