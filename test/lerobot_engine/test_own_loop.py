"""`vla-ros simulate --baseline` is the loop of the real `lerobot-eval`."""

import json
import sys
from pathlib import Path
from unittest import mock

import pytest

ROOT = Path(__file__).parents[2]
SEED, EPISODES = 7, 2


def test_the_own_loop_gives_the_rewards_of_lerobot_eval(cli, tmp_path):
    from lerobot.scripts.lerobot_eval import main

    options = {
        "policy.path": ROOT / "vla_ros/sim/policies/pusht",
        "env.type": "pusht",
        "env.obs_type": "environment_state_agent_pos",
        "env.visualization_width": 96,
        "env.visualization_height": 96,
        "eval.n_episodes": EPISODES,
        "eval.batch_size": 1,  # a batch rounds differently, and pushing magnifies that
        "eval.use_async_envs": "false",
        "seed": SEED,
        "output_dir": tmp_path / "theirs",
    }
    with mock.patch.object(
        sys, "argv", ["lerobot-eval", *(f"--{k}={v}" for k, v in options.items())]
    ):
        main()
    theirs = json.loads((tmp_path / "theirs/eval_info.json").read_text())["per_task"][0]["metrics"]

    outcome = cli(
        *("simulate", "--params-file", ROOT / "config/sim_pusht.yaml", "-p", "engine:=lerobot"),
        *("--seed", SEED, "--episodes", EPISODES, "--latency", 0, "--baseline", "--json"),
    )
    assert outcome.code == 0, outcome
    (own,) = (each for each in json.loads(outcome.out)["conditions"] if each["loop"] == "own")
    rewards = [each["reward"] for each in own["attempts"]]
    assert rewards == pytest.approx(theirs["max_rewards"], abs=1e-9)
    assert [each["success"] for each in own["attempts"]] == theirs["successes"]
    assert any(0.3 < each < 1 for each in rewards)  # or any two good loops would agree
