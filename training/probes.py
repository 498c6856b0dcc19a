"""Linear read-outs that are trained beside the policy and then thrown away.

They reward finding the discs, and looking at the named one, long before the flow's loss does.
"""

import torch
from demonstrations import DESIGN, Batch
from small_pi0 import HEAD_SIZE, WIDTH
from torch import Tensor
from torch.nn import functional

from vla_ros.demo.table import COLOURS, JOINTS

_COLOURS = torch.tensor(list(COLOURS.values()))[:, :, None, None] / 255


class Probes(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self._colours_in_patch = torch.nn.Linear(WIDTH, len(COLOURS))
        self._goal_from_patch = torch.nn.Linear(WIDTH, len(JOINTS))
        self._goal_from_word = torch.nn.Linear(HEAD_SIZE, len(JOINTS))

    def forward(self, batch: Batch, goals: Tensor, patches: Tensor, values: Tensor) -> Tensor:
        """The losses. `values` are the last layer's, and `goals` is `batch.goals`, normalized."""
        overhead = batch.images[:, :1]
        pixels = ((overhead - _COLOURS).abs().sum(2) < 0.3).float()
        cover = (
            functional.avg_pool2d(pixels, DESIGN.patch).flatten(2).mT
        )  # [batch, patches, colours]
        seen = patches[:, : cover.shape[1]]
        present = (cover > 0).float()
        colours = functional.binary_cross_entropy_with_logits(self._colours_in_patch(seen), present)
        misses = (self._goal_from_patch(seen)[:, :, None] - goals[:, None]).abs().mean(-1)

        each = torch.arange(len(goals))
        word = values[each, patches.shape[1] + batch.colour_at]
        named = functional.l1_loss(self._goal_from_word(word), goals[each, batch.colour])
        return torch.stack([colours, (misses * cover).sum() / cover.sum(), named])
