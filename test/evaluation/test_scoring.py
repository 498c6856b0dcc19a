"""A bag and a scripted policy, simple enough to score by hand.

Every joint is at 0.01 * step radians. The policy always answers 0, 0, 0.
"""

import dataclasses
import io
import math
import tracemalloc

import numpy as np
import pytest
from builtin_interfaces.msg import Duration
from mcap.reader import make_reader
from rclpy.serialization import deserialize_message
from rosbags.highlevel import AnyReader
from rosgraph_msgs.msg import Clock
from std_msgs.msg import Float64MultiArray, String
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from support import messages
from support.messages import SECOND, START
from support.packs import describe
from support.recordings import STEP, cut, episode, executor_states, without, write_ros1, write_ros2
from support.robots import JOINTS, robot_settings
from support.scoring import ScriptedPolicy, score_with
from vla_ros.core.errors import BagError, PredictionError, SettingsError
from vla_ros.core.report import Mode
from vla_ros.evaluation.evaluation import Evaluation
from vla_ros.evaluation.highlights import MAX_CHUNKS
from vla_ros.evaluation.plan import Plan
from vla_ros.evaluation.step_table import StepTable
from vla_ros.msg import ActionChunk
from vla_ros.recordings.bag import Bag
from vla_ros.recordings.recording import Clip

HORIZON = 3
approx = lambda value: pytest.approx(value, abs=1e-6)  # noqa: E731


def ramp(steps, **options):
    return episode(steps, lambda step: [0.01 * step] * len(JOINTS), **options)


@pytest.fixture
def info(packs):
    return dataclasses.replace(describe(packs.settings("pi05/tiny")).info, horizon=HORIZON)


@pytest.fixture
def score(tmp_path, info):
    def run(records, answer=lambda observation: 0, settings=None, **options):
        if isinstance(records, list):
            records = write_ros2(tmp_path / "bag", sorted(records, key=lambda record: record[1]))
        plan = Plan(settings or robot_settings(), **{"stride": 2, **options})
        return score_with(Evaluation(plan, [info]), records, [answer], tmp_path)

    return run


def column(result, name):
    return [float(row[name] or "nan") for row in result["table"]]


def observed_steps(result):
    return [(int(row["stamp_ns"]) - START) // STEP for row in result["table"][::HORIZON]]


def test_against_the_joint_states_that_followed(score):
    result = score(ramp(6))
    # Observed at steps 0, 2 and 4. Rows meet steps 1 2 3, 3 4 5, and 5 before the bag ends.
    assert observed_steps(result) == [0, 2, 4]
    error = result["policy"]["error"]
    assert error["count"] == 7 * 6
    assert error["mae"] == approx(0.23 / 7)
    assert error["rmse"] == approx(0.01 * math.sqrt(89 / 7))
    assert error["by_step"] == approx([0.03, 0.03, 0.04])
    assert error["by_joint"]["gripper"]["max"] == approx(0.05)
    assert result["hold_still"]["by_step"] == approx([0.01, 0.02, 0.03])
    assert result["policy"]["ratio_to_hold_still"] == approx(23 / 13)
    assert result["policy"]["latency_s"]["p95"] == 0.25
    assert column(result, "gripper.hold_still") == approx([0] * 3 + [0.02] * 3 + [0.04] * 3)
    worst = result["highlights"]["worst"]
    assert [(each["time_s"], each["mae"]) for each in worst] == [
        approx((0.399, 0.05)),
        approx((0.199, 0.04)),
        approx((-0.001, 0.02)),
    ]
    assert (result["dropped"], result["warnings"]) == ([], [])


def test_a_policy_that_holds_still_equals_the_baseline_in_ros_units(score):
    result = score(ramp(6), answer=lambda observation: observation.state)
    assert result["policy"]["ratio_to_hold_still"] == approx(1.0)
    seam = result["policy"]["seam_jump"]
    assert (seam["count"], seam["mae"], seam["max"]) == (12, approx(0.02), approx(0.02))


def leader_states():
    for step in range(9):
        commands = dict.fromkeys(reversed(JOINTS), 1 + step) | {"gripper": -1.0}
        yield START + step * STEP, messages.joint_state(commands, stamp=0)


def arrays():
    for step in range(9):
        yield START + step * STEP, Float64MultiArray(data=[1.0 + step] * 5 + [-1.0])


def trajectories():
    def point(seconds, value):
        positions = [-1.0] + [value] * 5
        return JointTrajectoryPoint(positions=positions, time_from_start=Duration(sec=seconds))

    points = [point(0, 1.0), point(2, 21.0)]
    yield START, JointTrajectory(joint_names=JOINTS[::-1], points=points)


def chunk(start, values, **fields):
    rows = [each for value in values for each in [float(value)] * 5 + [-1.0]]
    return ActionChunk(
        start=messages.header(start).stamp,
        step=Duration(nanosec=STEP),
        names=JOINTS,
        horizon=len(values),
        actions=rows,
        **{"control_ready": True, **fields},
    )


def chunks():
    yield START, chunk(START, [1, 2, 3, 99, 99])
    yield START + 3 * STEP, chunk(0, [4, 5, 6, 7])


@pytest.mark.parametrize("commands", [leader_states, arrays, trajectories, chunks])
def test_each_kind_of_command_topic(score, commands):
    result = score(ramp(6) + [("/cmd", *each) for each in commands()], actions=("/cmd",))
    assert column(result, "elbow_flex.recorded") == approx([1, 2, 3, 3, 4, 5, 5, 6, 7])
    assert result["policy"]["error"]["by_joint"]["elbow_flex"]["mae"] == approx(4.0)
    assert column(result, "gripper.recorded") == [-1.0] * 9


def test_a_cancelled_chunk_ends_the_ground_truth(score):
    played = [("/cmd", START, chunk(START, range(9))), ("/cmd", START + STEP + 1, chunk(0, []))]
    recorded = column(score(ramp(2) + played, actions=("/cmd",)), "elbow_flex.recorded")
    np.testing.assert_allclose(recorded, [0, 1, math.nan])


def test_arm_and_gripper_on_their_own_topics(score, tmp_path):
    records = ramp(2)
    for topic, data in {"/arm": [2.0] * 5, "/hand": [8.0]}.items():
        records += [(topic, START + n * STEP, Float64MultiArray(data=data)) for n in range(3)]
    assert score(records, actions=("/arm", "/hand"))["policy"]["error"]["mae"] == approx(3.0)
    result = score(tmp_path / "bag", actions=("/arm",))
    assert result["policy"]["error"]["by_joint"]["gripper"]["mae"] is None
    assert "Nothing on /arm gives gripper" in result["warnings"][0]


def test_velocities_are_held_against_velocities_and_zero(score):
    records = ramp(4)
    for _, _, message in records[::2]:
        message.velocity = [0.5] * 6
    result = score(records, settings=robot_settings(action_space="joint_velocity"))
    assert result["hold_still"]["by_joint"]["elbow_flex"]["mae"] == 0.5
    assert result["hold_still"]["by_joint"]["gripper"]["max"] == approx(0.03)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (Float64MultiArray(data=[0.0] * 4), "arrays of 4 values"),
        (chunk(START, [1], control_ready=False), "not control_ready"),
        (messages.joint_state({"other": 1}), "nothing to score against.*Other names there: other"),
    ],
)
def test_commands_that_do_not_fit(score, message, cause):
    with pytest.raises(BagError, match=cause):
        score([*ramp(4), ("/cmd", START, message)], actions=("/cmd",))


def test_start_end_and_stride(score):
    result = score(ramp(30, task="from the bag"), start=0.95, end=1.75, stride=3)
    assert observed_steps(result) == [10, 13, 16]
    assert column(result, "gripper.recorded")[-1] == approx(0.19)  # read on past the end
    assert result["tasks"] == ["from the bag"]


def test_a_new_task_starts_a_stream_and_makes_no_seam(score):
    records = [*ramp(6), ("/vla_policy/task", START + 3 * STEP - 1, String(data="put it down"))]
    result = score(records)
    assert result["tasks"] == ["lift the cup", "put it down"]
    assert observed_steps(result) == [0, 2, 3, 5]
    assert result["policy"]["seam_jump"]["count"] == 2 * 6


def test_only_a_driven_arm_is_ground_truth(score):
    playing = {"mode": Mode.PLAYING, "stream_id": 1}
    home = {"mode": Mode.PLAYING, "reason": "Going to the pose home."}
    modes = {0: {"mode": Mode.WAITING}, 1: playing, 4: home, 7: playing}
    ended = ("/vla_policy/task", START + 9 * STEP, String(data=""))
    result = score([*ramp(14), *executor_states(modes), ended])
    assert (observed_steps(result), result["dropped"]) == ([1, 3, 7], [])
    nan = math.nan
    expected = [0.02, 0.03, nan, nan, nan, nan, 0.08, nan, nan]
    np.testing.assert_allclose(column(result, "gripper.recorded"), expected)


def test_a_slowed_arm_is_scored_by_the_rows_that_it_played(score):
    slow = {"mode": Mode.PLAYING, "stream_id": 1, "speed_scale": 0.5}
    for _, _, older in (states := executor_states({0: slow, 7: slow})):
        older.extras = []
    result = score(ramp(8) + states, stride=99)
    assert column(result, "gripper.recorded") == approx([0.02, 0.04, 0.06])


def test_the_ground_truth_follows_a_clock_that_limits_slow(score):
    # A row takes one step, then four, and then two, across the start of another chunk.
    played = {0: (0, 0, 1), 1: (0, 1, 1), 5: (0, 2, 0.25), 6: (1, 0.5, 0.75), 7: (1, 1, 0.5)}
    playing = {"mode": Mode.PLAYING, "stream_id": 1}
    states = {
        step: {**playing, "sequence": sequence, "row": float(row), "rate": rate}
        for step, (sequence, row, rate) in played.items()
    }
    result = score(ramp(10) + executor_states(states), stride=99)
    assert column(result, "gripper.recorded") == approx([0.01, 0.05, 0.07])


def test_a_task_on_another_topic_is_pointed_out(score):
    with pytest.raises(BagError, match=r"there is no task.*from /task, set `task_topic`"):
        score([*ramp(6), ("/task", START, String(data="x"))], settings=robot_settings(task=""))


def test_dropped_observations_and_their_cause(score):
    result = score(without(ramp(40), "/wrist/image_raw", 11, 29))
    assert observed_steps(result) == [0, 2, 4, 6, 8, 10, 30, 32, 34, 36, 38]
    # Of the nine periods from step 12 to 30, the first ends before the last frame is stale.
    # The last ends as the next frame arrives.
    (tally,) = result["dropped"]
    assert (tally["source"], tally["kind"], tally["count"]) == ("/wrist/image_raw", "stale", 7)


def test_bad_frames_and_bad_predictions_are_counted(score):
    records = ramp(8)
    for step, (_, _, frame) in enumerate(records[1::2]):
        frame.encoding = {2: "yuv411", 5: "16UC1"}.get(step, "rgb8")

    def answer(observation):
        if observation.stamp_ns == START:
            raise PredictionError("not finite")
        return 0

    result = score(records, answer, stride=1)
    assert observed_steps(result) == [1, 3, 4, 6, 7]
    assert [(each["kind"], each["count"]) for each in result["rejected_messages"]] == [
        ("bad_image", 2)
    ]
    assert result["dropped"][0]["kind"] == "bad_prediction"


def on_wall_time(records, offset):
    return [(topic, received + offset, message) for topic, received, message in records]


def test_stamps_on_another_clock(score, tmp_path):
    with pytest.raises(BagError, match=r"gives no observation.*behind.*stamp_source: receive"):
        score(on_wall_time(ramp(6, start=100 * SECOND), START))
    result = score(tmp_path / "bag", settings=robot_settings(stamp_source="receive"))
    assert result["observations"] == 3


def test_a_simulation_that_is_reset_scores_each_run_against_itself(score):
    run = ramp(10, start=100 * SECOND)
    run += [("/clock", time - 10**6, Clock(clock=m.header.stamp)) for _, time, m in run[::2]]
    result = score(on_wall_time(run, START) + on_wall_time(run, START + SECOND))
    assert result["observations"] == 10
    recorded = column(result, "gripper.recorded")
    np.testing.assert_equal(recorded[:15], recorded[15:])
    assert result["policy"]["seam_jump"]["count"] == 8 * 6


def test_a_crashed_recording_is_scored_with_a_warning(score, tmp_path):
    folder = write_ros2(tmp_path / "crashed", ramp(20))
    (folder / "metadata.yaml").unlink()
    cut(folder / "crashed.mcap", 0.5)
    result = score(folder)
    assert observed_steps(result) == [0, 2, 4, 6, 8]
    assert "cut off" in result["warnings"][1]


def test_the_mcap_holds_the_nodes_messages_and_their_definitions(score, tmp_path):
    score(ramp(6), answer=lambda observation: observation.state)
    with (tmp_path / "predictions.mcap").open("rb") as file:
        found = list(make_reader(file, validate_crcs=True).iter_messages("/vla_eval/action_chunk"))
    last = deserialize_message(found[-1][2].data, ActionChunk)
    assert (len(found), last.sequence, last.names, last.task) == (3, 2, JOINTS, "lift the cup")
    assert list(last.actions) == approx([0.04] * 18)
    # As a viewer reads it, knowing nothing but the file.
    with AnyReader([tmp_path / "predictions.mcap"]) as reader:
        decoded = [(c.topic, reader.deserialize(d, c.msgtype)) for c, _, d in reader.messages()]
    curve = [message.position[0] for topic, message in decoded if topic == "/vla_eval/predicted"]
    assert curve == approx([0, 0, 0.02, 0.02, 0.04, 0.04, 0.04])


@pytest.mark.parametrize("write", [write_ros1, lambda *given: write_ros2(*given, "SQLITE3")])
def test_nothing_is_kept_per_message_or_observation(tmp_path, info, write):
    def peak(steps):
        path, plan = write(tmp_path / f"{steps}.bag", ramp(steps)), Plan(robot_settings(), stride=1)
        evaluation, held = Evaluation(plan, [info]), [0]

        def note(share):
            held[0] = max(held[0], tracemalloc.get_traced_memory()[0])

        with Bag(path) as bag:
            tracemalloc.start()
            predictor = evaluation.predictor(0, bag, Clip(path))
            predictor.run(ScriptedPolicy(info, lambda seen: 0), tmp_path, note)
            tracemalloc.stop()
        return held[0]

    peak(3)  # The first bag fills the caches of message types.
    # The extra frames are over three megabytes.
    assert peak(450) - peak(90) < 2**20


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"compared": (robot_settings(control_rate=5.0),)}, "cannot change control_rate"),
        ({"compared": (robot_settings(),)}, "changes nothing"),
        ({"start": 2.0, "end": 1.0}, "before --end"),
        ({"start": math.nan}, "--start"),
    ],
)
def test_plans_that_make_no_sense(options, cause):
    with pytest.raises(SettingsError, match=cause):
        Plan(robot_settings(), **options)


def test_unknown_units_and_unlike_checkpoints_are_refused(info):
    with pytest.raises(SettingsError, match="`units` is not set"):
        Evaluation(Plan(robot_settings(units=None)), [info])
    deltas = dataclasses.replace(info, action_space="joint_velocity")
    plan = Plan(robot_settings(action_space=None), (robot_settings(action_space=None, seed=1),))
    with pytest.raises(SettingsError, match="seed=1 gives other actions than seed=0"):
        Evaluation(plan, [dataclasses.replace(info, action_space="joint_position"), deltas])


def test_the_chunks_to_plot_are_bounded(score):
    chunks = score(ramp(120), stride=1)["highlights"]["chunks"]
    assert MAX_CHUNKS // 2 <= len(chunks) <= MAX_CHUNKS


def test_only_observations_that_every_policy_answered_are_scored(info, tmp_path):
    def failing(observation):
        if observation.stamp_ns == START + 2 * STEP:
            raise PredictionError("not finite")
        return np.degrees(1.0)

    plan = Plan(robot_settings(), (robot_settings(seed=1), robot_settings(seed=2)), stride=2)
    evaluation = Evaluation(plan, [info, dataclasses.replace(info, history=2, history_gap=1), info])
    answers = [lambda observation: 0, failing, lambda observation: np.degrees(2.0)]
    result = score_with(evaluation, write_ros2(tmp_path / "bag", ramp(6)), answers, tmp_path)
    assert observed_steps(result) == [0, 4]
    assert column(result, "elbow_flex.compared") == approx([1] * 6)
    assert column(result, "elbow_flex.compared_2") == approx([2] * 6)
    assert [(each["source"], each["count"]) for each in result["dropped"]] == [("seed=1", 1)]


def test_a_continuous_joint_is_scored_the_short_way_round(score, tmp_path):
    def wrapping(step):  # 0.01 rad per step through pi
        return [(0.01 * (step - 2.5)) % math.tau - math.pi] * len(JOINTS)

    settings = robot_settings(**{"joint.wrist_roll.type": "continuous"})
    result = score(episode(7, wrapping), lambda observation: -180, settings)
    assert result["hold_still"]["by_joint"]["wrist_roll"]["max"] == approx(0.03)
    assert result["policy"]["error"]["by_joint"]["wrist_roll"]["max"] == approx(0.035)
    assert result["policy"]["seam_jump"]["by_joint"]["wrist_roll"]["max"] == approx(0)
    assert "elbow_flex, wrist_flex jumps by a whole turn" in result["warnings"][0]


@pytest.mark.parametrize("actions", [(), ("/cmd",)])
def test_velocities_are_derived_from_positions(score, actions):
    commands = [("/cmd", *each) for each in leader_states()]
    settings = robot_settings(action_space="joint_velocity")
    result = score(ramp(4) + commands, settings=settings, actions=actions)
    expected = [10.0] * 6 if actions else [0.1] * 4 + [math.nan] * 2
    np.testing.assert_allclose(column(result, "elbow_flex.recorded"), expected)


def test_the_task_comes_from_chunks_where_there_is_no_task_topic(score):
    tasks = {1: "first", 4: "second"}
    played = [("/chunks", START + n * STEP - 1, chunk(0, [1], task=t)) for n, t in tasks.items()]
    result = score(ramp(6) + played, settings=robot_settings(task=""))
    assert (result["tasks"], result["dropped"]) == (["first", "second"], [])
    assert observed_steps(result) == [0, 2, 4]


def test_a_name_cannot_become_a_formula():
    StepTable(file := io.StringIO(), ["=A1", "+b", "-c", "@d", "e"], 1, 0.1)
    names = [cell for cell in file.getvalue().split(",") if cell.endswith(".recorded")]
    assert names == [f"{name}.recorded" for name in ("'=A1", "'+b", "'-c", "'@d", "e")]
