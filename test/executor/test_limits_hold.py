"""No sequence of chunks breaks a limit, and feasible chunks are followed closely."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.chunks import ACCELERATION, LOWER, UPPER, VELOCITY, ramp
from support.executor_rig import SLACK, STREAM, TICK, Rig
from vla_ros.core.report import Mode

NAMES = ["chunk"] * 5 + ["cancel", "speed", "stall", "toggle", "dry run"]
EVENTS = st.lists(st.tuples(st.sampled_from(NAMES), st.integers(0, 2**32)), min_size=3, max_size=10)
DELAYS = st.sampled_from([0, 13 * 10**6, 30 * 10**6])  # up to `command_delay`


def wild_rows(random):
    count, scale = random.choice([1, 2, 7, 50]), random.choice([0.01, 0.3, 3, 1e30])
    rows = scale * random.normal(size=(count, 2))
    return [rows, rows.cumsum(axis=0), rows + UPPER, np.sign(rows) * 5][random.integers(4)]


def suffer(rig, events):
    for kind, seed in events:
        random = np.random.default_rng(seed)
        if kind == "chunk":
            start = random.choice([0, rig.now - int(random.uniform(-0.3, 0.3) * 1e9)])
            rig.offer(wild_rows(random), rate=random.choice([2, 15, 200]), start=int(start))
        elif kind == "cancel":
            rig.offer([])
        elif kind == "speed":
            rig.executor.set_speed(random.uniform(0.01, 1))
        elif kind == "stall":
            rig.run(random.choice([0.9, 3]) * random.uniform(0.02, 1), alive=False)
        elif kind == "toggle":
            rig.executor.disable()
        else:
            rig.executor.set_dry_run(bool(random.integers(2)))
        rig.run(random.uniform(0, 0.6), tick=int(random.uniform(0.5, 2) * TICK))
        rig.executor.enable()


@settings(max_examples=30)
@given(EVENTS, st.floats(LOWER, UPPER), st.lists(DELAYS, min_size=1, max_size=5))
@pytest.mark.slow
def test_no_trajectory_breaks_a_limit(events, first, delays):
    rig = Rig(position=(first, 0.0), max_start_distance=0).enable()
    rig.delays = itertools.cycle(delays)
    suffer(rig, events)
    rig.run(0.8, alive=False)
    rig.check_limits()
    assert not rig.trace[-1][2].any()


@given(EVENTS)
def test_no_streamed_position_breaks_a_limit(events):
    rig = Rig(**STREAM, max_start_distance=0).enable()
    suffer(rig, [event for event in events if event[0] not in ("toggle", "dry run")])
    rig.run(0.1)
    times = np.array([time for time, _, _ in rig.sent])
    positions = np.array([command.values for _, _, command in rig.sent])
    assert LOWER - SLACK <= positions.min() <= positions.max() <= UPPER + SLACK
    # However late a command is, it is no further from the last than a slightly late one.
    gaps = np.minimum(np.diff(times) / 1e9, 0.015)[:, None]
    speeds = np.diff(positions, axis=0) / gaps
    assert np.abs(speeds).max() <= VELOCITY + SLACK
    unbroken = np.diff(times)[1:] < 10**8  # in a longer pause the arm has stopped by itself
    accelerations = np.diff(speeds, axis=0) / ((gaps[1:] + gaps[:-1]) / 2)
    assert np.abs(accelerations[unbroken]).max() <= ACCELERATION + 1e-3


@settings(max_examples=12)
@given(
    st.floats(0.05, 0.8),
    st.floats(0.2, 3.0),
    st.sampled_from([15, 30, 50]),
    st.floats(0, 0.3),
    st.sampled_from(["trajectory", "position"]),
)
@pytest.mark.slow
def test_feasible_chunks_are_followed_closely(amplitude, frequency, rate, latency, kind):
    amplitude = min(amplitude, 0.7 * VELOCITY / frequency, 0.6 * ACCELERATION / frequency**2)

    def path(times):
        wave = amplitude * (1 - np.cos(frequency * (times - began) / 1e9))
        return np.stack([wave - 0.5, 0.5 * wave], axis=-1)

    rig = Rig(position=(-0.5, 0), **{"output.arm.type": kind}).enable()
    began = rig.now
    for _ in range(10):
        start = rig.now - round(latency * 1e9)
        rig.offer(path(start + np.arange(50) * round(1e9 / rate)), rate=rate, start=start)
        rig.run(0.3)
    if kind == "trajectory":
        rig.check_limits()
        played = [(time, position) for time, position, _, _ in rig.trace]
    else:
        played = [(time, command.values) for time, _, command in rig.sent]
    times, positions = map(np.array, zip(*played, strict=True))
    settled = times > began + 6 * 10**8
    assert np.abs(positions - path(times))[settled].max() < 0.002
    assert rig.report.extras["position_clamps"] == rig.report.extras["velocity_clamps"] == 0


@pytest.mark.parametrize("first", [UPPER + 0.1, LOWER - 0.1])
def test_a_joint_outside_its_limits_moves_only_inward_and_only_when_asked(first):
    rig, outward = Rig(position=(first, 0)).enable(), np.sign(first)
    assert "a is outside its limits" in rig.executor.warnings[0]
    for target, expected in ((0, 0), (0.5, 0), (-0.05, -0.05), (0, -0.05), (-0.3, -0.3), (0, -0.1)):
        rig.offer([[first + outward * target, 0]])
        rig.run(1.5)
        assert rig.position[0] == pytest.approx(first + outward * expected, abs=2e-4)
        assert rig.report.mode == Mode.WAITING


def test_it_cannot_be_enabled_far_outside_a_limit():
    assert "b is at -1.300, far outside" in Rig(position=(0, -1.3)).executor.enable()
    Rig(position=(0, -1.3), max_limit_violation=0.4).enable()


def test_a_trajectory_later_than_the_command_delay_does_make_a_step():
    rig = Rig(position=(0, 0), max_following_error=5).enable()
    rig.delays = itertools.repeat(10 * TICK)
    rig.offer([[1, 1]])
    rig.run(0.5)
    with pytest.raises(AssertionError):
        rig.check_limits()


def test_the_last_row_is_reached_and_not_overshot():
    rig = Rig(position=(0, 0)).enable()
    rig.offer(rows := ramp((0, 0), speed=1.2, rows=30))
    rig.run(2)
    assert max(position[0] for _, position, _, _ in rig.trace) <= rows[-1, 0] + SLACK
    assert rig.position == pytest.approx(rows[-1], abs=2e-4)


def test_a_row_beyond_a_position_limit_is_counted():
    rig = Rig().enable()
    rig.offer(ramp(rig.position, speed=1.2))
    rig.run(2)
    assert rig.report.extras["position_clamps"] > 0
