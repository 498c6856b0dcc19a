"""gym-pusht as a robot with two sliding joints. One pixel is one millimetre."""

import importlib
import math
import os
from collections.abc import Mapping
from typing import Any

from vla_ros.core.observation import Array
from vla_ros.robot.joints import Joint
from vla_ros.sim.simulator import Simulator, Step

_SIDE = 0.512  # metres
_TOP_SPEED = 2.0  # m/s; people's demonstrations reach 1.35


class PushtSimulator(Simulator):
    """Offers both the keypoints and the picture, which it draws only when that is asked for."""

    joints = tuple(
        Joint(name, name, "prismatic", False, 0.0, _SIDE, _TOP_SPEED, math.inf) for name in "xy"
    )
    scale = 1000.0

    def __init__(self, environment: Any) -> None:
        super().__init__(environment)
        self._scene = scene = environment.unwrapped
        self._measure_coverage, scene._get_coverage = scene._get_coverage, self._coverage
        self._last_coverage: tuple[object, float] = (None, 0.0)

    @classmethod
    def make(cls, name: str, options: Mapping[str, Any]) -> Simulator:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        importlib.import_module("gym_pusht")  # which registers the environment
        return super().make(name, {**options, "obs_type": "environment_state_agent_pos"})

    @property
    def cameras(self) -> tuple[str, ...]:
        return ("image",)

    def step(self, action: Array) -> Step:
        # The same numbers as an array's, but gym-pusht's controller is much faster with this type.
        return super().step(type(self._scene.agent.position)(*action.tolist()))

    def picture(self, camera: str) -> Array:
        return self._scene._render()

    def _coverage(self) -> float:
        """Intersect the polygons, which is most of a step's work, only if the block has moved."""
        pose = (self._scene.block.position, self._scene.block.angle)
        if pose != self._last_coverage[0]:
            self._last_coverage = (pose, self._measure_coverage())
        return self._last_coverage[1]
