"""Play the script in the simulator, at a wavering pace and with unsteady hands."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from aloha.script import DURATION, GRIPPERS, Script

from vla_ros.core.observation import Array
from vla_ros.sim.aloha import AlohaSimulator

RATE = 50
IMAGE_SIZE = (96, 128)
STEPS_PER_PICTURE = 15  # rendering costs as much as 30 steps

_FIRST_SEED = 1_000_000  # far from any that is used to measure the policy
# Twice the model's size, so that halving it smooths the edges.
_OPTIONS = {"shadows": False, "observation_height": 192, "observation_width": 256}
_TREMOR = 0.007  # radians


class Episode(NamedTuple):
    """A successful transfer. All arrays but `pictures` have a row for each step."""

    seed: int
    times: Array
    """How far the script has got, in seconds."""
    tremor: Array
    """What was added to the script's command."""
    states: Array
    cube: Array
    """Where the cube is, in metres."""
    pictures: Array


def new_simulator() -> AlohaSimulator:
    options = _OPTIONS | {"max_episode_steps": 1000}
    return AlohaSimulator.make("gym_aloha/AlohaTransferCube-v0", options)


def record(count: int) -> Iterator[Episode]:
    """Yield `count` episodes. Attempts that fail are left out."""
    simulator, seed = new_simulator(), _FIRST_SEED
    while count:
        if episode := _attempt(simulator, seed):
            count -= 1
            yield episode
        seed += 1
    simulator.close()


def _attempt(simulator: AlohaSimulator, seed: int) -> Episode | None:
    random = np.random.default_rng(seed)
    simulator.reset(seed)
    cube = simulator.physics.named.data.xpos["box"]

    clock = np.arange(simulator.max_steps)[:, None] / RATE
    waves = np.sin(clock * random.uniform(1, 4, 15) + random.uniform(0, 2 * np.pi, 15))
    pace = 1 + random.uniform(0, 1) * waves[:, -1]
    times = (np.cumsum(pace) - pace[0]) / RATE
    times = times[times < DURATION]
    tremor = (_TREMOR * waves[:, :-1] * np.minimum(clock, 1))[: len(times)]
    tremor[:, GRIPPERS] = 0

    states, places, pictures = [], [], []
    for step, command in enumerate(Script(cube[:2]).commands(times) + tremor):
        states.append(simulator.state())
        places.append(cube.copy())
        if step % STEPS_PER_PICTURE == 0:
            pictures.append(cv2.resize(simulator.picture("top"), IMAGE_SIZE[::-1]))
        success = simulator.step(command).success
    recorded = map(np.array, (states, places, pictures))
    return Episode(seed, times, tremor, *recorded) if success else None
