"""Take a draft's parameters from a data set that records the robot that made it."""

import logging
from typing import Any

from vla_ros.checks.recorded_robot import recorded_cameras
from vla_ros.checks.training import Training
from vla_ros.core.errors import listing
from vla_ros.core.policy_info import PolicyInfo, short_camera_name
from vla_ros.recordings.dataset_meta import DatasetMeta
from vla_ros.recordings.stream import resolve_topic
from vla_ros.robot.codecs.joint_state import JOINT_STATE
from vla_ros.robot.robot import Robot
from vla_ros.robot.sensors import Sensors
from vla_ros.settings.robot import CameraSettings
from vla_ros.setup.survey import Survey

logger = logging.getLogger(__name__)


def recorded_parameters(
    info: PolicyInfo, training: Training, meta: DatasetMeta, survey: Survey
) -> dict[str, Any]:
    """Return them by dotted name, with the checkpoint's cameras. Another robot's are not used."""
    if not meta.robot:
        return {}
    robot = Robot.from_parameters(meta.robot)
    cameras = recorded_cameras(info, training, robot)
    topics = [robot.cameras[name].topic for name in cameras.values()]
    topics += [
        name for name, kind in Sensors(robot, robot.state).topics.items() if kind == JOINT_STATE
    ]
    absent = [topic for topic in topics if resolve_topic(topic) not in survey.topics]
    if absent or (info.cameras and not cameras):
        cause = f"nothing came on {listing(absent)}" if absent else "the cameras have other names"
        logger.warning(f"The data set's parameters are not copied, since {cause}.")
        return {}
    parameters = {
        name: value for name, value in meta.robot.items() if not name.startswith("camera.")
    }
    parameters["cameras"] = tuple(map(short_camera_name, cameras))
    for name, recorded in zip(parameters["cameras"], cameras.values(), strict=True):
        for key, value in vars(robot.cameras[recorded]).items():
            if value != getattr(CameraSettings, key):
                parameters[f"camera.{name}.{key}"] = value
    return parameters
