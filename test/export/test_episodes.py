"""Which parts of a bag become episodes, and where their actions come from."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from support import demonstrations as bags
from support.demonstrations import (
    CAMERA,
    COMMANDS,
    SCALES,
    STATE,
    demonstration,
    reports,
    swaying,
    times,
    without,
)
from vla_ros.recordings.message_types import CLOCK, empty_message, new_message
from vla_ros.recordings.opening import open_dataset
from vla_ros.robot.codecs.codec import set_time
from vla_ros.robot.codecs.executor_state import OUTPUTS_TOPIC, encode_output
from vla_ros.robot.codecs.twist import TwistCommand
from vla_ros.settings.executor import OutputSettings


def assert_actions(rows, moments, motion=swaying):
    expected = [SCALES * motion(time) for time in moments]
    np.testing.assert_allclose(rows["action"], expected, atol=1e-3)


def pausing(start, end):
    """The motion stands still between these times."""
    return lambda time: swaying(min(time, start) + max(0, time - end))


def corrected_trial():
    """The policy drives for a second, a person for one and a half, and the policy again."""
    doing = reports(0, 1, "plays") + reports(1, 2.5, "taken over") + reports(2.5, 3, "plays")
    return demonstration(3) + doing


def test_a_bag_is_cut_into_its_tasks_without_the_way_home(export, tmp_path):
    doing = reports(0, 0.5, "waits") + reports(0.5, 2, "plays") + reports(2, 3, "goes home")
    result = export(
        demonstration(4, "put 杯子") + bags.task(3, "wipe") + doing + reports(3, 4, "plays")
    )
    assert [(each["task"], each["start_s"]) for each in result.episodes] == [
        ("put 杯子", 0.5),
        ("wipe", 3),
    ]
    assert_actions(result.rows, times(0.5, 2, 10) + times(3, 4, 10))
    assert not result.rows["intervention"].any()
    assert result.rows["index"].tolist() == list(range(25))
    with open_dataset(tmp_path / "dataset") as dataset:
        assert [dataset.episode(index).tasks[0] for index in (0, 1)] == ["put 杯子", "wipe"]


@pytest.mark.parametrize(("motion", "lengths"), [(pausing(0.9, 2), [20]), (swaying, [10, 10])])
def test_a_wait_is_cut_out_and_leaves_no_jump(export, motion, lengths):
    doing = reports(0, 1, "plays") + reports(1, 2, "waits") + reports(2, 3, "plays")
    result = export(demonstration(3, motion=motion) + doing)
    assert [each["frames"] for each in result.episodes] == lengths
    assert_actions(result.rows, times(0, 1, 10) + times(2, 3, 10), motion)


def test_a_slowed_executor_does_not_teach_a_slow_policy(export):
    result = export(demonstration(2) + reports(0, 2, "plays", speed_scale=0.5))
    assert_actions(result.rows, times(0, 2, 5))


def test_what_a_person_drove_is_marked_and_can_be_chosen(export):
    marks = export(corrected_trial()).rows["intervention"]
    assert marks.tolist() == [False] * 10 + [True] * 15 + [False] * 5
    chosen = export(None, "--corrections", out="corrections").rows
    assert_actions(chosen, times(1, 2.5, 10))
    demonstrated = export(demonstration(), "--corrections", out="demonstrated").rows
    assert demonstrated["intervention"].tolist() == [True] * 20


def test_a_leader_arm_counts_only_while_it_drives(export):
    leader = bags.states(times(0, 3, 50), lambda time: swaying(time) + 0.05, "/leader")
    result = export(corrected_trial() + leader, "--actions", "leader")
    assert_actions(result.rows, times(0, 3, 10), lambda t: swaying(t) + 0.05 * (0.99 < t < 2.49))
    assert "No bag has a message on /laeder" in export(None, "--actions", "/laeder", out="x").err


def test_the_recorded_order_of_an_array_comes_before_the_files(export):
    output = OutputSettings("position", COMMANDS, ("gripper", "pan", "lift"))
    ((key, value),) = encode_output("arm", output).items()
    entry = (OUTPUTS_TOPIC, 0, new_message("diagnostic_msgs/msg/KeyValue", key, value))
    rows = export([entry, *demonstration(1)], **{"output.arm.joints": bags.JOINTS}).rows
    assert_actions(rows, times(0, 1, 10))


def test_the_executors_report_gives_what_no_topic_has(export):
    sent = {"pan": 0.1, "lift": 0.2, "gripper": 0.3}
    result = export(without(demonstration(1), COMMANDS) + reports(0, 1, "plays", command=sent))
    assert_actions(result.rows, times(0, 1, 10), lambda time: np.array([0.1, 0.2, 0.3]))


def test_an_arm_that_is_guided_by_hand_gets_its_next_state(export):
    rows = export(without(demonstration(), COMMANDS), "--actions", STATE).rows
    np.testing.assert_allclose(rows["action"][:-1], rows["observation.state"][1:], atol=1e-4)


def test_a_joystick_at_rest_holds_its_last_command(export):
    motion = pausing(0.94, 2)
    pretended = reports(0, 3, "plays", dry_run=True, command=dict.fromkeys(bags.JOINTS, 9.0))
    result = export(without(demonstration(3, motion=motion), COMMANDS, 0.95, 1.99) + pretended)
    assert_actions(result.rows, times(0, 3, 10), motion)


@pytest.mark.parametrize("last_speed", [0.0, 0.2])
def test_a_speed_holds_only_if_it_is_zero(export, last_speed):
    records = without(demonstration(), COMMANDS)
    for time in times(0, 1, 50):
        speed = 0.2 if time < 0.97 else last_speed
        message = empty_message("geometry_msgs/msg/TwistStamped")
        TwistCommand(bags.stamp(time), "", [speed, 0, 0], [0, 0, 0]).fill(message)
        records.append(("/cmd_vel", time, message))
    result = export(records, "--actions", "/cmd_vel", action_names=["base.vx"])
    if last_speed:
        assert "lacks commands for base.vx" in result.log
    else:
        assert result.rows["action"] == pytest.approx([0.2] * 10 + [0] * 10)


def frozen(records):
    still = bags.frames(times(0.5, 3, 10), draw=lambda time: bags.picture(0.5))
    return without(records, CAMERA, 0.5) + still


def resized(records):
    larger = bags.frames(times(1, 3, 10), draw=lambda time: bags.picture(time, (64, 64)))
    return without(records, CAMERA, 1) + larger


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda x: without(x, CAMERA, 1, 1.3), f"gap of 0.40 s. {CAMERA} was silent for 0.40 s"),
        (lambda x: without(x, CAMERA, 1.5), f"{CAMERA} was silent for 1.5"),
        (lambda x: without(x, CAMERA, end=2.5), f"{CAMERA} was silent for 2.5"),
        (lambda x: without(x, STATE, 1, 1.7), f"{STATE} was silent for 0.72 s"),
        (lambda x: without(x, CAMERA), f"There is no message on {CAMERA}"),
        (frozen, "frozen while the arm moves"),
        (resized, "has the shape [64, 64, 3], and earlier [48, 64, 3]"),
        (lambda x: without(x, COMMANDS), "It has no commands. Give their topic as --actions"),
        (lambda x: without(x, COMMANDS, 1, 2), "moves, and no command was recorded"),
        (lambda x: without(x, bags.TASK), "No task was driven"),
    ],
)
def test_a_faulty_episode_is_reported_and_left_out(export, tmp_path, spoil, cause):
    bags.write_bag(tmp_path / "bags/sound.mcap", demonstration(0.5))
    result = export(spoil(demonstration(3)))
    assert [cause in each["reason"] for each in result.left_out] == [True], result.left_out
    assert_actions(result.rows, times(0, 0.5, 10))
    assert len(list(tmp_path.glob("dataset/videos/*/*/*"))) == 1


def test_a_gap_spoils_only_its_own_episode_and_one_lost_frame_none(export):
    records = demonstration(3) + bags.task(1, "second") + bags.task(2, "third")
    result = export(without(without(records, CAMERA, 1.2, 1.6), CAMERA, 2.5, 2.6))
    assert [(x["task"], x["repeated"]) for x in result.episodes] == [("pick", 0), ("third", 1)]
    assert [each["start_s"] for each in result.left_out] == [1]
    assert not export(None, "--max-gap", 0.6, out="lenient").left_out


def test_a_simulators_reset_begins_an_episode(export):
    records = []
    for lap, seconds in enumerate([2, 1]):
        own = demonstration(seconds)
        for time in times(-0.0001, seconds + 0.01, 100):
            set_time((tick := empty_message(CLOCK)).clock, bags.stamp(time + 0.0001))
            own.append(("/clock", time, tick))
        records += [(topic, time + 3 * lap, message) for topic, time, message in own]
    assert_actions(export(records).rows, times(0, 2, 10) + times(0, 1, 10))


def test_trials_give_their_verdicts_and_corrected_tasks(export, tmp_path):
    trials = []
    for number, success in enumerate([True, False, None], 1):
        bag = bags.write_bag(tmp_path / f"bags/trial_{number}.mcap", demonstration(number / 2))
        trials.append({"checkpoint": "", "task": "pick it", "bag": bag.name, "success": success})
    (tmp_path / "bags/trials.json").write_text(json.dumps({"version": 1, "trials": trials}))
    assert "no verdict" in export(None).left_out[0]["reason"]
    listed = pq.read_table(tmp_path / "dataset/meta/episodes").to_pydict()
    assert (listed["success"], listed["tasks"]) == ([True, False], [["pick it"]] * 2)
    assert listed["bag"] == ["bags/trial_1.mcap", "bags/trial_2.mcap"]
    assert [each["frames"] for each in export(None, "--successes", out="good").episodes] == [5]


def test_a_simulations_episode_has_its_verdict(export, tmp_path):
    bags.write_bag(tmp_path / "bags/episode.mcap", demonstration(0.5))
    (tmp_path / "bags/result.json").write_text('{"success": false}')
    assert export(None).episodes[0]["success"] is False


def test_commands_that_cannot_be_read_spoil_the_rest_of_their_bag(export):
    wrong = bags.arrays([3.5], lambda time: [0.0], COMMANDS)
    result = export(demonstration(5) + bags.task(1, "second") + bags.task(4, "third") + wrong)
    assert [each["task"] for each in result.episodes] == ["pick"]
    assert ["arrays of 1 values" in each["reason"] for each in result.left_out] == [True, True]


def test_the_environments_state_needs_no_camera(export, tmp_path):
    objects = bags.arrays(times(0, 1, 50), lambda time: [time, 7.0], "/objects")
    changes = {"camera.front.topic": None, "environment_state_topic": "/objects"}
    rows = export(demonstration(1) + objects, **changes).rows
    assert rows["observation.environment_state"] == pytest.approx(np.c_[times(0, 1, 10), [7] * 10])
    assert_actions(rows, times(0, 1, 10))
    assert not (tmp_path / "dataset/videos").exists()
