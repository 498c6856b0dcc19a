"""Moments from scripted demonstrations: a reach for the named disc, at a speed of its own."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from small_pi0 import SPECIAL_TOKENS, Design
from torch import Tensor

from vla_ros.core.observation import Array
from vla_ros.demo import cameras, table

RATE = 15.0
HORIZON = 16
IMAGE_SIZE = (40, 40)
# Only the colour carries meaning. The rest are there so that any phrasing is familiar.
FILLERS = ("<unk>", "reach", "touch", "go", "move", "point", "for", "to", "at", "the", "disc")
VOCABULARY = (*SPECIAL_TOKENS, *table.COLOURS, *FILLERS)
DESIGN = Design(
    cameras=tuple(cameras.CAMERAS),
    image_size=IMAGE_SIZE,
    patch=8,
    joints=tuple(table.JOINTS),
    vocabulary=VOCABULARY,
    horizon=HORIZON,
    rows_played=HORIZON,
    flow_steps=10,
    depth=3,
    heads=2,
)

_MOST_FILLERS = 8
_SPEEDS = (0.6, 1.2)  # rad/s
_APPROACH = 4.0  # near the disc, the speed is this many times the distance


class Batch(NamedTuple):
    images: Tensor
    tokens: Tensor
    state: Tensor
    """Degrees, as are `deltas` and `goals`."""
    deltas: Tensor
    goals: Tensor
    """The joints at each disc."""
    colour: Tensor
    colour_at: Tensor
    """Which token names the colour."""


def draw_batch(random: np.random.Generator, size: int) -> Batch:
    fillers = int(random.integers(_MOST_FILLERS + 1))
    moments = [_moment(random, fillers) for _ in range(size)]
    return Batch(*map(torch.stack, zip(*moments, strict=True)))


def _moment(random: np.random.Generator, fillers: int) -> Batch:
    layout = table.Layout.random(random)
    goals = np.array([table.joints_reaching(point) for point in layout.discs.values()])
    goal = goals[colour := int(random.integers(len(goals)))]
    start = table.joints_reaching(table.random_point(random))
    # Anywhere along the way, and a little off it, so that the policy learns to recover.
    joints = goal + (start - goal) * min(1, random.uniform(0, 1.3) ** 2) + random.normal(0, 0.04, 2)
    rows = _reach(joints, goal, random.uniform(*_SPEEDS))

    words = [FILLERS[index] for index in random.integers(len(FILLERS), size=fillers)]
    words.insert(colour_at := int(random.integers(fillers + 1)), list(layout.discs)[colour])
    # The policy's own bilinear resize, but for rounding, and ten times as fast.
    frames = [cv2.resize(frame, IMAGE_SIZE) for frame in cameras.render(layout, joints).values()]
    return Batch(
        torch.tensor(np.stack(frames)).permute(0, 3, 1, 2) / 255,
        torch.tensor([VOCABULARY.index(word) for word in ("<bos>", *words, "\n")]),
        torch.tensor(np.degrees(joints)).float(),
        torch.tensor(np.degrees(rows - joints)).float(),
        torch.tensor(np.degrees(goals)).float(),
        torch.tensor(colour),
        torch.tensor(1 + colour_at),
    )


def _reach(joints: Array, goal: Array, speed: float) -> Array:
    """Straight in joint space. The first row is where the arm is."""
    left = [float(np.linalg.norm(goal - joints))]
    for _ in range(HORIZON - 1):
        left.append(left[-1] - min(speed, _APPROACH * left[-1]) / RATE)
    return goal + np.outer(left, joints - goal) / left[0]
