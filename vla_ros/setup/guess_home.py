"""Draft a home pose from where the demonstrations begin."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from vla_ros.checks.dataset_fit import DatasetFit
from vla_ros.core.chunk import Space
from vla_ros.core.errors import SettingsError
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.robot.columns import Source
from vla_ros.robot.robot import Robot
from vla_ros.robot.urdf import UrdfJoint
from vla_ros.setup.draft_file import Entry, dotted
from vla_ros.setup.training_data import TrainingData

POSITION_OUTPUTS = ("trajectory", "position", "joint_state")
_NEEDED = ("joints", "units", "joint")


def home_entry(
    entries: Sequence[Entry], info: PolicyInfo, data: TrainingData, urdf: Mapping[str, UrdfJoint]
) -> Iterator[Entry]:
    """Yield the entry `pose`, if the draft can convert a state to ROS units and go to it."""
    is_open = any(each.value is None for each in entries if each.name in _NEEDED)
    parameters = dict(dotted(entries))
    if is_open or not data.path or any(name.startswith("pose.") for name in parameters):
        return
    try:
        robot = Robot.from_parameters(parameters)
        fit = DatasetFit(data.meta, robot, info)
    except SettingsError:  # `check` says what is wrong
        return
    joints = [
        (column, index)
        for column, index in zip(robot.state, fit.state_columns, strict=False)
        if Source.named(column.name).space == Space.JOINT_POSITION
    ]
    can_go = any(output.type in POSITION_OUTPUTS for output in robot.outputs.values())
    if not (joints and can_go and len(states := data.first_states())):
        return
    starts = np.column_stack([column.to_ros(states[:, index]) for column, index in joints])
    # A real start, since the mean of several may be a pose that the arm cannot safely take.
    typical = starts[np.abs(starts - np.median(starts, axis=0)).sum(axis=1).argmin()]
    position = [
        _within(round(float(value), 4), urdf.get(robot.ros_name(column.name)))
        for (column, _), value in zip(joints, typical, strict=True)
    ]
    note = (
        f"The most typical start of {len(starts)} demonstrations, in ROS units. The arm goes "
        "there in a straight line, so see that the way is free."
    )
    yield Entry("pose", {"home": {"position": position}}, note, guessed=True)


def _within(value: float, joint: UrdfJoint | None) -> float:
    """A calibration may put a resting joint just beyond its limit."""
    if not joint or joint.lower is None or joint.upper is None or joint.lower >= joint.upper:
        return value
    return min(max(value, joint.lower), joint.upper)
