"""Every expected value here is worked out by hand."""

import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vla_ros.core.errors import SettingsError
from vla_ros.evaluation.gates import Gate
from vla_ros.evaluation.metrics import Latencies, Scores, seam_jump
from vla_ros.evaluation.ranking import Parts, rank_policies
from vla_ros.evaluation.report import verdict
from vla_ros.evaluation.track import Track

NAN = math.nan
RECORDED = np.array([[1.0, 0.0], [2.0, NAN]])
FIRST = np.array([[2.0, -2.0], [5.0, 9.0]])  # off by 1, 2 and 3; the last cell is unrecorded
SECOND = np.array([[1.0, 0.0], [2.0, 1.0]])
STILL = np.array([0.0, 0.0])  # off by 1, 0 and 2


def scores():
    made = Scores(["a", "b"], horizon=2, policies=2)
    made.add_chunk([FIRST, SECOND], RECORDED, STILL)
    return made


def test_errors_baseline_and_difference():
    summary = scores().summary()
    assert summary["policy"]["error"] == {
        "count": 3,
        "mae": 2.0,
        "rmse": math.sqrt(14 / 3),
        "max": 3.0,
        "by_joint": {
            "a": {"count": 2, "mae": 2.0, "rmse": math.sqrt(5), "max": 3.0},
            "b": {"count": 1, "mae": 2.0, "rmse": 2.0, "max": 2.0},
        },
        "by_step": [1.5, 3.0],
    }
    assert summary["hold_still"]["by_step"] == [0.5, 2.0]
    assert summary["policy"]["ratio_to_hold_still"] == 2.0
    assert summary["compared"]["ratio_to_hold_still"] == 0.0
    assert (summary["difference"]["mae"], summary["difference"]["max"]) == (14 / 4, 8.0)


def test_a_cell_without_a_baseline_counts_for_neither():
    made = Scores(["a", "b"], 2, 1)
    made.add_chunk([FIRST], RECORDED, np.array([NAN, 0.0]))
    summary = made.summary()
    assert (summary["policy"]["error"]["count"], summary["hold_still"]["count"]) == (1, 1)
    assert summary["policy"]["error"]["by_step"] == [2.0, None]
    assert summary["policy"]["ratio_to_hold_still"] is None


def test_bags_are_weighted_by_their_cells():
    other = Scores(["a", "b"], 2, 2)
    other.add_chunk([SECOND, SECOND], np.array([[11.0, NAN], [NAN, NAN]]), STILL)
    total = scores()
    total.merge(json.loads(json.dumps(other.state())))
    assert total.summary()["policy"]["error"]["mae"] == (1 + 2 + 3 + 10) / 4


@pytest.mark.parametrize(("steps", "jump"), [(1, 8.0), (1.5, 7.0), (3, 6.0), (4, NAN)])
def test_seam_jump(steps, jump):
    earlier, later = np.array([[0.0], [2.0], [4.0]]), np.array([[10.0], [0.0], [0.0]])
    np.testing.assert_equal(seam_jump(earlier, later, steps), [jump])


@given(st.lists(st.floats(1e-4, 1e3), min_size=1), st.sampled_from([50, 90, 95, 99, 100]))
def test_percentiles_are_at_most_one_percent_high(values, percent):
    latencies, merged = Latencies(), Latencies()
    for value in values:
        latencies.add(value)
    merged.merge(json.loads(json.dumps(latencies.state())))
    exact = sorted(values)[math.ceil(percent * len(values) / 100) - 1]
    assert exact * (1 - 1e-12) <= merged.percentile(percent) <= exact * 1.01


def test_track_interpolates_but_not_across_a_dropout():
    track = Track(longest_gap=10, tolerance=2)
    for stamp, value in [(10, 1.0), (0, 0.0), (50, 5.0), (55, math.inf)]:
        track.add(stamp, value)
    found = track.at(np.array([-3, -2, 5, 10, 12, 13, 48, 50, 53]))
    np.testing.assert_equal(found, [NAN, 0.0, 0.5, 1.0, 1.0, NAN, 5.0, 5.0, NAN])


def test_a_new_plan_replaces_the_rest_of_the_old_one():
    track = Track(longest_gap=10, tolerance=0)
    track.replace_from(0, [0, 100], [0.0, 100.0])
    track.replace_from(50, [50, 80], [-1.0, -4.0])
    np.testing.assert_allclose(track.at(np.array([20, 50, 60, 100])), [20.0, -1.0, -2.0, NAN])


@pytest.mark.parametrize(
    ("text", "value", "passed"),
    [
        ("2", 2.0, True),
        ("mae=1.9", 2.0, False),
        ("ratio:=2.5", 2.0, True),
        ("difference=7", 8.0, False),
        ("dropped=0.3", 0.25, True),
        ("seam=100", None, False),  # never measured
    ],
)
def test_gates(text, value, passed):
    judged = Gate.parse(text, comparing=True).judge(summary_without([]))
    assert (judged["value"], judged["passed"]) == (value, passed)


def summary_without(unscored):
    policies = [{**scores().of_policy(n), "difference": scores().difference(n)} for n in (0, 1)]
    counts = {"observations": 3, "dropped": 1, "coverage": {"unscored": unscored}}
    return {"scores": {"policies": policies}, **counts}


@pytest.mark.parametrize(
    ("text", "passed"), [("9", False), ("ratio=9", False), ("dropped=1", True)]
)
def test_a_gate_on_errors_needs_every_column(text, passed):
    assert Gate.parse(text, comparing=True).judge(summary_without(["b"]))["passed"] == passed


def ranked(errors, cells, still=1.0):
    totals = np.column_stack([cells, cells * still, errors * cells[:, None]])
    return rank_policies(totals, totals)


@pytest.mark.parametrize(
    ("errors", "words"),
    [
        ([0.2, 0.3, 0.1, 0.2], "is better than holding still: its error is 0.20 times"),
        ([0.2, 1.5, 0.4, 1.1], "is not clearly better"),
        ([0.99, 0.99, 0.99], "is not clearly better"),
        ([0.2], "cannot show whether that is chance"),
        ([1.2, 1.1], "is no better"),
    ],
)
def test_a_difference_within_the_noise_is_not_called_better(errors, words):
    summary = {
        "ranking": ranked(np.array(errors)[:, None], np.ones(len(errors))),
        "run": {"policies": [{"name": "policy"}]},
        "coverage": {"unscored": []},
        "scores": {"policies": [{"ratio_to_hold_still": np.mean(errors)}]},
    }
    assert words in verdict(summary)


@pytest.mark.parametrize(("chunks", "sizes"), [(7, [3, 3, 1]), (70, [12] * 5 + [10])])
def test_a_recording_is_cut_into_a_few_parts_that_are_longer_than_a_chunk(chunks, sizes):
    parts = Parts(least_ns=3)
    for stamp in range(chunks):
        parts.note(1, stamp, [stamp])
    assert parts.totals([chunks]) == [[size] for size in sizes]


def test_ranking_pairs_the_recordings():
    # The means are 3 and 2.5. Both vary widely, but the second is always ahead.
    errors = np.array([[1.0, 0.6], [3.0, 2.5], [5.0, 4.4]])
    best, other = ranked(errors, np.full(3, 7))
    assert (best["policy"], best["mae"], other["behind_best"]) == pytest.approx((1, 2.5, 0.5))
    assert other["interval"] == pytest.approx([0, 3 + 4.303 * 2 / math.sqrt(3)])
    half = 4.303 * 0.1 / math.sqrt(3)
    assert other["behind_best_interval"] == pytest.approx([0.5 - half, 0.5 + half])
    assert ranked(errors[:1], np.ones(1))[0]["interval"] is None


@pytest.mark.parametrize(("count", "t"), [(6, 2.571), (10, 2.262), (32, 2.040)])
def test_intervals_follow_students_t(count, t):
    (only,) = ranked(np.resize([9.0, 11.0], (count, 1)), np.ones(count))
    assert only["interval"][1] - 10 == pytest.approx(t / math.sqrt(count - 1), rel=1e-3)


@pytest.mark.parametrize("text", ["error=1", "mae=", "0,5", "nan", "-1", "difference=1"])
def test_bad_gates(text):
    with pytest.raises(SettingsError, match="--fail-above"):
        Gate.parse(text, comparing=False)
