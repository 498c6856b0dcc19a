"""Time vla_ros and a peer in turns, on the same weights, inputs and threads.

    compare.py PACK --peer-python ENV/bin/python

PACK is a full-size seeded pack. The peer follows from its family; peers/*.txt make its environment.
The two do not fit in memory together, so each round loads one and then the other.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from vla_ros import Observation, load_policy
from vla_ros.checkpoints.reader import read_checkpoint
from vla_ros.core.observation import Array, seeded_noise
from vla_ros.core.settings import policy_settings
from vla_ros.core.units import GIB
from vla_ros.runtime.benchmark import fresh_observations

TASK = "Pick up the red block."
TOLERANCE = 1e-4

Inputs = list[tuple[Observation, Array]]


@dataclass
class Side:
    seconds: list[float] = field(default_factory=list)
    outputs: list[Array] = field(default_factory=list)
    loads: list[float] = field(default_factory=list)
    peak_bytes: int = 0

    def note(self, run: int, seconds: float, output: Array, peak_bytes: int) -> None:
        if run:  # the first warms up
            self.seconds.append(seconds)
        self.outputs.append(output)
        self.peak_bytes = max(self.peak_bytes, peak_bytes)

    def __str__(self) -> str:
        runs = " ".join(f"{seconds:.1f}" for seconds in self.seconds)
        return (
            f"median {statistics.median(self.seconds):.1f} s ({runs}), "
            f"peak {self.peak_bytes / GIB:.1f} GiB, load {min(self.loads):.0f} s"
        )


def run_ours(side: Side, keywords: dict[str, object], inputs: Inputs) -> None:
    start = time.monotonic()
    with load_policy(**keywords) as policy:
        side.loads.append(time.monotonic() - start)
        for run, (observation, noise) in enumerate(inputs):
            result = policy.predict(observation, noise)
            side.note(run, result.timings["total"], result.normalized, policy.peak_memory())


def run_peer(side: Side, command: list[str], inputs: Inputs) -> None:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen(command, **pipes) as peer:
        side.loads.append(json.loads(peer.stdout.readline())["load_seconds"])
        for run, (observation, noise) in enumerate(inputs):
            path = Path(folder, f"{run}.npz")
            images = {f"images/{key}": np.stack(each) for key, each in observation.images.items()}
            state = np.asarray(observation.state, np.float32)
            np.savez(path, task=observation.task, state=state, noise=noise, **images)
            print(path, file=peer.stdin, flush=True)
            reply = json.loads(peer.stdout.readline())
            side.note(run, reply["seconds"], np.array(reply["normalized"]), reply["peak_bytes"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("--peer-python", required=True)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--runs", type=int, default=2, help="timed runs per round")
    arguments = parser.parse_args()

    pack, threads = arguments.pack, arguments.threads
    keywords = {"checkpoint": pack / "checkpoint", "placement": "cpu", "precision": "float32"}
    keywords["threads"] = threads
    if (pack / "processor").exists():
        keywords["tokenizer"] = pack / "processor"
    info = read_checkpoint(policy_settings(keywords)).info
    name = "vllm_omni" if info.family == "internvla_a1" else "lerobot"
    runner = Path(__file__).parent / "peers" / f"{name}_runner.py"
    command = [arguments.peer_python, runner, pack, "--threads", threads, "--precision", "float32"]

    observations = fresh_observations(info, info.cameras, TASK)
    noises = (seeded_noise(0, run, (info.horizon, info.noise_width)) for run in itertools.count())
    ours, peer = Side(), Side()
    for _ in range(arguments.rounds):
        inputs = [(next(observations), next(noises)) for _ in range(1 + arguments.runs)]
        run_ours(ours, keywords, inputs)
        run_peer(peer, [str(word) for word in command], inputs)

    pairs = zip(ours.outputs, peer.outputs, strict=True)
    difference = max(np.abs(a[:, : b.shape[1]] - b).max() for a, b in pairs)
    ratio = statistics.median(peer.seconds) / statistics.median(ours.seconds)
    print(f"vla_ros: {ours}\n{name}: {peer}\n{ratio:.2f}x as fast; outputs within {difference:.1e}")
    if not difference <= TOLERANCE:
        raise SystemExit(f"The outputs differ by more than {TOLERANCE}.")


if __name__ == "__main__":
    main()
