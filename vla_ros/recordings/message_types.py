"""The message types that are read from and written to bags, without ROS."""

import functools
from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from vla_ros.core.chunk import Space
from vla_ros.core.report import Mode
from vla_ros.robot.codecs.action_chunk import ACTION_CHUNK
from vla_ros.robot.codecs.executor_state import EXECUTOR_STATE

CLOCK = "rosgraph_msgs/msg/Clock"
DIAGNOSTICS = "diagnostic_msgs/msg/DiagnosticArray"
STRING = "std_msgs/msg/String"

# The files in msg/ are installed only with ROS. A test checks that these copies match them.
_SPACES = "\n".join(f"uint8 {space.name}={space.value}" for space in Space)
ACTION_CHUNK_DEFINITION = f"""{_SPACES}
std_msgs/Header header
uint64 stream_id
uint64 sequence
builtin_interfaces/Time start
builtin_interfaces/Time valid_until
builtin_interfaces/Duration step
string[] names
uint8[] spaces
uint32 horizon
float32[] actions
bool control_ready
string task
string policy
string placement
builtin_interfaces/Duration inference_time
diagnostic_msgs/KeyValue[] extras
"""
_MODES = "\n".join(f"uint8 {mode.name}={mode.value}" for mode in Mode)
EXECUTOR_STATE_DEFINITION = f"""{_MODES}
std_msgs/Header header
uint8 mode
string reason
uint64 stream_id
uint64 sequence
float64 row
uint64 received_stream_id
uint64 received_sequence
bool moving
float64 speed_scale
bool dry_run
string[] names
float64[] command
diagnostic_msgs/KeyValue[] extras
"""


@functools.cache
def typestore() -> Typestore:
    """Return our message types. Every ROS 2 has the same, so a bag's definitions are not read."""
    types = get_typestore(Stores.ROS2_HUMBLE)
    types.register(get_types_from_msg(ACTION_CHUNK_DEFINITION, ACTION_CHUNK))
    types.register(get_types_from_msg(EXECUTOR_STATE_DEFINITION, EXECUTOR_STATE))
    return types


def new_message(message_type: str, *values: Any, **fields: Any) -> Any:
    """Return a message with every field given. Arrays of numbers must be NumPy's."""
    return typestore().types[message_type](*values, **fields)


def empty_message(message_type: str) -> Any:
    """Return a message of zeros and empty sequences, for a codec to fill."""
    fields = typestore().fielddefs[message_type][1]
    return new_message(message_type, *(_empty_value(*kind) for _, kind in fields))


def _empty_value(node: Nodetype, details: Any) -> Any:
    if node == Nodetype.NAME:
        return empty_message(details)
    if node == Nodetype.BASE:
        return "" if details[0] == "string" else 0
    (item_node, item), length = details
    length = length if node == Nodetype.ARRAY else 0
    if item_node == Nodetype.BASE and item[0] != "string":
        return np.zeros(length, item[0])
    return [_empty_value(item_node, item) for _ in range(length)]


def serialize(message: Any) -> bytes:
    return bytes(typestore().serialize_cdr(message, message.__msgtype__))


def deserialize(data: bytes, message_type: str) -> Any:
    """Decode CDR. Unlike `deserialize_cdr`, this allows the padding that Fast DDS can append."""
    if data[:2] not in (b"\0\0", b"\0\1"):
        raise ValueError("not plain CDR")
    definition = typestore().get_msgdef(message_type)
    decode = definition.deserialize_cdr_le if data[1] else definition.deserialize_cdr_be
    return decode(memoryview(data)[4:], 0, definition.cls, typestore())[0]


@functools.cache
def ros1_typestore() -> Typestore:
    """Return ROS 1's types, to convert to CDR. rosbags skips `seq`, so the header is ROS 2's."""
    header = "std_msgs/msg/Header"
    types = get_typestore(Stores.EMPTY)
    noetic = get_typestore(Stores.ROS1_NOETIC).fielddefs
    types.register({**noetic, header: typestore().fielddefs[header]})
    return types
