import os
import subprocess
import sys

import numpy as np
import pytest

from vla_ros.core.errors import SettingsError
from vla_ros.sim.aloha import AlohaSimulator

gymnasium = pytest.importorskip("gymnasium")
pytest.importorskip("gym_aloha")

TRANSFER = "gym_aloha/AlohaTransferCube-v0"
CHEAP = {
    "shadows": False,
    "observation_width": 64,
    "observation_height": 48,
    "visualization_width": 700,
}


@pytest.fixture(scope="module")
def simulator():
    simulator = AlohaSimulator.make(TRANSFER, CHEAP)
    yield simulator
    simulator.close()


def hold(simulator, action, steps):
    return [simulator.step(action) for _ in range(steps)]


@pytest.mark.slow
@pytest.mark.parametrize("name", [TRANSFER, "gym_aloha/AlohaInsertion-v0"])
def test_it_observes_what_gym_aloha_does(name):
    ours = AlohaSimulator.make(name, {})
    theirs = gymnasium.make(name, obs_type="pixels_agent_pos", disable_env_checker=True)
    ours.reset(3)
    theirs.reset(seed=3)
    action = ours.state() + 0.1
    observation, reward, *_ = theirs.step(action)

    assert ours.step(action) == (reward, False, False)
    assert ours.cameras == ("top",)
    np.testing.assert_array_equal(ours.state(), observation["agent_pos"])
    np.testing.assert_array_equal(ours.picture("top"), observation["pixels"]["top"])


def test_a_seed_repeats_an_episode(simulator):
    def episode(seed):
        simulator.reset(seed)
        hold(simulator, simulator.state() + 0.2, 30)
        return simulator.state().tobytes(), simulator.picture("top").tobytes()

    assert episode(1) != episode(2)
    assert episode(1) == episode(1)
    assert simulator.picture("top").shape == (48, 64, 3)
    assert simulator.view().shape == (480, 700, 3)
    assert simulator.max_steps == 400


@pytest.mark.parametrize(
    ("side", "steps", "succeeds"), [(0, 60, True), (0, 15, False), (1, 60, False)]
)
def test_success_is_half_a_second_in_the_left_hand(simulator, side, steps, succeeds):
    simulator.reset(0)
    action, data = simulator.state(), simulator.physics.named.data
    gripper, hand = 6 + 7 * side, f"vx300s_{('left', 'right')[side]}/gripper_link"
    action[gripper] = 1
    hold(simulator, action, 25)
    action[gripper] = 0
    for _ in range(10):  # lend it the cube while it closes
        data.qpos["red_box_joint"][:3] = data.xpos[hand] + data.xmat[hand][::3] * 0.14
        data.qvel["red_box_joint"] = 0
        simulator.physics.forward()
        simulator.step(action)
    results = hold(simulator, action, steps)
    assert data.xpos["box"][2] > 0.2
    action[gripper] = 1
    results += hold(simulator, action, 40)

    assert data.xpos["box"][2] < 0.1
    assert any(step.success for step in results) == succeeds


def test_the_joints_are_those_of_lerobots_data_sets(simulator):
    joints = {joint.name: joint for joint in simulator.joints}
    assert list(joints)[6:9] == ["left_gripper", "right_waist", "right_shoulder"]
    assert [name for name in joints if joints[name].is_gripper] == ["left_gripper", "right_gripper"]
    assert (joints["right_elbow"].lower, joints["right_elbow"].upper) == (-1.76278, 1.6057)


@pytest.mark.parametrize(
    "option",
    [
        {"shadows": "few"},
        {"obs_type": "state"},
        {"observation_width": 0},
        {"observation_height": 1.5},
    ],
)
def test_a_wrong_option_is_named(option):
    with pytest.raises(SettingsError, match=next(iter(option))):
        AlohaSimulator.make(TRANSFER, option)


def test_a_missing_driver_gets_the_command_that_installs_it(tmp_path):
    program = f"import {AlohaSimulator.__module__} as m; m.AlohaSimulator.make('{TRANSFER}', {{}})"
    no_drivers = {"MUJOCO_GL": "egl", "__EGL_VENDOR_LIBRARY_DIRS": str(tmp_path)}
    result = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | no_drivers, capture_output=True, text=True
    )
    assert "VlaError: MuJoCo cannot render" in result.stderr
    assert "sudo apt install libegl1" in result.stderr
