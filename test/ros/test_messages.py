from vla_ros.core.report import ExecutorReport, Mode
from vla_ros.ros.messages import report_from, state_message


def test_all_that_pacing_goes_by_reaches_the_policy_node():
    report = ExecutorReport(
        stamp=5 * 10**9 + 6,
        mode=Mode.PLAYING,
        stream_id=1,
        sequence=2,
        row=2.5,
        received=(3, 4),
        moving=True,
        speed_scale=0.5,
        rate=0.125,
        scaling=0.25,
        dry_run=True,
    )
    assert vars(report_from(state_message(report, {}))) == vars(report)
