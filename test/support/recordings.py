"""A small robot's recordings, in every form that a recorder leaves behind."""

import numpy as np
from rclpy.serialization import serialize_message
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore
from std_msgs.msg import String

from support import messages
from support.messages import SECOND, START
from support.robots import JOINTS, picture
from vla_ros.core.report import ExecutorReport
from vla_ros.recordings.message_types import deserialize, typestore
from vla_ros.ros.messages import state_message, type_name

STEP = SECOND // 10


def swaying(step):
    return 0.3 + 0.25 * np.sin(step / 5 + np.arange(len(JOINTS)))


def episode(steps, positions=swaying, *, task=None, start=START):
    """Records at 10 Hz: joints arrive 1 ms after their stamp, and the frame 5 ms after."""
    records = [("/vla_policy/task", start, String(data=task))] if task else []
    for step in range(steps):
        stamp = start + step * STEP
        state = messages.joint_state(dict(zip(JOINTS, positions(step), strict=True)), stamp)
        records.append(("/joint_states", stamp + 10**6, state))
        frame = messages.image(picture(step), stamp)
        records.append(("/wrist/image_raw", stamp + 5 * 10**6, frame))
    return records


def executor_states(fields_by_step):
    stamped = {START + step * STEP: fields for step, fields in fields_by_step.items()}
    return [
        ("/vla_executor/state", stamp, state_message(ExecutorReport(stamp, **fields), {}))
        for stamp, fields in stamped.items()
    ]


def without(records, topic, first, last):
    """A dropout, from one step to another."""
    lost = range(START + first * STEP, START + (last + 1) * STEP)
    return [record for record in records if record[0] != topic or record[1] not in lost]


def write_ros2(path, records, storage="MCAP", compression="NONE"):
    """In the order given. A message may be bytes, once its topic has had a real one."""
    writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage])
    writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    connections = {}
    with writer:
        for topic, received, message in records:
            if topic not in connections:
                kind = type_name(type(message))
                connections[topic] = writer.add_connection(topic, kind, typestore=typestore())
            data = message if isinstance(message, bytes) else serialize_message(message)
            writer.write(connections[topic], received, data)
    return path


def write_ros1(path, records, compression=None):
    writer, types, connections = rosbag1.Writer(path), get_typestore(Stores.ROS1_NOETIC), {}
    writer.chunk_threshold = 30_000
    if compression:
        writer.set_compression(rosbag1.Writer.CompressionFormat[compression])
    with writer:
        for topic, received, message in records:
            if topic not in connections:
                connections[topic] = writer.add_connection(
                    topic, type_name(type(message)), typestore=types
                )
            data = types.serialize_ros1(_in_ros1(message, types), type_name(type(message)))
            writer.write(connections[topic], received, data)
    return path


def _in_ros1(message, types):
    converted = deserialize(serialize_message(message), type_name(type(message)))
    if header := getattr(converted, "header", None):
        converted.header = types.types["std_msgs/msg/Header"](7, header.stamp, header.frame_id)
    return converted


def cut(file, share):
    content = file.read_bytes()
    file.write_bytes(content[: int(share * len(content))])


def as_in_training(step):
    """Radians, and a gripper from 0 to 1, that sway as the tiny pi0.5 pack's training data did."""
    centre, reach = np.array([[14, -14, 44, 65, -3, 22], [30, 40, 35, 20, 25, 10]])
    values = centre + reach * np.sin(step / 3 + np.arange(6))
    return [*np.radians(values[:5]), values[5] / 100]
