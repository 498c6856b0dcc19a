"""Replaying a demonstration, on the rig's clock."""

import numpy as np
import pytest

from support.chunks import JOINTS
from support.datasets import write_v2
from support.drives import METRES, TOOL, PoseRig, VelocityRig
from support.executor_rig import Rig
from vla_ros import VlaError
from vla_ros.checks.demonstration import Demonstration
from vla_ros.checks.tracking import Tracking
from vla_ros.core.chunk import Space
from vla_ros.core.replay import RecordedMotion, recorded_chunk
from vla_ros.core.report import Mode
from vla_ros.executor.replay_goal import ReplayGoal
from vla_ros.robot.robot import Robot

FAR = {"a": 1.2, "b": -0.8}
TIMES = np.arange(150)[:, None] / 30
ROWS = [1.2, -0.8] + (1 - np.cos(2 * TIMES)) * [-0.9, 0.2]  # a needs 1.8 rad/s, and has 1.5


def goal_of(rig, rows=ROWS, pose=FAR, names=JOINTS, space=Space.JOINT_POSITION, seconds=60):
    chunk = recorded_chunk(np.array(rows), names, (space,) * len(names), 10**9 // 30, "base", 7)
    sent = RecordedMotion(chunk, pose, seconds).to_json()
    return ReplayGoal(rig.executor, RecordedMotion.from_json(sent))


def pursue(rig, goal, seconds, client="7", each_tick=lambda: None):
    for _ in range(round(seconds * 100)):
        goal.note_client(client)
        rig.run(0.01)
        if ending := goal.update():
            return goal.reported(ending)
        each_tick()
    return None


def test_a_far_and_brisk_episode_is_reached_and_compared_by_row(tmp_path):
    states = np.vstack([ROWS[[0, 0, 0]], ROWS[:-3]])  # 0.1 s behind
    folder = write_v2(tmp_path, [np.degrees([states, ROWS])], list(JOINTS), cameras=(), fps=30)
    robot = Robot.from_parameters({"joints": list(JOINTS), "units": "degrees"})
    shown = Demonstration.read(folder, 0, robot)
    rig, tracking = Rig(position=(-0.9, 1.4), heartbeat=None).enable(), Tracking(shown)
    goal, gaps = goal_of(rig, shown.chunk.actions, shown.first_pose), []

    def note():
        tracking.note_state(rig.now + 4 * 10**7, rig.readings(rig.position))
        if (report := rig.report).stream_id:
            tracking.note_row(report.stamp, row := report.sequence + report.row)
            gaps.append(rig.position - [np.interp(row, range(150), each) for each in ROWS.T])

    assert goal.rejection() is None
    assert pursue(rig, goal, 12, each_tick=note).outcome == "reached"
    rig.check_limits()
    assert len(gaps) > 520
    assert np.abs(gaps).max() < 0.02
    summary = tracking.summary()
    assert (summary["lag_s"], summary["training_lag_s"]) == pytest.approx((0.04, 0.1), abs=0.005)
    # At up to 0.4 rad/s, b is 0.06 s ahead of its recorded states.
    assert summary["state_error"]["b"]["max"] == pytest.approx(0.4 * 0.06, abs=0.006)
    with pytest.raises(VlaError, match="Set `units`"):
        Demonstration.read(folder, 0, Robot.from_parameters({"joints": list(JOINTS)}))
    with pytest.raises(VlaError, match="no episode 1"):
        Demonstration.read(folder, 1, robot)


def test_it_moves_only_while_its_own_client_lives():
    rig = Rig(position=(1.2, -0.8)).enable()
    goal = goal_of(rig)
    assert not pursue(rig, goal, 0.5, client="another")
    assert rig.report.mode == Mode.WAITING
    assert not pursue(rig, goal, 1)
    assert "silent for 0.5 s" in pursue(rig, goal, 0.55, client="another").reason


def test_it_does_not_go_on_after_an_interruption_or_its_duration():
    rig = Rig(position=(1.2, -0.8), dry_run=True).enable()
    assert pursue(rig, goal_of(rig, ROWS[:9]), 2).outcome == "dry_run"
    assert pursue(rig, goal_of(rig, seconds=0.2), 1).outcome == "timeout"
    rig.executor.interrupt("")
    assert not pursue(rig, goal := goal_of(rig), 1.5)
    rig.executor.set_dry_run(False)
    assert not rig.sent
    assert pursue(rig, goal, 0.02).outcome == "cancelled"


def test_what_is_implausible_is_rejected_before_any_motion():
    rig = Rig()
    assert "never enables" in goal_of(rig).rejection()
    rig.enable()
    assert "far outside" in goal_of(rig, np.degrees(ROWS), {"a": 69, "b": -46}).rejection()
    assert "first action" in goal_of(rig, ROWS * 0).rejection()
    assert "is for a, c" in goal_of(rig, names=("a", "c")).rejection()
    goal = goal_of(VelocityRig().enable(), space=Space.JOINT_VELOCITY)
    assert "Move the arm there" in goal.rejection()
    for text in ("", "[]", '{"actions": [[1]], "first_pose": 1}'):
        with pytest.raises(VlaError, match="cannot be read"):
            RecordedMotion.from_json(text)


def test_a_tool_and_velocities_start_from_their_first_pose_too():
    rig = PoseRig(position=(-0.9, 0)).enable()
    rows = np.pad(ROWS[:9] * METRES, [(0, 0), (0, 1)])
    assert "workspace" in goal_of(rig, 1000 * rows, {}, TOOL, Space.TOOL_POSITION).rejection()
    assert pursue(rig, goal_of(rig, rows, {}, TOOL, Space.TOOL_POSITION), 6).outcome == "reached"
    assert rig.position == pytest.approx(ROWS[8], abs=0.01)
    rig = Rig().enable()
    goal = goal_of(rig, [[-0.3, 0.0]] * 30, space=Space.JOINT_VELOCITY)
    assert pursue(rig, goal, 6).outcome == "reached"
    assert rig.position == pytest.approx([0.9, -0.8], abs=0.02)
