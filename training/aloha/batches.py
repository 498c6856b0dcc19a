"""Moments from the episodes, each with the rows that lead back to the script and along it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from aloha.episodes import IMAGE_SIZE, RATE, STEPS_PER_PICTURE, Episode
from aloha.script import GRIPPERS, Script
from small_pi0 import SPECIAL_TOKENS, Design
from torch import Tensor

from vla_ros.sim.aloha import JOINT_NAMES

_TASK = ("transfer", "the", "cube")
DESIGN = Design(
    cameras=("top",),
    image_size=IMAGE_SIZE,
    patch=32,
    joints=JOINT_NAMES,
    vocabulary=(*SPECIAL_TOKENS, *_TASK, "<unk>"),
    horizon=50,
    rows_played=25,  # as openpi's client for ALOHA does
    flow_steps=10,
    depth=4,
    heads=2,
)

_ROW_TIMES = np.arange(DESIGN.horizon) / RATE
_SPEEDS = (0.96, 1.08)  # of the script's own
_LARGEST_SLIP = 0.05  # the standard deviation, in radians
_RETURN = (1 + np.cos(np.pi * np.minimum(_ROW_TIMES / 0.5, 1)))[:, None] / 2  # within 0.5 s
_MOST_WORDS = 12


class Batch(NamedTuple):
    images: Tensor
    tokens: Tensor
    state: Tensor
    actions: Tensor
    """The arms' columns are relative to the state."""
    cube: Tensor


class Batches:
    def __init__(self, episodes: Sequence[Episode], random: np.random.Generator) -> None:
        self._episodes = [(episode, Script(episode.cube[0, :2])) for episode in episodes]
        self._random = random

    def draw(self, size: int) -> Batch:
        moments = zip(*(self._moment() for _ in range(size)), strict=True)
        pictures, *others = (torch.from_numpy(np.stack(each)).float() for each in moments)
        images = pictures.div_(255)[:, None]
        return Batch(images, self._tokens().expand(size, -1), *others)

    def _tokens(self) -> Tensor:
        """There is one task, so half of the batches teach that its wording does not matter."""
        random, words = self._random, _TASK
        if random.random() < 0.5:
            words = random.choice([*_TASK, "<unk>"], random.integers(_MOST_WORDS + 1))
        return torch.tensor([DESIGN.vocabulary.index(word) for word in ("<bos>", *words, "\n")])

    def _moment(self) -> tuple[np.ndarray, ...]:
        random = self._random
        episode, script = self._episodes[random.integers(len(self._episodes))]
        # Early moments come more often, since the grasp needs the most precision.
        step = int(len(episode.times) * random.random() ** 1.4)
        # A slip moves the arms off the path, so that only the picture tells where the cube is.
        slip = random.normal(0, random.uniform(0, _LARGEST_SLIP), len(DESIGN.joints))
        state = episode.states[step] + slip
        rows = script.commands(episode.times[step] + _ROW_TIMES * random.uniform(*_SPEEDS))
        actions = rows + (episode.tremor[step] + slip) * _RETURN - state
        actions[:, GRIPPERS] = rows[:, GRIPPERS]
        seen = step // STEPS_PER_PICTURE
        picture = np.ascontiguousarray(episode.pictures[seen].transpose(2, 0, 1))
        return picture, state, actions, episode.cube[seen * STEPS_PER_PICTURE]
