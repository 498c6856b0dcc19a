"""Chunks and executor parameters for a small arm."""

import dataclasses

import numpy as np

from vla_ros.core.chunk import Chunk, Space

JOINTS = ("a", "b")
LOWER, UPPER, VELOCITY, ACCELERATION = -1.0, 1.5, 1.5, 4.0


def arm_of(names):
    limits = {"min_position": LOWER, "max_position": UPPER, "max_velocity": VELOCITY}
    return {
        "max_acceleration": ACCELERATION,
        "output.arm.type": "trajectory",
        "output.arm.topic": "/arm/joint_trajectory",
        "output.arm.joints": list(names),
        **{f"joint.{name}.{key}": value for name in names for key, value in limits.items()},
    }


ARM = arm_of(JOINTS)
HAND = {
    "output.hand.type": "gripper",
    "output.hand.topic": "/hand",
    "output.hand.joints": ["grip"],
    "output.hand.threshold": 0.5,
    "output.hand.hysteresis": 0.2,
    "output.hand.low": 0.01,
    "output.hand.high": 0.04,
}
DELTAS = ("dx", "dy", "dz", "droll", "dpitch", "dyaw")
SERVO = {
    "output.servo.type": "twist",
    "output.servo.topic": "/servo",
    "output.servo.joints": list(DELTAS),
    "output.servo.max_linear_speed": 0.1,
    "output.servo.max_angular_speed": 0.5,
    "max_linear_acceleration": 1.0,
}
CARTESIAN = {
    "names": DELTAS,
    "spaces": (Space.TRANSLATION_DELTA,) * 3 + (Space.ROTATION_DELTA,) * 3,
    "frame_id": "base",
    "rate": 5,
    "start": 0,
}
URDF = """\ufeff<?xml version="1.0"?>
<robot name="r">
  <joint name="base" type="fixed"/>
  <joint name="a" type="revolute">
    <limit lower="-3" upper="3" velocity="10"/>
    <safety_controller soft_lower_limit="-2.5" soft_upper_limit="4"/>
  </joint>
  <joint name="b" type="continuous"><limit velocity="1"/></joint>
  <joint name="c" type="prismatic"><limit lower="0" upper="0.04" velocity="0.2"/></joint>
  <ros2_control><joint name="a" type="revolute"/></ros2_control>
</robot>"""
ONLY_OUTPUTS = {name: value for name, value in ARM.items() if name.startswith("output")}


def make_chunk(rows, now, rate=30, names=JOINTS, **changes):
    step, actions = round(1e9 / rate), np.reshape(np.asarray(rows, np.float32), (-1, len(names)))
    chunk = Chunk(
        stamp=now,
        start=now,
        valid_until=now + max(len(actions) * step, 10**9),
        step=step,
        names=tuple(names),
        spaces=(Space.JOINT_POSITION,) * len(names),
        actions=actions,
        control_ready=True,
        task="",
        policy="test",
        placement="cpu",
        stream_id=1,
    )
    return dataclasses.replace(chunk, **changes)


def ramp(first, speed=0.5, rows=60, rate=30):
    return np.add(first, speed * np.arange(rows)[:, None] / rate)
