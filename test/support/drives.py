"""The rig's arm behind each kind of output, so that one checker serves them all.

Positions and velocities are always those of the joints a, b and c. As lengths, they are a fifth.
"""

import functools

import numpy as np

from support.chunks import ACCELERATION, DELTAS, LOWER, UPPER, VELOCITY
from support.executor_rig import Rig
from vla_ros.core.chunk import Space
from vla_ros.executor.pose_path import Pose

METRES = 0.2
TOOL = ("tool.x", "tool.y", "tool.z")
TOOL_STATE = (*TOOL, *(f"tool.r{row}{column}" for column in "12" for row in "123"))
CARTESIAN = {
    "output.arm.topic": "/arm/commands",
    "output.arm.max_linear_speed": VELOCITY * METRES,
    "output.arm.max_angular_speed": VELOCITY,
    "max_linear_acceleration": ACCELERATION * METRES,
}
POSE = {
    **CARTESIAN,
    "output.arm.type": "pose",
    "output.arm.joints": list(TOOL),
    "output.arm.workspace_min": [LOWER * METRES] * 3,
    "output.arm.workspace_max": [UPPER * METRES] * 3,
    "action_frame": "base",
}
BASE = {**CARTESIAN, "output.arm.type": "base", "output.arm.joints": ["base.vx", "base.wz"]}
TWIST = {**CARTESIAN, "output.arm.type": "twist", "output.arm.joints": list(DELTAS)}


class IntegratingRig(Rig):
    """Chunks of joint velocities, for an output that sends positions."""

    takes_velocities = True

    def columns(self, rows):
        return rows, {"spaces": (Space.JOINT_VELOCITY,) * len(self.names)}


class VelocityRig(IntegratingRig):
    """Each velocity lasts one tick, as behind a driver with a watchdog.

    `latched` is the last one that an active controller got, which another driver would keep.
    """

    latched = np.zeros(1)

    def __init__(self, position=(0, 0), base=None, **changes):
        kind = {} if base else {"output.arm.type": "velocity"}
        super().__init__(position, base=base, **kind, **changes)

    def position_after(self, command):
        velocities = self.joint_values(command)
        if self.controller.is_active:
            self.latched = velocities
        return self.commanded + 0.01 * np.where(self.blocked, 0, velocities)


class BaseRig(VelocityRig):
    """a is how far it has driven, b how far it has turned, and c how far it has gone sideways."""

    def __init__(self, position=(0, 0), **changes):
        axes = ["base.vx", "base.wz", "base.vy"][: len(position)]
        super().__init__(position, base=BASE | {"output.arm.joints": axes}, **changes)

    def columns(self, rows):
        linear, width = Space.BASE_LINEAR_VELOCITY, len(self.names)
        return np.reshape(rows, (-1, width)) * [METRES, 1, METRES][:width], {
            "names": self.settings.output["arm"].joints,
            "spaces": (linear, Space.BASE_ANGULAR_VELOCITY, linear)[:width],
        }

    def joint_values(self, command):
        (forward, sideways, _), turn = command.linear / METRES, command.angular[2]
        return np.array([forward, turn, sideways][: len(self.names)])


class TwistRig(VelocityRig):
    """A gantry behind Servo: a, b and c are the tool's x, y and z."""

    def __init__(self, position=(0, 0, 0), **changes):
        super().__init__(position, base=TWIST, **changes)

    def columns(self, rows):
        deltas = np.pad(np.reshape(rows, (-1, 3)) * METRES / 30, [(0, 0), (0, 3)])
        spaces = (Space.TRANSLATION_DELTA,) * 3 + (Space.ROTATION_DELTA,) * 3
        return deltas, {"names": DELTAS, "spaces": spaces, "frame_id": "base"}

    def joint_values(self, command):
        return command.linear / METRES


class PoseRig(Rig):
    """a, b and c are the tool's x, y and z."""

    def __init__(self, position=(0, 0), **changes):
        self.rotation = np.eye(3)
        super().__init__(position, base=POSE, **changes)

    def offer(self, rows, **changes):
        if "names" in changes:  # the rows are in metres already
            changes = {"spaces": (Space.TOOL_POSITION,) * 3, "frame_id": "base", **changes}
            self.offer_columns(rows, **changes)
        else:
            super().offer(rows, **changes)

    def columns(self, rows):
        width = len(self.names)
        rows = np.pad(np.reshape(rows, (-1, width)) * METRES, [(0, 0), (0, 3 - width)])
        return rows, {"names": TOOL, "spaces": (Space.TOOL_POSITION,) * 3, "frame_id": "base"}

    def position_after(self, command):
        self.rotation = command.rotation
        return command.position[: len(self.names)] / METRES

    def readings(self, position):
        values = Pose(np.pad(position, (0, 3 - len(position))) * METRES, self.rotation).values
        return dict(zip(TOOL_STATE, values, strict=True))


DRIVES = {
    **{
        kind: functools.partial(Rig, **{"output.arm.type": kind})
        for kind in ("trajectory", "position", "joint_state")
    },
    **{
        f"velocities_as_{kind}": functools.partial(IntegratingRig, **{"output.arm.type": kind})
        for kind in ("trajectory", "position")
    },
    "velocity": VelocityRig,
    "base": BaseRig,
    "twist": TwistRig,
    "pose": PoseRig,
}
