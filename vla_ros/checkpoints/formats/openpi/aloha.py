"""openpi's conversion of an ALOHA's joints (`adapt_to_pi`)."""

from dataclasses import dataclass

import numpy as np

from vla_ros.checkpoints.normalization import RobotScaling
from vla_ros.core.errors import SettingsError
from vla_ros.core.observation import Array
from vla_ros.core.training_record import TrainingRecord

_GRIPPERS = [6, 13]
_SIGNS = np.array([1, -1, -1, 1, 1, 1, 1] * 2, np.float32)
_FINGER_TRAVEL = (0.01844, 0.05800)  # m, closed and open
_HORN, _LINK = 0.022, 0.036  # m, the gripper's linkage
_MEASURED_ANGLES = (0.5476, 1.6296)  # rad, which the models see as 0 and 1
_COMMANDED_ANGLES = (-0.6213, 1.4910)  # rad, which the robot takes as 0 and 1


def scaling_class(conventions: str) -> type[RobotScaling]:
    """Return the kind of scaling for a value of `openpi_conventions`."""
    return AlohaScaling if "aloha" in conventions else RobotScaling


@dataclass(frozen=True, eq=False)
class AlohaScaling(RobotScaling):
    """Four joints change sign, and each gripper (0 closed, 1 open) becomes its motor's angle.

    As in openpi, the conversion of a gripper's actions is not the inverse of its state's.
    """

    def __post_init__(self) -> None:
        if {self.state.width, self.action.width} != {len(_SIGNS)}:
            raise SettingsError(
                f"openpi's conversion for ALOHA needs 14 joints, but the state has "
                f"{self.state.width} and the actions have {self.action.width}. Correct "
                "`openpi_config`, or set `openpi_conventions` to plain."
            )
        super().__post_init__()

    def training_record(self) -> TrainingRecord:
        return TrainingRecord()  # the statistics are of the converted values, not of the robot's

    def normalize_state(self, state: Array) -> Array:
        return super().normalize_state(_model_state(state))

    def to_robot(self, normalized: Array, state: Array) -> Array:
        actions = super().to_robot(normalized, _model_state(state)) * _SIGNS
        low, high = _COMMANDED_ANGLES
        actions[:, _GRIPPERS] = (actions[:, _GRIPPERS] + _MEASURED_ANGLES[0] - low) / (high - low)
        return actions

    def to_model(self, actions: Array, state: Array) -> Array:
        actions, (low, high) = actions * _SIGNS, _COMMANDED_ANGLES
        actions[:, _GRIPPERS] = actions[:, _GRIPPERS] * (high - low) + low - _MEASURED_ANGLES[0]
        return super().to_model(actions, _model_state(state))


def _model_state(state: Array) -> Array:
    state = state * _SIGNS
    finger = _FINGER_TRAVEL[0] + state[_GRIPPERS] * (_FINGER_TRAVEL[1] - _FINGER_TRAVEL[0])
    sine = (_HORN**2 + finger**2 - _LINK**2) / (2 * _HORN * finger)
    low, high = _MEASURED_ANGLES
    state[_GRIPPERS] = (np.arcsin(np.clip(sine, -1, 1)) - low) / (high - low)
    return state
