import itertools

import numpy as np
import pytest

pytest.importorskip("gymnasium")

from support.slider import RATE, write_parameters
from vla_ros.core.errors import SettingsError
from vla_ros.core.units import to_ns
from vla_ros.recordings.message_types import empty_message
from vla_ros.robot.codecs.trajectory import TrajectoryCommand
from vla_ros.settings.simulator import SceneSettings
from vla_ros.sim.registry import open_simulator
from vla_ros.sim.running_robot import RunningRobot
from vla_ros.sim.scene import Scene

LIMITS = {"min_position": -2.0, "max_position": 2.0, "max_velocity": 2.0}


class Rig:
    def __init__(self, folder, **changes):
        settings = SceneSettings.read(write_parameters(folder, "cpu", **changes))
        self.scene = Scene(settings, open_simulator(settings.simulator))
        self.robot, self.now = RunningRobot(self.scene, 0), to_ns(1)

    def command(self, a, b):
        positions = np.array([[b, a]])
        message = empty_message("trajectory_msgs/msg/JointTrajectory")
        TrajectoryCommand(("b", "a"), 0, [to_ns(0.2)], positions, 0 * positions).fill(message)
        self.robot.command("arm", message, self.now)

    def run(self, steps):
        """The verdicts that come in these steps."""
        found = []
        for _ in range(steps):
            found.append(self.robot.step(self.now))
            self.now += to_ns(1 / RATE)
        return [each for each in found if each]

    def reset(self, seed):
        """The positions that are reported meanwhile."""
        self.robot.begin_trial(seed)
        path = []
        while self.robot.is_resetting:
            path.append(list(self.robot.measurements().values()))
            self.run(1)
        return np.array(path)


def test_commands_and_states_are_in_ros_units(tmp_path):
    rig = Rig(tmp_path, joint={"a": LIMITS | {"scale": 4.0}, "b": LIMITS})
    rig.command(0.25, -0.5)
    assert not rig.run(10)
    assert rig.scene.simulator.state() == pytest.approx([1.0, -0.5])
    assert rig.robot.measurements() == pytest.approx({"a": 0.25, "b": -0.5})


def test_a_reset_is_reported_as_a_slow_motion_that_ends_at_rest(tmp_path):
    rig = Rig(tmp_path)
    rig.command(1.5, -0.5)
    rig.run(10)
    path = rig.reset(3)
    rig.run(10)

    assert path[0] == pytest.approx([1.5, -0.5])
    assert np.abs(np.diff(path, axis=0)).max() <= 1 / RATE
    assert not path[-RATE:].any()
    assert rig.robot.measurements() == {"a": 0, "b": 0}


def test_each_trial_gets_one_verdict_and_its_time_starts_with_its_first_command(tmp_path):
    rig = Rig(tmp_path)
    for seed, error in itertools.product((3, 4), (0.0, 0.5)):
        rig.reset(seed)
        assert not rig.run(20 * RATE)
        rig.command(*np.random.default_rng(seed).integers(100, 150, 2) / 100 + error)
        (episode,) = rig.run(50 * RATE)
        assert (episode.seed, episode.outcome) == (seed, "timeout" if error else "success")


def test_a_wait_for_a_chunk_does_not_use_up_the_episode(tmp_path):
    rig = Rig(tmp_path)
    rig.reset(3)
    rig.command(0.1, 0.1)
    assert not rig.run(rig.scene.simulator.max_steps + RATE)
    rig.command(*np.random.default_rng(3).integers(100, 150, 2) / 100)
    assert [episode.outcome for episode in rig.run(RATE)] == ["success"]


@pytest.mark.parametrize(
    ("changes", "fix"),
    [
        ({"action_space": "joint_velocity"}, "action_space: joint_position"),
        ({"output": {"arm": {"type": "position", "topic": "/a/b", "joints": ["a", "b"]}}}, "type`"),
    ],
)
def test_only_positions_through_trajectories_are_taken(tmp_path, changes, fix):
    with pytest.raises(SettingsError, match=fix):
        Rig(tmp_path, **changes)


@pytest.mark.parametrize(
    "words", [("--robot-only", "--baseline"), ("--ros-args", "-r", "__ns:=/a")]
)
def test_an_option_of_the_other_mode_is_refused(cli, words):
    assert "has no effect" in cli("simulate", *words).err
