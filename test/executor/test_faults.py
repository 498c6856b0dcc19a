"""What stops the arm, and what is sent afterwards."""

import numpy as np
import pytest

from support.chunks import URDF, ramp
from support.executor_rig import BRAKING, SLACK, STREAM, Rig
from support.messages import SECOND
from vla_ros.core.report import Mode
from vla_ros.executor.heartbeat import Heartbeat
from vla_ros.executor.state import State


@pytest.mark.parametrize(
    ("target", "name", "value", "words", "noticed"),
    [
        ("rig", "heartbeat", None, "heartbeat is lost", 0.5),
        ("rig", "heartbeat", "/camera: silent", "sensors are unhealthy. /camera: silent", 0),
        ("feedback", "problem", "a is stale", "a is stale", 0),
    ],
)
def test_a_fault_lasts_until_enabled_again(moving, target, name, value, words, noticed):
    owner = moving if target == "rig" else moving.feedback
    setattr(owner, name, value)
    assert moving.seconds_to_rest() <= noticed + BRAKING
    assert (moving.report.mode, words in moving.report.reason) == (Mode.FAULT, True)
    if value:
        assert words in moving.executor.enable()
    setattr(owner, name, "")
    rest = moving.position.copy()
    moving.offer(ramp((0, 0)))
    moving.run(1)
    assert moving.sent[-1][0] < moving.now - SECOND
    assert moving.sent[-1][2].positions[-1] == pytest.approx(rest, abs=1e-3)
    moving.enable().offer(ramp(rest, speed=-0.5))
    assert moving.report.mode == Mode.PLAYING


def test_chunks_without_any_heartbeat_are_a_fault():
    rig = Rig()
    rig.heartbeat = None
    rig.run(1)
    rig.enable().run(1)
    assert rig.report.mode == Mode.WAITING
    rig.offer(ramp((0, 0)))
    rig.run(0.6)
    assert rig.report.mode == Mode.FAULT


def blocked(**changes):
    """In FAULT and at rest, with a's command 0.56 rad ahead of it."""
    rig = Rig(position=(0, -0.9), **changes).enable()
    rig.blocked = [True, False]
    rig.offer(ramp((0, -0.9), rows=300, speed=0.5 / rig.settings.speed_scale))
    while rig.executor.state not in (State.RELIEVING, State.FAULT):
        rig.run(0.01)
    return rig


def test_a_following_error_says_so_when_the_state_is_old():
    rig = Rig(position=(0, -0.9)).enable()
    rig.sensing = False
    rig.offer(ramp((0, -0.9), rows=300, speed=0.5))
    rig.run(3)
    assert rig.report.reason.startswith("No joint state has come for 1.")
    assert "In the last one, a is at 0.000 but is commanded to 0.50" in rig.report.reason


@pytest.mark.parametrize("kind", ["trajectory", "position"])
@pytest.mark.parametrize("scale", [1.0, 0.5])
def test_a_blocked_joint_is_slowly_relieved(kind, scale, caplog):
    rig = blocked(speed_scale=scale, **{"output.arm.type": kind})
    assert "a is at 0.000 but is commanded to 0.50" in rig.report.reason
    assert "a seems blocked" in caplog.text
    assert "still braking" in rig.executor.enable()
    seen, other = len(rig.trace), rig.commanded[1]
    rig.run(3.5 / scale)
    assert rig.commanded == pytest.approx([0, other], abs=1e-3)
    assert (rig.executor.state, rig.report.moving) == (State.FAULT, False)
    positions = np.array([position[0] for _, position, _, _ in rig.trace[seen::3]])
    assert np.abs(np.diff(positions)).max() <= 0.2 * scale * 0.01 + SLACK


@pytest.mark.parametrize(
    "abort",
    [
        lambda rig: rig.executor.disable(),
        lambda rig: rig.executor.set_dry_run(True),
        lambda rig: setattr(rig.feedback, "problem", "a is stale"),
        lambda rig: setattr(rig, "misreading", lambda true: true - [0.05, 0]),
    ],
)
def test_relief_can_be_aborted(abort):
    rig = blocked()
    rig.run(0.5)
    abort(rig)
    assert rig.seconds_to_rest() < 0.1
    assert rig.commanded[0] > 0.4


def test_relief_can_be_turned_off(caplog):
    rig = blocked(relief_speed=0)
    rig.run(1)
    assert (rig.commanded[0] > 0.5, "stays away from the state of a" in caplog.text) == (True, True)


def test_disabling_only_brakes_and_says_that_the_arm_may_push(caplog):
    rig = Rig(position=(0, 0)).enable()
    rig.blocked = True
    rig.offer(ramp((0, 0), speed=1.4))
    rig.run(0.45)
    rig.executor.disable()
    rig.run(2)
    assert min(velocity.min() for _, _, velocity, _ in rig.trace) >= -SLACK
    assert "may still be pushing" in caplog.text


@pytest.mark.parametrize("kind", ["trajectory", "position"])
@pytest.mark.parametrize("plain", [True, False])
@pytest.mark.parametrize("speed", [0, 0.4])
@pytest.mark.parametrize("seconds", [0.03, 5])
def test_a_wrong_reading_is_never_driven_to(kind, plain, speed, seconds):
    rig = Rig(position=(-0.9, 0.2), plain=plain, **{"output.arm.type": kind}).enable()
    rig.offer(ramp(rig.position, speed=speed, rows=90 if speed else 1))
    rig.run(2)
    rig.misreading = lambda true: np.array([-0.9, 0.2]) - (0 if speed else 0.7)
    rig.run(seconds)
    assert rig.report.mode == Mode.FAULT
    assert rig.executor.enable()
    rig.misreading = lambda true: true
    rig.run(2)
    rig.enable().run(1)
    assert np.diff([position for _, position, _, _ in rig.trace], axis=0).min() >= -SLACK


def test_a_reading_that_has_jumped_is_trusted_after_activation_or_by_parameter():
    for max_state_jump in (0.1, 0):
        rig = Rig(max_state_jump=max_state_jump, **STREAM)
        rig.position = np.array([1.0, -0.3])
        rig.run(1)
        if max_state_jump:
            assert "The state of a has jumped by 0.800" in rig.executor.enable()
            rig.activate()
        rig.enable().run(0.1)
        assert rig.commanded.tolist() == [1.0, -0.3]


def test_a_driver_may_start_with_zeros():
    rig = Rig(position=(0, 0), **STREAM)
    rig.position = np.array([1.0, -0.8])
    rig.run(0.05)
    rig.enable().run(0.2)
    assert (rig.sent, rig.report.reason) == ([], "Waiting for the arm to stand still.")
    rig.run(0.2)
    assert rig.commanded.tolist() == [1.0, -0.8]


def test_a_policy_that_is_starting_is_not_yet_blind():
    rig = Rig(heartbeat="no frames yet").enable()
    rig.run(1)
    rig.offer(ramp(rig.position))  # before the heartbeat that tells of the first frames
    rig.heartbeat = None
    rig.run(0.1)
    assert rig.report.mode == Mode.PLAYING
    rig.heartbeat = "no frames yet"
    rig.run(0.01)
    assert rig.report.mode == Mode.FAULT


def test_only_the_playing_streams_heartbeat_counts():
    rig = Rig(position=(0, 0)).enable()
    rig.stream_id = 1
    rig.offer(ramp((0, 0), rows=90))
    for _ in range(10):
        rig.feedback.heartbeat.note_heartbeat(Heartbeat("a second node is blind", 7), rig.steady)
        rig.run(0.1)
    assert rig.report.mode == Mode.PLAYING
    rig.stream_id = 7
    rig.run(0.6)
    assert "heartbeat is lost" in rig.report.reason


def test_a_policy_node_may_change_its_stream_without_a_word():
    rig = Rig(position=(0, 0)).enable()
    rig.stream_id = 1
    rig.offer([[0, 0]])
    rig.run(0.2)
    rig.stream_id = 2
    rig.run(2)
    assert rig.report.mode == Mode.WAITING


def test_a_policy_node_that_reloads_is_not_dead_until_it_is_gone():
    rig = Rig(position=(0, 0)).enable()
    rig.stream_id = 1
    rig.offer(ramp((0, 0)))
    rig.run(0.5)
    rig.feedback.heartbeat.note_heartbeat(Heartbeat("stopped", 0, active=False), rig.steady)
    rig.heartbeat = None
    rig.offer([])
    rig.run(5)
    rig.heartbeat, rig.stream_id = "no frames yet", 2
    rig.run(1)
    assert rig.report.mode == Mode.WAITING
    rig.feedback.heartbeat.note_heartbeat(Heartbeat(None, 0, active=False), rig.steady)
    rig.heartbeat, rig.feedback.heartbeat.has_publisher = None, False
    rig.run(0.6)
    assert "heartbeat is lost" in rig.report.reason


def test_it_is_not_relieved_toward_a_state_from_before_it_braked(moving):
    moving.sensing = False
    moving.run(1.5)
    assert "max_following_error" in moving.report.reason
    moving.sensing = True
    moving.run(1)
    assert min(velocity.min() for _, _, velocity, _ in moving.trace) >= -SLACK


@pytest.mark.parametrize(
    "source",
    [{"urdf": URDF.replace("revolute", "prismatic")}, {"joint.a.type": "prismatic"}],
)
def test_a_sliding_joint_trips_at_a_fifth(source):
    rig = Rig(position=(0, 0), **source).enable()
    rig.position = np.array([0.09, 0.4])
    rig.run(0.1)
    assert rig.report.mode == Mode.WAITING
    rig.position = np.array([0.11, 0.4])
    rig.run(0.01)
    assert "a is at 0.110" in rig.report.reason
