import numpy as np
import pytest

from vla_ros.sim.pusht import PushtSimulator
from vla_ros.sim.simulator import Simulator

pytest.importorskip("gym_pusht")

NAME = "gym_pusht/PushT-v0"


def test_the_adapter_equals_the_plain_environment():
    ours = PushtSimulator.make(NAME, {})
    keypoints = Simulator.make(NAME, {"obs_type": "environment_state_agent_pos"})
    pictures = Simulator.make(NAME, {"obs_type": "pixels_agent_pos"})
    random, rewards = np.random.default_rng(0), set()
    for seed in (3, 4):
        for each in (ours, keypoints, pictures):
            each.reset(seed)
        for step in range(40):
            block = ours.environment_state().reshape(8, 2).mean(axis=0)
            action = np.float32(block + random.normal(0, 60, 2))
            found, expected, _ = (each.step(action) for each in (ours, keypoints, pictures))
            # gym-pusht adds up the areas of a set's polygons, in no fixed order.
            assert found == pytest.approx(expected, abs=1e-12)
            assert np.array_equal(ours.state(), keypoints.state())
            assert np.array_equal(ours.environment_state(), keypoints.environment_state())
            if step % 10 == 0:
                assert np.array_equal(ours.picture(*ours.cameras), pictures.picture("image"))
            rewards.add(found.reward)
    assert np.array_equal(ours.view(), keypoints.view())
    assert len(rewards) > 10
