"""Chunks and executor parameters for a small arm."""

import dataclasses

import numpy as np

from vla_ros.control.chunk import Chunk, Space

JOINTS = ("a", "b")
LOWER, UPPER, VELOCITY, ACCELERATION = -1.0, 1.5, 1.5, 4.0
ARM = {
    "output.arm.type": "trajectory",
    "output.arm.topic": "/arm/joint_trajectory",
    "output.arm.joints": list(JOINTS),
    **{
        f"joint.{name}.{key}": value
        for name in JOINTS
        for key, value in (
            ("min_position", LOWER),
            ("max_position", UPPER),
            ("max_velocity", VELOCITY),
        )
    },
}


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
