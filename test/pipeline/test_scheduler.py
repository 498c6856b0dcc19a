import dataclasses
import logging

import numpy as np
import pytest

from support.chunks import make_chunk
from support.robots import policy_info
from vla_ros.core.chunk import Space
from vla_ros.core.report import ExecutorReport, Mode
from vla_ros.pipeline.scheduler import Scheduler
from vla_ros.settings.building import build_settings
from vla_ros.settings.node import PolicyNodeSettings

SECOND = 10**9
START = 1_700_000_000 * SECOND
ROWS = np.arange(50.0)[:, None] * [1, -1]


class Loop:
    """10 Hz, so a chunk of 50 rows lasts 5 s. Times are seconds from the start."""

    def __init__(self, horizon=50, flow_steps=10, rows=25, ensemble_coefficient=None, **parameters):
        settings = build_settings(PolicyNodeSettings, parameters)
        info = policy_info(
            horizon=horizon,
            rows_to_play=min(horizon, rows),
            history_gap=0,
            flow_steps=flow_steps,
            ensemble_coefficient=ensemble_coefficient,
        )
        self.scheduler, self.sequence = Scheduler(settings, 0.1, info), -1

    def infer(self, stamp, latency, rows=ROWS):
        self.guidance = self.scheduler.begin(at(stamp), stamp)
        now = stamp + latency
        timing = self.finish(stamp, latency, rows)
        self.sequence += 1
        chunk = make_chunk(
            rows[: timing.rows], at(stamp), 10, start=timing.start, sequence=self.sequence
        )
        self.scheduler.note_sent(chunk, rows, at(now), now)
        return timing

    def finish(self, stamp, latency, rows=ROWS, **fields):
        chunk = make_chunk(rows, at(stamp), 10, inference_time=round(latency * SECOND), **fields)
        return self.scheduler.finish(chunk, at(stamp + latency), stamp + latency)

    def report(self, time, mode=Mode.PLAYING, **fields):
        report = ExecutorReport(
            at(time),
            mode,
            "",
            1,
            self.sequence,
            received=(1, self.sequence),
            moving=mode == Mode.PLAYING,
        )
        self.scheduler.note_report(dataclasses.replace(report, **fields), time)


def at(seconds):
    return START + round(seconds * SECOND)


def test_guidance_is_what_the_executor_really_plays():
    loop = Loop()
    loop.infer(0, 0.38)
    loop.report(0.5, row=2.0, speed_scale=0.5)
    loop.infer(0.6, 0.1)
    assert loop.guidance.leftover[[0, 1, -1]].tolist() == [[2.5, -2.5], [3.5, -3.5], [48.5, -48.5]]
    assert (loop.guidance.delay, loop.guidance.horizon) == (2, 12)


def test_a_refused_chunk_does_not_guide_the_next():
    loop = Loop()
    loop.infer(0, 0.1)
    loop.infer(0.2, 0.1)
    loop.report(0.4, sequence=0, row=4.0)
    loop.infer(0.4, 0.1)
    assert loop.guidance.leftover[0, 0] == 4


@pytest.mark.parametrize("mode", [Mode.DISABLED, Mode.WAITING, Mode.FAULT])
def test_no_guidance_while_nothing_plays(mode):
    loop = Loop(real_time_chunking="always")
    loop.infer(0, 0.1)
    loop.report(0.2, mode)
    loop.infer(0.2, 0.1)
    assert loop.guidance is None


def test_no_guidance_from_a_dry_run():
    loop = Loop(real_time_chunking="always")
    loop.infer(0, 0.1)
    loop.report(0.2, row=2.0, dry_run=True)
    loop.infer(0.2, 0.1)
    assert loop.guidance is None


@pytest.mark.parametrize(
    ("wanted", "guided"), [("auto", False), ("always", True), ("never", False)]
)
def test_by_the_clock_only_when_asked(wanted, guided):
    loop = Loop(real_time_chunking=wanted, flow_steps=3)
    loop.infer(0, 0.3)
    loop.infer(0.3, 0.3)
    assert bool(loop.guidance) == guided
    if guided:
        assert (
            loop.guidance.leftover[0, 0],
            len(loop.guidance.leftover),
            loop.guidance.max_weight,
        ) == (3, 47, 3)
        loop.scheduler.restart()
        loop.infer(0.6, 0.3)
        assert loop.guidance is None


def test_it_waits_briefly_for_the_executors_word():
    loop = Loop()
    loop.report(0, Mode.WAITING)
    loop.infer(0, 0.1)
    assert loop.scheduler.not_before(0.11) is None
    assert loop.scheduler.not_before(0.5) == 0
    loop.report(0.12, Mode.WAITING)
    assert loop.scheduler.not_before(0.13) == 0


@pytest.mark.parametrize(
    ("changes", "latency", "report", "due"),
    [
        ({}, 0.0, {}, 2.45),  # the frame that is nearest to row 25
        ({}, 0.5, {}, 2.45),
        ({"rows": 50}, 0.5, {}, 5 - 0.5 - 0.15 - 0.05),  # in time before the chunk ends
        ({}, 0.0, {"speed_scale": 0.5}, 1 + 2 * 1.45),
        ({}, 0.0, {"scaling": 0.5}, 1 + 2 * 1.45),
        ({"inference_period": 0.2}, 0.0, {}, 0.175),
    ],
)
def test_it_observes_when_the_policys_own_loop_would(changes, latency, report, due):
    loop = Loop(**changes)
    loop.infer(0, latency)
    loop.report(1, row=10.0, **report)
    assert loop.scheduler.not_before(1) == pytest.approx(at(due), abs=1000, rel=0)


@pytest.mark.parametrize(
    ("changes", "latency", "joined", "observed"),
    [
        ({}, 0.0, 0, 26.5),  # the handover of 0.15 s is 1.5 rows
        ({}, 0.4, 4, 30.5),
        ({"rows": 3}, 0.4, 4, 8.5),  # row 3 is past, but the arm has followed none of this chunk
        ({"rows": 40}, 0.6, 6, 41),  # so that the next chunk comes three rows before the end
        ({"rows": 42}, 0.6, 6, 42),  # but the own loop's rows come first
        ({"rows": 45}, 0.6, 6, 42.5),  # any later, and the chunk would run out
        ({"rows": 1, "ensemble_coefficient": 0.01}, 0.0, 0, 1),
    ],
)
def test_rows_count_from_where_a_chunk_has_taken_over(changes, latency, joined, observed):
    loop = Loop(**changes)
    loop.infer(0, 0.1)
    loop.report(1, row=10.0)
    assert loop.infer(1, latency, ROWS + ROWS[10]).start == at(1)
    loop.report(now := 1 + latency, row=float(joined), rate=1.0)
    due = 1 + (observed - 0.5) / 10
    assert loop.scheduler.not_before(now) == pytest.approx(at(due), abs=1000, rel=0)


def test_it_does_not_observe_while_the_controller_is_paused():
    loop = Loop()
    loop.infer(0, 0.1)
    loop.report(1, row=10.0, rate=0.0, scaling=0.0)
    assert loop.scheduler.not_before(1) is None


def test_a_chunk_skips_only_the_rows_that_were_played_during_its_inference():
    loop = Loop()
    loop.infer(0, 0.1)
    loop.report(1, row=10.0, rate=0.25)
    assert loop.infer(1, 0.4, ROWS + ROWS[10]).start == at(1.4 - 0.1)


PAUSE = np.maximum(ROWS[:, :1] - 8, 0) * [1, -1]
DETOUR = np.stack([ROWS[:, 0], np.abs(ROWS[:, 0] - 4) * 2 - 8], axis=1) * [1, -1]


@pytest.mark.parametrize(
    ("rows", "report", "joined"),
    [
        (ROWS, {}, 10),
        (ROWS * 1e-3 + ROWS[10] * (1 - 1e-3), {}, 10),  # in other units
        (PAUSE, {}, 18),  # which it has begun again
        (ROWS / 4, {}, 25),  # half of the chunk is always left
        (ROWS, {"dry_run": True}, 0),  # the robot has gone nowhere
        (ROWS + ROWS[8], {}, 0),  # a lag of two rows is only a seam
        (DETOUR, {}, 0),  # a way round may be meant
        (np.maximum(ROWS[:, :1] - 20, 0) + ROWS[10], {}, 0),  # so may a pause where it stands
    ],
)
def test_the_robot_does_not_go_back_to_travel_the_same_way_again(rows, report, joined):
    loop = Loop()
    loop.infer(0, 0.1)
    loop.report(1, row=10.0, **report)
    assert loop.infer(1, 0, rows).start == at(1 - joined / 10)


def test_a_column_that_drifts_a_little_is_no_detour():
    loop = Loop()
    loop.infer(0, 0.1, ROWS * [1, 0])
    loop.report(1, row=10.0)
    assert loop.infer(1, 0, ROWS * [1, 0.001]).start == at(0)


def test_a_camera_whose_clock_is_ahead_gets_its_chunk_played_from_the_first_row():
    loop = Loop()
    loop.infer(0, 0.1)
    loop.report(1, row=10.0)
    assert loop.infer(1.3, -0.3, ROWS + ROWS[10]).start == at(1)


@pytest.mark.parametrize(("latency", "in_time"), [(0.5, 43.5), (2.0, 28.5)])
@pytest.mark.parametrize("pause", [0, 20, 35])
def test_after_a_pause_it_observes_no_earlier_than_the_policys_own_loop(latency, in_time, pause):
    loop = Loop(rows=50)
    loop.infer(0, latency, np.maximum(ROWS - pause, 0) ** 2)  # which starts from rest
    loop.report(2, row=10.0)
    due = 2 + ((50 if pause else in_time) - 10.5) / 10
    assert loop.scheduler.not_before(2) == pytest.approx(at(due), abs=1000, rel=0)


@pytest.mark.parametrize(
    ("rows", "joined"),
    [
        # The robot has gone 4 steps, and is at this chunk's row 1, but only 3 from the due row.
        (ROWS + ROWS[13], 4),
        # This chunk crosses the robot's place at row 1, and its due row is 6 steps away.
        (14 * ROWS[1] + (ROWS - ROWS[1]) * [2, -2], 1),
        # This one turns back from where the robot was observed, so none of it has been done.
        (ROWS[10] - ROWS, 0),
        # This one creeps away, so going back to its first row would only cost time.
        (14 * ROWS[1] + np.maximum(ROWS[:, :1] / 10, ROWS[:, :1] - 20) * [1, 1], 4),
    ],
)
def test_a_chunk_is_joined_at_its_due_row_if_it_agrees_and_else_at_its_nearest(rows, joined):
    loop = Loop()
    loop.infer(0, 0.1)
    loop.report(1, row=10.0)
    assert loop.infer(1, 0.4, rows).start == at(1.4 - joined / 10)


def test_temporal_ensembling_weighs_the_oldest_prediction_most():
    loop = Loop(ensemble_coefficient=0.5, flow_steps=0)
    for step, value in enumerate([1.0, 2.0, 4.0]):
        loop.scheduler.begin(at(step / 10), step / 10)
        rows = loop.scheduler.ensemble(np.full((50, 2), value))
        loop.infer(step / 10, 0)
        loop.report(step / 10, row=0.0)
    weights = np.exp(-0.5 * np.arange(3))
    assert rows[0, 0] == pytest.approx(np.average([1, 2, 4], weights=weights))
    assert rows[-2:, 0] == pytest.approx([np.average([2, 4], weights=weights[:2]), 4])


def test_a_slow_policy_stops_and_goes_and_says_so(caplog):
    caplog.set_level(logging.INFO)
    loop = Loop()
    timing = loop.infer(0, 12)
    assert (timing.start, timing.rows, timing.valid_until > at(12)) == (0, 25, True)
    assert "takes 12.00 s and lasts 5.00 s, so pacing is stop-and-go" in caplog.text
    assert loop.scheduler.not_before(12) == at(14.5)  # by the clock
    loop.report(15)
    assert loop.scheduler.not_before(15) is None
    loop.report(16, Mode.WAITING)
    assert loop.scheduler.not_before(16) == at(16)
    starts = [loop.infer(20 + 5 * n, 0.1).start for n in range(5)]
    assert starts == [0] * 4 + [at(40)]
    assert "continuous again" in caplog.text


def test_a_late_chunk_for_a_moving_arm_is_not_played_from_its_start():
    loop = Loop()
    loop.infer(0, 0.1)
    loop.report(0.2)
    assert loop.infer(0.2, 4).start == at(0.2)
    assert loop.scheduler.stop_and_go


def test_slow_playback_leaves_time_for_a_slow_policy():
    loop = Loop()
    loop.report(3.9, speed_scale=0.25)
    timing = loop.infer(0, 4)
    assert (timing.start, timing.valid_until, loop.scheduler.stop_and_go) == (at(0), at(20), False)


@pytest.mark.parametrize(
    ("reports", "start"),
    [
        ([(0.9, Mode.WAITING, False)], 0),
        ([(0.9, Mode.DISABLED, False)], at(1)),
        ([(0.9, Mode.WAITING, True)], at(1)),
        (
            [(0.9, Mode.WAITING, False), (1.1, Mode.PLAYING, True), (1.2, Mode.WAITING, False)],
            at(1),
        ),
        ([(0.1, Mode.WAITING, False)], at(1)),  # silent since
    ],
)
def test_an_arm_that_waits_at_rest_gets_every_row(reports, start):
    loop = Loop()
    for index, (time, mode, moving) in enumerate(reports):
        loop.report(time, mode, moving=moving)
        if not index:
            loop.scheduler.begin(at(1), 1)
    timing = loop.finish(1, 0.3)
    assert (timing.start, timing.rows) == (start, 50)


def after_a_pause(rows):
    return np.vstack([np.zeros((rows, 2)), ROWS[1 : 51 - rows] / 10])


@pytest.mark.parametrize(
    ("rows", "report", "chunk", "skipped"),
    [
        (after_a_pause(20), {}, {}, 8),
        (after_a_pause(5), {}, {}, 4),
        (after_a_pause(20), {"speed_scale": 0.5}, {}, 4),
        (after_a_pause(1), {}, {}, 0),
        # This chunk closes a gripper, and then waits for it.
        (after_a_pause(20), {"command": {"a": 0.0, "b": 1.0}}, {}, 0),
        (after_a_pause(20), {"command": {}}, {}, 0),
        (after_a_pause(20) + 0.01, {}, {"spaces": (Space.JOINT_VELOCITY,) * 2}, 0),
        # This one leaves, and comes back.
        (np.vstack([[0.01, 0], [0.1, 0], after_a_pause(20)[2:]]), {}, {}, 0),
    ],
)
def test_the_wait_for_an_inference_is_part_of_a_pause(rows, report, chunk, skipped):
    loop = Loop()
    loop.report(1, Mode.WAITING, **{"command": {"a": 0.0, "b": 0.0}} | report)
    loop.scheduler.begin(at(1), 1)
    start = at(1.8 - skipped * 0.1 / report.get("speed_scale", 1)) if skipped else 0
    assert loop.finish(1, 0.8, rows, **chunk).start == start


def test_one_row_per_control_step():
    loop = Loop(horizon=1, flow_steps=0)
    assert loop.infer(0, 0.02).start == 0
    assert loop.scheduler.not_before(0.02) == at(0.075)
    loop.report(0.03, row=0.1)
    assert loop.scheduler.not_before(0.03) == at(0.075)


def test_an_executor_that_counts_no_rows_is_paced_by_the_clock():
    loop = Loop()
    loop.infer(0, 0.1)
    loop.report(4)
    assert loop.scheduler.not_before(4) == at(2.45)
