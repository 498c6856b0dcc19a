"""The executor's `~/preview` topics, which are computed in the idle time between two commands."""

import logging
import time
from collections.abc import Generator, Iterator, Mapping
from typing import Any

from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Path
from rclpy.node import Node
from sensor_msgs.msg import JointState
from std_msgs.msg import Header
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from vla_ros.core.errors import SettingsError, listing
from vla_ros.core.throttle import Throttle
from vla_ros.core.units import to_seconds
from vla_ros.executor.executor import Executor
from vla_ros.executor.pose_path import Pose
from vla_ros.executor.preview import Preview
from vla_ros.robot.codecs.codec import set_time
from vla_ros.robot.codecs.joint_state import JointValues
from vla_ros.robot.codecs.pose import PoseCommand
from vla_ros.robot.kinematics import KinematicChain
from vla_ros.robot.robot import Robot
from vla_ros.ros.messages import time_message

_PERIOD = 0.1  # s between two previews
_SLICE = 0.002  # s of work after one command, during which no joint state or chunk is read
_MARGIN = 0.002  # s before a command, which is about as long as the longest step
_LATE = 1.5  # command periods between two commands

Steps = Generator[None, None, None]
"""Work that can be put aside at each `yield`."""

logger = logging.getLogger(__name__)


class ExecutorPreview:
    """Builds its messages one point at a time, and only for topics that have a subscriber.

    A thread would not do: it could hold the GIL just when a command is due.
    """

    def __init__(self, node: Node) -> None:
        self._trajectory = node.create_publisher(JointTrajectory, "~/preview/trajectory", 1)
        self._ghost = node.create_publisher(JointState, "~/preview/joint_states", 1)
        self._measured = node.create_publisher(JointState, "~/preview/measured", 1)
        self._tool_path = node.create_publisher(Path, "~/preview/tool_path", 1)
        self._robot: Robot | None = None
        self._steps: Steps | None = None
        self._due, self._commanded_at, self._throttle = 0.0, 0.0, Throttle()

    def set_robot(self, robot: Robot) -> None:
        """Call before `work`, and with each robot_description. It may parse the URDF."""
        self._steps = None
        if robot != self._robot:
            self._robot, self._tool = robot, _Tool(robot)

    def work(self, executor: Executor, command_timer: Any) -> None:
        """Call after a command. It starts no step shortly before the next one is due."""
        before, self._commanded_at = self._commanded_at, (now := time.monotonic())
        if now - before > _LATE * to_seconds(command_timer.timer_period_ns):
            return  # the process is short of processor time, so it has none to spare
        if not self._steps:
            if now < self._due:
                return
            self._steps, self._due = self._publish(executor), now + _PERIOD
        deadline = now + min(_SLICE, to_seconds(command_timer.time_until_next_call()) - _MARGIN)
        try:
            while time.monotonic() < deadline:
                next(self._steps)
        except StopIteration:
            self._steps = None
        except Exception:  # whatever it is, the arm must not lose its executor over a preview
            self._steps = None
            if self._throttle.allows("failed"):
                logger.exception("The preview failed.")

    def _publish(self, executor: Executor) -> Steps:
        ghost, trajectory, measured, tool_path = (
            each.get_subscription_count()
            for each in (self._ghost, self._trajectory, self._measured, self._tool_path)
        )
        if not (ghost or trajectory or measured or tool_path):
            return
        preview = executor.preview()
        yield
        if ghost and (joints := preview.joints_at(-1)):
            self._ghost.publish(_joint_state(preview.stamp, joints))
            yield
        if trajectory:
            yield from self._publish_trajectory(preview)
        if measured and preview.measured:
            self._measured.publish(_joint_state(preview.stamp, preview.measured))
            yield
        if tool_path and (poses := self._tool.poses(preview)):
            yield from self._publish_path(preview, poses)

    def _publish_trajectory(self, preview: Preview) -> Steps:
        message = JointTrajectory(joint_names=list(preview.commanded))
        set_time(message.header.stamp, preview.stamp)
        for index, due in enumerate(preview.times if preview.commanded else ()):
            positions = [float(values[index]) for values in preview.commanded.values()]
            message.points.append(point := JointTrajectoryPoint(positions=positions))
            set_time(point.time_from_start, due)
            yield
        self._trajectory.publish(message)
        yield

    def _publish_path(self, preview: Preview, poses: Iterator[Pose]) -> Steps:
        frame = self._tool.frame_id
        message = Path(header=Header(stamp=time_message(preview.stamp), frame_id=frame))
        for due, pose in zip(preview.times, poses, strict=True):
            message.poses.append(stamped := PoseStamped())
            PoseCommand(preview.stamp + int(due), frame, *pose).fill(stamped)
            yield
        self._tool_path.publish(message)


def _joint_state(stamp: int, joints: Mapping[str, float]) -> JointState:
    positions = {"position": list(joints.values())}
    JointValues(stamp, list(joints), positions).fill(message := JointState())
    return message


class _Tool:
    """The tool's poses: the rows of the first `pose` output, or else forward kinematics."""

    def __init__(self, robot: Robot) -> None:
        self._robot, self.frame_id, self._warned = robot, robot.action_frame, False
        self._output = next((each for each in robot.outputs.values() if each.type == "pose"), None)
        self._chain: KinematicChain | None = None
        self._problem = "Set `tool_link`, and give a URDF."
        if not self._output and robot.urdf_origin and robot.link_of():
            try:
                self._chain = robot.chain()
                self.frame_id = self._chain.base_link
            except SettingsError as error:  # a preview must not keep the arm from working
                self._problem = str(error)

    def poses(self, preview: Preview) -> Iterator[Pose] | None:
        """Return None if they cannot be computed, and log the cause once."""
        if self._output:
            moves_joints_only = preview.rows and self._output.joints[0] not in preview.rows.names
            return None if moves_joints_only else preview.poses_of(self._output)
        if self._chain:
            known = preview.joints_at(-1)
            names = {
                joint: joint if joint in known else self._robot.joint_named(joint)
                for joint in self._chain.joints
            }
            missing = [joint for joint, name in names.items() if name not in known]
            if not missing or not preview.rows:
                return preview.poses_along(self._chain, names)
            self._problem = f"It needs {listing(missing)}, which is in no output nor in `joints`."
        if not self._warned:
            self._warned = True
            logger.warning(f"The tool's path cannot be previewed. {self._problem}")
        return None
