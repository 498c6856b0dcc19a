"""Conversions between our types and ROS messages.

Numbers are cast and arrays are `array.array`: rclpy sends a wrongly typed field as zero.
"""

import array
import contextlib
import importlib
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from builtin_interfaces.msg import Duration, Time
from diagnostic_msgs.msg import DiagnosticStatus, KeyValue
from sensor_msgs.msg import Image

from vla_ros.core.chunk import Chunk
from vla_ros.core.errors import SettingsError
from vla_ros.core.observation import Array
from vla_ros.core.report import RATE, SCALING, ExecutorReport, Mode
from vla_ros.core.status import Status
from vla_ros.core.units import message_ns
from vla_ros.msg import ActionChunk, ExecutorState
from vla_ros.robot.codecs.action_chunk import build_chunk
from vla_ros.robot.codecs.codec import spell
from vla_ros.robot.codecs.executor_state import fill_report
from vla_ros.robot.codecs.image import fill_image


def type_name(message_type: type) -> str:
    return f"{message_type.__module__.partition('.')[0]}/msg/{message_type.__name__}"


def optional_interface(name: str) -> Any:
    """Return the class of a type such as `nav_msgs/msg/Odometry`, if it is installed."""
    module, _, attribute = name.replace("/", ".").rpartition(".")
    try:
        return getattr(importlib.import_module(module), attribute, None)
    except ImportError:
        return None


def message_class(name: str) -> Any:
    """Return the class of a type that must be installed."""
    if not (kind := optional_interface(name)):
        raise SettingsError(f"{name} is not installed. Install the package {name.split('/')[0]}.")
    return kind


def time_message(nanoseconds: int) -> Time:
    seconds, rest = divmod(int(nanoseconds), 10**9)
    return Time(sec=seconds, nanosec=rest)


def duration_message(nanoseconds: int) -> Duration:
    seconds, rest = divmod(int(nanoseconds), 10**9)
    return Duration(sec=seconds, nanosec=rest)


def chunk_message(chunk: Chunk) -> ActionChunk:
    def build(kind: str, **fields: Any) -> Any:
        for name, value in fields.items():
            if isinstance(value, np.ndarray):
                fields[name] = array.array(value.dtype.char, value.tobytes())
        return message_class(kind)(**fields)

    return build_chunk(chunk, build)


def state_message(report: ExecutorReport, outputs: Mapping[str, str]) -> ExecutorState:
    """`outputs` are the `extras` with which a bag's commands can be decoded."""
    report = replace(report, extras={**report.extras, **outputs})
    fill_report(message := ExecutorState(), report, KeyValue)
    return message


def report_from(message: ExecutorState) -> ExecutorReport:
    """The fields that the policy node uses. A third-party executor may leave them unset."""
    factors = {}
    for pair in message.extras:
        with contextlib.suppress(ValueError):
            if pair.key in (RATE, SCALING) and 0 <= float(pair.value) <= 1:
                factors[pair.key] = float(pair.value)
    return ExecutorReport(
        stamp=message_ns(message.header.stamp),
        mode=Mode(message.mode) if message.mode in set(Mode) else Mode.FAULT,
        stream_id=message.stream_id,
        sequence=message.sequence,
        row=message.row if math.isfinite(message.row) else 0.0,
        received=(message.received_stream_id, message.received_sequence),
        moving=message.moving,
        speed_scale=message.speed_scale if 0 < message.speed_scale < math.inf else 1.0,
        dry_run=message.dry_run,
        rate=factors.get(RATE),
        scaling=factors.get(SCALING, 1.0),
    )


def image_message(rgb: Array, stamp: int) -> Image:
    fill_image(message := Image(), stamp, rgb)
    return message


def status_message(name: str, hardware: str, status: Status) -> DiagnosticStatus:
    return DiagnosticStatus(
        level=bytes([status.level]),
        name=name,
        message=status.message,
        hardware_id=hardware,
        values=key_values(status.values),
    )


def key_values(values: Mapping[str, object]) -> list[KeyValue]:
    return [KeyValue(key=key, value=spell(value)) for key, value in values.items()]
