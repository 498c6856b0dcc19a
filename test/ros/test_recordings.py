"""`vla-ros play` into the node: three processes, and DDS between them."""

import numpy as np
import pytest
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray, String

from support import messages
from support.messages import SECOND, START
from support.packs import LIGHT, TOLERANCE, distance
from support.recordings import episode, write_ros2
from support.robots import picture
from support.ros import actions_of
from support.sensors import example_parameters
from support.waiting import wait_until
from vla_ros import Observation, load_policy
from vla_ros.core.units import message_ns

PERIOD, FRAMES, GAP = SECOND // 10, 30, 5
CAMERAS = {"image0": "/head", "image1": "/wrist/compressed"}


def frame(camera, index):
    return picture([len(CAMERAS[camera]), index])


def state(index):
    return np.sin(np.arange(14) + index / 3)


def record(path, joints):
    records = [("/task", START, String(data="wipe the table"))]
    for index in range(FRAMES):
        stamp = START + index * PERIOD
        positions = list(zip(joints, state(index), strict=True))
        records += [
            (
                "/head",
                stamp + 9_000_000,
                messages.image(frame("image0", index)[..., ::-1].copy(), stamp, "bgr8", 5),
            ),
            (
                "/wrist/compressed",
                stamp + 20_000_000,
                messages.compressed(frame("image1", index), stamp),
            ),
            ("/left", stamp, messages.joint_state(dict(positions[6::-1]), stamp)),
            ("/right", stamp, messages.joint_state(dict(positions[7:]), stamp)),
        ]
    return write_ros2(path, sorted(records, key=lambda record: record[1]))


@pytest.mark.slow
def test_a_played_recording_gives_the_python_apis_actions(graph, packs, tmp_path):
    changes = {f"camera.{name}.topic": topic for name, topic in CAMERAS.items()}
    changes |= {
        "cameras": list(CAMERAS),
        "joint_topics": ["/left", "/right"],
        "task_topic": "/task",
    }
    parameters = example_parameters(packs, LIGHT, seed=7, use_sim_time=True, **changes)
    node = graph.policy_node(parameters)
    node.wait_for_diagnostic("sensors", "/clock: the time is 0")
    player = graph.vla_ros(
        "play",
        record(tmp_path / "bag", parameters["joints"]),
        "--params-file",
        graph.parameter_file(parameters),
        "--rate",
        0.5,
        "--loop",
        "--delay",
        3,
    )

    def passes():
        streams = {}
        for chunk in list(node.chunks):
            streams.setdefault(chunk.stream_id, []).append(chunk)
        played = [stream for stream in streams.values() if stream[0].task == "wipe the table"]
        return played if len(played) > 2 else None

    # The second pass is whole, however long discovery took in the first.
    *chunks, cancellation = wait_until(passes, "the bag to loop twice")[1]
    assert player.stop() == 0
    assert cancellation.horizon == 0
    assert {kv.key: kv.value for kv in cancellation.extras} == {"cancelled": "clock jump"}
    indices = [(message_ns(chunk.header.stamp) - START) // PERIOD for chunk in chunks]
    compared = [(index, chunk) for index, chunk in zip(indices, chunks, strict=True) if index > GAP]
    assert compared
    with load_policy(**packs.settings(LIGHT, seed=7)) as policy:
        for index, chunk in compared:
            images = {name: [frame(name, index - GAP), frame(name, index)] for name in CAMERAS}
            observation = Observation(images, state(index), chunk.task, START + index * PERIOD)
            assert distance(actions_of(chunk), policy.predict(observation).actions) <= TOLERANCE


def test_play_publishes_only_the_commands_that_are_asked_for(graph, tmp_path):
    records = episode(3)
    for topic in ("/arm/commands", "/hand/commands"):
        records.insert(0, (topic, START, Float64MultiArray(data=[0.5])))
    arm, hand = (graph.listen(Float64MultiArray, f"/{each}/commands") for each in ("arm", "hand"))
    states = graph.listen(JointState, "/joint_states")
    bag = write_ros2(tmp_path / "bag", records)
    player = graph.vla_ros("play", bag, "--loop", "--delay", 0.1, "--also", "/hand/commands")
    wait_until(lambda: states and len(hand) > 2, "the bag to loop twice")
    assert not arm
    assert "might command a robot: /arm/commands. " in player.log


def test_play_explains_what_it_cannot_read(graph, tmp_path):
    (tmp_path / "empty").mkdir()
    for name, words in (("none", "does not exist"), ("empty", "metadata.yaml")):
        player = graph.vla_ros("play", tmp_path / name)
        assert player.popen.wait(60) == 1
        assert words in player.log
        assert "Traceback" not in player.log
