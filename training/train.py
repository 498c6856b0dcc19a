"""Train the demo's policy.

python training/train.py --out vla_ros/demo/reach_policy

It takes under an hour on one core, and learns from scripted reaches in layouts that no `--seed` of
the demo gives. The folder is in LeRobot's format, but LeRobot cannot load it, since its pi0 has
fixed sizes.
"""

import argparse
from pathlib import Path

import flow_matching
import lerobot_folder
import numpy as np
import torch
from demonstrations import DESIGN, draw_batch
from probes import Probes
from small_pi0 import SmallPi0
from torch import Tensor

_BATCH = 48
_LOSS_WEIGHTS = torch.tensor([1.0, 1.0, 0.5, 0.5])  # the flow's, and then the probes'


def train(steps: int, seed: int, out: Path) -> None:
    torch.manual_seed(seed)
    # A stream of its own, so that no seed of the demo repeats a layout from training.
    random = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(1,)))
    sample = draw_batch(random, 2000)
    statistics = flow_matching.Statistics(sample.state, sample.deltas)
    model, probes = SmallPi0(DESIGN), Probes()

    def losses() -> Tensor:
        batch = draw_batch(random, _BATCH)
        result = flow_matching.run(
            model, statistics, batch.images, batch.tokens, batch.state, batch.deltas
        )
        goals = statistics.normalized("observation.state", batch.goals)
        probed = probes(batch, goals, result.patches, result.values[-1])
        return torch.cat([result.errors.square().mean()[None], probed])

    for _ in flow_matching.optimize(model, probes.parameters(), losses, _LOSS_WEIGHTS, steps):
        lerobot_folder.save(out, model, statistics)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the checkpoint's folder")
    parser.add_argument("--steps", type=int, default=6000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    train(arguments.steps, arguments.seed, arguments.out)
