"""An adapter outside vla_ros. It registers its environment, and knows the joints' limits."""

import math

import gymnasium

from vla_ros.robot.joints import Joint
from vla_ros.sim.simulator import Simulator

gymnasium.register("toy/Slider-v0", "support.slider:Slider", max_episode_steps=200)


class ToySimulator(Simulator):
    joints = tuple(Joint(name, name, "revolute", False, -2, 2, 1.0, math.inf) for name in "ab")

    def reset(self, seed):
        print("Simulators talk on stdout.")
        super().reset(seed)
