"""Guess the training data's units from its statistics, and each joint's scale and offset."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from vla_ros.checks.spread import Spread
from vla_ros.checks.training import Distribution, Training
from vla_ros.core.errors import SettingsError, listing
from vla_ros.robot.columns import Source
from vla_ros.robot.recorded_names import find_joint
from vla_ros.robot.urdf import UrdfJoint
from vla_ros.setup.calibration import LAST_TICK, CalibratedJoint
from vla_ros.setup.draft_file import Entry

Range = tuple[float, float]

_ALIKE = 4.0  # two ranges whose lengths differ by less may be in one unit


@dataclass(frozen=True)
class JointRanges:
    """What is known of the robot's travel. `urdf` and `seen` are by column."""

    urdf: Mapping[str, UrdfJoint]
    seen: Mapping[str, Spread]
    calibration: Mapping[str, CalibratedJoint]

    def limits(self, name: str) -> Range | None:
        joint = self.urdf.get(name)
        if not joint or joint.lower is None or joint.upper is None:
            return None
        return (joint.lower, joint.upper) if 0 < joint.upper - joint.lower < 1e6 else None

    def travel(self, name: str) -> Range | None:
        """Return the URDF's limits, or else the range that the joint was seen to move through."""
        seen = self.seen.get(name)
        return self.limits(name) or ((seen.low, seen.high) if seen and seen.deviation else None)

    def calibrated(self, columns: Sequence[str], grippers: Sequence[str]) -> dict[str, Range]:
        """Return the ROS positions that are each motor's lowest and highest percent.

        An arm joint's zero is the middle of its range, as in LeRobot's degrees. A gripper's range
        starts at its lower limit.
        """
        motors = {find_joint(motor, columns): each for motor, each in self.calibration.items()}
        if None in motors and len(self.calibration) == len(columns):
            motors = dict(zip(columns, self.calibration.values(), strict=True))
        if self.calibration and motors.keys().isdisjoint(columns):
            raise SettingsError(
                f"The calibration is for {listing(self.calibration)}, but the joints are "
                f"{listing(columns)}. Give this arm's file as --calibration."
            )
        ranges = {}
        for name, motor in motors.items():
            if name is None or (name in self.urdf and self.urdf[name].kind == "prismatic"):
                continue  # a servo's angle says nothing of a sliding finger's travel
            start = (self.limits(name) or (0, 0))[0] if name in grippers else -motor.travel / 2
            end = start + motor.travel
            ranges[name] = (end, start) if motor.is_inverted else (start, end)
        return ranges


def unit_entries(
    joints: Sequence[str], grippers: Sequence[str], training: Training, robot: JointRanges
) -> Iterator[Entry]:
    """Yield the draft's `units` entry, and `joint` if some joints need their own scale."""
    state = training.state if training.state and len(joints) <= len(training.state.mean) else None
    positions = [name for name in joints if Source.named(name).quantity == "position"]
    arm = [name for name in positions if name not in grippers]
    calibrated = robot.calibrated(positions, grippers) if positions else {}
    targets: dict[str, Range] = {}
    if training.in_percent:
        targets = dict.fromkeys(arm, (-100.0, 100.0)) | dict.fromkeys(grippers, (0.0, 100.0))
    elif state:
        yield _units(state, [joints.index(name) for name in arm])
        for column, name in enumerate(joints):
            if name in grippers and name in calibrated and state.high[column] > math.tau:
                targets[name] = (0.0, 100.0)
            elif name in grippers and (target := _gripper_range(state, column, name, robot)):
                targets[name] = target
    else:
        yield Entry("units", None, "radians or degrees, as in the training data.", guessed=True)
    if targets:
        ranges = {name: calibrated.get(name) or robot.limits(name) for name in targets}
        unit = "in percent of their range" if training.in_percent else "in other units"
        yield _scales(targets, ranges, unit, "calibrated ranges" if calibrated else "URDF's limits")


def _units(state: Distribution, arm: list[int]) -> Entry:
    ends = np.array([state.low, state.high])[:, arm or slice(None)]
    if np.median(abs(ends).max(axis=0)) <= math.tau:
        return Entry("units", "radians", "The training data's joints stay within 2 pi.", True)
    note = "The training data's joints go beyond 2 pi."
    if not state.has_extremes:
        note += " LeRobot's percent of a range looks the same: --dataset tells them apart."
        return Entry("units", "degrees", note, guessed=True)
    half_ticks = ends * LAST_TICK / 180  # LeRobot's degrees count from the middle of a range
    if abs(ends).max() > 100 or abs(half_ticks - half_ticks.round()).max() < 0.01:
        return Entry("units", "degrees", note, guessed=True)
    note += (
        " They stay within 100 and never reach it, so they may be in degrees or in percent of "
        "their range. For degrees (LeRobot's `use_degrees`), set this. For percent, give each "
        "joint the `scale` 200 / (its travel in rad)."
    )
    return Entry("units", None, note, guessed=True)


def _gripper_range(state: Distribution, column: int, name: str, robot: JointRanges) -> Range | None:
    """Return the gripper's travel in the training data, if that is clearly in another unit."""
    if not (travel := robot.travel(name)):
        return None
    high = state.high[column]
    ratio = (high - state.low[column]) / (travel[1] - travel[0])
    is_finger = robot.limits(name) and robot.urdf[name].kind == "prismatic"
    if is_finger and state.has_extremes and 1.2 < ratio < 2.3:  # the width between two fingers
        return 2 * travel[0], 2 * travel[1]
    if 1 / _ALIKE < ratio < _ALIKE:
        return None
    return (0.0, 100.0) if high > math.tau else (0.0, 1.0) if high > 0.5 else None


def _scales(
    targets: Mapping[str, Range], ranges: Mapping[str, Range | None], unit: str, origin: str
) -> Entry:
    """Map each joint's range in ROS units to its target range in the policy's."""
    scales = {}
    for name, (low, high) in targets.items():
        if ends := ranges[name]:
            scale = (high - low) / (ends[1] - ends[0])
            scales[name] = {
                "scale": round(scale, 4),
                "offset": round(low - scale * ends[0], 4) + 0.0,
            }
    if unknown := [name for name in targets if name not in scales]:
        note = (
            f"The training data seems to have {listing(targets)} {unit}. Give each a `scale` and "
            f"an `offset`, or pass a --calibration or a --urdf that has {listing(unknown)}."
        )
        return Entry("joint", None, note, guessed=True)
    mapped = listing(dict.fromkeys(f"{low:g}..{high:g}" for low, high in targets.values()))
    note = (
        f"The training data seems to have {listing(targets)} {unit}, so the {origin} are mapped "
        f"to {mapped}. Your driver may have other zeros, and a gripper may open the other way."
    )
    return Entry("joint", scales, note, guessed=True)
