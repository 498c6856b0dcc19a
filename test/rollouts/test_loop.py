import pytest

from support.trials import DONE, HOME, Script
from vla_ros import VlaError
from vla_ros.rollouts.log import TrialLog


def test_tasks_take_turns_and_a_checkpoint_is_loaded_at_home():
    robot, log = Script("a"), TrialLog()
    robot.loop(log).complete(["a", "b"], ["x", "y"], 2)
    turns = ["x", "home", "y", "home"] * 2
    assert robot.calls == ["home", *turns, "load b", *turns]
    assert [(each.checkpoint, each.success) for each in log.trials] == [
        (name, True) for name in "aaaabbbb"
    ]


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"dry_run": True}, VlaError, "This is a dry run"),
        ({"played": False}, VlaError, "never ran"),
        ({"outcome": "cancelled"}, VlaError, "was cancelled"),
        ({"interrupted": True}, KeyboardInterrupt, None),
    ],
)
def test_a_task_that_did_not_really_run_stores_no_verdict(tmp_path, change, error, words):
    with pytest.raises(error, match=words):
        Script("a", task=DONE._replace(**change)).loop(TrialLog(tmp_path)).complete([], ["x"], 1)
    (trial,) = TrialLog(tmp_path).trials
    assert (trial.elapsed_s, trial.success) == (2.0, None)


@pytest.mark.parametrize(
    ("change", "words"),
    [({"outcome": "dry_run", "dry_run": True}, "is a dry run"), ({"outcome": "fault"}, "go home")],
)
def test_no_trial_begins_away_from_home(change, words):
    robot = Script("a", home=HOME._replace(**change))
    with pytest.raises(VlaError, match=words):
        robot.loop(TrialLog()).complete([], ["x"], 1)
    assert robot.calls == ["home"]
