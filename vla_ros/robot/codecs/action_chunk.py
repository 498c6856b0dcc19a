"""vla_ros/ActionChunk."""

from collections.abc import Callable
from typing import Any

import numpy as np

from vla_ros.core.chunk import Chunk, Space
from vla_ros.core.units import message_ns
from vla_ros.robot.codecs.codec import header_stamp

ACTION_CHUNK = "vla_ros/msg/ActionChunk"


def build_chunk(chunk: Chunk, build: Callable[..., Any]) -> Any:
    """Return the message. `build(type, **fields)` makes rclpy's messages, or a bag's."""

    def timed(kind: str, nanoseconds: int) -> Any:
        seconds, rest = divmod(int(nanoseconds), 10**9)
        return build(f"builtin_interfaces/msg/{kind}", sec=seconds, nanosec=rest)

    stamp, pair = timed("Time", chunk.stamp), "diagnostic_msgs/msg/KeyValue"
    return build(
        "vla_ros/msg/ActionChunk",
        header=build("std_msgs/msg/Header", stamp=stamp, frame_id=chunk.frame_id),
        stream_id=chunk.stream_id,
        sequence=chunk.sequence,
        start=timed("Time", chunk.start),
        valid_until=timed("Time", chunk.valid_until),
        step=timed("Duration", chunk.step),
        names=list(chunk.names),
        spaces=np.array(chunk.spaces, np.uint8),
        horizon=len(chunk.actions),
        actions=chunk.actions.astype(np.float32).ravel(),
        control_ready=chunk.control_ready,
        task=chunk.task,
        policy=chunk.policy,
        placement=chunk.placement,
        inference_time=timed("Duration", chunk.inference_time),
        extras=[build(pair, key=key, value=value) for key, value in chunk.extras.items()],
    )


def read_chunk(message: Any) -> Chunk:
    """A message that contradicts itself gives a chunk without columns, which is never played."""
    fits = len(message.actions) == message.horizon * len(message.names)
    rows = message.horizon if fits else min(message.horizon, 1)
    values = np.array(message.actions if fits else [], np.float32)
    known = set(Space)
    return Chunk(
        stamp=header_stamp(message),
        start=message_ns(message.start),
        valid_until=message_ns(message.valid_until),
        step=message_ns(message.step),
        names=tuple(message.names),
        spaces=tuple(Space(each) if each in known else Space.UNKNOWN for each in message.spaces),
        actions=values.reshape(rows, len(message.names) if fits else 0),
        control_ready=message.control_ready,
        task=message.task,
        policy=message.policy,
        placement=message.placement,
        inference_time=message_ns(message.inference_time),
        frame_id=message.header.frame_id,
        stream_id=message.stream_id,
        sequence=message.sequence,
        extras={pair.key: pair.value for pair in message.extras},
    )
