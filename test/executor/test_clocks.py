"""Stalls of the process, and ROS time that jumps or is coarse."""

import numpy as np
import pytest

from support.chunks import VELOCITY, ramp
from support.executor_rig import BRAKING, SLACK, STREAM, Rig
from support.messages import SECOND
from vla_ros.core.report import Mode


def streamed(rig):
    return np.array([command.values[0] for _, _, command in rig.sent])


@pytest.mark.parametrize("stale", [None, "a is stale"])
def test_a_long_stall_is_no_jump_and_the_command_does_not_step_back(stale):
    rig = Rig(position=(0, 0)).enable()
    rig.offer(ramp((0, 0), rows=90))
    rig.run(0.5)
    rig.sensing = False
    rig.run(1.5, alive=False)
    rig.feedback.problem = stale
    rig.run(0.02)
    rig.sensing, rig.feedback.problem = True, None
    rig.run(1)
    assert rig.report.mode == (Mode.FAULT if stale else Mode.PLAYING)
    assert min(velocity.min() for _, _, velocity, _ in rig.trace) >= -SLACK
    rig.check_limits()


@pytest.mark.parametrize("stall", [0.06, 1.5])
def test_simulated_time_that_is_heard_late_after_a_stall_makes_no_leap(stall):
    rig = Rig(position=(0, 0), simulated=True, **STREAM).enable()
    rig.offer(ramp((0, 0), rows=90))
    rig.run(0.5)
    rig.clock = lambda now, heard=rig.now: heard
    rig.run(stall, alive=False)
    rig.run(0.01)
    rig.clock = lambda now: now
    rig.run(0.02)
    assert rig.report.mode == Mode.PLAYING
    assert np.diff(streamed(rig)[-4:]).max() < 0.5 * 0.03  # three ticks, of eight or more


def test_a_stream_keeps_up_on_a_coarse_clock():
    rig = Rig(position=(0, 0), simulated=True, **STREAM)
    rig.clock = lambda now: now - now % (SECOND // 8)
    rig.run(1)
    rig.enable().run(1)
    rig.offer(ramp((0, 0)))
    rig.run(1.5)
    assert rig.report.row > 42
    assert streamed(rig)[-1] == pytest.approx(rig.report.row / 60, abs=0.005)


@pytest.mark.parametrize("step", [-5, -0.011, -0.002, 0.002, 0.6, 5])
@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("plain", [True, False])
def test_a_trajectory_runs_out_when_the_clock_steps(step, shared, plain):
    rig = Rig(position=(-0.9, -0.9), plain=plain).enable()
    rig.offer(ramp(rig.position, speed=1.4))
    rig.run(0.8)
    seen, rig.clock = len(rig.sent), lambda now: now + round(step * SECOND)
    if shared:
        rig.controller_offset = round(step * SECOND)
        rig.controller.shift_clock(rig.controller_offset)
    assert rig.seconds_to_rest() <= 0.2 + BRAKING
    assert len(rig.sent) == seen
    rig.check_limits()
    is_far_off = not shared and not plain and abs(step) > 0.3
    assert rig.report.mode == (Mode.WAITING if -0.01 < step < 1 and not is_far_off else Mode.FAULT)


@pytest.mark.parametrize("step", [-5, -0.002, 0.6, 5])
@pytest.mark.parametrize("simulated", [True, False])
def test_a_stream_does_not_step_with_the_clock(step, simulated):
    rig = Rig(position=(-0.9, -0.9), simulated=simulated, **STREAM).enable()
    rig.offer(ramp(rig.position, speed=1.4))
    rig.run(0.5)
    rig.clock = lambda now: now + round(step * SECOND)
    rig.run(1)
    assert 0.013 < np.abs(np.diff(streamed(rig))).max() <= VELOCITY * 0.015 + SLACK


def test_nothing_more_is_sent_to_a_simulator_that_has_been_reset():
    rig = Rig(position=(0, 0), simulated=True, **STREAM).enable()
    rig.offer(ramp((0, 0)))
    rig.run(1)
    seen, rig.clock = len(rig.sent), lambda now: now - SECOND
    rig.controller.activate(np.array([-0.5, 1.0]))
    rig.run(0.5)
    assert (len(rig.sent), "clock jumped" in rig.report.reason) == (seen, True)
    rig.enable().run(0.1)
    assert rig.commanded.tolist() == [-0.5, 1.0]


@pytest.mark.parametrize(
    ("offset", "plain"), [(-0.03, True), (0.03, True), (-0.2, False), (0.2, False)]
)
def test_a_controller_whose_clock_is_off_makes_no_step(offset, plain):
    rig = Rig(position=(0, 0), plain=plain)
    rig.controller_offset = round(offset * SECOND)
    rig.run(0.5)
    rig.enable()
    for sign in (1, -1, 1, -1):
        rig.offer(ramp(rig.position, speed=sign * 1.4))
        rig.run(0.7)
    assert rig.report.mode == Mode.PLAYING
    rig.check_limits()


def test_a_controller_whose_clock_is_far_off_is_refused():
    rig = Rig()
    rig.controller_offset = -2 * SECOND
    rig.run(0.5)
    assert "clock that is off by -2.00 s" in rig.executor.enable()
