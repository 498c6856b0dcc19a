"""`vla-ros eval` reads a recorded command as the executor meant it."""

import json
import os
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest
from sensor_msgs.msg import Image
from std_msgs.msg import Float64, Float64MultiArray

from support.chunk_source import PATIENT, Source
from support.commands import overrides
from support.installing import install_plugin
from support.messages import START
from support.recordings import STEP, episode, swaying, write_ros2
from support.robots import JOINTS, robot_parameters
from support.sensors import Sensors
from support.waiting import wait_until
from vla_ros.core.chunk import Space
from vla_ros.core.plugins import registered
from vla_ros.core.report import ExecutorReport, Mode
from vla_ros.executor.feedback import ControllerStatus
from vla_ros.robot.commands import output_extras
from vla_ros.robot.robot import Robot
from vla_ros.rollouts.topics import recorded_topics
from vla_ros.ros.clients.bag_recorder import BagRecorder
from vla_ros.ros.messages import state_message
from vla_ros.settings.executor import ExecutorSettings, OutputSettings

STEPS, ARM, TOPIC = 6, JOINTS[:3], "/arm/commands"
OUTPUT = {"output.arm.type": "position", "output.arm.topic": TOPIC, "output.arm.joints": ARM}


def arrays(order):
    """Commands that equal the state, for these joints."""
    columns = [JOINTS.index(name) for name in order]
    return [
        (TOPIC, START + step * STEP, Float64MultiArray(data=swaying(step)[columns].tolist()))
        for step in range(STEPS)
    ]


def words(packs, bag, topic, **parameters):
    given = overrides(robot_parameters(packs, **parameters))
    return ["eval", bag, *given, "--actions", topic, "--out", bag.with_name("out"), "--stride", 99]


def write_bag(folder, records):
    return write_ros2(folder / "bag", sorted(episode(STEPS) + records, key=lambda each: each[1]))


def errors_of_holding_still(folder, names):
    scores = json.loads((folder / "out/summary.json").read_text())["scores"]["hold_still"]
    return [scores["by_joint"][name]["mae"] for name in names]


def test_an_array_is_read_in_the_order_that_the_executor_sent_it(cli, packs, tmp_path):
    rotated = (*ARM[1:], ARM[0])
    output = OutputSettings("position", TOPIC, tuple(ARM))
    robot = Robot.from_settings(ExecutorSettings(output={"arm": output}))

    def state(step, mode, controller):
        extras, stamp = output_extras(robot, {"arm": controller}), START + int(step * STEP)
        message = state_message(ExecutorReport(stamp, mode), extras)
        return "/vla_executor/state", stamp, message

    # The controller answers after the first state, and the first commands precede the second.
    states = [
        state(-0.5, Mode.DISABLED, ControllerStatus(TOPIC, pending=True)),
        state(1.5, Mode.PLAYING, ControllerStatus(TOPIC, joints=rotated)),
    ]
    bag = write_bag(tmp_path, arrays(rotated) + states)
    assert cli(*words(packs, bag, TOPIC, **OUTPUT)).code == 0
    expected = np.mean([abs(swaying(step) - swaying(0))[:3] for step in range(STEPS)], axis=0)
    assert errors_of_holding_still(tmp_path, ARM) == pytest.approx(expected)


def test_an_outputs_type_may_have_capitals(cli, packs, tmp_path):
    """Positions that were sent for a velocity policy are scored as their rate of change."""
    parameters = OUTPUT | {"output.arm.type": "Position", "action_space": "joint_velocity"}
    assert cli(*words(packs, write_bag(tmp_path, arrays(ARM)), TOPIC, **parameters)).code == 0
    speeds = np.diff([swaying(step)[:3] for step in range(STEPS)], axis=0) * 10
    assert errors_of_holding_still(tmp_path, ARM) == pytest.approx(abs(speeds).mean(axis=0))


@pytest.fixture
def toy_package(tmp_path, monkeypatch, graph):
    install_plugin(tmp_path, "vla_ros.outputs", lamp="toy_output:KIND")
    folders = install_plugin(tmp_path, "vla_ros.codecs", lamp="toy_output:CODEC")
    graph.environment["PYTHONPATH"] = os.pathsep.join([*folders, os.environ.get("PYTHONPATH", "")])
    for folder in folders:
        monkeypatch.syspath_prepend(folder)
    registered.cache_clear()
    yield
    registered.cache_clear()


@pytest.mark.usefixtures("toy_package")
def test_the_output_of_another_package_is_recorded_and_scored(graph, cli, packs, tmp_path):
    """`eval` is not told of the output, which the bag itself describes."""
    lamp = {"type": "lamp", "topic": "/lamp", "joints": [ARM[1]], "high": 0.8}
    parameters = robot_parameters(packs) | {f"output.lamp.{key}": x for key, x in lamp.items()}
    sensors, levels = Sensors(graph, parameters), graph.listen(Float64, "/lamp")
    executor, source = graph.executor_node(parameters | PATIENT), Source(graph)
    executor.enable_when_ready()
    source.play(executor, [3.0] * 99, names=(ARM[1],), spaces=(Space.UNKNOWN,), rate=1)
    wait_until(lambda: levels and levels[-1].data == 0.8, "the lamp to be lit")

    robot = Robot.from_parameters(parameters)
    topics = recorded_topics(robot, ExecutorSettings(), "vla_executor")
    spinner = SimpleNamespace(node=graph.node, wait=lambda done: wait_until(done, "the topics"))
    spinner.spin = lambda: None  # the graph spins by itself
    with ExitStack() as stack:
        recorder = BagRecorder(spinner, robot, topics)
        stack.enter_context(recorder.recording(bag := tmp_path / "run.mcap"))
        frames = graph.listen(Image, sensors.topics["wrist"])
        wait_until(lambda: len(frames) > 15, "a second of frames")
        graph.node.executor.create_task(stack.pop_all().close)  # on the thread that writes
        wait_until(lambda: bag.read_bytes().endswith(b"MCAP0\r\n"), "the end of the bag")

    assert cli(*words(packs, bag, "/lamp", max_age=2.0)).code == 0
    expected = 0.8 - sensors.positions[ARM[1]]
    assert errors_of_holding_still(tmp_path, [ARM[1]]) == pytest.approx([expected])
