"""When a limit binds, the playback slows and keeps its path."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from support.chunks import ACCELERATION, VELOCITY, arm_of, ramp
from support.executor_rig import SLACK, Rig
from support.messages import SECOND
from vla_ros.core.report import Mode
from vla_ros.executor.goals import TaskGoal
from vla_ros.executor.path import TOLERANCE

NAMES = ("a", "b", "c")
# The second output's commands take effect sooner than the first's.
TWO_OUTPUTS = arm_of(NAMES) | {
    "output.arm.joints": ["a", "b"],
    "output.other.type": "position",
    "output.other.topic": "/other",
    "output.other.joints": ["c"],
}
ON_THE_PATH = 0.02  # rad, as docs/playback.md states


def play(rig, rows, names, **changes):
    """Each tick's row and commands."""
    rig.offer(rows, names=names, start=0, **changes)
    reports = []
    while rig.report.mode == Mode.PLAYING:
        rig.run(0.01)
        reports.append(rig.report)
    assert rig.report.mode == Mode.WAITING
    commands = np.array([[report.command[name] for name in names] for report in reports])
    return np.array([report.row for report in reports[:-1]]), commands[:-1]


def distance_from_path(rows, commands):
    places = np.linspace(0, len(rows) - 1, 200 * len(rows))
    path = np.stack([np.interp(places, np.arange(len(rows)), each) for each in rows.T], axis=1)
    return max(np.abs(path - command).max(axis=1).min() for command in commands[::3])


@settings(max_examples=15, phases=[Phase.generate])
@given(
    st.integers(0, 2**32),
    st.sampled_from([5, 15, 50]),
    st.sampled_from([0.2, 1.0, 2.0]),
    st.sampled_from([1.0, 0.5]),
)
def test_the_path_and_the_limits_hold_together_over_all_outputs(seed, rate, pace, speed):
    steps = np.random.default_rng(seed).normal(size=(10, 3)) * pace / rate
    rows = np.clip(np.cumsum(steps, axis=0) - steps[0], -1, 1.5)
    rig = Rig(position=(0, 0), base=TWO_OUTPUTS, speed_scale=speed, max_following_error=5).enable()
    _, commands = play(rig, rows, NAMES, rate=rate)
    assert distance_from_path(rows, commands) <= ON_THE_PATH
    assert commands[-1] == pytest.approx(rows[-1], abs=2e-4)
    rig.check_limits()
    assert np.abs(np.diff(commands, axis=0)).max() <= VELOCITY * speed * 0.01 + SLACK
    assert np.abs(np.diff(commands, 2, axis=0)).max() <= ACCELERATION * 1e-4 + SLACK


def test_jitter_within_the_tolerance_costs_no_time():
    rows = ramp((0, 0), rows=100, rate=50)
    rows[1:-1] += np.random.default_rng(0).uniform(-0.5, 0.5, (98, 2)) * TOLERANCE
    assert np.abs(np.diff(rows, 2, axis=0)).max() * 50**2 > 10 * ACCELERATION
    rig = Rig(position=(0, 0)).enable()
    played, _ = play(rig, rows, ("a", "b"), rate=50)
    assert len(played) <= 200 + 25  # for gathering speed and for stopping
    assert not rig.executor.warnings


def test_the_limit_that_costs_time_is_named_with_the_value_that_it_needs():
    rig = Rig(position=(-0.9, 0)).enable()
    goal = TaskGoal(rig.executor, "task", SECOND, until_settled=False)
    played, _ = play(rig, ramp((-0.9, 0), speed=(3, 0.1), rows=22), ("a", "b"))
    (cause,) = rig.executor.warnings
    assert "velocity limit of a slows the playback: it is 1.5" in cause
    assert "asks for up to 3." in cause
    assert rig.report.extras["slowed_by"] == goal.extras["slowed_by"] == cause
    assert goal.extras["slowed_s"] == pytest.approx(len(played) / 100 - 22 / 30, abs=0.05)
    assert f"{cause} Limits cost 1." in goal.reported(goal.update()).reason
    later = TaskGoal(rig.executor, "task", SECOND, until_settled=False)
    assert not later.extras["slowed_by"]


def test_an_arm_that_lags_is_waited_for():
    rig = Rig(position=(-0.9, 0)).enable()
    rig.blocked = True
    rig.offer(rows := ramp((-0.9, 0), speed=(1.4, 0), rows=50))
    for _ in range(400):  # at full speed, this lag of 0.45 s would be 0.63 rad
        rig.position = rig.position + (rig.commanded - rig.position) * 0.01 / 0.45
        rig.run(0.01)
    assert (rig.report.mode, rig.commanded) == (Mode.WAITING, pytest.approx(rows[-1], abs=2e-4))
    assert any(each.startswith("a lags") for each in rig.executor.warnings)


def test_joints_that_lag_in_turn_give_one_warning():
    rig, warnings = Rig(position=(0, 0)).enable(), set()
    rig.offer(np.zeros((90, 2)))
    for error in [(0.35, 0.32), (0.32, 0.35)] * 2:
        rig.misreading = lambda true, error=error: true + error
        rig.run(0.3)
        warnings.update(each for each in rig.executor.warnings if "lags" in each)
    assert len(warnings) == 1


def test_the_age_of_a_slow_state_is_no_following_error():
    rig = Rig(position=(-0.9, 0), max_following_error=0.05).enable()
    rig.offer(ramp((-0.9, 0), speed=(1.4, 0), rows=50))
    for tick in range(150):
        rig.sensing = tick % 10 == 0
        rig.run(0.01)
    assert rig.report.mode == Mode.PLAYING


def test_a_limit_is_not_blamed_for_the_start_and_the_stop():
    rig = Rig(position=(-0.9, 0)).enable()
    play(rig, ramp((-0.9, 0), speed=(1.4, 0), rows=30), ("a", "b"))
    assert rig.executor.slowdown.lost > 0.2
    assert not rig.executor.warnings


@pytest.mark.parametrize(("start", "is_slowed"), [(-0.1, False), (0.1, True)])
def test_a_seam_slows_the_clock_only_if_the_path_leads_away_from_the_joint(start, is_slowed):
    rig = Rig(position=(-0.3, 0)).enable()
    rig.offer(ramp((-0.3, 0), speed=np.array([0.6, 0]), rows=60), start=0)
    rig.run(1)
    rows = ramp((rig.report.command["a"] + start * 1.2, 0), speed=np.array([0.6, 0]), rows=30)
    played, _ = play(rig, rows, ("a", "b"))
    assert (played[29] < 0.9 * 0.3 * 30) == is_slowed
    rig.check_limits()
