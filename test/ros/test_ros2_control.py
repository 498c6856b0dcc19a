"""The executor on the real controller manager. These run wherever ros2_control is installed."""

import os
import time
from pathlib import Path

import numpy as np
import pytest
import yaml
from builtin_interfaces.msg import Duration
from rclpy.action import ActionClient
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import Float64MultiArray
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from support.chunk_source import PATIENT, Source
from support.chunks import JOINTS, ramp
from support.ros2_control import Manager, controller_file, mock_urdf
from support.sensors import Sensors
from support.waiting import wait_until
from vla_ros.core.chunk import Space
from vla_ros.core.units import message_ns
from vla_ros.demo import reach
from vla_ros.ros.messages import time_message
from vla_ros.settings.parameter_file import read_parameter_file

pytest.importorskip("controller_manager_msgs.srv")
action = pytest.importorskip("control_msgs.action")
msg = pytest.importorskip("control_msgs.msg")

CONFIG = Path(__file__).parents[2] / "config"
START = {"a": 0.2, "b": -0.8, "finger": 0.01}
JTC = {
    "joints": list(JOINTS),
    "command_interfaces": ["position"],
    "state_interfaces": ["position", "velocity"],
    "interpolate_from_desired_state": True,
}
CONTROLLERS = {
    "trajectory": ("trajectory", JTC),
    "position": ("forward", {"joints": list(JOINTS), "interface_name": "position"}),
    "velocity": ("forward", {"joints": list(JOINTS), "interface_name": "velocity"}),
}
NO_STEP = 0.002
VELOCITIES = {"spaces": (Space.JOINT_VELOCITY,) * 2}
GRIPPER = {"names": ("finger",), "spaces": (Space.GRIPPER,)}
HAND = {"type": "gripper_action", "topic": "/hand/gripper_cmd", "joints": ["finger"]}
HAND |= {"threshold": 0.02, "hysteresis": 0.01, "low": 0.0, "high": 0.04, "max_effort": 5.0}


class Robot:
    """The controller `arm` behind one output. Limits come from the latched robot_description."""

    def __init__(self, graph, kind="trajectory", controller=(), active=True, urdf=None, **changes):
        name, parameters = CONTROLLERS[kind]
        file = controller_file(graph.folder, arm=(name, {**parameters, **dict(controller)}))
        self.manager = Manager(graph, file, urdf or mock_urdf(START), ["arm"])
        if active:
            self.manager.switch(activate=["arm"])
        topic = "/arm/joint_trajectory" if kind == "trajectory" else "/arm/commands"
        output = {
            "output.arm.type": kind,
            "output.arm.topic": topic,
            "output.arm.joints": ["a", "b"],
        }
        self.executor, self.source = graph.executor_node(PATIENT | output | changes), Source(graph)

    def play(self, speed, rows=60, **changes):
        first = [self.manager.position(name) for name in JOINTS]
        self.source.play(self.executor, ramp(first, speed, rows), **changes)

    def move(self, speed=0.5):
        """Returns when it is under way."""
        first = self.manager.position("a")
        self.play(speed, rows=150)
        wait_until(lambda: abs(self.manager.position("a") - first) > 0.2, "motion")

    def refusal(self, words):
        """Enabling may succeed while the controller has not answered, and is then a FAULT."""
        wait_until(lambda: words in self.executor.enable().message, f"a refusal with {words!r}", 60)
        assert not self.executor.enable().success


def test_it_starts_without_an_error_and_keeps_its_limits(graph):
    robot = Robot(graph, max_acceleration=4.0)
    states = graph.listen(msg.JointTrajectoryControllerState, "/arm/controller_state")
    robot.executor.enable_when_ready()
    for speed in (5, -5):
        robot.play(speed, rows=10)
        robot.executor.next_state("WAITING")
    velocities = np.array([state.reference.velocities for state in states])
    assert np.abs(velocities).max() == pytest.approx(2)
    assert robot.manager.largest_step("a", 2) < NO_STEP
    assert "slows the playback" in robot.executor.diagnostic("motion")[1]
    assert "[ERROR]" not in robot.executor.process.log
    warnings = [line for line in robot.executor.process.log.splitlines() if "[WARN]" in line]
    assert all("slows the playback" in line for line in warnings)


def moving_under_a_slider(graph):
    """The robot on its way at 0.5 rad/s, and a function that sets its speed scaling."""
    if not hasattr(msg, "SpeedScalingFactor"):
        pytest.skip("this controller has no speed scaling")
    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    slider = graph.node.create_publisher(
        msg.SpeedScalingFactor, "/arm/speed_scaling_input", latched
    )
    robot = Robot(graph, window=0.4)
    robot.executor.enable_when_ready()
    robot.move()
    states = graph.listen(msg.JointTrajectoryControllerState, "/arm/controller_state")

    def set_scaling(factor):
        slider.publish(msg.SpeedScalingFactor(factor=factor))
        wait_until(lambda: states and states[-1].speed_scaling_factor == factor, "the scaling")
        return message_ns(states[-1].header.stamp) / 1e9

    return robot, set_scaling


@pytest.mark.parametrize("factor", [0.5, 0.1, 0.0])
def test_speed_scaling_is_followed(graph, factor):
    robot, set_scaling = moving_under_a_slider(graph)
    began = set_scaling(factor) + 0.1
    wait_until(lambda: robot.manager.trace("a")[0][-1] > began + 1.5, "1.5 s")
    times, positions = robot.manager.trace("a")
    first, last = np.interp([began, began + 1.5], times, positions)
    assert (last - first) / 1.5 == pytest.approx(0.5 * factor, abs=0.02)
    set_scaling(1.0)
    robot.executor.next_state("WAITING")
    end = START["a"] + 0.5 * 149 / 30
    assert robot.manager.wait_until_still("a") == pytest.approx(end, abs=0.001)
    assert robot.manager.largest_step("a", 0.7) < 0.01
    assert "FAULT" not in robot.executor.process.log


def test_an_arm_that_is_disabled_in_a_pause_stays_when_it_is_resumed(graph):
    robot, set_scaling = moving_under_a_slider(graph)
    set_scaling(0.0)
    rest = robot.manager.wait_until_still("a")
    assert robot.executor.enable(False).success
    wait_until(lambda: not robot.executor.next_state("DISABLED").moving, "the stop")
    set_scaling(1.0)
    assert robot.manager.wait_until_still("a") == pytest.approx(rest, abs=0.002)
    assert robot.manager.largest_step("a", 0.7) < 0.01


@pytest.mark.parametrize("kind", ["trajectory", "position"])
def test_an_inactive_controller_is_refused_and_makes_no_jump_later(graph, kind):
    robot = Robot(graph, kind, active=False)
    robot.refusal("is not active")
    robot.manager.switch(activate=["arm"])
    robot.executor.enable_when_ready()
    robot.move()
    robot.manager.switch(deactivate=["arm"])
    rest = robot.manager.wait_until_still("a", 0.6)
    robot.manager.switch(activate=["arm"])
    assert "The controller of /arm/" in robot.executor.next_state("FAULT").reason
    robot.executor.enable_when_ready()
    assert robot.manager.wait_until_still("a") == rest
    robot.move(-0.5)


def test_enabling_does_not_add_up_the_sag(graph):
    robot = Robot(graph, urdf=mock_urdf(START, sag=0.02))
    first, began = robot.manager.wait_until_still("a"), len(robot.manager.states)
    for _ in range(3):
        robot.executor.enable_when_ready()
        robot.source.play(robot.executor, [[first + 0.02, -0.8]])
        robot.manager.wait_until_still("a", 0.5)
        assert robot.executor.enable(False).success
    assert np.ptp(robot.manager.trace("a", began)[1]) < 1e-4


@pytest.mark.parametrize("offset", [-0.025, 0.025])
def test_a_clock_that_is_off_keeps_the_acceleration_limit(graph, offset):
    """A relay shifts the stamps, and hides the controller's state."""

    def relay(trajectory):
        trajectory.header.stamp = time_message(message_ns(trajectory.header.stamp) + offset * 1e9)
        publisher.publish(trajectory)

    publisher = graph.node.create_publisher(JointTrajectory, "/arm/joint_trajectory", 1)
    graph.node.create_subscription(JointTrajectory, "/relay", relay, 1)
    # A controller that is behind must be covered by the usual delay. One that is ahead leaves
    # less of it for the relay's own.
    delay = 0.03 if offset > 0 else 0.3
    robot = Robot(
        graph, max_acceleration=4.0, command_delay=delay, **{"output.arm.topic": "/relay"}
    )
    states = graph.listen(msg.JointTrajectoryControllerState, "/arm/controller_state")
    robot.executor.enable_when_ready()
    robot.play(1.0, rows=45)
    robot.executor.next_state("WAITING")
    accelerations = np.array([state.reference.accelerations for state in list(states)])
    assert 1 < np.abs(accelerations).max() <= 4 + 1e-3


@pytest.mark.parametrize("kind", ["gripper", "parallel"])
@pytest.mark.parametrize("is_checked", [True, False])
def test_a_gripper_arrives_although_its_controller_was_inactive(graph, kind, is_checked):
    from ament_index_python import get_packages_with_prefixes

    package = {"gripper": "gripper_controllers", "parallel": "parallel_gripper_controller"}[kind]
    if package not in get_packages_with_prefixes():
        pytest.skip(f"this distribution has no {package}")
    file = controller_file(graph.folder, hand=(kind, {"joint": "finger"}))
    manager = Manager(graph, file, mock_urdf(START), ["hand"])
    if not is_checked:  # from now on it has a server, which accepts goals and forgets them
        manager.switch(activate=["hand"])
        manager.switch(deactivate=["hand"])
    hand = HAND if is_checked else HAND | {"controller": "none"}
    executor, source = graph.executor_node({**PATIENT, "output": {"hand": hand}}), Source(graph)
    if is_checked:
        wait_until(lambda: "is not active" in executor.enable().message, "a refusal", 60)
        manager.switch(activate=["hand"])
    executor.enable_when_ready()
    source.play(executor, [0.04], **GRIPPER)
    if not is_checked:
        executor.process.wait_for_log("has not carried out a goal")
        manager.switch(activate=["hand"])
    manager.wait_for(finger=0.04)
    source.play(executor, [0.0], **GRIPPER)
    manager.wait_for(finger=0.0)


@pytest.mark.parametrize(
    ("kind", "joints"), [("trajectory", ["a", "finger"]), ("position", ["a", "b", "finger"])]
)
def test_a_controller_with_other_joints_is_refused(graph, kind, joints):
    Robot(graph, kind, {"joints": joints}).refusal(f"has the joints {', '.join(joints)}")


def test_a_violated_tolerance_is_a_fault(graph):
    tolerance = {"constraints": {"a": {"trajectory": 0.001}}}
    robot = Robot(graph, controller=tolerance, urdf=mock_urdf(START, sag=0.002), window=0.4)
    robot.executor.enable_when_ready()
    robot.play(1.0)
    assert "stopped following" in robot.executor.next_state("FAULT").reason


def test_a_stream_is_put_in_the_controllers_order(graph):
    robot = Robot(graph, "position", {"joints": ["b", "a"]})
    robot.executor.enable_when_ready()
    robot.play((0.3, 0), rows=31)
    robot.manager.wait_for(a=0.5, b=-0.8)
    assert np.ptp(robot.manager.trace("b")[1]) < 1e-6


def test_velocities_reach_a_velocity_controller_and_end_at_zero(graph):
    robot = Robot(graph, "velocity", {"joints": ["b", "a"]}, max_following_error=100.0)
    commands = graph.listen(Float64MultiArray, "/arm/commands")

    def velocity():
        return [robot.manager.velocity(name) for name in JOINTS]

    robot.executor.enable_when_ready()
    robot.source.play(robot.executor, [[0.3, -0.1]] * 900, spaces=(Space.JOINT_VELOCITY,) * 2)
    wait_until(lambda: velocity() == pytest.approx([0.3, -0.1]), "the velocities")
    assert robot.executor.change("deactivate")
    wait_until(lambda: velocity() == [0, 0] == list(commands[-1].data), "the stop")


@pytest.mark.parametrize("controller", ["", "none"])
def test_a_velocity_that_an_inactive_controller_has_kept_is_zeroed(graph, controller):
    """ForwardCommandController leaves its last command on the hardware."""
    urdf = mock_urdf(START, integrates=True)
    robot = Robot(graph, "velocity", urdf=urdf, **{"output.arm.controller": controller})
    robot.executor.enable_when_ready()
    robot.source.play(robot.executor, [[0.3, 0]] * 900, **VELOCITIES)
    wait_until(lambda: robot.manager.velocity("a") == pytest.approx(0.3), "the velocity")
    robot.manager.switch(deactivate=["arm"])
    if controller:
        assert robot.executor.enable(False).success
    else:
        robot.executor.next_state("FAULT")
    left_at = robot.manager.position("a")
    wait_until(lambda: robot.manager.position("a") > left_at + 0.3, "the joint to run on")
    robot.manager.switch(activate=["arm"])
    assert robot.manager.wait_until_still("a") < 2


def test_an_unchecked_controller_that_is_loaded_again_is_a_fault_and_makes_no_jump(graph):
    robot = Robot(graph, "position", max_following_error=5.0, **{"output.arm.controller": "none"})
    graph.listen(Float64MultiArray, "/arm/commands")  # so that something always listens
    robot.executor.enable_when_ready()
    robot.move(0.3)
    robot.manager.switch(deactivate=["arm"])
    robot.manager.unload("arm")
    rest = robot.manager.wait_until_still("a")
    robot.manager.load("arm")
    assert "has been restarted" in robot.executor.next_state("FAULT").reason
    robot.manager.switch(activate=["arm"])
    assert robot.manager.wait_until_still("a") == rest


def test_a_reference_of_nan_is_unknown(graph):
    """The controller holds NaN for a joint, as it does for Interbotix's finger."""
    robot = Robot(graph)
    states = graph.listen(msg.JointTrajectoryControllerState, "/arm/controller_state")
    point = JointTrajectoryPoint(positions=[0.2, np.nan], time_from_start=Duration(nanosec=10**8))
    trajectory = JointTrajectory(joint_names=list(JOINTS), points=[point])
    graph.publish_once("/arm/joint_trajectory", trajectory)
    wait_until(lambda: states and np.isnan(states[-1].reference.positions[1]), "NaN", 20)
    robot.executor.enable_when_ready()
    robot.source.play(robot.executor, [[0.3, -0.7]] * 60)
    robot.manager.wait_for(a=0.3, b=-0.7)
    assert robot.manager.largest_step("b", 2) < NO_STEP


def test_a_stuck_encoder_is_a_fault_however_short_the_chunks(graph):
    robot = Robot(graph, "velocity")
    robot.executor.enable_when_ready()
    for _ in range(3):  # two are enough, unless a busy machine cuts them short
        robot.source.play(robot.executor, [[0.4, 0]] * 22, **VELOCITIES)
        wait_until(lambda: not robot.executor.states[-1].moving, "the chunk's end")
        if "is commanded to" in robot.executor.states[-1].reason:
            break
    assert "a is at 0.200 but is commanded to 0.7" in robot.executor.states[-1].reason
    wait_until(lambda: robot.manager.velocity("a") == 0, "the stop")


def test_a_killed_executor_leaves_no_joint_and_no_wheel_turning(graph):
    wheels = {
        "left_wheel_names": ["left"],
        "right_wheel_names": ["right"],
        "cmd_vel_timeout": 600.0,
    }
    wheels |= {"wheel_separation": 0.4, "wheel_radius": 0.1}
    file = controller_file(graph.folder, arm=CONTROLLERS["velocity"], base=("wheels", wheels))
    urdf = mock_urdf({**START, "left": 0.0, "right": 0.0})
    manager = Manager(graph, file, urdf, ["arm", "base"])
    manager.switch(activate=["arm", "base"])
    base = {"type": "base", "topic": "/base/cmd_vel", "joints": ["base.vx"], "stamped": True}
    outputs = {
        "arm": {"type": "velocity", "topic": "/arm/commands", "joints": list(JOINTS)},
        "base": base | {"max_linear_speed": 0.3, "max_angular_speed": 0.5},
    }
    executor = graph.executor_node({**PATIENT, "output": outputs, "max_following_error": 100.0})
    executor.enable_when_ready()
    columns = {
        "names": (*JOINTS, "base.vx"),
        "spaces": (*VELOCITIES["spaces"], Space.BASE_LINEAR_VELOCITY),
    }
    Source(graph).play(executor, [[0.3, 0, 0.1]] * 900, **columns)

    def speeds():
        return [manager.velocity(name) for name in ("a", "left")]

    wait_until(lambda: speeds() == pytest.approx([0.3, 1]), "the velocities")
    executor.process.popen.kill()
    wait_until(lambda: speeds() == [0, 0], "the stop", 30)


def test_a_controller_whose_state_cannot_be_read_is_refused(graph):
    absent = Path(__file__).parents[1] / "support" / "absent_modules"
    paths = [str(absent), graph.environment.get("PYTHONPATH", "")]
    graph.environment |= {"PYTHONPATH": os.pathsep.join(paths), "ABSENT_MODULES": "control_msgs"}
    Robot(graph).refusal("Install ros-$ROS_DISTRO-control-msgs")


@pytest.mark.parametrize("kind", ["gripper", "parallel"])
def test_a_gripper_goal_that_crosses_its_controllers_activation_is_not_lost(graph, kind):
    manager, executor, source = start_hand(graph, kind, controller="none")
    for turn, delay in enumerate(np.linspace(0, 0.05, 12)):
        manager.switch(deactivate=["hand"])
        position = 0.04 if turn % 2 == 0 else 0.0
        source.publisher.publish(source.message([position], **GRIPPER))
        time.sleep(delay)
        manager.switch(activate=["hand"])
        manager.wait_for(finger=position)
    assert "FAULT" not in executor.process.log


def test_a_gripper_that_another_node_has_opened_stays_open(graph):
    manager, executor, source = start_hand(graph, "gripper")
    client = ActionClient(graph.node, action.GripperCommand, "/hand/gripper_cmd")
    assert client.wait_for_server(30)
    for _ in range(2):
        source.play(executor, [0.0] * 10, **GRIPPER)
        manager.wait_for(finger=0.0)
        executor.next_state("WAITING")
        command = msg.GripperCommand(position=0.04, max_effort=5.0)
        client.send_goal_async(action.GripperCommand.Goal(command=command))
        manager.wait_for(finger=0.04)
        assert manager.wait_until_still("finger", 3.5) == 0.04


def start_hand(graph, kind, **changes):
    """The finger is closed, measured, and behind an active controller."""
    file = controller_file(graph.folder, hand=(kind, {"joint": "finger"}))
    manager = Manager(graph, file, mock_urdf(START), ["hand"])
    manager.switch(activate=["hand"])
    parameters = {"output": {"hand": HAND | changes}, "joints": ["finger"], "grippers": ["finger"]}
    executor, source = graph.executor_node(PATIENT | parameters), Source(graph)
    executor.enable_when_ready()
    source.play(executor, [0.0] * 10, **GRIPPER)
    manager.wait_for(finger=0.0)
    return manager, executor, source


def test_a_goal_of_another_node_is_carried_out_while_it_waits(graph):
    robot = Robot(graph)
    client = ActionClient(graph.node, action.FollowJointTrajectory, "/arm/follow_joint_trajectory")
    robot.executor.enable_when_ready()
    robot.play(0.3, rows=15)
    robot.executor.next_state("WAITING")
    robot.manager.wait_until_still("a", 0.3)
    home = JointTrajectoryPoint(positions=[-1.0, 0.5], time_from_start=Duration(sec=2))
    trajectory = JointTrajectory(joint_names=list(JOINTS), points=[home])
    assert client.wait_for_server(30)
    client.send_goal_async(action.FollowJointTrajectory.Goal(trajectory=trajectory))
    robot.manager.wait_for(a=-1.0, b=0.5)
    robot.move()
    assert robot.manager.largest_step("a", 1) < NO_STEP
    assert "FAULT" not in robot.executor.process.log


@pytest.mark.parametrize("example", ["droid_franka", "pi05_so101", "aloha", "pi0_aloha"])
def test_an_example_moves_its_controllers_as_it_stands(graph, example):
    shipped = yaml.safe_load((CONFIG / "controllers.yaml").read_text())
    parameters = yaml.safe_load((CONFIG / f"{example}.yaml").read_text())["/**"]["ros__parameters"]
    if example == "droid_franka":  # mock hardware has no franka_gripper node
        hand = {"type": "gripper", "topic": "/gripper_controller/commands", "high": 0.04}
        parameters["output"]["hand"] |= hand | {"max_effort": 0.0}
        parameters["joint_topics"] = ["/joint_states"]
    outputs = parameters["output"].values()
    controllers = [output["topic"].split("/")[1] for output in outputs]
    joints = [name for each in controllers for name in shipped[each]["ros__parameters"]["joints"]]
    urdf = mock_urdf(dict.fromkeys(joints, 0.01))
    manager = Manager(graph, CONFIG / "controllers.yaml", urdf, controllers)
    manager.switch(activate=controllers)
    executor, source = graph.executor_node({**parameters, **PATIENT}), Source(graph)
    executor.enable_when_ready()
    names = [name for output in outputs for name in output["joints"]]
    spaces = [Space.GRIPPER if n in parameters["grippers"] else Space.JOINT_POSITION for n in names]
    source.play(executor, [[0.04] * len(names)], names=names, spaces=spaces)
    manager.wait_for(**dict.fromkeys(joints, 0.04))


def test_init_drafts_the_outputs_and_check_asks_their_controllers(graph, tmp_path):
    pytest.importorskip("rosbags")  # which these commands need, and the nodes do not
    pytest.importorskip("safetensors")
    start = {"shoulder": 0.7, "elbow": 1.7}
    file = controller_file(graph.folder, arm=("trajectory", JTC | {"joints": list(start)}))
    manager = Manager(graph, file, mock_urdf(start), ["arm"])
    manager.switch(activate=["arm"])
    Sensors(graph, {"cameras": ["overhead", "wrist"]})
    draft, given = tmp_path / "robot.yaml", ["-p", "max_age:=5", "-p", "control_rate:=10"]
    drafting = graph.vla_ros("init", reach.CHECKPOINT, "--duration", 2, "--out", draft, *given)
    assert drafting.popen.wait(90) == 0
    drafted = read_parameter_file(draft)
    output = [drafted[f"output.arm.{key}"] for key in ("type", "topic", "joints")]
    assert output == ["trajectory", "/arm/joint_trajectory", list(start)]
    assert Path(drafted["urdf"]).read_text() == mock_urdf(start)

    def check():
        words = ["--duration", 2, "--picture", tmp_path / "seen.png", "--force"]
        checking = graph.vla_ros("check", "--params-file", draft, *words)
        return checking.popen.wait(90), checking.log

    executor = graph.executor_node(drafted)
    code, log = check()
    assert (code, "can also publish" in log + executor.process.log) == (0, False)
    manager.switch(deactivate=["arm"])
    code, log = check()
    assert (code, "/arm/joint_trajectory is not active" in log) == (1, True)
