"""Full-size seeded checkpoints, for the benchmarks that need them."""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from vla_ros import Observation
from vla_ros.core.request import synthetic_observations
from vla_ros.demo.seeded_weights import materialize
from vla_ros.families.loading import read_checkpoint
from vla_ros.families.stretch import stretch
from vla_ros.settings.policy import policy_settings

ROOT = Path(__file__).parents[1]
FAMILIES = ("act", "diffusion", "smolvla", "groot", "internvla_a1", "pi0", "pi05", "openvla")
_STATS_KEYS = {"openvla": "bridge_orig", "groot": "new_embodiment"}
TASK = "Pick up the red block."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    add_pack_arguments(parser)


def add_pack_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--miniature", action="store_true", help="try the command on the tests' small checkpoints"
    )
    parser.add_argument(
        "--work",
        type=Path,
        default=Path.home() / ".cache" / "vla_ros" / "benchmarks",
        help="for the peers' environments, and for weights, up to 15 GB at a time",
    )
    parser.add_argument(
        "--seeded", type=Path, metavar="FOLDER", help="keep the weights there, for the next run"
    )


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


@contextmanager
def seeded_pack(
    arguments: argparse.Namespace, family: str, seed: int | None = 0
) -> Iterator[dict[str, Any]]:
    """Write a checkpoint, give the keywords that load it, and delete it unless it is to be kept.

    It is written to a new folder, so what a killed run has left is never taken for complete.
    """
    template = f"test/parity/{family}/tiny" if arguments.miniature else f"benchmarks/packs/{family}"
    keep = arguments.seeded and seed == 0 and not arguments.miniature
    parent = arguments.seeded if keep else arguments.work
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="weights-", dir=parent) as folder:
        pack = parent.absolute() / family if keep else Path(folder, family).absolute()
        if not pack.exists():
            materialize(ROOT / template, Path(folder, family), seed)
            Path(folder, family).rename(pack)
        keywords: dict[str, Any] = {"checkpoint": pack / "checkpoint"}
        if (pack / "processor").exists():
            keywords["tokenizer"] = pack / "processor"
        if family in _STATS_KEYS:
            keywords["stats_key"] = _STATS_KEYS[family]
        yield keywords


def observations(keywords: dict[str, Any]) -> Iterator[Observation]:
    """Yield seeded observations with fresh 640x480 frames from each camera; for SmolVLA, two."""
    checkpoint = read_checkpoint(policy_settings(keywords))
    info = checkpoint.info
    cameras = info.cameras[:2] if info.family == "smolvla" else info.cameras
    for observation in synthetic_observations(info, cameras, TASK, size=(480, 640)):
        images = dict(observation.images)
        # LeRobot does not resize for ACT and Diffusion Policy, whose miniatures take less.
        for camera, size in getattr(checkpoint, "sizes", {}).items():
            images[camera] = [stretch(frame, size) for frame in images[camera]]
        yield replace(observation, images=images)
