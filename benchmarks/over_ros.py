"""Whether `vla-ros simulate` in lock-step agrees with the real nodes over ROS, on the same seeds.

    python benchmarks/over_ros.py config/sim_aloha.yaml [--episodes N] [-p NAME:=VALUE ...]

Over ROS it runs what a user would: `simulate --robot-only`, `robot`, `enable` and `trials`. Set
ROS_DOMAIN_ID to a domain that nothing else uses. It exits with 1 if the intervals do not overlap.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from vla_ros.rollouts.statistics import wilson_interval
from vla_ros.settings.simulator import SceneSettings

COMMAND = (sys.executable, "-m", "vla_ros")


def run(*words: str) -> str:
    return subprocess.run([*COMMAND, *words], stdout=subprocess.PIPE, text=True, check=True).stdout


def successes_over_ros(parameters: list[str], task: str, seeds: range, out: Path) -> int:
    with ExitStack() as stack:
        for words in (("simulate", "--robot-only", "--seed", str(seeds.start)), ("robot",)):
            process = subprocess.Popen([*COMMAND, *words, *parameters], stdout=sys.stderr)
            stack.enter_context(process)
            stack.callback(process.terminate)
        run("wait", "--timeout", "300")
        run("enable")
        options = ("--task", task, "--count", str(len(seeds)), "--verdict-topic", "verdict")
        report = json.loads(run("trials", *parameters, *options, "--out", str(out), "--json"))
    return report["checkpoints"][0]["successes"]


def successes_in_lock_step(parameters: list[str], seeds: range) -> int:
    options = ("--seed", str(seeds.start), "--episodes", str(len(seeds)), "--json")
    return round(json.loads(run("simulate", *parameters, *options))["success_rate"] * len(seeds))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="a parameter file with a `home` pose and `use_sim_time`")
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-p", "--param", action="append", default=[], metavar="NAME:=VALUE")
    parser.add_argument("--out", type=Path, help="a folder that keeps the trials")
    arguments = parser.parse_args()
    if "ROS_DOMAIN_ID" not in os.environ:
        parser.error(
            "Set ROS_DOMAIN_ID to a domain without a real robot: this enables an executor."
        )
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"

    seeds = range(arguments.seed, arguments.seed + arguments.episodes)
    task = SceneSettings.read(arguments.file, arguments.param).policy_node.task
    parameters = ["--params-file", arguments.file, *(f"--param={x}" for x in arguments.param)]
    with tempfile.TemporaryDirectory() as scratch:
        counts = {
            "Over ROS": successes_over_ros(parameters, task, seeds, arguments.out or Path(scratch)),
            "In lock-step": successes_in_lock_step(parameters, seeds),
        }
    lows, highs = zip(*(wilson_interval(each, len(seeds)) for each in counts.values()), strict=True)
    for (name, count), low, high in zip(counts.items(), lows, highs, strict=True):
        print(f"{name}: {count} of {len(seeds)} (95% interval {low:.0%} to {high:.0%})")
    return int(max(lows) > min(highs))


if __name__ == "__main__":
    sys.exit(main())
