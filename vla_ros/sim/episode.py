"""One episode in a simulator: when it ends, and how it went."""

from dataclasses import dataclass, field

import numpy as np

from vla_ros.core.observation import Array
from vla_ros.core.units import to_ns
from vla_ros.sim.scene import Scene

_SPACING = 10_000  # s between the starts of two seeds' episodes
_LONGEST = 100_000  # control steps, for an environment that has no limit and never ends


@dataclass(eq=False)
class Episode:
    """The result of one seed."""

    seed: int
    success: bool = False
    best_reward: float = -np.inf
    seconds: float = 0.0
    """The simulated time until it ended, with every wait for the policy."""
    outcome: str = ""
    """It is success, ended (by the environment), timeout or fault."""
    reason: str = ""
    """What the executor has to say, such as the cause of a fault."""
    actions: list[Array] = field(default_factory=list)
    """What the simulator got at each control step. With the seed, they reproduce the episode."""


class Stepper:
    """Resets the simulator, steps it, and keeps the score.

    The limit on an episode's length counts only the steps in which rows are played. So a slow
    policy needs more time, but gets as many rows.
    """

    def __init__(self, scene: Scene, seed: int) -> None:
        self._simulator, self._step = scene.simulator, scene.robot.step
        self._simulator.reset(seed)
        self._steps_left = self._simulator.max_steps or _LONGEST
        self.episode = Episode(seed)
        # A policy's noise follows from the observation's stamp, so each seed has its own times.
        self._start = to_ns((seed % 200_000 + 1) * _SPACING)

    @property
    def stamp(self) -> int:
        """The time of the simulator's present state (ns)."""
        return self._start + to_ns(len(self.episode.actions) * self._step)

    def step(self, action: Array, *, waiting: bool = False) -> None:
        """Apply one row of actions [width], in the policy's units."""
        episode = self.episode
        episode.actions.append(action := np.array(action, np.float32))
        reward, success, ended = self._simulator.step(action.copy())
        self._steps_left -= not waiting
        episode.best_reward = max(episode.best_reward, reward)
        episode.seconds = len(episode.actions) * self._step
        if success:
            episode.success, episode.outcome = True, "success"
        elif ended:
            episode.outcome = "ended"
        elif not self._steps_left:
            episode.outcome = "timeout"
