"""A Gymnasium task that a tiny policy learns in minutes: reach a goal, and miss the obstacle."""

from typing import Any, ClassVar

import gymnasium
import numpy as np

# Lengths are in metres.
SIDE, HOME = 0.5, (0.05, 0.25)
OBSTACLE_RADIUS, GOAL_RADIUS = 0.04, 0.02


class Detour(gymnasium.Env):
    """A point goes where it is told. `environment_state` has the goal and the obstacle."""

    metadata: ClassVar[dict[str, Any]] = {"render_fps": 10, "render_modes": []}

    def __init__(self) -> None:
        self.action_space = point = gymnasium.spaces.Box(0, SIDE, (2,), np.float64)
        objects = gymnasium.spaces.Box(0, SIDE, (4,), np.float64)
        self.observation_space = gymnasium.spaces.Dict(agent_pos=point, environment_state=objects)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._position = np.array(HOME)
        self._goal = self.np_random.uniform((0.42, 0.1), (0.47, 0.4))
        self._obstacle = self.np_random.uniform((0.2, 0.15), (0.28, 0.35))
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        way = np.linspace(self._position, np.clip(action, 0, SIDE), 10)
        self._position = way[-1]
        has_hit = np.linalg.norm(way - self._obstacle, axis=1).min() < OBSTACLE_RADIUS
        distance = float(np.linalg.norm(self._position - self._goal))
        success = distance < GOAL_RADIUS and not has_hit
        reward = 1 - distance / SIDE
        return self._observation(), reward, success or has_hit, False, {"is_success": success}

    def _observation(self) -> dict[str, np.ndarray]:
        objects = np.concatenate([self._goal, self._obstacle])
        return {"agent_pos": self._position, "environment_state": objects}


gymnasium.register("Detour-v0", Detour, max_episode_steps=80)
