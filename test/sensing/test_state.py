"""Each kind of state, from messages to the values that the policy gets."""

import math
import re

import numpy as np
import pytest

from support import messages
from support.messages import SECOND, START
from support.robots import PLANAR_URDF, picture, policy_info
from vla_ros import Observation, VlaError
from vla_ros.core.request import make_request
from vla_ros.robot.robot import Robot
from vla_ros.sensing.observer import Observer

STEP = SECOND // 10
HALF = math.sqrt(0.5)


class Rig:
    """One camera and the given columns, at 10 Hz."""

    def __init__(self, joints, info=(), **parameters):
        usual = {"camera.wrist.topic": "/wrist", "joint_topics": ["/joints"], "control_rate": 10}
        robot = Robot.from_parameters({**usual, "joints": joints, **parameters})
        info = policy_info(state_width=len(joints), **dict(info))
        self.observer, self.now = Observer(robot, info, lambda reason, now: None), START

    def state(self, **sent):
        """Feeds one message per topic, and a frame. None if there is no observation."""
        self.now += STEP
        for topic, message in {**sent, "wrist": messages.image(picture(0, 2, 2))}.items():
            message.header.stamp = messages.header(self.now).stamp
            self.observer.feed(f"/{topic}", message, self.now)
        observed = self.observer.observe(self.now)
        return observed and observed.observation.state

    @property
    def complaint(self):
        return " | ".join(map(str, self.observer.problems(self.now)))


def full(names, positions, velocities=(), efforts=()):
    message = messages.joint_state(dict(zip(names, positions, strict=True)))
    message.velocity, message.effort = list(map(float, velocities)), list(map(float, efforts))
    return message


def test_position_velocity_and_effort_have_their_own_units():
    columns = ["a.pos", "a.vel", "a.torque", "b", "b.vel", "b.effort", "grip", "grip.vel"]
    parameters = {"joint.b.scale": 2, "joint.b.offset": 7, "grippers": ["grip"]}
    robot = Rig(columns, units="degrees", **parameters)
    state = robot.state(
        joints=full(["grip", "b", "a"], [1, 2, math.pi], [4, 5, -math.pi], [7, 8, 9])
    )
    assert state == pytest.approx([180, -180, 9, 11, 10, 8, 1, 4])


def test_a_joint_that_is_really_named_with_a_suffix_stays_a_position():
    robot = Rig(["pan.pos", "x.vel"])
    assert robot.state(joints=full(["x", "x.vel", "pan.pos"], [1, 2, 3], [4, 5, 6])).tolist() == [
        3,
        2,
    ]


def test_a_missing_or_short_field_is_named():
    robot = Rig(["a", "a.vel"])
    assert robot.state(joints=full(["a", "b"], [1, 2])) is None
    assert "no velocity for 1 of 2 joints: a.vel. Other names there: b." in robot.complaint
    assert robot.state(joints=full(["a", "b"], [1, 2], [3])) is None
    assert "2 names for 1 velocities" in robot.complaint


def test_twin_arms_with_the_same_names_do_not_conflict():
    entries = {f"joint.{side}_waist.topic": f"/{side}" for side in ("left", "right")}
    entries |= {f"joint.{side}_waist.ros_name": "waist" for side in ("left", "right")}
    robot = Rig(["right_waist", "left_waist", "left_waist.vel"], **entries)
    for _ in range(5):
        state = robot.state(left=full(["waist"], [1], [3]), right=full(["waist"], [-2], [4]))
        assert state.tolist() == [-2, 1, 3]
    assert not robot.complaint


def test_degrees_leave_a_sliding_joint_alone(tmp_path):
    (urdf := tmp_path / "arm.urdf").write_text(PLANAR_URDF)
    columns, message = (
        ["turn", "slide", "slide.vel"],
        full(["turn", "slide"], [math.pi, 0.2], [0, 1]),
    )
    for given in ({"urdf": str(urdf)}, {"joint.slide.type": "prismatic"}):
        state = Rig(columns, units="degrees", **given).state(joints=message)
        assert state == pytest.approx([180, 0.2, 1])


@pytest.mark.parametrize(
    ("center", "deviation", "reported", "expected"),
    [
        (3.4, 0.1, 3.5 - math.tau, 3.5),
        (math.pi, 1.81, -0.3, math.tau - 0.3),  # spread evenly from 0 to 2 pi
        (0.0, 0.5, 0.2 + 3 * math.tau, 0.2),
        (0.0, 4.0, 7.0, 7.0),  # training spanned several turns
        (1.8, 2.4, -3.0, -3.0),  # training wrapped at pi, as the robot does
    ],
)
@pytest.mark.parametrize("scale", [1.0, -180 / math.pi])
def test_a_continuous_joint_takes_the_turn_of_training(
    center, deviation, reported, expected, scale
):
    info = {"state_centre": (scale * center + 5,), "state_deviation": (abs(scale) * deviation,)}
    conversion = {"joint.a.scale": scale, "joint.a.offset": 5}
    for kind, value in (("continuous", expected), ("revolute", reported)):
        robot = Rig(["a"], info, **conversion, **{"joint.a.type": kind})
        assert robot.state(joints=full(["a"], [reported])) == pytest.approx([scale * value + 5])


@pytest.mark.parametrize(
    ("quantities", "expected"),
    [
        ("rx ry rz", [0, 0, 90]),
        ("roll pitch yaw", [0, 0, 90]),
        ("qw qx qy qz", [HALF, 0, 0, HALF]),
        ("r11 r21 r31 r12 r22 r32", [0, 1, 0, -1, 0, 0]),
    ],
)
def test_a_tool_pose_from_a_topic_and_from_the_joints_agree(tmp_path, quantities, expected):
    (urdf := tmp_path / "arm.urdf").write_text(PLANAR_URDF)
    columns = [f"tool.{each}" for each in ["x", "y", "z", *quantities.split()]]
    published = Rig(columns, units="degrees", tool_pose_topic="/pose")
    computed = Rig(columns, units="degrees", tool_link="tip", urdf=str(urdf))
    expected = pytest.approx([0, 0.7, 0.3, *expected])
    assert published.state(pose=messages.pose([0, 0.7, 0.3], [0, 0, -HALF, -HALF])) == expected
    assert computed.state(joints=full(["slide", "turn"], [0.2, math.pi / 2])) == expected


def test_each_twin_arm_has_its_own_tool(tmp_path):
    (urdf := tmp_path / "arm.urdf").write_text(PLANAR_URDF)
    entries = {"urdf": str(urdf)}
    for side in ("left", "right"):
        entries[f"joint.{side}_tool.ros_name"] = "tip"
        for joint in ("turn", "slide"):
            entries |= {
                f"joint.{side}_{joint}.topic": f"/{side}",
                f"joint.{side}_{joint}.ros_name": joint,
            }
    state = Rig(["left_tool.x", "right_tool.x"], **entries).state(
        left=full(["turn", "slide"], [0, 0.1]), right=full(["turn", "slide"], [math.pi, 0.2])
    )
    assert state == pytest.approx([0.6, -0.7])


def test_an_orientation_takes_the_sign_of_training():
    """A tool that points down is near a half turn, where the shortest rotation changes sign."""
    pose = messages.pose([0, 0, 0], [math.sin(1.65), 0, 0, math.cos(1.65)])

    def state(columns, info=(), **parameters):
        columns = [f"tool.{each}" for each in columns.split()]
        return Rig(columns, info, tool_pose_topic="/pose", **parameters).state(pose=pose)

    def trained(*center, deviation=0.3):
        return {"state_centre": center, "state_deviation": (deviation,) * len(center)}

    assert state("rx ry rz") == pytest.approx([3.3 - math.tau, 0, 0])
    assert state("rx ry rz", trained(2.9, 0, 0)) == pytest.approx([3.3, 0, 0])
    assert state("rx ry rz", **{"joint.tool.rx.center": 2.9}) == pytest.approx([3.3, 0, 0])
    assert state("rx ry rz", trained(1, 0, 0, deviation=2.8))[0] < 0  # training had both signs
    assert state("roll pitch yaw", trained(3.1, 0, 0)) == pytest.approx([3.3, 0, 0])
    assert state("qx qy qz qw", trained(0.9, 0, 0, 0))[0] == pytest.approx(math.sin(1.65))


@pytest.mark.parametrize(
    ("pose", "words"),
    [
        (messages.pose([0, 0, 0], [0, 0, 0, 0]), "length 0"),
        (messages.pose([math.nan, 0, 0], [0, 0, 0, 1]), "its x is nan"),
        (messages.pose([0, 0, 0], [0, math.nan, 0, 1]), "its qy is nan"),
        (messages.pose([0, 0, 0], [0, 0, 0, 1], frame="map"), "frame 'map', but `base_link`"),
        (None, "/pose: 0 messages lately.*`tool_pose_topic`"),
    ],
)
def test_a_bad_pose_gives_a_reason_and_no_observation(pose, words):
    robot = Rig(["tool.x", "tool.rz"], tool_pose_topic="/pose", base_link="base")
    assert robot.state(**({"pose": pose} if pose else {})) is None
    assert re.search(words, robot.complaint)


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({}, "Nothing gives the pose of tool. Set `tool_pose_topic`"),
        ({"tool_link": "tip", "urdf": "/nowhere.urdf"}, "Cannot read the URDF"),
        ({"tool_pose_topic": "/joints"}, "/joints is named twice"),
        ({"tool_pose_topic": "/wrist"}, "/wrist is named twice"),
    ],
)
def test_a_tool_needs_a_source(parameters, words):
    with pytest.raises(VlaError, match=words):
        Rig(["a", "tool.x"], **parameters)


def test_base_velocity_comes_from_odometry():
    robot = Rig(["base.wz", "base", "base.vx", "base.vy"], units="degrees", odometry_topic="/odom")
    odometry = messages.odometry([0.4, -0.1, 0], [0, 0, math.pi])
    state = robot.state(joints=full(["base"], [math.pi / 2]), odom=odometry)
    assert state == pytest.approx([180, 90, 0.4, -0.1])


def test_a_state_history_is_oldest_first_and_starts_with_the_oldest_there_is():
    robot = Rig(["a"], {"state_history": 3, "history_gap": 10})
    states = [robot.state(joints=full(["a"], [step / 100])) * 100 for step in range(30)]
    assert states[0].shape == (3, 1)
    for step, state in enumerate(states):
        assert state[:, 0] == pytest.approx([max(0, step - 20), max(0, step - 10), step])


def test_a_request_fills_a_short_history_with_its_oldest_row():
    def rows(state, history):
        info = policy_info(state_width=2, state_history=history)
        return make_request(info, Observation({"wrist": picture(0)}, state)).state.tolist()

    assert rows([1, 2], 2) == [[1, 2], [1, 2]]
    assert rows([[1, 2], [3, 4]], 3) == [[1, 2], [1, 2], [3, 4]]
    assert rows([[1, 2]], 1) == [1, 2]
    with pytest.raises(VlaError, match=r"the shape \[3, 2\]"):
        rows(np.zeros((3, 2)), 2)
