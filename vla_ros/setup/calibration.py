"""LeRobot's calibration file of an arm with 12-bit servos, such as the SO-100 and SO-101."""

import math
from dataclasses import dataclass
from pathlib import Path

from vla_ros.checkpoints.files import read_json
from vla_ros.core.errors import CheckpointError, SettingsError
from vla_ros.core.user_files import user_path

LAST_TICK = 4095
"""LeRobot takes this many ticks for a whole turn."""


@dataclass(frozen=True)
class CalibratedJoint:
    """The range that LeRobot maps to -100..100, or for a gripper to 0..100."""

    travel: float
    """The length of the range (rad)."""
    is_inverted: bool


def read_calibration(path: str | Path) -> dict[str, CalibratedJoint]:
    """Return each motor's range by its name."""
    try:
        content = read_json(user_path(path))
    except CheckpointError as error:
        raise SettingsError(f"--calibration: {error}") from None
    if "motor_names" in content:
        raise SettingsError(
            f"{path} is in LeRobot's former format, which records no ranges. Data from that time "
            "is in degrees from the calibration's zero pose, so leave out --calibration and set "
            "each `joint.NAME.offset`."
        )
    joints = {}
    for name, motor in content.items():
        try:
            ticks = motor["range_max"] - motor["range_min"]
            if not 0 < ticks <= LAST_TICK:
                raise ValueError
        except (TypeError, KeyError, ValueError):
            raise SettingsError(
                f"In {path}, {name} needs the numbers `range_min` and `range_max`, unquoted and "
                f"1 to {LAST_TICK} ticks apart. Give the follower's file from LeRobot's "
                "calibration/robots folder."
            ) from None
        if (mode := motor.get("drive_mode", 0)) not in (0, 1):
            raise SettingsError(f"In {path}, the `drive_mode` of {name} is {mode!r}. Write 0 or 1.")
        joints[name] = CalibratedJoint(ticks * math.tau / LAST_TICK, bool(mode))
    if not joints:
        raise SettingsError(f"{path} lists no motor. Give the follower's calibration file.")
    return joints
