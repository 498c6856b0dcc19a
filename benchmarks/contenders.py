"""Load vla_ros or a peer, time it on given inputs, and unload it."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from peers.protocol import noise

from vla_ros import Observation, load_policy
from vla_ros.core.observation import Array
from vla_ros.core.policy_info import noise_shape

PEERS = Path(__file__).with_name("peers")
_PYTHON_OF = {"vllm_omni": "3.11", "lerobot": "3.12", "physicalai": "3.12"}
_BASE_OF = {"physicalai": "lerobot"}  # whose packages it also sees, which spares a second torch

Run = Callable[[int, Observation], None]
"""Computes a chunk, and records it under this number. That of `WARM_UP` is not timed."""
WARM_UP = -1


@dataclass
class Record:
    timings: list[dict[str, float]] = field(default_factory=list)
    cached_timings: list[dict[str, float]] = field(default_factory=list)
    outputs: dict[int, Array] = field(default_factory=dict)
    loads: list[float] = field(default_factory=list)
    peak_bytes: int = 0

    def note(self, number: int, timings: dict[str, float], output: Array, peak: int) -> None:
        self.timings += [timings] if number != WARM_UP else []
        self.outputs[number] = output
        self.peak_bytes = max(self.peak_bytes, peak)


@contextmanager
def load_ours(record: Record, keywords: dict[str, Any]) -> Iterator[Run]:
    def run(number: int, observation: Observation) -> None:
        start = time.monotonic()
        result = policy.predict(observation, first)
        timings = result.timings | {"total": time.monotonic() - start}
        record.note(number, timings, result.normalized, policy.peak_memory())
        if number == 0 and policy.info.history > 1:
            images = {key: [frames[-1], ~frames[-1]] for key, frames in observation.images.items()}
            record.cached_timings.append(
                policy.predict(Observation(images, observation.state, observation.task)).timings
            )

    start = time.monotonic()
    with load_policy(**keywords) as policy:
        record.loads.append(time.monotonic() - start)
        first = noise(*noise_shape(policy.info)) if policy.info.noise_width else None
        yield run


def prepare_peers(peers: Collection[str], folder: Path) -> dict[str, Path]:
    """Return each peer's interpreter. Environments are made once all their Pythons are found."""
    peers = sorted({*peers, *(_BASE_OF[peer] for peer in peers if peer in _BASE_OF)})
    pins = {peer: (PEERS / f"{peer}.txt").read_text() for peer in peers}
    marks = {peer: folder / peer / "installed.txt" for peer in peers}
    stale = [it for it in peers if not marks[it].exists() or marks[it].read_text() != pins[it]]
    if missing := [peer for peer in stale if not _run_python(peer, "-c", "import venv, ensurepip")]:
        needs = ", ".join(f"{peer} needs python{_PYTHON_OF[peer]}" for peer in missing)
        raise SystemExit(f"{needs}, with its venv module, on PATH. Install it, or use --families.")
    interpreters = {peer: folder / peer / "bin" / "python" for peer in peers}
    for peer in stale:
        if not _run_python(peer, "-m", "venv", "--clear", folder / peer):
            raise SystemExit(f"Cannot make {folder / peer}. Choose another folder with --work.")
        install = ["-m", "pip", "install", "--quiet", "--no-deps", "-r", PEERS / f"{peer}.txt"]
        subprocess.run([interpreters[peer], *install], check=True)
        if base := _BASE_OF.get(peer):
            site = f"lib/python{_PYTHON_OF[peer]}/site-packages"
            (folder / peer / site / "base.pth").write_text(f"{folder.absolute() / base / site}\n")
        marks[peer].write_text(pins[peer])
    return interpreters


def _run_python(peer: str, *arguments: str | Path) -> bool:
    """Run the Python that this peer needs, and return whether that succeeded."""
    version = _PYTHON_OF[peer]
    environment = {**os.environ, "PYENV_VERSION": version}  # or pyenv's shim refuses to run it
    try:
        return not subprocess.run([f"python{version}", *arguments], env=environment).returncode
    except FileNotFoundError:
        return False


def _reply(peer: subprocess.Popen[str]) -> dict[str, Any]:
    if not (line := peer.stdout.readline()):
        raise SystemExit(f"The peer ended with status {peer.wait()}. Its messages are above.")
    return json.loads(line)


@contextmanager
def load_peer(record: Record, command: Sequence[object]) -> Iterator[Run]:
    def run(number: int, observation: Observation) -> None:
        path = Path(folder, f"{number}.npz")
        images = {f"images/{key}": np.stack(each) for key, each in observation.images.items()}
        state = np.asarray(observation.state, np.float32)
        np.savez(path, task=observation.task, state=state, **images)
        print(path, file=peer.stdin, flush=True)
        reply = _reply(peer)
        timings, output = {"total": reply["seconds"]}, np.array(reply["normalized"])
        record.note(number, timings, output, reply["peak_bytes"])

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    words = [str(word) for word in command]
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen(words, **pipes) as peer:
        record.loads.append(_reply(peer)["load_seconds"])
        yield run
