import itertools
import json

import pytest

from support.commands import run_command
from support.pages import Page
from support.trials import DONE, HOME, Script
from vla_ros import VlaError
from vla_ros.rollouts.log import TrialLog, open_log
from vla_ros.rollouts.rates import TrialRates


def complete(robot, folder, count, checkpoints=(), tasks=("x",)):
    (loop := robot.loop(TrialLog(folder))).complete(checkpoints, tasks, count)
    return TrialRates(TrialLog(folder), loop.setups).summary()


def counts(rates):
    return [(each["successes"], each["trials"]) for each in rates]


def edit(folder, change):
    change(content := json.loads((folder / "trials.json").read_text()))
    (folder / "trials.json").write_text(json.dumps(content))


def order_of(log, robot=None, count=8):
    (robot or Script("first")).loop(log).complete(["first", "second"], ["x", "y"], count)
    return [each.checkpoint for each in log.trials]


def test_each_round_has_every_checkpoint_in_a_seeded_order_that_is_never_said():
    robot, logs = Script("first", task=DONE._replace(warnings=["first is odd"])), []
    for seed in (1, 1, 2):
        logs.append(TrialLog())
        logs[-1].seed = seed
    order = order_of(logs[0], robot)
    assert order == order_of(logs[1]) != order_of(logs[2])
    rounds = {tuple(order[start : start + 4]) for start in range(0, 32, 4)}
    assert rounds == {(a, a, b, b) for a, b in itertools.permutations(["first", "second"])}
    assert [each.task for each in logs[0].trials] == ["x", "y"] * 16
    assert not [line for line in robot.said if "first" in line or "second" in line]
    assert {a for a, b in itertools.pairwise(robot.calls) if b == "load"} <= {"home", "load"}


def test_the_trials_of_a_round_share_a_seed_also_after_a_break():
    robot, log, seeds = Script("first"), TrialLog(), []
    robot.begin = lambda task, seed: seeds.append(seed)
    order_of(log, robot, count=1)
    order_of(log, robot, count=3)
    assert seeds == [0] * 4 + [1] * 4 + [2] * 4


def test_a_folder_keeps_its_order(tmp_path):
    order_of(TrialLog(tmp_path), count=3)
    (whole := TrialLog()).seed = TrialLog(tmp_path).seed
    assert order_of(TrialLog(tmp_path)) == order_of(whole)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"dry_run": True}, VlaError, "This is a dry run"),
        ({"played": False}, VlaError, "never ran"),
        ({"outcome": "cancelled"}, VlaError, "was cancelled"),
        ({"outcome": "fault", "reason": "No joint state."}, VlaError, "No joint state"),
        ({"voided": "The policy was down."}, VlaError, "was down"),
        ({"interrupted": True}, KeyboardInterrupt, ""),
    ],
)
def test_a_trial_in_which_the_policy_had_no_chance_is_voided(tmp_path, change, error, words):
    with pytest.raises(error, match=words or None):
        complete(Script("a", task=DONE._replace(**change)), tmp_path, 1)
    (trial,) = TrialLog(tmp_path).trials
    assert (trial.elapsed_s, trial.success) == (2.0, None)
    assert (words or "interrupted") in trial.voided
    (rate,) = complete(Script("a"), tmp_path, 1)["checkpoints"]
    assert (rate["trials"], rate["voided"]) == (1, 1)


def test_a_collision_and_a_take_over_count_against_the_policy(tmp_path):
    reckless = Script("a", task=DONE._replace(outcome="fault", blocked=True))
    reckless.success = False
    complete(reckless, tmp_path, 1)
    summary = complete(Script("a", task=DONE._replace(taken_over=True)), tmp_path, 2)
    assert counts(summary["checkpoints"]) == [(0, 2)]
    assert [each.success for each in TrialLog(tmp_path).trials] == [False, True]


@pytest.mark.parametrize(
    ("change", "words"),
    [({"outcome": "dry_run", "dry_run": True}, "is a dry run"), ({"outcome": "fault"}, "go home")],
)
def test_no_trial_begins_away_from_home(change, words):
    robot = Script("a", home=HOME._replace(**change))
    with pytest.raises(VlaError, match=words):
        robot.loop(TrialLog()).complete([], ["x"], 1)
    assert robot.calls == ["home"]


def test_another_set_up_is_counted_apart_and_the_first_can_be_resumed(tmp_path):
    complete(Script("a"), tmp_path, 3)
    (changed := Script("a", num_steps=1)).success = False
    summary = complete(changed, tmp_path, 2)
    assert "apart: 3, since `num_steps` was at its default and is now 1." in changed.said[0]
    assert (counts(summary["checkpoints"]), counts(summary["earlier"])) == ([(0, 2)], [(3, 3)])
    summary = complete(first := Script("a"), tmp_path, 3)
    assert (counts(summary["checkpoints"]), first.calls) == ([(3, 3)], ["home"])


def test_a_change_between_two_trials_ends_them(tmp_path):
    robot = Script("a")
    robot.verdict = lambda: robot.parameters.update(speed_scale=0.5) or True
    with pytest.raises(VlaError, match="`speed_scale` was at its default"):
        complete(robot, tmp_path, 2)
    assert len(TrialLog(tmp_path).trials) == 1


def test_checkpoints_that_differ_in_more_than_their_weights_are_pointed_out(tmp_path):
    complete(Script("a"), tmp_path, 1)
    (warning,) = complete(Script("b", seed=3), tmp_path, 1)["warnings"]
    assert "From a to b, more than the checkpoint has changed: `seed`" in warning


@pytest.mark.parametrize("is_seeded", [True, False])
def test_trials_are_paired_only_if_the_judge_made_their_scenes_from_the_seeds(tmp_path, is_seeded):
    robot = Script("a")
    robot.begin = lambda task, seed: is_seeded
    (difference,) = complete(robot, tmp_path, 2, ["a", "b"])["differences"]
    assert difference["paired"] == is_seeded


@pytest.mark.parametrize("spelling", ["serve\u00a0café ", "serve cafe\u0301"])
def test_tasks_that_look_the_same_are_one(tmp_path, spelling):
    complete(Script("a"), tmp_path, 1, tasks=[spelling])
    (rate,) = complete(Script("a"), tmp_path, 2, tasks=["serve café"])["checkpoints"]
    assert counts(rate["tasks"]) == [(2, 2)]


def test_edits_stay_even_from_an_editor_that_was_opened_earlier(tmp_path):
    log, file = TrialLog(tmp_path), tmp_path / "trials.json"
    Script("a").loop(log).complete([], ["x"], 1)
    in_the_editor = json.loads(file.read_text())
    Script("a", seed=1).loop(log).complete([], ["x"], 1)
    in_the_editor["trials"][0] |= {"success": False, "remark": "wrong key"}
    file.write_text(json.dumps({**in_the_editor, "operator": "Zoë"}), "utf-8-sig")
    Script("a", seed=1).loop(log).complete([], ["x"], 2)
    saved = json.loads(file.read_text("utf-8"))
    assert [each["success"] for each in saved["trials"]] == [False, True, True]
    assert (saved["operator"], saved["trials"][0]["remark"]) == ("Zoë", "wrong key")
    assert len(saved["setups"]) == 2
    edit(tmp_path, lambda content: content["trials"].pop(1))
    log.refresh()
    assert [each.bag for each in log.trials] == ["trial_0001.mcap", "trial_0003.mcap"]


@pytest.mark.parametrize("text", ["{remark", '{"version": 1, "revision": 1, "trials": []}'])
def test_an_edit_that_is_broken_or_too_old_to_merge_is_set_aside(tmp_path, caplog, text):
    complete(Script("a"), tmp_path, 1)
    log = TrialLog(tmp_path)
    (tmp_path / "trials.json").write_text(text)
    Script("a").loop(log).complete([], ["x"], 2)
    assert (tmp_path / "trials_unreadable_1.json").read_text() == text
    assert "is not used" in caplog.text
    assert [each.success for each in TrialLog(tmp_path).trials] == [True, True]


@pytest.mark.parametrize("wrong", [{"task": None}, {"success": "false"}, {"elapsed_s": 1e999}])
def test_a_wrong_value_is_named_and_the_file_left_alone(tmp_path, wrong):
    complete(Script("a"), tmp_path, 2)
    edit(tmp_path, lambda content: content["trials"][1].update(wrong))
    before = (tmp_path / "trials.json").read_bytes()
    with pytest.raises(VlaError, match=f"`{next(iter(wrong))}` of trial 2 must be"):
        TrialLog(tmp_path)
    assert (tmp_path / "trials.json").read_bytes() == before


def test_a_discarded_demonstration_is_deleted_and_repeated(tmp_path):
    robot, verdicts = Script(""), iter([True, False, True])

    def begin(task, seed):
        robot.success = next(verdicts)
        return True

    def run_task(task, is_judged):
        (tmp_path / log.trials[-1].bag).write_text(str(robot.success))
        return DONE

    robot.begin, robot.run_task, robot.setup = begin, run_task, lambda: None
    with open_log(tmp_path, "record") as log:
        robot.loop(log, demonstrations=True).complete([], ["x"], 2)
    assert [bag.read_text() for bag in tmp_path.glob("*.mcap")] == ["True", "True"]
    assert [(x.success, x.seed) for x in TrialLog(tmp_path).trials] == [(True, 0), (True, 2)]
    with pytest.raises(VlaError, match="made by `vla-ros record`"), open_log(tmp_path):
        pass


def test_the_report_of_a_corrected_folder_needs_no_robot(tmp_path):
    def correct(content):
        for each in content["trials"]:
            each["success"] = each["checkpoint"] == "/run/new"

    complete(Script("/run/old"), tmp_path, 5, ["/run/old", "/run/new"])
    edit(tmp_path, correct)
    printed = run_command("trials", "--out", tmp_path, "--report-only").stdout
    assert "new minus old: 100 points (39 to 100), more than chance." in printed
    assert "100 points higher with new than with old" in Page(tmp_path / "report.html").text
