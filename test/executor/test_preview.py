"""The coming rows, as joint positions and tool poses."""

import numpy as np
import pytest

from support.chunks import ARM, HAND, LOWER, UPPER, make_chunk, ramp
from vla_ros.core.chunk import Space
from vla_ros.demo import reach, table
from vla_ros.executor.clock import Tick
from vla_ros.executor.feedback import Feedback
from vla_ros.executor.heartbeat import HeartbeatMonitor
from vla_ros.executor.playback import Playback
from vla_ros.executor.preview import MAX_POINTS, Previewer
from vla_ros.robot.kinematics import KinematicChain
from vla_ros.robot.robot import Robot
from vla_ros.settings.building import build_settings
from vla_ros.settings.executor import ExecutorSettings

START = 10**12


def preview_of(rows, seconds=0.0, speed=1.0, parameters=ARM, measured=None, **changes):
    """Of a chunk at 10 Hz that has been playing for `seconds`."""
    settings = build_settings(ExecutorSettings, parameters)
    feedback = Feedback(HeartbeatMonitor(1.0), measured or {"a": 0.2, "b": 0.3})
    tick = Tick(START + round(seconds * 1e9), 0, 0.0, 0.0, simulated=False)
    playback = len(rows) and Playback(make_chunk(rows, START, rate=10, **changes), tick, speed)
    return Previewer(Robot.from_settings(settings), feedback).preview(playback or None, tick)


def test_the_rows_still_to_come_at_their_speed_and_within_the_limits():
    preview = preview_of([[0, 0], [0.1, -0.1], [0.2, -0.2], [9, -9]], seconds=0.3, speed=0.5)
    assert preview.times / 1e9 == pytest.approx([0.1, 0.3])
    assert preview.commanded["a"] == pytest.approx([0.2, UPPER])
    assert preview.joints_at(-1) == {"a": UPPER, "b": LOWER}


@pytest.mark.parametrize(("seconds", "points"), [(-1, MAX_POINTS), (19.75, 2), (25, 1)])
def test_it_always_ends_on_the_last_row(seconds, points):
    preview = preview_of(ramp((0, 0), 0.05, rows=200, rate=10), seconds)
    assert (len(preview.times), preview.joints_at(-1)["a"]) == (points, pytest.approx(0.995))
    assert preview.times[-1] / 1e9 == pytest.approx(max(0, 19.9 - seconds))
    assert (np.diff(preview.times) > 0).all()


def test_velocities_lead_on_from_the_measured_position():
    preview = preview_of([[1, -2]] * 4, 0.3, speed=0.5, spaces=(Space.JOINT_VELOCITY,) * 2)
    assert preview.commanded["a"] == pytest.approx(0.2 + 0.5 * preview.times / 1e9)
    assert preview.commanded["b"] == pytest.approx([0.2, 0.0])


def test_a_move_to_a_named_pose_leaves_other_joints_where_they_are():
    assert preview_of([[1.0]], names=("b",)).joints_at(-1) == {"a": 0.2, "b": 1.0}


def test_a_gripper_is_open_or_closed():
    values, robot = [0.55, 0.9, 0.45, 0.1, 0.55], {**ARM, **HAND, "joints": ["grip"]}
    rows, names = [[0, 0, value] for value in values], ("a", "b", "grip")
    preview = preview_of(
        rows,
        parameters=robot,
        measured={"grip": 0.02},
        names=names,
        spaces=(Space.JOINT_POSITION,) * 2 + (Space.GRIPPER,),
    )
    assert preview.commanded["grip"] == pytest.approx([0.02, 0.04, 0.04, 0.01, 0.01])


@pytest.mark.parametrize(("of_b", "names"), [("elbow", ["waist", "elbow"]), ("waist", ["a", "b"])])
def test_joints_have_their_ros_names_unless_those_clash(of_b, names):
    preview = preview_of(
        [], parameters={**ARM, "joint.a.ros_name": "waist", "joint.b.ros_name": of_b}
    )
    assert preview.joints_at(-1) == dict(zip(names, [0.2, 0.3], strict=True))


def test_the_demos_urdf_is_the_simulators_arm():
    chain = KinematicChain(reach.URDF.read_bytes(), "reach.urdf", "tip")
    rows = np.array([[0.5, 1.2], [-0.4, 0.6]])
    poses = preview_of(rows).poses_along(chain, {"shoulder": "a", "elbow": "b"})
    for row, pose in zip(rows, poses, strict=True):
        assert pose.position == pytest.approx([*table.arm_points(row)[-1], 0], abs=1e-6)
