"""What the executor does with what it knows of a controller, and of other commanders."""

import itertools

import numpy as np
import pytest
from trajectory_msgs.msg import JointTrajectory

from support.chunks import JOINTS, VELOCITY, ramp
from support.executor_rig import SLACK, STREAM, Rig
from support.messages import SECOND
from vla_ros.core.chunk import Space
from vla_ros.core.report import Mode
from vla_ros.executor.state import State
from vla_ros.robot.codecs.trajectory import TrajectoryCommand

FULL_SPEED_STEP = VELOCITY * 0.0046 + SLACK  # the trace's samples are at most 4.6 ms apart
KINDS = pytest.mark.parametrize("kind", [{}, STREAM], ids=["trajectory", "position"])


def largest_step(rig):
    return np.abs(np.diff([position for _, position, _, _ in rig.trace], axis=0)).max()


def send_home(rig, goal):
    """As MoveIt would."""
    command = TrajectoryCommand(JOINTS, 0, [2 * SECOND], np.array([goal], float), np.zeros((1, 2)))
    command.fill(message := JointTrajectory())
    rig.controller.receive(message, rig.controller_now)


@KINDS
def test_an_inactive_controller_is_refused_except_in_a_dry_run(kind):
    rig = Rig(**kind)
    rig.switch_controller(active=False)
    assert "/arm/commands is not active" in rig.executor.enable()
    rig.executor.set_dry_run(True)
    rig.enable().offer(ramp(rig.position))
    assert rig.report.mode == Mode.PLAYING
    rig.executor.set_dry_run(False)
    rig.run(0.1)
    assert (rig.report.mode, rig.sent) == (Mode.FAULT, [])


@KINDS
@pytest.mark.parametrize("pause", [0, 0.03, 0.6])
def test_a_controller_that_becomes_active_again_makes_no_jump(kind, pause):
    rig = Rig(position=(0, 0), **kind).enable()
    rig.offer(ramp((0, 0), speed=1))
    rig.run(0.6)
    rig.switch_controller(active=False)
    if pause:
        rig.run(pause)
    rig.switch_controller(active=True)
    rest = rig.position
    rig.run(1)
    assert rig.report.mode == Mode.FAULT
    rig.enable().run(1)
    assert rig.commanded.tolist() == rest.tolist()


def test_silence_alone_shows_that_a_trajectory_controller_is_inactive():
    rig = Rig(position=(0, 0)).enable()
    rig.offer(ramp((0, 0), speed=1))
    rig.run(0.6)
    rig.controller.deactivate(rig.now)
    rig.run(0.2)
    rig.controller.activate(rig.position)
    rig.run(1)
    assert "has stopped following" in rig.report.reason
    assert largest_step(rig) < FULL_SPEED_STEP
    rig.controller.deactivate(rig.now)
    rig.run(0.3)
    assert "stopped publishing its state" in rig.executor.enable()


def test_a_violated_tolerance_is_a_fault():
    rig = Rig(position=(0, 0)).enable()
    rig.controller.tolerance, rig.blocked = 0.1, True
    rig.offer(ramp((0, 0)))
    rig.run(0.5)
    assert "has stopped following our trajectory for a" in rig.report.reason
    assert rig.commanded.tolist() == [0, 0]


@pytest.mark.parametrize("delay", [0, 3 * 10**6])
@pytest.mark.parametrize("scaling", [0.98, 0.5, 0.1, 0])
def test_speed_scaling_is_followed_without_a_step(scaling, delay):
    rig = Rig(position=(-0.9, -0.9)).enable()
    rig.delays = itertools.repeat(delay)
    rig.offer(rows := ramp(rig.position, speed=(1.1, 0.55)))
    rig.run(0.72)
    rig.controller.set_speed_scaling(scaling, rig.now + 4 * 10**6)
    rig.run(0.1)
    row, position, rig.trace = rig.report.row, rig.position, []
    rig.run(1)
    assert rig.report.row - row == pytest.approx(30 * scaling)
    assert rig.position - position == pytest.approx(np.multiply([1.1, 0.55], scaling), abs=0.012)
    # The first message after a change advances the controller by its time in transit, unscaled.
    assert largest_step(rig) <= FULL_SPEED_STEP * scaling + VELOCITY * delay / SECOND
    assert any("is paused" in each for each in rig.executor.warnings) == (not scaling)
    rig.controller.set_speed_scaling(1, rig.now)
    rig.run(2)
    assert (rig.report.mode, rig.position) == (Mode.WAITING, pytest.approx(rows[-1], abs=2e-4))
    assert largest_step(rig) < FULL_SPEED_STEP


def test_every_output_waits_for_a_controller_that_is_paused():
    wheels = {"type": "base", "topic": "/cmd_vel", "joints": ["base.vx"]}
    wheels |= {"max_linear_speed": 0.5, "max_angular_speed": 1.0}
    rig = Rig(position=(0, 0), **{f"output.wheels.{key}": x for key, x in wheels.items()}).enable()
    spaces = (Space.JOINT_POSITION,) * 2 + (Space.BASE_LINEAR_VELOCITY,)
    rig.offer(np.c_[ramp((0, 0)), [0.2] * 60], names=(*JOINTS, "base.vx"), spaces=spaces)
    for scaling in (1, 0.5, 0, 1):
        rig.controller.set_speed_scaling(scaling, rig.now)
        rig.run(0.4)
        assert rig.report.command["base.vx"] == pytest.approx(0.2 * scaling)


@pytest.mark.parametrize("stop", ["disable", "cancel", "fault"])
def test_a_motion_that_ends_in_a_pause_does_not_go_on_after_it(stop):
    rig = Rig(position=(-0.9, -0.9)).enable()
    rig.offer(ramp(rig.position, speed=1.1))
    rig.run(0.72)
    rig.controller.set_speed_scaling(0, rig.now)
    rig.run(0.2)
    rest = rig.position
    if stop == "disable":
        rig.executor.disable()
    elif stop == "cancel":
        rig.offer([])
    else:
        rig.heartbeat = "The camera is gone."
    rig.run(0.1)
    assert not rig.report.moving
    rig.controller.set_speed_scaling(1, rig.now)
    rig.run(1)
    assert rig.position == pytest.approx(rest + 1.1 * 0.002, abs=1e-6)  # its output, a cycle ahead
    assert largest_step(rig) < FULL_SPEED_STEP


def test_a_scaling_that_would_exceed_the_limits_is_refused():
    rig = Rig()
    rig.controller.set_speed_scaling(1.5, rig.now)
    rig.run(0.01)
    assert "speed scaling of 1.5" in rig.executor.enable()


@KINDS
def test_other_joints_are_refused(kind):
    rig = Rig(**kind)
    rig.order = rig.controller.names = ("a", "wrist")
    rig.run(0.01)
    assert "has the joints a, wrist, but its output has a, b" in rig.executor.enable()


def test_a_stream_is_put_in_the_controllers_order():
    rig = Rig(position=(0.2, -0.8), **STREAM, **{"output.arm.joints": ["b", "a"]}).enable()
    rig.offer([[0.3, -0.7]])
    rig.run(1)
    assert rig.commanded == pytest.approx([0.3, -0.7], abs=1e-3)
    assert largest_step(rig) < 0.01


@KINDS
@pytest.mark.parametrize("plain", [True, False])
def test_enabling_does_not_add_up_a_joints_sag(kind, plain):
    rig = Rig(position=(0.2, 0.2), plain=plain, **kind)
    rig.misreading, commands = lambda true: true - 0.02, []
    for _ in range(3):
        rig.run(0.4)
        rig.enable().offer([[0.2, 0.2]])
        rig.run(1)
        rig.executor.disable()
        rig.run(0.4)
        rig.enable().run(0.1)
        commands.append(rig.commanded)
    assert np.array(commands) == pytest.approx(0.2, abs=2e-4)
    # Only a forward controller must first be sent a position that comes from the state.
    assert largest_step(rig) < (0.021 if kind else 0.002)


@pytest.mark.parametrize("plain", [True, False])
def test_another_node_may_move_the_arm_while_it_waits(plain):
    rig = Rig(position=(0, 0), plain=plain).enable()
    rig.offer([[0.1, 0.1]])
    rig.run(1.5)
    send_home(rig, [1.2, -0.8])
    rig.run(0.5)
    assert rig.executor.state is State.STANDBY
    observed = rig.now
    rig.run(3)
    assert (rig.executor.state, rig.position.tolist()) == (State.HOLDING, [1.2, -0.8])
    rig.offer([[0.6, -0.3]], stamp=observed)
    assert rig.report.mode == Mode.WAITING
    rig.offer([[1.0, -0.7]])
    rig.run(1.5)
    assert rig.position == pytest.approx([1.0, -0.7], abs=2e-4)
    rig.check_limits()


def test_a_stream_does_not_repeat_its_hold_against_another_publisher():
    rig = Rig(position=(0, 0), **STREAM).enable()
    rig.status.other_publishers = ("/teleop",)
    rig.offer([[0.1, 0.1]])
    rig.run(1)
    seen = len(rig.sent)
    assert rig.commanded == pytest.approx([0.1, 0.1], abs=2e-4)
    rig.move_by_hand([0.9, 0.9])
    assert (len(rig.sent), rig.executor.state) == (seen, State.HOLDING)
    assert "/teleop can also publish on /arm/commands" in rig.executor.warnings[0]
    rig.offer([[1, 1]])
    rig.run(0.02)
    assert rig.commanded == pytest.approx([0.9, 0.9], abs=0.001)


@KINDS
def test_it_waits_for_a_listener_and_faults_when_that_goes(kind):
    rig = Rig(position=(0, 0), plain=True, **kind)
    rig.status.listening = False
    rig.enable().offer(ramp((0, 0)))
    rig.run(0.2)
    assert (rig.sent, rig.report.reason) == ([], "Nothing listens on /arm/commands.")
    rig.status.listening = True
    rig.run(1)
    assert (rig.report.mode, largest_step(rig) < 0.015) == (Mode.PLAYING, True)
    rig.status.listening, seen = False, len(rig.sent)
    rig.run(1)
    assert (rig.report.mode, len(rig.sent)) == (Mode.FAULT, seen)


@pytest.mark.parametrize("unknown", [["b"], ["a", "b"]])
def test_a_reference_of_nan_is_unknown(unknown):
    rig = Rig()
    rig.unknown_references = unknown
    rig.run(0.4)
    rig.enable().offer([[0.4, -0.1]] * 30)
    rig.run(2)
    assert rig.position == pytest.approx([0.4, -0.1], abs=1e-3)
    rig.check_limits()


def test_a_controller_whose_state_cannot_be_read_refuses_enabling():
    rig = Rig(plain=True)
    rig.status.unreadable = True
    assert "Install ros-$ROS_DISTRO-control-msgs, or set" in rig.executor.enable()


def test_a_chunk_does_not_outlast_a_long_pause():
    rig = Rig(position=(0, 0)).enable()
    rig.offer(ramp((0, 0)))
    rig.run(0.5)
    rig.controller.set_speed_scaling(0, rig.now)
    rig.run(11, tick=SECOND // 10)
    rest = rig.position
    rig.controller.set_speed_scaling(1, rig.now)
    rig.run(0.5)
    assert (rig.report.mode, rig.position) == (Mode.WAITING, pytest.approx(rest, abs=1e-6))
