"""Scoring reads the recorded actions from the same sources as the state."""

import math

import numpy as np
import pytest

from support import messages
from support.messages import START
from support.recordings import STEP
from support.robots import policy_info
from vla_ros.evaluation.ground_truth import GroundTruth
from vla_ros.evaluation.migration import changed_options
from vla_ros.recordings.stream import Arrival
from vla_ros.robot.chunk_layout import ChunkLayout
from vla_ros.robot.codecs.joint_state import JOINT_STATE
from vla_ros.robot.columns import Source
from vla_ros.robot.robot import Robot


def truth_of(joints, actions=(), **parameters):
    usual = {"cameras": ["wrist"], "control_rate": 10, "action_space": "joint_position"}
    robot = Robot.from_parameters({**usual, "joints": joints, **parameters})
    return GroundTruth(ChunkLayout(robot, policy_info(state_width=len(joints))), actions)


def test_twin_arms_a_tool_and_a_base_are_scored_against_what_followed():
    parameters = {"tool_pose_topic": "/pose", "joint.tool.rx.center": 3.0}
    for side in ("left", "right"):
        parameters |= {f"joint.{side}_a.topic": f"/{side}", f"joint.{side}_a.ros_name": "a"}
    names = ["left_a", "right_a", "tool.rx", "tool.ry", "tool.rz", "base.vx"]
    truth = truth_of(names, **parameters)
    assert list(truth.topics) == ["/left", "/right", "/pose", "/odom"]
    for step in range(4):
        stamp, half = START + step * STEP, (3.0 + step / 10) / 2
        sent = {
            "/left": messages.joint_state({"a": step}, stamp),
            "/right": messages.joint_state({"a": -step}, stamp),
            "/pose": messages.pose([0, 0, 0], [math.sin(half), 0, 0, math.cos(half)], stamp),
            "/odom": messages.odometry([step / 2, 0, 0], [0, 0, 0], stamp),
        }
        for topic, message in sent.items():
            truth.feed(Arrival(topic, message, stamp, 0.0), truth.topics[topic][0])
    expected = [[n, -n, 3.0 + n / 10, 0, 0, n / 2] for n in (1, 2, 3)]
    assert truth.chunk(START, 3) == pytest.approx(np.array(expected))
    measured = dict(zip(map(Source.named, names), [1, 2, -3.0, 0, 0, 0.5], strict=True))
    assert truth.holding_still(START, measured) == pytest.approx([1, 2, math.tau - 3, 0, 0, 0])


def test_commands_may_name_a_joint_as_ros_does():
    truth = truth_of(["hand"], ["/commands"], **{"joint.hand.ros_name": "knuckle"})
    truth.feed(
        Arrival("/commands", messages.joint_state({"knuckle": 0.4}), START, 0.0), JOINT_STATE
    )
    assert truth.chunk(START, 1).tolist() == [[0.4]]


def test_a_camera_key_that_a_later_release_added_does_not_prevent_resuming():
    def plan(**cameras):
        return {"parameters": {"camera": cameras}}

    earlier, added = plan(top={"topic": "/a"}), {"topic": "/a", "rotation": 0}
    assert changed_options(earlier, plan(top=added)) == []
    assert changed_options(earlier, plan(top={**added, "topic": "/b"})) == ["camera"]
    assert changed_options(earlier, plan(top=added, wrist=added)) == ["camera"]
