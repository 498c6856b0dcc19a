"""From our types to ROS messages.

Numbers are cast and arrays are `array.array`: rclpy sends a wrongly typed field as zero.
"""

import array
from collections.abc import Mapping

from builtin_interfaces.msg import Duration, Time
from diagnostic_msgs.msg import DiagnosticStatus, KeyValue
from sensor_msgs.msg import Image
from std_msgs.msg import Header

from vla_ros.control.chunk import Chunk
from vla_ros.core.observation import Array
from vla_ros.msg import ActionChunk
from vla_ros.runtime.pipeline import Status


def time_message(nanoseconds: int) -> Time:
    seconds, rest = divmod(int(nanoseconds), 10**9)
    return Time(sec=seconds, nanosec=rest)


def duration_message(nanoseconds: int) -> Duration:
    seconds, rest = divmod(int(nanoseconds), 10**9)
    return Duration(sec=seconds, nanosec=rest)


def chunk_message(chunk: Chunk) -> ActionChunk:
    return ActionChunk(
        header=Header(stamp=time_message(chunk.stamp), frame_id=chunk.frame_id),
        stream_id=chunk.stream_id,
        sequence=chunk.sequence,
        start=time_message(chunk.start),
        valid_until=time_message(chunk.valid_until),
        step=duration_message(chunk.step),
        names=list(chunk.names),
        spaces=array.array("B", chunk.spaces),
        horizon=len(chunk.actions),
        actions=array.array("f", chunk.actions.astype("float32").tobytes()),
        control_ready=chunk.control_ready,
        task=chunk.task,
        policy=chunk.policy,
        placement=chunk.placement,
        inference_time=duration_message(chunk.inference_time),
        extras=_key_values(chunk.extras),
    )


def image_message(rgb: Array, stamp: int) -> Image:
    height, width, _ = rgb.shape
    return Image(
        header=Header(stamp=time_message(stamp)),
        height=height,
        width=width,
        encoding="rgb8",
        step=3 * width,
        data=array.array("B", rgb.tobytes()),
    )


def status_message(name: str, hardware: str, status: Status) -> DiagnosticStatus:
    return DiagnosticStatus(
        level=bytes([status.level]),
        name=name,
        message=status.message,
        hardware_id=hardware,
        values=_key_values(status.values),
    )


def _key_values(values: Mapping[str, object]) -> list[KeyValue]:
    return [
        KeyValue(key=key, value=f"{value:.6g}" if isinstance(value, float) else str(value))
        for key, value in values.items()
    ]
