"""What a codec writes, it reads back, in the messages of rclpy and of a bag alike."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
from diagnostic_msgs.msg import KeyValue
from hypothesis import given, settings
from hypothesis import strategies as st
from rclpy.serialization import deserialize_message, serialize_message

from vla_ros.core.chunk import Chunk, Space
from vla_ros.recordings.message_types import deserialize, empty_message, serialize
from vla_ros.robot.codecs import SENSORS, command_readers
from vla_ros.robot.codecs.action_chunk import ACTION_CHUNK, read_chunk
from vla_ros.robot.codecs.array import FLOAT_ARRAY, ArrayCommand
from vla_ros.robot.codecs.executor_state import (
    EXECUTOR_STATE,
    ExecutorCommands,
    decode_outputs,
    encode_output,
)
from vla_ros.robot.codecs.gripper_goal import GripperGoal
from vla_ros.robot.codecs.image import IMAGES, decode_image, fill_image
from vla_ros.robot.codecs.joint_state import JOINT_STATE, JointValues
from vla_ros.robot.codecs.pose import POSE, TOOL_QUANTITIES, PoseCommand, pose_quantities
from vla_ros.robot.codecs.trajectory import JOINT_TRAJECTORY, TrajectoryCommand
from vla_ros.robot.codecs.twist import TWISTS, TwistCommand
from vla_ros.robot.rotations import to_matrix
from vla_ros.ros.messages import chunk_message, message_class
from vla_ros.settings.executor import OutputSettings

NAMES = ("elbow", "wrist", "shoulder")


def seeded(test):
    generators = st.integers(0, 2**32).map(np.random.default_rng)
    return settings(max_examples=15, derandomize=True, deadline=None)(given(rng=generators)(test))


def sent(message_type, fill):
    """Yields the message that `fill` writes, by each library and as the other one receives it."""
    fill(live := message_class(message_type)())
    fill(stored := empty_message(message_type))
    yield from (live, deserialize(serialize_message(live), message_type))
    yield from (stored, deserialize_message(serialize(stored), type(live)))


def assert_same(found, expected):
    if dataclasses.is_dataclass(expected):
        assert type(found) is type(expected)
        assert_same(vars(found), vars(expected))
    elif isinstance(expected, dict):
        assert list(found) == list(expected)
        for key, value in expected.items():
            assert_same(found[key], value)
    elif isinstance(expected, np.ndarray):
        assert np.shape(found) == expected.shape
        assert np.allclose(found, expected, rtol=0, atol=1e-12)
    else:
        assert (tuple(found) if isinstance(expected, tuple) else found) == expected


def stamp(rng):
    return int(rng.integers(1, 2 * 10**18))


def rotation(rng):
    return to_matrix(Space.TOOL_QUATERNION, rng.normal(size=4))


def joint_values(rng):
    fields = [field for field in ("position", "velocity", "effort") if rng.random() < 0.6]
    return JointValues(stamp(rng), NAMES, {field: rng.normal(size=3) for field in fields})


COMMANDS = {
    FLOAT_ARRAY: lambda rng: ArrayCommand(rng.normal(size=rng.integers(5))),
    JOINT_STATE: joint_values,
    TWISTS[0]: lambda rng: TwistCommand(0, "", *rng.normal(size=(2, 3))),
    TWISTS[1]: lambda rng: TwistCommand(stamp(rng), "base", *rng.normal(size=(2, 3))),
    POSE: lambda rng: PoseCommand(stamp(rng), "base", rng.normal(size=3), rotation(rng)),
    EXECUTOR_STATE: lambda rng: ExecutorCommands(stamp(rng), {n: rng.normal() for n in NAMES}),
}


def test_every_type_of_command_has_a_round_trip():
    assert set(command_readers()) == {*COMMANDS, JOINT_TRAJECTORY, ACTION_CHUNK}


@pytest.mark.parametrize("message_type", COMMANDS)
@seeded
def test_commands(message_type, rng):
    command = COMMANDS[message_type](rng)
    for message in sent(message_type, command.fill):
        assert_same(command_readers()[message_type](message), command)


@seeded
def test_trajectories(rng):
    times = tuple((np.cumsum(rng.integers(1, 10**9, rng.integers(1, 5))) - 10**8).tolist())
    positions, velocities = rng.normal(size=(2, len(times), 3))
    velocities = velocities[:, : rng.choice([0, 3])]
    command = TrajectoryCommand(NAMES, stamp(rng), times, positions, velocities)

    def fill(message):
        if isinstance(message, message_class(JOINT_TRAJECTORY)):
            return command.fill(message)
        return command.fill(message, lambda: empty_message(f"{JOINT_TRAJECTORY}Point"))

    for message in sent(JOINT_TRAJECTORY, fill):
        assert_same(TrajectoryCommand.read(message), command)


@seeded
def test_chunks(rng):
    actions = rng.normal(size=(rng.integers(4), 3)).astype(np.float32)
    spaces = tuple(map(Space, rng.integers(len(Space), size=3)))
    times = [stamp(rng) for _ in range(4)]
    chunk = Chunk(*times, NAMES, spaces, actions, True, "a", "b", "c", 5, "d", 6, 7, {"e": "f"})
    message = chunk_message(chunk)
    for each in (message, deserialize(serialize_message(message), ACTION_CHUNK)):
        assert_same(read_chunk(each), chunk)


@pytest.mark.parametrize("kind", [kind for kind in SENSORS if kind != "tool"])
@seeded
def test_sensors(kind, rng):
    codec = SENSORS[kind]
    values = {name: rng.normal() for name in codec.quantities}
    for message in sent(codec.message_type, lambda message: codec.fill(message, values)):
        assert codec.read(message, values) == values


@pytest.mark.parametrize("space", list(TOOL_QUANTITIES)[1:])
@seeded
def test_a_tools_pose_in_each_space(space, rng):
    codec, wanted = SENSORS["tool"], (*"xyz", *TOOL_QUANTITIES[space])
    values = pose_quantities(rng.normal(size=3), rotation(rng), wanted)
    for message in sent(POSE, lambda message: codec.fill(message, values)):
        assert codec.read(message, wanted) == pytest.approx(values, abs=1e-9)


@seeded
def test_images(rng):
    frame = rng.integers(0, 256, (*rng.integers(1, 9, 2), 3), np.uint8)[::-1]
    for message in sent(IMAGES[0], lambda message: fill_image(message, 1, frame)):
        assert_same(decode_image(message), frame)


@seeded
def test_gripper_goals(rng):
    """control_msgs may be absent. These goals have its two actions' fields."""
    goal = GripperGoal("finger", rng.normal(), float(rng.choice([0, 20])))
    for command in sent(JOINT_STATE, lambda inner: goal.fill(SimpleNamespace(command=inner))):
        assert GripperGoal.read(SimpleNamespace(command=command)) == goal
    goal.fill(message := SimpleNamespace(command=SimpleNamespace(position=0.0, max_effort=0.0)))
    assert GripperGoal.read(message) == dataclasses.replace(goal, joint="")


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.lists(st.text(), max_size=4).map(tuple))
def test_recorded_outputs(joints):
    output = OutputSettings("position", "/left/commands", joints, axes=("wz", "vx"))
    foreign = {"output.rate": "100", "output.mode": "fast", "clamps": "3"}
    extras = encode_output("left.arm", output) | foreign
    pairs = [KeyValue(key=key, value=value) for key, value in extras.items()]
    assert decode_outputs(pairs) == {"left.arm": output}
