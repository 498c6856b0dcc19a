"""What `--resume` keeps, with a scripted policy in place of a worker."""

import json
import shutil

import pytest

from support.datasets import LEROBOT_V3
from support.packs import describe
from support.recordings import episode, executor_states, write_ros2
from support.robots import robot_settings
from support.scoring import ScriptedPolicy
from vla_ros.core.errors import SettingsError
from vla_ros.core.report import Mode
from vla_ros.evaluation import evaluator
from vla_ros.evaluation.batch import Batch, run_here
from vla_ros.evaluation.plan import Plan
from vla_ros.recordings import spans
from vla_ros.settings.node import PolicyNodeSettings


@pytest.fixture
def evaluate(packs, tmp_path, monkeypatch):
    given = packs.settings("pi05/tiny")
    checkpoint = shutil.copytree(given["checkpoint"], tmp_path / "checkpoint")

    class Scripted(ScriptedPolicy):
        warm_up = close = lambda *_: None

    def open_policy(settings):
        info = describe({"checkpoint": settings.checkpoint}).info
        return Scripted(info, lambda observation: run.calls.append(1) or 1.0)

    def run(*recordings, settings=robot_settings, checkpoint=checkpoint):
        run.calls.clear()
        plan = Plan(settings(checkpoint=str(checkpoint)), stride=20)
        batch = Batch(plan, list(map(str, recordings)), None, tmp_path / "out")
        return batch.run(run_here, resume=True)

    monkeypatch.setattr(evaluator, "open_policy", open_policy)
    run.calls, run.checkpoint, run.policy = [], checkpoint, Scripted
    return run


@pytest.fixture
def bags(tmp_path):
    return [write_ros2(tmp_path / name, episode(4)) for name in "ab"]


def test_a_checkpoint_may_move_but_not_change_by_a_bit(evaluate, bags, tmp_path):
    evaluate(*bags)
    moved = evaluate.checkpoint.rename(tmp_path / "moved")
    summary = evaluate(*bags, checkpoint=moved)
    assert (evaluate.calls, summary["run"]["policies"][0]["checkpoint"]) == ([], str(moved))
    content = bytearray((moved / "model.safetensors").read_bytes())
    content[-1] ^= 1
    (moved / "model.safetensors").write_bytes(content)
    with pytest.raises(SettingsError, match="2 of its results are old: the weights changed"):
        evaluate(*bags, checkpoint=moved)


def test_results_in_two_precisions_are_not_pooled(evaluate, bags):
    evaluate(bags[0])
    evaluate.policy.precision = "bfloat16"
    with pytest.raises(SettingsError, match="in float32 so far, and now runs in bfloat16"):
        evaluate(*bags)


def test_corrected_names_make_a_data_sets_results_old(evaluate, tmp_path):
    data = shutil.copytree(LEROBOT_V3 / "dataset", tmp_path / "data")
    evaluate(data, settings=PolicyNodeSettings)
    info = json.loads((data / "meta/info.json").read_text())
    info["features"]["action"]["names"].reverse()
    (data / "meta/info.json").write_text(json.dumps(info))
    with pytest.raises(SettingsError, match=r"3 of its results are old: the data set's metadata"):
        evaluate(data, settings=PolicyNodeSettings)


def test_a_first_release_result_against_a_waiting_arm_is_scored_again(
    evaluate, bags, tmp_path, monkeypatch
):
    states = executor_states({0: {"mode": Mode.WAITING}, 2: {"mode": Mode.PLAYING, "stream_id": 1}})
    run = write_ros2(tmp_path / "run", sorted(episode(6) + states, key=lambda each: each[1]))
    with monkeypatch.context() as as_then:
        as_then.setattr(spans, "_has_driven", lambda *_: False)
        before = evaluate(*bags, run)
    plan = json.loads((file := tmp_path / "out/plan.json").read_text())
    plan["keys"] = [each["key"] for each in plan.pop("policies")]
    del plan["unchecked"]
    file.write_text(json.dumps(plan))
    evaluate(bags[0])
    after = evaluate(*bags, run)  # the others are checked only now
    assert (len(evaluate.calls), after["bags"][:2]) == (1, before["bags"][:2])
    counts = [each["bags"][2]["scores"]["hold_still"]["count"] for each in (before, after)]
    assert counts == [5 * 6, 3 * 6]
