"""`vla-ros record` beside a robot's drivers and a leader arm, with no node of ours."""

import json
import subprocess
import sys

import numpy as np
import psutil
import pytest
from promises.surface import hold, keys
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import Image, JointState
from std_msgs.msg import Float64MultiArray, String

from support.waiting import wait_until
from vla_ros.recordings.bag import Bag
from vla_ros.recordings.recorded_outputs import output_entries
from vla_ros.robot.commands import CommandReader
from vla_ros.robot.robot import Robot
from vla_ros.ros.clients.trial_robot import LATCHED
from vla_ros.ros.messages import image_message

TASK, COMMANDS = "Plie le t-shirt: #2", "/test/commands"  # the test's node is the controller
ROBOT = {"joints": ["a", "b"], "action_names": ["a", "b"], "action_space": "joint_position"}
ROBOT |= {"camera.top.topic": "/top", "units": "radians"}
OUTPUT = {
    "output.arm.type": "position",
    "output.arm.topic": COMMANDS,
    "output.arm.joints": ["a", "b"],
}


class Cell:
    """Its controller takes the joints in the other order. Its camera can lose frames."""

    def __init__(self, graph):
        self.graph, self.out, node = graph, graph.folder / "demos", graph.node
        self.frames, self.lost = 0, ()
        node.declare_parameter("joints", ["b", "a"])
        node.create_subscription(
            Float64MultiArray, COMMANDS, lambda _: None, qos_profile_sensor_data
        )
        node.create_publisher(String, "/robot_description", LATCHED).publish(
            String(data="<robot/>")
        )
        self._camera = node.create_publisher(Image, "/top", 100)
        self._joints = node.create_publisher(JointState, "/joint_states", 10)
        self._leader = node.create_publisher(Float64MultiArray, COMMANDS, qos_profile_sensor_data)
        self._control = node.create_publisher(String, "/control", 10)
        self._random, self._began = np.random.default_rng(0), graph.now()
        node.create_timer(0.05, self._publish)

    def _publish(self):
        self.frames += 1
        if self.frames not in self.lost:
            frame = self._random.integers(0, 256, (120, 160, 3), np.uint8)
            self._camera.publish(image_message(frame, self._began + self.frames * 50_000_000))
        self._joints.publish(JointState(name=["a", "b"], position=[0.0, 0.0]))
        self._leader.publish(Float64MultiArray(data=[2.0, 1.0]))

    def words(self, parameters=ROBOT | OUTPUT):
        file = self.graph.parameter_file(parameters)
        return ["record", "--params-file", file, "--task", TASK, "--out", self.out]

    def start(self, *words):
        self.command = self.graph.vla_ros(*words, "--control-topic", "/control")
        self.command.wait_for_log("Waiting for `start`")
        wait_until(self._control.get_subscription_count, "the recorder")
        return self.command

    def episode(self, ending, lost=()):
        count = self.command.log.count("Waiting for `start`")
        bags = len(list(self.out.glob("*.mcap")))
        self._control.publish(String(data="start"))
        wait_until(lambda: len(list(self.out.glob("*.mcap"))) > bags, "the bag")
        first = self.frames
        self.lost = [first + number for number in lost]
        wait_until(lambda: self.frames > first + 20, "frames")
        if ending:
            self._control.publish(String(data=ending))
            wait_until(
                lambda: (
                    self.command.popen.poll() is not None
                    or self.command.log.count("Waiting for `start`") > count
                ),
                "the episode's end",
            )

    @property
    def trials(self):
        return json.loads((self.out / "trials.json").read_text())["trials"]


def commands_in(path):
    """Read them without the parameter file's `output`."""
    robot = Robot.from_parameters(ROBOT)
    reader = CommandReader(robot, robot.actions)
    with Bag(path) as bag:
        reader.note_extras(output_entries(bag))
        last = list(bag.messages([COMMANDS]))[-1]
        samples = reader.read(COMMANDS, bag.topics[COMMANDS].message_type, last.message, last.now)
    return {name: value for each in samples for name, value in each.values.items()}


@pytest.mark.slow
def test_episodes_are_kept_and_discarded_and_say_what_they_lack(graph):
    cell = Cell(graph)
    command = cell.start(*cell.words(), "--count", 2, "--json")
    cell.episode("keep", lost=range(5, 13))
    cell.episode("discard")
    cell.episode(" Keep")
    assert command.popen.wait(60) == 0, command.log
    hold("run record", keys(json.loads(command.log[command.log.index("{") :]), "--json"))
    assert [(each["task"], each["success"]) for each in cell.trials] == [(TASK, True)] * 2
    assert cell.trials[0]["dropped_frames"]["top"] >= 8
    assert "The bag lacks frames" in command.log
    assert sorted(path.name for path in cell.out.glob("*.mcap")) == [x["bag"] for x in cell.trials]
    with Bag(path := cell.out / cell.trials[1]["bag"]) as bag:
        texts = bag.messages(["/robot_description", "/vla_policy/task"])
        assert {each.message.data for each in texts} == {"<robot/>", TASK}
        assert {"/top", "/joint_states"} <= bag.topics.keys()
    assert commands_in(path) == {"a": 1, "b": 2}


@pytest.mark.slow
def test_a_kill_and_a_full_disk_lose_only_the_episode_under_way(graph):
    cell = Cell(graph)
    words = [*cell.words(ROBOT), "--actions", COMMANDS]
    cell.start(*words)
    cell.episode("keep")
    cell.episode(None)
    cell.command.popen.kill()
    cell.command.popen.wait()
    command = cell.start(*words)
    assert "Episode 2 of 50" in command.log
    psutil.Process(command.popen.pid).rlimit(psutil.RLIMIT_FSIZE, (100_000, 100_000))
    cell.episode(None)
    assert command.popen.wait(60) == 1
    assert "error: Cannot write in" in command.log.splitlines()[-1]
    assert [each["success"] for each in cell.trials] == [True, None, None]
    assert commands_in(cell.out / cell.trials[0]["bag"]) == {"a": 1, "b": 2}


@pytest.mark.slow
def test_keys_and_a_camera_that_is_absent(graph):
    def record(words, keys):
        words = [sys.executable, "-m", "vla_ros", *map(str, words)]
        return subprocess.run(
            words, env=graph.environment, capture_output=True, text=True, input=keys
        )

    cell = Cell(graph)
    result = record([*cell.words(), "--count", 1], "\nn\ny")
    assert (result.returncode, len(cell.trials)) == (0, 1), result.stderr
    result = record([*cell.words(ROBOT | OUTPUT | {"camera.top.topic": "/no"}), "--timeout", 1], "")
    assert (result.returncode, "Nothing comes on /no" in result.stderr) == (1, True)
