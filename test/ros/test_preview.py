"""The preview topics of both nodes."""

import math
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import yaml
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Path
from sensor_msgs.msg import Image, JointState
from trajectory_msgs.msg import JointTrajectory

from support.arm import Arm
from support.chunk_source import PATIENT, Source
from support.chunks import ARM
from support.commands import overrides
from support.packs import describe
from support.ros import ExecutorNode, PolicyNode, actions_of
from support.sensors import CONFIG
from support.waiting import wait_until
from vla_ros import Observation
from vla_ros.core.chunk import Space
from vla_ros.core.units import message_ns
from vla_ros.demo import reach, table
from vla_ros.executor.preview import Preview
from vla_ros.robot.robot import Robot
from vla_ros.ros.executor import preview as executor_preview
from vla_ros.ros.policy.preview import topic_tokens
from vla_ros.sensing.resize import as_the_model_sees
from vla_ros.settings.building import build_settings
from vla_ros.settings.executor import ExecutorSettings


def stamped(messages):
    return {message_ns(each.header.stamp): each for each in list(messages)}


def test_a_dry_run_of_the_demo_shows_on_the_topics_that_rviz_is_given(graph):
    words = ["--params-file", reach.PARAMETERS, "--ros-args", "-r", f"__ns:={reach.NAMESPACE}"]
    given = {"checkpoint": reach.CHECKPOINT, "task": "touch the red disc", "max_age": 2.0}
    given["camera.wrist.flip"] = "horizontal"
    graph.vla_ros("demo", "--robot-only")
    policy = PolicyNode(
        graph, "/vla_demo/vla_policy", graph.vla_ros("node", *overrides(given), *words)
    )
    process = graph.vla_ros("executor", "-p", "dry_run:=true", *words)
    executor = ExecutorNode(graph, "/vla_demo/vla_executor", process)
    rviz = yaml.safe_load((CONFIG / "preview.rviz").read_text())["Visualization Manager"]
    shown = {each["Name"]: each.get("Topic", {}).get("Value") for each in rviz["Displays"]}
    paths = graph.listen(Path, f"/vla_demo/{shown['Tool path']}")
    inputs = graph.listen(Image, f"/vla_demo/{shown['Model input']}")
    ghosts = graph.listen(JointState, f"{executor.name}/preview/joint_states")
    trajectories = graph.listen(JointTrajectory, f"{executor.name}/preview/trajectory")
    frames = graph.listen(Image, "/vla_demo/wrist/image_raw")
    states = graph.listen(JointState, "/vla_demo/joint_states")

    def one_moment():
        found = [stamped(each) for each in (paths, ghosts, trajectories)]
        for stamp in found[0].keys() & found[1].keys() & found[2].keys():
            if len(found[0][stamp].poses) > 5:
                return [each[stamp] for each in found]
        return None

    path, ghost, trajectory = wait_until(one_moment, "a preview")
    rows = np.array([point.positions for point in trajectory.points])
    assert trajectory.joint_names == ghost.name == list(table.JOINTS)
    assert list(ghost.position) == list(rows[-1])
    tails = [actions_of(chunk)[-len(rows) :] for chunk in list(policy.chunks) if chunk.horizon]
    assert any(np.allclose(np.clip(tail, [-0.9, 0.3], [2.4, 2.8]), rows) for tail in tails)
    assert path.header.frame_id == rviz["Global Options"]["Fixed Frame"]
    for point, pose in zip(trajectory.points, path.poses, strict=True):
        tip, due = pose.pose.position, message_ns(point.time_from_start)
        assert [tip.x, tip.y] == pytest.approx(table.arm_points(np.array(point.positions))[-1])
        assert message_ns(pose.header.stamp) == message_ns(path.header.stamp) + due

    seen = wait_until(lambda: inputs and frames and inputs[-1], "the model's input")
    assert (seen.height, seen.width, seen.encoding) == (40, 40, "rgb8")
    wait_until(lambda: stamped(inputs).keys() & stamped(policy.chunks).keys(), "its chunk")
    frame = frames[-1]  # nothing moves in a dry run
    raw = np.reshape(frame.data, (frame.height, frame.width, 3))
    info = describe({"checkpoint": str(reach.CHECKPOINT)}).info
    (expected,) = as_the_model_sees(Observation({"": [raw[:, ::-1].copy()]}), info)[""]
    assert np.array_equal(np.reshape(seen.data, (40, 40, 3)), expected)
    assert not np.array_equal(expected, expected[:, ::-1])

    assert executor.enable(on=False).success
    wait_until(lambda: not paths[-1].poses and not trajectories[-1].points, "an empty preview")
    assert ghosts[-1].position == states[0].position == states[-1].position


def test_the_rows_of_a_pose_output_are_the_path(graph):
    names = ("tool.x", "tool.y", "tool.z", "tool.roll", "tool.pitch", "tool.yaw")
    output = {"type": "pose", "topic": "/target", "joints": list(names)}
    output |= {"max_linear_speed": 0.1, "max_angular_speed": 0.5}
    output |= {"workspace_min": [0.0, 0.0, 0.0], "workspace_max": [0.5, 0.5, 0.5]}
    robot = {"action_frame": "base", "tool_pose_topic": "/tool", "output": {"arm": output}}
    executor = graph.executor_node({**PATIENT, **robot, "dry_run": True})
    source, tool = Source(graph), graph.node.create_publisher(PoseStamped, "/tool", 1)
    measured = PoseStamped()
    measured.header.frame_id, measured.pose.orientation.w = "base", 1.0
    graph.node.create_timer(0.02, lambda: tool.publish(measured))
    paths = graph.listen(Path, "/vla_executor/preview/tool_path")
    executor.enable_when_ready()
    spaces = (Space.TOOL_POSITION,) * 3 + (Space.TOOL_ROLL_PITCH_YAW,) * 3
    rows = np.linspace(0, [0.7, 0.2, 0.1, 0, 0, 1.0], 600)
    source.play(executor, rows, names=names, spaces=spaces, frame_id="base")
    path = wait_until(lambda: paths and paths[-1].poses and paths[-1], "a path")
    end = path.poses[-1].pose
    assert path.header.frame_id == "base"
    assert [end.position.x, end.position.y, end.position.z] == pytest.approx([0.5, 0.2, 0.1])
    assert [end.orientation.z, end.orientation.w] == pytest.approx([math.sin(0.5), math.cos(0.5)])


def test_a_tool_that_cannot_be_found_is_logged_and_the_arm_moves(graph):
    robot = {**ARM, **PATIENT, "urdf": str(reach.URDF), "tool_link": "tip"}
    executor, source, arm = graph.executor_node(robot), Source(graph), Arm(graph, "ab", [0, 0])
    graph.listen(Path, "/vla_executor/preview/tool_path")
    executor.enable_when_ready()
    source.play(executor, np.linspace(0, [0.5, 0.5], 300))
    executor.process.wait_for_log("cannot be previewed. It needs shoulder, elbow")
    arm.wait_until_moving(0.01)


def test_it_works_only_for_a_subscriber_and_in_the_time_that_commands_leave(monkeypatch, caplog):
    now = [0.0]

    def monotonic():
        now[0] += 0.0003  # as if each step took this long
        return now[0]

    monkeypatch.setattr(executor_preview, "time", SimpleNamespace(monotonic=monotonic))
    publishers, executor = {}, Mock()
    executor.preview.return_value = Preview(1, np.arange(50), {"a": np.zeros(50)}, {})

    def create_publisher(kind, topic, depth):
        return publishers.setdefault(kind, Mock(**{"get_subscription_count.return_value": 0}))

    preview = executor_preview.ExecutorPreview(SimpleNamespace(create_publisher=create_publisher))
    preview.set_robot(Robot.from_settings(build_settings(ExecutorSettings, ARM)))

    def command(spare_ms, after=0.01):
        now[0] = began = now[0] + after
        timer = SimpleNamespace(
            timer_period_ns=10**7, time_until_next_call=lambda: spare_ms * 10**6
        )
        preview.work(executor, timer)
        return now[0] - began

    for _ in range(20):
        command(spare_ms=9)
    publishers[JointTrajectory].get_subscription_count.return_value = 1
    for _ in range(20):
        command(spare_ms=2)
        command(spare_ms=9, after=0.02)
    executor.preview.assert_not_called()
    assert max(command(spare_ms=9) for _ in range(20)) < 0.003
    assert len(publishers[JointTrajectory].publish.call_args.args[0].points) == 50
    publishers[JointState].publish.assert_not_called()
    executor.preview.side_effect = KeyError("a bug")
    for _ in range(30):
        command(spare_ms=9)
    assert caplog.text.count("The preview failed") == 1


def test_any_camera_has_a_valid_topic():
    cameras = ("observation.images.top", "cam-high", "0", "left.image", "right.image")
    expected = ["top", "cam_high", "camera_0", "left_image", "right_image"]
    assert list(topic_tokens(cameras).values()) == expected
