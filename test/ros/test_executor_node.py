"""The executor in its own process, with the test in the policy node's place."""

import importlib.util
import os
import signal

import pytest
import rclpy
from lifecycle_msgs.msg import State, TransitionEvent
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import Float64, Float64MultiArray, String
from std_srvs.srv import Trigger

from support.arm import Arm
from support.chunk_source import PATIENT, Source
from support.chunks import ARM, JOINTS, ONLY_OUTPUTS, ramp
from support.installing import install_plugin
from support.waiting import wait_until
from vla_ros.core.chunk import Space
from vla_ros.core.report import Mode
from vla_ros.msg import ExecutorState

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
URDF = '<robot name="r">{}</robot>'.format(
    "".join(
        f'<joint name="{n}" type="revolute"><limit lower="-9" upper="9" velocity="1"/></joint>'
        for n in JOINTS
    )
)


def test_modes_are_the_messages():
    assert all(getattr(ExecutorState, mode.name) == mode for mode in Mode)


def test_limits_enabling_live_parameters_and_faults(graph):
    executor = graph.executor_node(
        {**ONLY_OUTPUTS, **PATIENT, "checkpoint": "/the/policy/node's", "max_following_error": 5}
    )
    source = Source(graph)
    executor.wait_for_diagnostic("motion", "limits are missing for a, b")
    assert (executor.state, executor.enable().success) == ("inactive", False)
    graph.node.create_publisher(String, "/robot_description", LATCHED).publish(String(data=URDF))
    executor.wait_for_diagnostic("motion", "Nothing listens on /arm/joint_trajectory")
    assert "/joint_states: 0 messages" in executor.enable().message

    arm = Arm(graph, JOINTS[::-1], [0.3, 0.2])
    malformed = source.message(ramp((0, 0)))
    malformed.horizon = 61
    source.publisher.publish(malformed)
    executor.wait_for_diagnostic("motion", "do not fit each other")
    assert not arm.trajectories
    executor.enable_when_ready()
    source.play(executor, [[0.5, 0.1]])
    assert list(wait_until(lambda: arm.trajectories, "a start")[0].points[0].positions) == [
        0.2,
        0.3,
    ]
    executor.next_state("WAITING")
    arm.wait_until_still()
    assert arm.position == pytest.approx([0.1, 0.5], abs=1e-3)
    assert dict(
        zip(executor.states[-1].names, executor.states[-1].command, strict=True)
    ) == pytest.approx({"a": 0.5, "b": 0.1}, abs=1e-3)

    assert "Deactivate it first" in executor.set("max_acceleration", 100.0).reason
    assert "belongs to the other" in executor.set("task", "stop").reason
    assert not executor.set("speed_scale", 2.0).successful
    assert executor.set("speed_scale", 0.5).successful
    for name in ("speed_scale", "dry_run"):
        assert "cannot be unset" in executor.set(name, None).reason
    source.play(executor, ramp((0.5, 0.1), rows=900))
    wait_until(lambda: arm.trace[-1][2] == pytest.approx([0.25, 0.25], abs=1e-3), "half speed")
    assert executor.set("dry_run", True).successful
    arm.wait_until_still()
    assert executor.set("dry_run", False).successful
    source.play(executor, ramp(arm.position[::-1], rows=900))

    arm.publishing = False
    assert "raise `joint_timeout`" in executor.next_state("FAULT").reason
    assert executor.wait_for_diagnostic("motion", "FAULT")[0] == 2
    arm.wait_until_still()
    assert not arm.controller.rejections
    assert executor.process.log.count("/arm is not a ros2_control controller") == 1
    assert "Traceback" not in executor.process.log


def test_run_waits_for_the_executor_to_find_the_policy_node(graph):
    executor = graph.executor_node(ARM | PATIENT)
    Arm(graph, JOINTS, [0.0, 0.0])
    executor.enable_when_ready()
    run = graph.vla_ros("run", "wave", "--duration", "0.2")
    executor.process.wait_for_log("has not found the policy node. Start vla_policy")
    graph.node.create_service(Trigger, "/vla_policy/pause", lambda request, response: response)
    run.popen.wait(60)
    assert "No chunk was played" in run.log


def test_a_late_description_tightens_the_limits_and_a_blocked_arm_is_relieved(graph):
    description = graph.node.create_publisher(String, "/robot_description", LATCHED)
    executor, source = graph.executor_node({**ARM, **PATIENT, "relief_speed": 1}), Source(graph)
    arm = Arm(graph, JOINTS, [0, 0])
    wait_until(description.get_subscription_count, "the executor")
    wait_until(lambda: "have not come yet" in executor.enable().message, "a refusal")
    description.publish(String(data=URDF.replace('upper="9"', 'upper="0.3"')))
    executor.enable_when_ready()
    source.play(executor, [[0.9, 0.1]])
    executor.next_state("WAITING")
    arm.wait_until_still()
    assert arm.position == pytest.approx([0.3, 0.1], abs=1e-3)
    assert "Limits are from robot_description and parameters for a, b" in executor.process.log

    arm.stuck_at = arm.position
    source.play(executor, [[-0.6, 0.1]])
    executor.next_state("FAULT")
    wait_until(lambda: "a seems blocked" in executor.process.log, "relief")
    arm.wait_until_moving()
    arm.wait_until_still()
    assert arm.position == pytest.approx([0.3, 0.1], abs=1e-3)


@pytest.mark.parametrize("ending", ["deactivate", "SIGTERM"])
def test_a_streamed_arm_is_braked_before_the_node_lets_go(graph, ending):
    executor = graph.executor_node(
        {
            **ARM,
            **PATIENT,
            "output.arm.type": "position",
            "output.arm.topic": "/stream",
            "max_following_error": 100,
        }
    )
    commands, source = graph.listen(Float64MultiArray, "/stream"), Source(graph)
    Arm(graph, JOINTS, [-0.9, -0.9])
    executor.enable_when_ready()
    source.play(executor, ramp((-0.9, -0.9), speed=0.4, rows=170))
    wait_until(lambda: commands and commands[-1].data[0] > -0.7, "motion")
    if ending == "deactivate":
        assert executor.change("deactivate")
    else:
        executor.process.popen.send_signal(signal.SIGTERM)
        assert executor.process.popen.wait(30) == 0
    wait_until(lambda: executor.states[-1].mode == Mode.DISABLED, "the last state")
    # At 0.4 rad/s a step is 0.004; the last one of a braked arm is under a tenth of that.
    wait_until(
        lambda: abs(commands[-1].data[0] - commands[-2].data[0]) < 0.0004 + 1e-9, "the hold", 5
    )
    assert -0.7 < commands[-1].data[0] < 1.3


def test_a_controller_is_known_without_the_packages_of_ros2_control(graph):
    """By its `joints` parameter and its lifecycle events. A recorder is no controller."""
    stream = {"output.arm.type": "position", "output.arm.topic": "/test/commands"}
    executor, source = graph.executor_node({**ARM, **PATIENT, **stream}), Source(graph)
    Arm(graph, JOINTS, [0.2, -0.8])
    recorder = rclpy.create_node("rosbag2_recorder", context=graph.node.context)
    recorder.create_subscription(Float64MultiArray, "/test/commands", lambda _: None, 1)
    recorder.create_publisher(Float64MultiArray, "/test/commands", 1)
    executor.wait_for_diagnostic("motion", "/rosbag2_recorder can also publish")
    executor.enable_when_ready()
    executor.wait_for_diagnostic("motion", "WAITING. Nothing listens on /test/commands")
    recorder.destroy_node()

    graph.node.declare_parameter("joints", ["b", "a"])
    events = graph.node.create_publisher(TransitionEvent, "/test/transition_event", 10)
    commands = graph.listen(Float64MultiArray, "/test/commands")
    source.play(executor, [[0.2, -0.8]] * 300)
    assert list(wait_until(lambda: commands, "a command")[0].data) == [-0.8, 0.2]
    events.publish(TransitionEvent(goal_state=State(id=State.PRIMARY_STATE_INACTIVE)))
    assert "/test/commands is not active" in executor.next_state("FAULT").reason
    assert "is not active" in executor.enable().message
    graph.node.set_parameters([Parameter("joints", value=["a", "wrist"])])
    events.publish(TransitionEvent(goal_state=State(id=State.PRIMARY_STATE_ACTIVE)))
    wait_until(lambda: "has the joints a, wrist" in executor.enable().message, "a refusal")
    assert executor.process.log.count("No controller manager says whether /test is active") == 1


def test_an_output_from_another_package(graph, tmp_path):
    folders = install_plugin(tmp_path, "vla_ros.outputs", lamp="toy_output:KIND")
    graph.environment["PYTHONPATH"] = os.pathsep.join([*folders, os.environ.get("PYTHONPATH", "")])
    lamp = {"type": "lamp", "topic": "/lamp", "joints": ["brightness"], "high": 0.8}
    executor, source = graph.executor_node({**PATIENT, "output": {"lamp": lamp}}), Source(graph)
    levels = graph.listen(Float64, "/lamp")
    executor.enable_when_ready()
    source.play(executor, [0.25, 3.0], names=("brightness",), spaces=(Space.UNKNOWN,), rate=1)
    wait_until(lambda: {0.25, 0.8} <= {level.data for level in levels}, "both rows")


GRIPPER = {
    "output.hand.type": "gripper_action",
    "output.hand.topic": "/gripper_cmd",
    "output.hand.joints": ["grip"],
    "output.hand.threshold": 0.5,
    "output.hand.hysteresis": 0.2,
    "output.hand.low": 0.0,
    "output.hand.high": 0.04,
    "output.hand.max_effort": 20,
}


@pytest.mark.skipif(importlib.util.find_spec("control_msgs") is not None, reason="it is installed")
def test_gripper_action_without_control_msgs(graph):
    graph.executor_node({**GRIPPER, **PATIENT}).wait_for_diagnostic("motion", "needs control_msgs")


def test_gripper_action_sends_one_goal_per_change(graph):
    action = pytest.importorskip("control_msgs.action").GripperCommand
    from rclpy.action import ActionServer

    def execute(goal):
        goals.append((goal.request.command.position, goal.request.command.max_effort))
        goal.succeed()
        return action.Result(position=goal.request.command.position)

    goals, source = [], Source(graph)
    ActionServer(graph.node, action, "/gripper_cmd", execute)
    executor = graph.executor_node({**GRIPPER, **PATIENT})
    wait_until(
        lambda: (found := executor.diagnostic("motion")) and found[0] == 0, "the action server"
    )
    executor.enable_when_ready()
    source.play(
        executor, [0.9, 0.45, 0.9, 0.1, 0.55, 0.1], names=("grip",), spaces=(Space.GRIPPER,), rate=2
    )
    executor.next_state("WAITING")
    assert goals == [(0.04, 20), (0.0, 20)]
