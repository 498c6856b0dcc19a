"""Which topics of a recording `vla-ros play` publishes.

Almost any type can be a command: a JointState to a driver, a PoseStamped to a Cartesian controller,
an ActionChunk or a dead-man's Bool to a live executor. So only what is known to be harmless is
played, and anything else must be asked for.
"""

import re
from collections.abc import Collection

from vla_ros.core.errors import SettingsError, listing
from vla_ros.recordings.dataset_topics import ACTION_TOPIC
from vla_ros.recordings.stream import (
    MessageStream,
    describe_topics,
    is_named_like_a_command,
    resolve_topic,
    topics_of,
)
from vla_ros.robot.codecs.joint_state import JOINT_STATE
from vla_ros.robot.robot import Robot

_HARMLESS_TYPES = re.compile(
    "sensor_msgs/msg/(Image|CompressedImage|CameraInfo|Imu|LaserScan|PointCloud2|Range|BatteryState)"
    "|tf2_msgs/msg/TFMessage|nav_msgs/msg/Odometry|rosgraph_msgs/msg/Clock"
    "|visualization_msgs/msg/Marker(Array)?"
)
_STATE_NAME = re.compile(".*/((current|measured)_)?joint_states?(_single|_feedback)?")


def playable_topics(
    stream: MessageStream, robot: Robot, also: Collection[str] = (), namespace: str = ""
) -> list[str]:
    """Return the topics to play to a policy node in `namespace`. The user has asked for `also`."""

    def resolved(*names: str) -> set[str]:
        return {resolve_topic(name, each) for name in names for each in ("", namespace)}

    asked = {*map(resolve_topic, also)}
    if absent := sorted(asked - stream.topics.keys()):
        raise SettingsError(
            f"--also names {listing(absent)}, which the recording lacks. Its topics: "
            f"{describe_topics(stream)}."
        )
    allowed = resolved(robot.task_topic, "robot_description", ACTION_TOPIC)
    if robot.state_names:
        allowed |= resolved(*robot.all_state_topics)
    else:
        allowed.update(_evident_states(topics_of(stream, [JOINT_STATE]), namespace))
    allowed.update(
        name
        for name, topic in stream.topics.items()
        if _HARMLESS_TYPES.fullmatch(topic.message_type)
    )
    allowed -= resolved(*(output.topic for output in robot.outputs.values()))
    return [name for name in stream.topics if name in allowed or name in asked]


def _evident_states(topics: Collection[str], namespace: str) -> list[str]:
    """Return the JointState topics whose names say that they are measurements.

    A Piper reports on /joint_states_single, and may take its commands from /joint_states. So a
    name tells nothing if another state's name extends it. Of several, one in another namespace may
    be a leader arm's, which its follower obeys.
    """
    named = [name for name in topics if _STATE_NAME.fullmatch(name)]
    extended = {name.rpartition("_")[0] for name in named}
    states = [name for name in named if name not in extended and not is_named_like_a_command(name)]
    if len(states) == 1:
        return states
    return [name for name in states if name.rpartition("/")[0].strip("/") == namespace.strip("/")]
