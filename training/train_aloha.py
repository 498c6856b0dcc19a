"""Record scripted cube transfers in gym-aloha, and train the shipped policy on them.

    OMP_NUM_THREADS=1 python training/train_aloha.py --out vla_ros/sim/policies/aloha

That takes 25 minutes on one core of an AMD EPYC. It records 300 transfers on seeds from 1000000 up,
and trains on moments from them in which the arms are moved off their path.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import flow_matching
import lerobot_folder
import numpy as np
import torch
from aloha.batches import DESIGN, Batches
from aloha.episodes import Episode, record
from small_pi0 import HEAD_SIZE, PATCH_KERNEL, WIDTH, SmallPi0
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

_BATCH = 32
_LOSS_WEIGHTS = torch.tensor([1.0, 0.5, 0.2])  # the flow's, its roughness and the probe's
_WAVES = 6  # along each side of a patch


def patch_basis() -> Tensor:
    """Return the smooth patterns that the patch kernel is mixed from, [patterns, 3, side, side].

    The cube is nine pixels in a grey scene. A kernel that is learned pixel by pixel takes long to
    find them, so these patterns respond far more to colour than to brightness.
    """
    places = (torch.arange(DESIGN.patch) + 0.5) / DESIGN.patch
    waves = functional.normalize(torch.cos(torch.pi * torch.arange(_WAVES)[:, None] * places))
    colours = torch.tensor([[0.02, 0.02, 0.02], [2, -1, -1]])
    return torch.einsum("kc,iy,jx->kijcyx", colours, waves, waves).flatten(0, 2)


def train(episodes: Sequence[Episode], steps: int, seed: int, out: Path) -> None:
    torch.manual_seed(seed)
    batches = Batches(episodes, np.random.default_rng(seed))
    sample = batches.draw(2000)
    statistics = flow_matching.Statistics(sample.state, sample.actions)
    cube_mean, cube_std = sample.cube.mean(0), sample.cube.std(0)

    model, basis = SmallPi0(DESIGN), patch_basis()
    del model[PATCH_KERNEL], sample
    mixture = (torch.randn(WIDTH, len(basis)) / len(basis) ** 0.5).requires_grad_()
    # It rewards passing on the cube's place long before the flow's loss does, and is thrown away.
    probe = torch.nn.Linear(HEAD_SIZE, 3)

    def losses() -> Tensor:
        model[PATCH_KERNEL] = torch.tensordot(mixture, basis, 1)
        *inputs, cube = batches.draw(_BATCH)
        errors, _, values = flow_matching.run(model, statistics, *inputs)
        misses = probe(values[1:].mean(2)) - (cube - cube_mean) / cube_std
        roughness = errors.diff(n=2, dim=1)  # jitter from row to row, which would shake the arms
        return torch.stack([errors.square().mean(), roughness.square().mean(), misses.abs().mean()])

    extra = [mixture, *probe.parameters()]
    for _ in flow_matching.optimize(model, extra, losses, _LOSS_WEIGHTS, steps):
        lerobot_folder.save(out, model, statistics)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the checkpoint's folder")
    parser.add_argument("--episodes", type=int, default=300)
    parser.add_argument("--steps", type=int, default=10000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    episodes = list(tqdm(record(arguments.episodes), "Recording", arguments.episodes))
    train(episodes, arguments.steps, arguments.seed, arguments.out)
