"""The shipped files for well-known robots, from sensor topics to the controllers' topics.

Each robot is simulated with the topics and names of its own driver. A stand-in for openpi's server
records what the policy is given, and always answers with the same row.
"""

import contextlib
import math
import os
import shutil

import numpy as np
import pytest
from geometry_msgs.msg import PoseStamped, Twist, TwistStamped
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray
from trajectory_msgs.msg import JointTrajectory

from support import messages
from support.openpi_folders import LORA, openpi_settings
from support.packs import PARITY, LocalPolicy, first_case
from support.robots import PLANAR_URDF
from support.ros import actions_of
from support.sensors import CONFIG, Sensors
from support.servers import OtherServer
from support.waiting import wait_until
from vla_ros import Observation
from vla_ros.ros.messages import message_class
from vla_ros.settings.parameter_file import read_parameter_file
from vla_ros.sim.trajectory_controller import TrajectoryController

# Patient, since a test machine may be busy with much else.
TIMES = {
    "max_age": 5.0,
    "joint_tolerance": 5.0,
    "heartbeat_timeout": 10.0,
    "joint_timeout": 10.0,
    "max_following_error": 100.0,  # a state that is held up counts as one
    "inference_timeout": 60.0,
    "inference_period": 0.1,
    "window": 0.5,
    "command_delay": 0.1,
}
# A hand's action needs control_msgs, so a topic stands in for it.
PLAIN_HAND = {
    "output.hand.type": "gripper",
    "output.hand.topic": "/gripper_controller/commands",
    "output.hand.max_effort": 0.0,
}
FRANKA = [f"fr3_joint{number}" for number in range(1, 8)]
VIPERX = ["waist", "shoulder", "elbow", "forearm_roll", "wrist_angle", "wrist_rotate"]
PIPER = [f"joint{number}" for number in range(1, 7)]


class Driver:
    """Publishes `positions` as JointState. Its joints go where their controllers send them."""

    def __init__(self, graph, topic, positions):
        self._graph, self.positions, self._controllers = graph, positions, []
        self._publisher = graph.node.create_publisher(JointState, topic, 10)
        graph.node.create_timer(0.02, self._publish)

    def add_trajectory_controller(self, topic, names):
        """Returns a list that fills with the trajectories."""
        controller = TrajectoryController(names, np.array([self.positions[n] for n in names]))
        self._controllers.append(controller)
        received = []

        def receive(message):
            received.append(message)
            controller.receive(message, self._graph.now())

        self._graph.node.create_subscription(JointTrajectory, topic, receive, 10)
        return received

    def wait_until_at(self, targets, tolerance=1e-3):
        def arrived():
            return {n: self.positions[n] for n in targets} == pytest.approx(targets, abs=tolerance)

        wait_until(arrived, f"the joints to reach {targets}")

    def _publish(self):
        now = self._graph.now()
        for controller in self._controllers:
            self.positions.update(zip(controller.names, controller.sample(now)[0], strict=True))
        self._publisher.publish(messages.joint_state(self.positions, now))


def publish_regularly(graph, message_type, topic, make):
    publisher = graph.node.create_publisher(message_type, topic, 10)
    graph.node.create_timer(0.02, lambda: publisher.publish(make(graph.now())))


@pytest.fixture
def run(graph):
    """Starts both nodes on a file and enables motion. `limits` are those of the robot's URDF."""

    def start(file, row, horizon, limits, changing=True, **changes):
        server = stack.enter_context(OtherServer(lambda _: {"actions": np.tile(row, (horizon, 1))}))
        joints = "".join(
            f'<joint name="{name}" type="{kind}"><limit lower="{low}" upper="{high}" velocity="2"/>'
            "</joint>"
            for name, (kind, low, high) in limits.items()
        )
        (urdf := graph.folder / "robot.urdf").write_text(f"<robot>{joints}</robot>")
        parameters = read_parameter_file(CONFIG / f"{file}.yaml") | TIMES | changes
        parameters |= {"placement": server.address, "urdf": str(urdf), "speed_scale": 1.0}
        parameters["task"] = "pick up the cube"
        for local in ("checkpoint", "openpi_config"):
            parameters.pop(local, None)
        cameras = Sensors(graph, {**parameters, "joints": None}, changing=changing)
        policy, executor = graph.policy_node(parameters), graph.executor_node(parameters)
        chunk = policy.next_chunk()
        request = server.requests[-1]
        executor.enable_when_ready()
        return request, chunk, cameras.pictures, executor

    with contextlib.ExitStack() as stack:
        yield start


def turning(names):
    return dict.fromkeys(names, ("revolute", -3, 3))


def wait_for_value(received, read, expected, **tolerance):
    def arrived():
        return any(read(each) == pytest.approx(expected, **tolerance) for each in received[-50:])

    wait_until(arrived, f"a command of {expected}")


def components(twist):
    return [getattr(vector, axis) for vector in (twist.linear, twist.angular) for axis in "xyz"]


@pytest.mark.slow
def test_droid_velocities_are_scaled_and_integrated(graph, run):
    knuckle, start = "robotiq_85_left_knuckle_joint", [0.0, -0.6, 0.1, -2.2, 0.2, 1.8, 0.3]
    arm = Driver(graph, "/arm/franka/joint_states", dict(zip(FRANKA, start, strict=True)))
    Driver(graph, "/joint_states", {knuckle: 0.7929 / 4})
    trajectories = arm.add_trajectory_controller("/arm/fr3_arm_controller/joint_trajectory", FRANKA)
    grips = graph.listen(Float64MultiArray, "/gripper_controller/commands")
    row = [0.14, 0, 0, 0, 0, 0, -0.28, 0.9]
    remote = {"remote_keys": "droid", "remote_cameras": ["base_0_rgb", "left_wrist_0_rgb"]}
    request, chunk, _, _ = run(
        "pi05_droid_openpi", row, 15, turning(FRANKA), **remote, **PLAIN_HAND
    )

    assert request["observation/joint_position"] == pytest.approx(start)
    assert request["observation/gripper_position"] == pytest.approx([0.25], abs=1e-3)
    assert chunk.horizon == 15
    speeds = [0.1, 0, 0, 0, 0, 0, -0.2]
    wait_for_value(trajectories, lambda each: list(each.points[0].velocities), speeds, abs=2e-3)
    wait_for_value(grips, lambda each: list(each.data), [0.79])
    wait_until(lambda: arm.positions["fr3_joint1"] > 0.1, "the first joint to have moved")
    moved = np.array([dict(arm.positions)[name] for name in FRANKA]) - start
    assert moved / moved[0] == pytest.approx([1, 0, 0, 0, 0, 0, -2], abs=0.1)


@pytest.mark.slow
def test_droid_runs_from_openpis_own_folder(graph, tmp_path, monkeypatch):
    for environment in (graph.environment, os.environ):
        monkeypatch.setitem(environment, "XDG_CACHE_HOME", str(tmp_path))
    shutil.copy(PARITY / LORA / "tokenizer/paligemma_tokenizer.model", tmp_path)
    model = openpi_settings(LORA, openpi_config="pi05_droid", tokenizer=str(tmp_path))
    parameters = read_parameter_file(CONFIG / "pi05_droid_openpi.yaml") | TIMES | model
    parameters |= {"task": "wipe", "urdf": "", "rows_to_play": 15, "pacing": "stop_and_go"}
    *angles, closed = state = first_case(LORA).fields["state"]
    Driver(graph, "/arm/franka/joint_states", dict(zip(FRANKA, angles, strict=True)))
    Driver(graph, "/joint_states", {"robotiq_85_left_knuckle_joint": closed / 1.261})
    cameras = Sensors(graph, {**parameters, "joints": None})
    chunk = graph.policy_node(parameters).next_chunk()

    assert (chunk.policy, chunk.control_ready) == ("pi05", True)
    assert list(chunk.spaces) == [chunk.JOINT_VELOCITY] * 7 + [chunk.GRIPPER]
    stamp = chunk.header.stamp.sec * 10**9 + chunk.header.stamp.nanosec
    expected = LocalPolicy(model).predict(Observation(cameras.pictures, state, "wipe", stamp))
    assert actions_of(chunk) == pytest.approx(expected.actions / ([1.4] * 7 + [1.261]), abs=1e-4)


@pytest.mark.slow
def test_libero_takes_a_tool_pose_and_turned_frames(graph, run):
    fingers = {"fr3_finger_joint1": 0.03, "fr3_finger_joint2": 0.03}
    Driver(graph, "/franka/joint_states", dict.fromkeys(FRANKA, 0.0))
    Driver(graph, "/franka_gripper/joint_states", fingers)
    down = [math.sin(1.6), 0, 0, math.cos(1.6)]  # just over a half turn about x
    publish_regularly(
        graph,
        PoseStamped,
        "/tool_pose",
        lambda now: messages.pose([-0.1, 0, 1], down, now, "world"),
    )
    twists = graph.listen(TwistStamped, "/servo_node/delta_twist_cmds")
    grips = graph.listen(Float64MultiArray, "/gripper_controller/commands")
    limits = dict.fromkeys(fingers, ("prismatic", 0, 0.04))
    request, chunk, pictures, _ = run(
        "pi05_libero_openpi",
        [0.3, 0, -0.15, 0, 0, 0.075, -1],
        10,
        limits,
        changing=False,
        **PLAIN_HAND,
    )

    assert request["observation/state"] == pytest.approx([-0.1, 0, 1, 3.2, 0, 0, 0.03, -0.03])
    for name in ("image", "wrist_image"):
        assert np.array_equal(request[f"observation/{name}"], pictures[name][::-1, ::-1])
    assert chunk.horizon == 10
    wait_for_value(
        twists, lambda each: components(each.twist), [0.08, 0, -0.04, 0, 0, 0.2], abs=1e-4
    )
    assert twists[-1].header.frame_id == "world"
    wait_for_value(grips, lambda each: list(each.data), [0.039])


class Aloha:
    """Two followers with the same joint names, each behind its own controllers."""

    LIMITS = turning(VIPERX) | {"left_finger": ("prismatic", 0.021, 0.057)}
    STATE = (*[0.1] * 6, 0.25, *[-0.2] * 6, 0.5)
    ROW = (0.1, 0.2, 0.3, 0.0, -0.1, -0.2, 0.75, -0.3, -0.2, -0.1, 0.0, 0.1, 0.2, 0.0)

    def __init__(self, graph):
        self._arms = []
        for side, (*angles, opening) in (("left", self.STATE[:7]), ("right", self.STATE[7:])):
            finger = self._finger(opening)
            positions = dict(zip(VIPERX, angles, strict=True))
            positions |= {"gripper": 1.0, "left_finger": finger, "right_finger": -finger}
            arm = Driver(graph, f"/follower_{side}/joint_states", positions)
            for name, joints in (("arm", VIPERX), ("gripper", ["left_finger"])):
                topic = f"/follower_{side}/{name}_controller/joint_trajectory"
                arm.add_trajectory_controller(topic, joints)
            self._arms.append(arm)

    def wait_until_at_the_row(self):
        for arm, (*angles, opening) in zip(self._arms, (self.ROW[:7], self.ROW[7:]), strict=True):
            arm.wait_until_at(dict(zip(VIPERX, angles, strict=True)))
            arm.wait_until_at({"left_finger": self._finger(opening)}, tolerance=1e-5)

    @staticmethod
    def _finger(opening):
        return 0.0440 + opening * (0.0579 - 0.0440)


@pytest.mark.slow
def test_aloha_keeps_its_arms_apart(graph, run):
    aloha = Aloha(graph)
    request, *_ = run("aloha_interbotix", Aloha.ROW, 50, Aloha.LIMITS, remote_keys="aloha")
    assert request["state"] == pytest.approx(Aloha.STATE, abs=1e-3)
    aloha.wait_until_at_the_row()


def test_mobile_aloha_drives_its_base_and_stops_it(graph, run):
    aloha, twists = Aloha(graph), graph.listen(Twist, "/mobile_base/cmd_vel")
    publish_regularly(
        graph,
        message_class("nav_msgs/msg/Odometry"),
        "/mobile_base/odom",
        lambda now: messages.odometry([0.05, 0, 0], [0, 0, 0.07], now),
    )
    # With the base in the state too, as the file's comment describes.
    joints = [*read_parameter_file(CONFIG / "mobile_aloha.yaml")["joints"], "base.vx", "base.wz"]
    changes = {"joints": joints, "odometry_topic": "/mobile_base/odom", "remote_state_width": 16}
    request, _, _, executor = run(
        "mobile_aloha", [*Aloha.ROW, 0.2, -0.4], 50, Aloha.LIMITS, remote_keys="aloha", **changes
    )
    assert request["state"] == pytest.approx([*Aloha.STATE, 0.05, 0.07], abs=1e-3)
    aloha.wait_until_at_the_row()
    wait_for_value(twists, components, [0.2, 0, 0, 0, 0, -0.4], abs=1e-4)
    assert executor.enable(False).success
    wait_until(lambda: not any(components(twists[-1])), "the base to be stopped")


@pytest.mark.slow
def test_piper_gets_all_its_joints_in_one_joint_state(graph, run):
    names, start = [*PIPER, "gripper"], [0.1, 0.5, -0.4, 0.0, 0.3, 0.0, 0.02]
    piper = Driver(graph, "/joint_states_single", dict(zip(names, start, strict=True)))
    commands = []

    def receive(message):
        commands.append(message)
        piper.positions.update(zip(message.name, message.position, strict=True))

    graph.node.create_subscription(JointState, "/joint_ctrl_single", receive, 10)
    row = [0.3, 0.7, -0.6, 0.1, 0.2, -0.1, 0.05]
    remote = {"remote_keys": "plain", "remote_cameras": ["front", "wrist"], "remote_state_width": 7}
    request, *_ = run("piper", row, 50, turning(PIPER), **remote)

    assert request["state"] == pytest.approx(start)
    piper.wait_until_at(dict(zip(names, row, strict=True)), tolerance=1e-4)
    # The driver would take a seventh velocity as a percentage of its speed.
    assert all((each.name, len(each.velocity)) == (names, 0) for each in list(commands))


def test_an_absolute_pose_starts_from_the_kinematics_and_arrives(graph):
    """No shipped file has this: a computed pose as the state, and w-first quaternions."""
    (urdf := graph.folder / "arm.urdf").write_text(PLANAR_URDF)
    Driver(graph, "/joint_states", {"turn": 0.2, "slide": 0.1})
    poses = graph.listen(PoseStamped, "/target_pose")
    names = [f"tool.{each}" for each in ("x", "y", "z", "qw", "qx", "qy", "qz")]
    row = [580, 0.15, 0.32, math.cos(0.15), 0, 0, math.sin(0.15)]
    with OtherServer(lambda _: {"actions": np.tile(row, (50, 1))}) as server:
        parameters = TIMES | {
            "placement": server.address,
            "remote_keys": "plain",
            "remote_cameras": ["front"],
            "remote_state_width": 7,
            "autostart": True,
            "task": "reach",
            "control_rate": 30.0,
            "units": "radians",
            "cameras": ["front"],
            "joints": names,
            "joint.tool.x.scale": 1000.0,
            "urdf": str(urdf),
            "tool_link": "tip",
            "action_frame": "base",
            "output.arm.type": "pose",
            "output.arm.topic": "/target_pose",
            "output.arm.joints": list(names),
            "output.arm.max_linear_speed": 0.2,
            "output.arm.max_angular_speed": 1.0,
            "output.arm.workspace_min": [-1.0, -1.0, 0.0],
            "output.arm.workspace_max": [1.0, 1.0, 1.0],
        }
        Sensors(graph, {**parameters, "joints": None})
        policy, executor = graph.policy_node(parameters), graph.executor_node(parameters)
        policy.next_chunk()
        start = [0.6 * math.cos(0.2), 0.6 * math.sin(0.2), 0.3, math.cos(0.1), 0, 0, math.sin(0.1)]
        assert server.requests[-1]["state"] == pytest.approx([1000 * start[0], *start[1:]])
        executor.enable_when_ready()

        def values(message):
            point, turn = message.pose.position, message.pose.orientation
            return [point.x, point.y, point.z, turn.w, turn.x, turn.y, turn.z]

        wait_for_value(poses, values, [0.58, *row[1:]], abs=1e-3)
        assert values(poses[0]) == pytest.approx(start, abs=5e-3)
