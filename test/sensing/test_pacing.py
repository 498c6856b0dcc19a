import pytest

from vla_ros.sensing.pacing import Pacer


@pytest.mark.parametrize(
    ("latency", "steps"), [(0.02, 0), (0.04, 0), (0.07, 3), (0.12, 5), (0.3, 15), (0.6, 0)]
)
def test_period_divides_the_history_gap_where_that_pays(latency, steps):
    pacer = Pacer(1 / 30, history_gap=15)
    pacer.record_latency(latency)
    assert pacer.period == pytest.approx(steps / 30)


def test_no_waiting_without_history():
    pacer = Pacer(1 / 30, history_gap=0)
    pacer.record_latency(0.07)
    pacer.record_observation(10**9)
    assert pacer.not_before == 0


def test_fixed_period_allows_for_jitter_and_restarts():
    pacer = Pacer(0.04, history_gap=15, fixed_period=1.0)
    pacer.record_observation(10**9)
    assert pacer.not_before == 1_990_000_000
    pacer.restart()
    assert pacer.not_before == 0
