"""The statistics of closed-loop results, and their page."""

import math

import pytest
from PIL import Image

from support.pages import Page
from vla_ros.rollouts.attempts import Attempt, Condition, Film
from vla_ros.rollouts.comparison import compare
from vla_ros.rollouts.report import render_report, verdict
from vla_ros.rollouts.statistics import holm_adjusted, paired_difference, unpaired_difference


def verdicts(successes, trials):
    return [number < successes for number in range(trials)]


def attempts(successes, trials, seeded=False, **more):
    return [
        Attempt(success, 1.0 + number, seed=number if seeded else None, **more)
        for number, success in enumerate(verdicts(successes, trials))
    ]


@pytest.mark.parametrize(
    ("first", "second", "interval"),
    [
        ((56, 70), (48, 80), (0.0524, 0.3339)),
        ((9, 10), (3, 10), (0.1705, 0.8090)),
        ((10, 10), (0, 10), (0.6075, 1.0)),
    ],
)
def test_newcombes_examples_of_unpaired_rates(first, second, interval):
    found = unpaired_difference(verdicts(*first), verdicts(*second))
    assert found.interval == pytest.approx(interval, abs=1e-4)


@pytest.mark.parametrize(
    ("both", "neither", "interval"), [(36, 0, (0.0569, 0.3404)), (20, 16, (0.0562, 0.3292))]
)
def test_newcombes_examples_of_paired_rates(both, neither, interval):
    first = [True] * (both + 12) + [False] * (2 + neither)
    second = [True] * both + [False] * 12 + [True] * 2 + [False] * neither
    found = paired_difference(first, second)
    assert found.interval == pytest.approx(interval, abs=1e-4)
    assert found.p_value == pytest.approx(2 * (1 + 14 + 91) / 2**14)


def test_fishers_tea_tasting_and_holms_correction():
    assert unpaired_difference(verdicts(3, 4), verdicts(1, 4)).p_value == pytest.approx(34 / 70)
    assert holm_adjusted([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.8])
def test_equal_policies_are_rarely_told_apart(rate):
    chances = [math.comb(12, n) * rate**n * (1 - rate) ** (12 - n) for n in range(13)]
    false_alarms = sum(
        chances[a] * chances[b]
        for a in range(13)
        for b in range(13)
        if unpaired_difference(verdicts(a, 12), verdicts(b, 12)).p_value < 0.05
    )
    assert 0 < false_alarms < 0.05


@pytest.mark.parametrize("seeded", [True, False])
def test_equal_seeds_show_a_difference_that_unpaired_attempts_cannot(seeded):
    worse, better = attempts(8, 20, seeded), attempts(14, 20, seeded)[::-1]
    summary = compare([Condition("old", worse), Condition("new", better)])
    (found,) = summary["differences"]
    assert (found["first"], found["difference"]) == ("new", pytest.approx(0.3))
    assert found["paired"] == found["more_than_chance"] == seeded
    assert verdict(summary).startswith(
        "Success is 30 points higher with new" if seeded else "No difference"
    )


def test_an_easy_task_that_one_condition_alone_tried_is_no_advantage():
    hard, easy = attempts(2, 10, task="hard"), attempts(40, 40, task="easy")
    (found,) = compare([Condition("a", hard + easy), Condition("b", hard)])["differences"]
    assert found["difference"] == 0
    assert not compare([Condition("a", easy), Condition("b", hard)])["differences"]


def test_latencies_are_compared_with_their_like_their_least_and_the_baseline():
    timed = [each for delay in (0.3, 0.0, 0.1) for each in attempts(1, 2, latency=delay)]
    conditions = [Condition("a", timed), Condition("b", timed), Condition("own", attempts(1, 2))]
    pairs = [(each["first"], each["second"]) for each in compare(conditions)["differences"]]
    assert [second for first, second in pairs if first == "a at 0 ms"] == [
        *("a at 100 ms", "a at 300 ms", "b at 0 ms", "own")
    ]
    assert [second for first, second in pairs if first == "a at 100 ms"] == ["b at 100 ms", "own"]


def test_a_voided_attempt_is_in_no_figure():
    tried = [Attempt(True, 2, 1.0), Attempt(False, 9, 0.5), Attempt(None, 1, 0.0)]
    (found,) = compare([Condition("a", tried)])["conditions"]
    keys = ("success_rate", "voided", "time_to_finish_s", "mean_reward")
    assert [found[key] for key in keys] == [0.5, 1, 2, 0.75]


def test_the_page_holds_its_films_and_keeps_users_text_as_text(tmp_path):
    text = '<script>alert("é")</script>'
    Image.new("RGB", (4, 4)).save(film := tmp_path / "best.gif")
    voided = Attempt(None, 1.0, bag="javascript:a #1.mcap", task=text, note=text, latency=0.1)
    tried = [*attempts(3, 3, latency=0.1, reward=1.0), voided, *attempts(0, 2, latency=0.2)]
    conditions = [Condition(text, tried), Condition("none", []), Condition("own", attempts(1, 1))]
    html = render_report(text, conditions, facts={text: text}, films=[Film(text, film)])
    (path := tmp_path / "report.html").write_text(html, "utf-8")
    page = Page(path)
    tags = dict(page.tags)
    assert "script" not in tags
    assert tags["img"]["src"].startswith("data:image/gif;base64,")
    assert tags["a"]["href"] == "./javascript%3Aa%20%231.mcap"
    for words in (text, "1 voided. Counted as failures, they would leave 75%", "against latency"):
        assert words in page.text
    assert "No attempt counts yet" in render_report("Nothing", [])
