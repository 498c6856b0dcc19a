"""Load vla_ros or a peer, time it on given inputs, and unload it."""

import json
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from vla_ros import Observation, load_policy
from vla_ros.core.observation import Array

PEERS = Path(__file__).with_name("peers")

Inputs = Sequence[tuple[Observation, Array | None]]
"""The first of them warms up, unless it is the only one."""


@dataclass
class Record:
    timings: list[dict[str, float]] = field(default_factory=list)
    cached_timings: list[dict[str, float]] = field(default_factory=list)
    outputs: list[Array] = field(default_factory=list)
    loads: list[float] = field(default_factory=list)
    peak_bytes: int = 0

    def note(self, timings: dict[str, float], output: Array, peak: int, *, timed: bool) -> None:
        self.timings += [timings] if timed else []
        self.outputs.append(output)
        self.peak_bytes = max(self.peak_bytes, peak)


def run_ours(record: Record, keywords: dict[str, Any], inputs: Inputs) -> None:
    start = time.monotonic()
    with load_policy(**keywords) as policy:
        record.loads.append(time.monotonic() - start)
        for run, (observation, noise) in enumerate(inputs):
            result = policy.predict(observation, noise)
            record.note(result.timings, result.normalized, policy.peak_memory(), timed=run > 0)
        if policy.info.history > 1:
            last = inputs[-1][0]
            images = {key: [frames[-1], ~frames[-1]] for key, frames in last.images.items()}
            record.cached_timings.append(
                policy.predict(Observation(images, last.state, last.task)).timings
            )


def peer_interpreter(peer: str, python: str, folder: Path) -> Path:
    """Of the peer's own environment, which is made on first use."""
    interpreter, ready = folder / peer / "bin" / "python", folder / peer / ".ready"
    if not ready.exists():
        subprocess.run([python, "-m", "venv", folder / peer], check=True)
        install = ["-m", "pip", "install", "--quiet", "--no-deps", "-r", PEERS / f"{peer}.txt"]
        subprocess.run([interpreter, *install], check=True)
        ready.touch()
    return interpreter


def run_peer(record: Record, command: Sequence[object], inputs: Inputs) -> None:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    words = [str(word) for word in command]
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen(words, **pipes) as peer:
        record.loads.append(json.loads(peer.stdout.readline())["load_seconds"])
        for run, (observation, noise) in enumerate(inputs):
            path = Path(folder, f"{run}.npz")
            images = {f"images/{key}": np.stack(each) for key, each in observation.images.items()}
            state = np.asarray(observation.state, np.float32)
            np.savez(path, task=observation.task, state=state, noise=noise, **images)
            print(path, file=peer.stdin, flush=True)
            reply = json.loads(peer.stdout.readline())
            timings, output = {"total": reply["seconds"]}, np.array(reply["normalized"])
            record.note(timings, output, reply["peak_bytes"], timed=run > 0 or len(inputs) == 1)
