"""One recording, played over DDS into the real node, and read offline."""

import json
import signal

import numpy as np
import pytest
from sensor_msgs.msg import JointState
from std_msgs.msg import String

from support import messages
from support.datasets import LEROBOT_V3
from support.dependencies import keep_to_apt
from support.messages import SECOND, START
from support.packs import LIGHT, describe
from support.recordings import episode, write_ros2
from support.robots import JOINTS, picture, robot_parameters
from support.ros import PolicyNode
from support.sensors import example_parameters
from support.waiting import wait_until
from vla_ros.core.units import message_ns
from vla_ros.recordings.bag import Bag
from vla_ros.recordings.replay import Replay
from vla_ros.robot.robot import Robot
from vla_ros.ros.clients.live_graph import live_graph
from vla_ros.settings.building import build_settings
from vla_ros.settings.node import PolicyNodeSettings

PERIOD, FRAMES, GAP = SECOND // 10, 16, 5
TASK = "stack the plates"


def two_armed_episode(joints):
    """Cameras that are out of step with each other and with the joints."""
    yield "/task", START, String(data=TASK)
    for index in range(3 * FRAMES):
        stamp = START + index * PERIOD // 3
        positions = dict(zip(joints[::-1], np.sin(np.arange(14) + index / 40), strict=True))
        yield "/joint_states", stamp + 10**6, messages.joint_state(positions, stamp)
        if index % 3 == 0:
            head, wrist = stamp + 7 * 10**6, stamp + 21 * 10**6
            yield "/head", head + 10**7, messages.image(picture(index), head, "bgr8", 3)
            frame = messages.compressed(picture(index + 1), wrist, "jpeg")
            yield "/wrist/compressed", wrist + 10**7, frame


def observations(source, settings, info):
    robot = Robot.from_settings(settings)
    replay = Replay(source, robot, info, robot.step, task=settings.task)
    for arrival in source.messages(replay.topics):
        if observed := replay.step(arrival):
            yield observed.observation


@pytest.mark.slow
def test_live_and_offline_give_identical_observations_and_actions(
    graph, packs, cli, tmp_path, monkeypatch
):
    changes = {
        "cameras": ["image0", "image1"],
        "camera.image0.topic": "/head",
        "camera.image1.topic": "/wrist/compressed",
        "task_topic": "/task",
        "use_sim_time": True,
        "num_steps": 2,
        "seed": 11,
    }
    parameters = example_parameters(packs, LIGHT, **changes)
    settings = build_settings(PolicyNodeSettings, parameters)
    info = describe(packs.settings(LIGHT)).info
    bag = write_ros2(
        tmp_path / "bag", sorted(two_armed_episode(settings.joints), key=lambda record: record[1])
    )
    node = graph.policy_node(parameters)
    words = ["--params-file", graph.parameter_file(parameters)]
    assert cli("eval", bag, *words, "--stride", 1, "--out", "out").code == 0
    with Bag(next(tmp_path.glob("out/bags/*/predictions.mcap"))) as written:
        chunks = [arrival.message for arrival in written.messages(["/vla_eval/action_chunk"])]
    offline_chunks = {message_ns(chunk.header.stamp): chunk for chunk in chunks}
    with Bag(bag) as recording:
        offline = {each.stamp_ns: each for each in observations(recording, settings, info)}
    assert len(offline) == FRAMES
    assert offline.keys() == offline_chunks.keys()

    assert graph.vla_ros("wait").popen.wait(120) == 0
    player = graph.vla_ros("play", bag, *words, "--loop", "--rate", 0.5)
    player.wait_for_log("Playing")
    # A first pass may have been joined late, and the start of one may race the clock's jump.
    settled = START + (GAP + 1) * PERIOD
    monkeypatch.setenv("ROS_DOMAIN_ID", graph.environment["ROS_DOMAIN_ID"])
    compared, latest, looped = 0, 0, False
    with live_graph(120, ["--ros-args", "-p", "use_sim_time:=true"]) as live:
        for seen in observations(live, settings, info):
            looped, latest = looped or seen.stamp_ns < latest, seen.stamp_ns
            if looped and latest > settled:
                expected = offline[latest]
                np.testing.assert_equal(vars(seen), vars(expected))
                if (compared := compared + 1) == 8:
                    break
    assert compared == 8

    def whole_passes():
        jumps = [n for n, c in enumerate(node.chunks) if not c.horizon and c.task == TASK]
        later = node.chunks[jumps[0] :] if jumps else []
        found = [c for c in later if c.horizon and message_ns(c.header.stamp) > settled]
        return found if len(found) >= 4 else None

    for chunk in wait_until(whole_passes, "chunks after the bag has looped"):
        expected = offline_chunks[message_ns(chunk.header.stamp)]
        np.testing.assert_array_equal(chunk.actions, expected.actions)
        assert (chunk.names, chunk.task) == (expected.names, expected.task)
        assert message_ns(chunk.start) == message_ns(expected.start)


def test_a_data_set_is_played_in_ros_units(graph, packs):
    file = graph.parameter_file(robot_parameters(packs, control_rate=30.0))
    states = graph.listen(JointState, "/joint_states")
    words = ["--params-file", file, "--episodes", 1, "--loop"]
    graph.vla_ros("play", LEROBOT_V3 / "dataset", *words)
    first = wait_until(
        lambda: [each for each in states if message_ns(each.header.stamp) == 2000 * SECOND],
        "the episode's first state",
    )[0]
    expected = json.loads((LEROBOT_V3 / "expected/frames.json").read_text())
    (state,) = (each["observation.state"] for each in expected if each["index"] == 40)
    assert first.name == JOINTS
    assert first.position.tolist() == pytest.approx([*np.radians(state[:5]), state[5] / 100])


def test_wait_ends_when_the_node_fails_or_never_comes(graph):
    graph.policy_node({"checkpoint": "/nowhere", "autostart": True})
    for words, cause in [([], "/nowhere does not exist"), (["other", "--timeout", 0.2], "/other")]:
        waiter = graph.vla_ros("wait", *words)
        assert waiter.popen.wait(120) == 1
        assert cause in waiter.log


@pytest.fixture
def launch(graph, packs, tmp_path, request):
    pytest.importorskip("launch_ros")

    def start(*arguments, **changes):
        file = graph.parameter_file(
            robot_parameters(packs, joint_topics=["/joint_states"], **changes)
        )
        bag = write_ros2(tmp_path / "bag", episode(20))
        script = request.config.rootpath / "launch" / "replay.launch.py"
        return graph.start(
            "ros2", "launch", script, f"bag:={bag}", f"params_file:={file}", *arguments
        )

    return start


def test_replay_launch_file_plays_once_and_ends(graph, launch):
    node = PolicyNode(graph, "/arm/vla_policy", launch("namespace:=arm", "task:=from launch"))
    assert node.process.popen.wait(120) == 0
    assert node.chunks[0].task == "from launch"
    assert message_ns(node.chunks[0].header.stamp) < START + SECOND // 2  # it had loaded by then


def test_replay_launch_file_plays_under_the_workers_python_with_apt(graph, launch):
    python = keep_to_apt(graph)
    node = PolicyNode(graph, "/vla_policy", launch(f"python:={python}"))
    assert node.process.popen.wait(120) == 0
    assert node.chunks[0].horizon


def test_replay_launch_file_loops(graph, launch):
    node = PolicyNode(graph, "/vla_policy", launch("loop:=true", "rate:=2"))
    wait_until(lambda: len({chunk.stream_id for chunk in list(node.chunks)}) > 2, "two loops")
    assert node.process.popen.poll() is None
    node.process.popen.send_signal(signal.SIGINT)
    assert node.process.popen.wait(60) == 0


def test_replay_launch_file_fails_with_the_node(launch):
    process = launch(checkpoint="/nowhere")
    assert process.popen.wait(120) != 0
    assert "/nowhere does not exist" in process.log
