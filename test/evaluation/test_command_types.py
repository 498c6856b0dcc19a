"""Each kind of output's own message gives back the columns that it was sent."""

import math
from dataclasses import replace

import numpy as np
import pytest
from geometry_msgs.msg import Twist, TwistStamped
from std_msgs.msg import Float64MultiArray

from support import messages
from support.messages import START
from support.robots import policy_info
from vla_ros.core.errors import BagError
from vla_ros.evaluation.ground_truth import GroundTruth
from vla_ros.executor.outputs import output_kinds
from vla_ros.msg import ExecutorState
from vla_ros.recordings.stream import Arrival
from vla_ros.robot.chunk_layout import ChunkLayout
from vla_ros.robot.codecs import command_readers
from vla_ros.robot.robot import Robot
from vla_ros.ros.messages import type_name
from vla_ros.settings.executor import OutputSettings

NAN = math.nan
DELTAS = {"action_space": "end_effector_delta"}
TURNED = messages.pose([1, 2, 3], [0, 0, math.sin(0.25), math.cos(0.25)], START, "base")


def fed(names, messages_by_topic, output=None, **parameters):
    usual = {"cameras": ["wrist"], "control_rate": 10, "action_space": "joint_position"}
    given = {**usual, "action_frame": "base", "action_names": names, **parameters}
    outputs = {"any": OutputSettings(topic="cmd", **output)} if output else {}
    robot = replace(Robot.from_parameters(given), outputs=outputs)
    layout = ChunkLayout(robot, policy_info(state_width=0, action_width=len(names)))
    truth = GroundTruth(layout, list(messages_by_topic))
    for topic, message in messages_by_topic.items():
        truth.feed(Arrival(topic, message, START, 0.0), type_name(type(message)))
    return truth


def recorded(names, message, output=None, **parameters):
    truth = fed(names, {"/robot/cmd": message}, output, **parameters)
    return pytest.approx(truth.chunk(START, 1)[0].tolist(), nan_ok=True)


def twist(kind=Twist):
    message = kind()
    inner = getattr(message, "twist", message)
    for index, (part, axis) in enumerate(
        (p, a) for p in (inner.linear, inner.angular) for a in "xyz"
    ):
        setattr(part, axis, index + 1.0)
    return message


def test_every_topic_type_of_the_executor_is_accepted():
    sent = {
        kind.interface_for(OutputSettings(stamped=stamped))
        for kind in output_kinds().values()
        for stamped in (False, True)
    }
    assert {each for each in sent if each and "/msg/" in each} <= set(command_readers())


def test_an_array_is_in_its_outputs_order():
    message = Float64MultiArray(data=[1.0, 2.0])
    assert recorded(["a", "b", "c"], message, {"joints": ("c", "a")}) == [2, NAN, 1]
    with pytest.raises(BagError, match="its output has 3 joints"):
        recorded(["a", "b", "c"], message, {"joints": ("a", "b", "c")})


def test_twin_arms_are_told_apart_by_their_outputs():
    names = {f"joint.{side}.ros_name": "joint1" for side in ("left", "right")}
    message = messages.joint_state({"joint1": 4.0})
    assert recorded(["left", "right"], message, {"joints": ("right",)}, **names) == [NAN, 4]


def test_a_twin_may_keep_its_ros_name():
    message, renamed = messages.joint_state({"a": 4.0}), {"joint.b.ros_name": "a"}
    assert recorded(["a", "b"], message, {"joints": ("b",)}, **renamed) == [NAN, 4]
    assert recorded(["a", "b"], message, {"joints": ("a",)}, **renamed) == [4, NAN]


@pytest.mark.parametrize(
    ("followers", "leaders"),
    [
        ("/follower_{}/joint_states", "/leader_{}/joint_states"),
        ("/puppet/joint_{}", "/master/joint_{}"),
        ("/{}/joint_states", "/{}/joint_states"),
    ],
)
@pytest.mark.parametrize("sides", [("left", "right"), ("1", "10")])
def test_twin_leaders_are_told_apart_by_their_topics(followers, leaders, sides):
    twins = {"joint.a.ros_name": "waist", "joint.b.ros_name": "waist"}
    twins |= {
        f"joint.{n}.topic": followers.format(side) for n, side in zip("ab", sides, strict=True)
    }
    sent = {leaders.format(sides[n]): messages.joint_state({"waist": n + 3.0}) for n in (1, 0)}
    truth = fed(["a", "b"], sent, **twins)
    assert (truth.chunk(START, 1).tolist(), truth.describe_mixed()) == ([[3, 4]], "")
    with pytest.raises(BagError, match="whether /robot/cmd commands a or b"):
        recorded(["a", "b"], messages.joint_state({"waist": 1.0}), **twins)


def test_two_topics_for_one_column_give_a_warning():
    sent = {topic: messages.joint_state({"a": 1.0}) for topic in ("/left", "/right")}
    assert (
        fed(["a", "b"], sent).describe_mixed().startswith("a is on several topics (/left, /right)")
    )


@pytest.mark.parametrize("kind", [Twist, TwistStamped])
def test_twists(kind):
    assert recorded(["base.wz", "a", "base.vx"], twist(kind)) == [6, NAN, 1]
    spaces = {"action.v.space": "base_linear_velocity", "action.w.space": "base_angular_velocity"}
    output = {"joints": ("w", "v"), "axes": ("wz", "vy")}
    assert recorded(["v", "w"], twist(kind), output, **spaces) == [2, 6]
    assert recorded(list("abcdef"), twist(kind), **DELTAS) == list(np.arange(1, 7) / 10)
    with pytest.raises(BagError, match="not clear which actions"):
        recorded(list("abcdefghijkl"), twist(kind), **DELTAS)


def test_poses():
    names = [f"tool.{name}" for name in ("x", "y", "z", "roll", "pitch", "yaw")]
    assert recorded(names, TURNED) == [1, 2, 3, 0, 0, 0.5]
    twins = [f"{side}_tool.{axis}" for side in ("left", "right") for axis in "xyz"]
    assert recorded(twins, TURNED, {"joints": twins[3:]}) == [NAN] * 3 + [1, 2, 3]
    with pytest.raises(BagError, match="not clear which actions"):
        recorded(twins, TURNED)
    with pytest.raises(BagError, match="`action_frame` is 'world'"):
        recorded(names, TURNED, action_frame="world")


def test_the_executors_state_has_commands_that_no_topic_carries():
    message = ExecutorState(names=["hand", "a"], command=[0.04, 2.0])
    names = [*"abcdef", "hand"]
    assert recorded(names, message, grippers=["hand"], **DELTAS) == [0.2, *[NAN] * 5, 0.04]
