"""Real sensor messages, and recordings of them."""

import array

import cv2
import numpy as np
from builtin_interfaces.msg import Time
from rclpy.serialization import serialize_message
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore
from sensor_msgs.msg import CompressedImage, Image, JointState
from std_msgs.msg import Header

SECOND = 10**9
START = 1_700_000_000 * SECOND


def header(stamp):
    return Header(stamp=Time(sec=stamp // SECOND, nanosec=stamp % SECOND))


def picture(seed, height=48, width=64):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def image(pixels, stamp=START, encoding="rgb8", padding=0):
    rows = np.pad(
        pixels.reshape(len(pixels), -1).view(np.uint8), ((0, 0), (0, padding)), constant_values=77
    )
    return Image(
        header=header(stamp),
        height=pixels.shape[0],
        width=pixels.shape[1],
        encoding=encoding,
        step=rows.shape[1],
        data=array.array("B", rows.tobytes()),
    )


def compressed(rgb, stamp=START, kind="png"):
    data = cv2.imencode(f".{kind}", rgb[..., ::-1] if rgb.ndim == 3 else rgb)[1]
    return CompressedImage(
        header=header(stamp),
        format=f"rgb8; {kind} compressed bgr8",
        data=array.array("B", data.tobytes()),
    )


def joint_state(positions, stamp=START):
    values = [float(value) for value in positions.values()]
    return JointState(header=header(stamp), name=list(positions), position=values)


def write_bag(path, records):
    """`records` are (topic, receive time, message)."""
    types, connections = get_typestore(Stores.ROS2_JAZZY), {}
    with Writer(path, version=9, storage_plugin=StoragePlugin.MCAP) as writer:
        for topic, received, message in sorted(records, key=lambda record: record[1]):
            if topic not in connections:
                kind = f"{type(message).__module__.split('.')[0]}/msg/{type(message).__name__}"
                connections[topic] = writer.add_connection(topic, kind, typestore=types)
            writer.write(connections[topic], received, serialize_message(message))
    return path
