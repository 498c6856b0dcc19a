"""Playing chunks."""

import math

import numpy as np
import pytest

from support.chunks import ACCELERATION, ONLY_OUTPUTS, URDF, ramp
from support.executor_rig import BRAKING, STREAM, Rig
from support.messages import SECOND
from vla_ros.core.chunk import Space
from vla_ros.core.report import Mode


def test_nothing_is_sent_until_it_is_enabled_and_then_it_holds_where_the_arm_is():
    rig = Rig(**STREAM)
    rig.offer(ramp((0, 0)))
    rig.run(0.5)
    assert (rig.sent, rig.report.mode, rig.report.command) == ([], Mode.DISABLED, {})
    rig.move_by_hand([0.7, 0.1])
    rig.enable().offer(ramp((0, 0)), stamp=rig.now - 1)  # observed before it was moved by hand
    rig.run(0.5)
    assert rig.report.mode == Mode.WAITING
    assert [command.values.tolist() for _, _, command in rig.sent] == [[0.7, 0.1]] * 50


def test_elapsed_rows_are_dropped_and_columns_go_by_name():
    rig = Rig(position=(0.25, 1.05)).enable()
    rig.offer(ramp((1, 0), speed=(0.1, 0.5)), names=("b", "a"), start=rig.now - SECOND // 2)
    assert rig.report.row == pytest.approx(15)
    rig.run(1)
    seconds = rig.report.row / 30
    assert seconds == pytest.approx(1.5 - 0.5 / ACCELERATION / 2, abs=0.03)  # gathering speed
    assert rig.position == pytest.approx([0.5 * seconds, 1 + 0.1 * seconds], abs=1e-3)
    rig.check_limits()


def test_a_chunk_joins_the_command_and_not_the_lagging_arm():
    rig = Rig(position=(0, 0)).enable()
    rig.offer(ramp((0, 0)))
    rig.blocked = True
    rig.run(0.5)
    rig.offer(ramp(rig.commanded + 0.02))
    rig.run(0.3)
    assert min(velocity.min() for _, _, velocity, _ in rig.trace) >= 0
    assert rig.report.extras["seam"] == pytest.approx(0.02, abs=1e-3)
    rig.check_limits()


def test_a_single_row_is_driven_to():
    rig = Rig().enable()
    rig.offer([[1.0, 0.5]], start=0)
    rig.run(0.5)
    assert rig.report.mode == Mode.PLAYING
    rig.run(1.5)
    assert rig.position == pytest.approx([1, 0.5], abs=2e-4)
    assert (rig.report.mode, rig.report.moving) == (Mode.WAITING, False)


def test_speed_scale_changes_in_mid_chunk():
    rig = Rig(position=(0, 0)).enable()
    rig.offer(ramp((0, 0)))
    rig.run(0.5)
    row = rig.report.row
    rig.executor.set_speed(0.5)
    rig.run(1)
    assert rig.report.row == pytest.approx(row + 15)
    assert rig.position == pytest.approx([rig.report.row / 60] * 2, abs=1e-3)
    rig.check_limits()


def test_dry_run_brakes_then_sends_nothing_then_resumes_from_the_arm(moving):
    moving.executor.set_dry_run(True)
    assert moving.seconds_to_rest() <= BRAKING
    sent, rest = len(moving.sent), moving.position.copy()
    moving.offer(ramp(rest, speed=-0.8))
    moving.run(1.5)
    assert (len(moving.sent), moving.report.mode) == (sent, Mode.PLAYING)
    assert moving.report.command["a"] == pytest.approx(rest[0] - moving.report.row / 37.5, abs=1e-3)
    assert moving.report.row > 40
    moving.executor.set_dry_run(False)
    moving.run(0.3)
    assert list(moving.report.command.values()) == moving.commanded.tolist() == rest.tolist()
    moving.offer([rest - 0.1])
    moving.run(1)
    assert moving.position == pytest.approx(rest - 0.1, abs=2e-4)


@pytest.mark.parametrize(
    ("changes", "kind", "words"),
    [
        ({"control_ready": False}, "not_ready", "not control_ready"),
        ({"control_ready": False, "stream_id": 2}, "not_ready", "not control_ready"),
        ({"actions": np.array([[0, np.nan]])}, "not_finite", "not finite"),
        ({"valid_until": 5}, "expired", "use_sim_time"),
        ({"start": 5}, "expired", "expired"),
        ({"start": 2**62}, "future", "in the future"),
        ({"sequence": 0}, "out_of_order", "sequence 0 came after 0"),
        ({"names": ("a", "c")}, "other_joints", "it is for a, c, and the outputs are for a, b"),
        ({"actions": np.array([[0.2, 1.1]])}, "too_far", "b at 1.100, but that joint is at 0.000"),
        ({"spaces": (Space.TRANSLATION_DELTA,) * 2}, "wrong_space", "takes JOINT_POSITION"),
        ({"step": 0}, "malformed", "do not fit"),
        ({"names": ("a", "a")}, "malformed", "do not fit"),
    ],
)
def test_refused_chunk_leaves_the_last_one_playing(changes, kind, words):
    rig = Rig(position=(0, 0)).enable()
    rig.offer(ramp((0, 0)))
    rig.offer(ramp((0, 0), speed=-0.5), **changes)
    rig.run(1)
    assert words in rig.executor.last_refusal
    assert rig.report.extras[f"refused_{kind}"] == 1
    assert rig.report.row > 27
    assert rig.position == pytest.approx([rig.report.row / 60] * 2, abs=1e-3)


def test_a_cancel_means_waiting_and_the_next_chunk_plays(moving):
    moving.offer([], valid_until=0, control_ready=False)
    assert (moving.report.mode, moving.report.moving) == (Mode.WAITING, True)
    assert moving.seconds_to_rest() <= BRAKING
    moving.offer([[0, 0]], start=0, stream_id=2)
    moving.run(3)
    assert moving.position == pytest.approx([0, 0], abs=2e-4)


def test_the_arm_stops_by_itself_when_the_executor_dies(moving):
    assert moving.seconds_to_rest(alive=False) <= 0.2 + BRAKING


def test_disabling_brakes_and_then_frees_the_controller(moving):
    moving.executor.disable()
    assert "still braking" in moving.executor.enable()
    assert moving.seconds_to_rest() <= BRAKING
    assert moving.sent[-1][0] < moving.now - SECOND


def test_an_endless_joint_may_wrap():
    rig = Rig(
        position=(0, 3),
        urdf=URDF,
        base=ONLY_OUTPUTS,
    ).enable()
    rig.misreading = lambda true: true - [0, math.tau]
    rig.run(0.1)
    assert rig.report.mode == Mode.WAITING


@pytest.mark.parametrize("turns", [0, -1, 2])
def test_an_endless_joint_takes_the_short_way(turns):
    rig = Rig(position=(0, 3), urdf=URDF, base=ONLY_OUTPUTS).enable()
    rows = ramp((0, 3), speed=(0, 0.5), rows=31)
    rig.offer(np.angle(np.exp(1j * rows)) + np.array([0, turns * math.tau]))
    rig.run(1.5)
    assert rig.position == pytest.approx([0, 3.5], abs=1e-3)
    assert min(velocity[1] for _, _, velocity, _ in rig.trace) > -0.01


@pytest.mark.parametrize("target", [1.2, 40])
@pytest.mark.parametrize("period", [0.1, 10])
def test_speed_scale_slows_the_way_onto_a_chunk_however_often_one_comes(target, period):
    rig = Rig(position=(0, 0), speed_scale=0.25, max_start_distance=0).enable()
    for _ in range(round(10 / period)):
        rig.offer([[target, 0]])
        rig.run(period)
    assert max(velocity[0] for _, _, velocity, _ in rig.trace) <= 0.25 * 1.5 * 1.05
    assert rig.position[0] == pytest.approx(min(target, 1.5), abs=0.01)


@pytest.mark.parametrize("speed", [0.25, 1.0])
@pytest.mark.parametrize("sign", [1, -1])
def test_chunks_that_keep_starting_over_lead_nowhere_beyond_their_rows(speed, sign):
    """As from a policy whose arm does not follow: it is blocked, or this is a dry run."""
    rig = Rig(position=(0, 0), dry_run=True, speed_scale=speed).enable()
    rows, commands = ramp([0, 0], sign * 1.5, rows=5), []
    for _ in range(60):
        rig.offer(rows)
        rig.run(0.05)
        commands.append(sign * rig.report.command["a"])
    assert 0.05 < max(commands) <= 0.2 + 1e-3


def test_a_slow_blend_does_not_carry_a_fast_arm_on(moving):
    moving.executor.set_speed(0.05)
    moving.offer([[-1, -1]])
    moving.run(BRAKING)
    assert np.abs(moving.trace[-1][2]).max() <= 0.05 * 2


@pytest.mark.parametrize(
    ("rows", "changes", "retires"),
    [([[0, 0]], {}, True), ([[0, 0]], {"control_ready": False}, False), ([], {}, False)],
)
def test_only_a_playable_chunk_retires_a_stream_and_only_until_enabling(rows, changes, retires):
    rig = Rig().enable()
    rig.offer([[0, 0]])
    rig.offer(rows, stream_id=2, **changes)
    rig.offer([[0, 0]])
    assert rig.report.stream_id == (2 if retires else 1)
    assert ("call ~/enable" in (rig.executor.last_refusal or "")) == retires
    rig.enable().offer([[0, 0]], sequence=0)
    assert (rig.report.stream_id, rig.report.sequence) == (1, 0)


def endless(position, **changes):
    return Rig((0, position), urdf=URDF, base=ONLY_OUTPUTS, **changes)


def test_a_simulators_reset_is_no_wrap():
    rig = endless(4, simulated=True, **STREAM).enable()
    rig.clock = lambda now: now - 5 * SECOND
    rig.controller.activate(np.zeros(2))
    rig.run(0.5)
    rig.enable().run(0.1)
    assert rig.commanded.tolist() == [0, 0]


def test_a_wrap_is_remembered_through_an_outage_and_a_wrong_reading():
    rig = endless(3, **STREAM).enable()
    rig.misreading = wrapped = lambda true: np.angle(np.exp(1j * true))
    rig.offer([[0, 3.5]])
    rig.run(2)
    rig.misreading = np.zeros_like
    rig.run(0.1)
    rig.misreading = wrapped
    rig.run(0.1)
    rig.run(1, alive=False)
    rig.activate()
    rig.enable().run(0.5)
    assert rig.commanded == pytest.approx([0, 3.5], abs=2e-4)


def test_a_continuous_joint_with_limits_is_as_far_as_it_would_travel():
    rig = endless(3.1, **{"joint.b.min_position": -6.3, "joint.b.max_position": 6.3}).enable()
    rig.offer([[0, -3.1]])
    assert "it starts with b at -3.100" in rig.executor.last_refusal


def test_relief_goes_the_short_way():
    rig = endless(4)
    rig.misreading = lambda true: true - [0, math.tau]
    rig.run(0.4)
    rig.enable().offer(ramp((0, 4), speed=(0, -0.5)))
    rig.blocked = True
    rig.run(5)
    assert (rig.report.mode, rig.commanded[1]) == (Mode.FAULT, pytest.approx(4, abs=1e-3))
