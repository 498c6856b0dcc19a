"""A scripted cube transfer: the right hand picks the cube up, and the left takes it from there."""

from typing import NamedTuple

import numpy as np

from vla_ros.core.observation import Array

DURATION = 7.4  # seconds
GRIPPERS = [6, 13]  # their columns

_LEFT, _RIGHT = slice(0, 6), slice(7, 13)
_LEFT_GRIPPER, _RIGHT_GRIPPER = GRIPPERS
_START = np.array([0, -0.96, 1.16, 0, -0.3, 0, 0.1] * 2)
# The ViperX 300's geometry in gym-aloha's scene, in metres.
_BASE_X, _BASE_Y, _SHOULDER_HEIGHT = 0.469, 0.5, 0.127
_UPPER_ARM, _ELBOW_OFFSET, _FOREARM, _HAND = 0.3, 0.05955, 0.3, 0.215

_PITCH = 1.05  # how far the right hand points down, in radians
_MEETING = np.array([0.0, _BASE_Y, 0.22])


class _Move(NamedTuple):
    """Some joints glide to `target` between two times. Moves that overlap add up."""

    joints: slice | int
    begin: float
    end: float
    target: Array | float


class Script:
    """The commands for one place of the cube, given as [x, y] in metres."""

    def __init__(self, cube: Array) -> None:
        grasp = np.array([cube[0] - 0.007, cube[1], 0.016])
        moves = [
            _Move(_RIGHT_GRIPPER, 0.0, 1.1, 1),
            _Move(_RIGHT, 0.0, 1.6, _right_arm(np.add(grasp, [0.02, 0, 0.09]))),
            _Move(_RIGHT, 1.2, 2.2, _right_arm(grasp)),
            _Move(_RIGHT_GRIPPER, 2.0, 3.1, 0),
            _Move(_RIGHT, 2.9, 3.9, _right_arm(np.add(grasp, [0, 0, 0.1]))),
            _Move(_RIGHT, 3.2, 4.5, _right_arm(_MEETING)),
            _Move(_LEFT, 0.0, 4.0, _left_arm(np.add(_MEETING, [-0.1, 0, 0]))),
            _Move(_LEFT_GRIPPER, 1.5, 3.5, 1),
            _Move(_LEFT, 3.9, 5.0, _left_arm(_MEETING)),
            _Move(_LEFT_GRIPPER, 4.7, 5.8, 0),
            _Move(_RIGHT_GRIPPER, 5.5, 6.6, 1),
            _Move(_LEFT, 6.0, DURATION, _left_arm(np.add(_MEETING, [-0.08, 0, 0]))),
            _Move(_RIGHT, 6.0, DURATION, _right_arm(np.add(_MEETING, [0.06, 0, 0.04]))),
        ]
        self._begins, self._ends = np.array([(move.begin, move.end) for move in moves]).T
        self._changes, pose = np.zeros((len(moves), len(_START))), _START.copy()
        for change, move in zip(self._changes, moves, strict=True):
            change[move.joints] = move.target - pose[move.joints]
            pose += change

    def commands(self, times: Array) -> Array:
        """Return the commands at `times` [n], in seconds, as [n, 14]."""
        done = np.clip((times[:, None] - self._begins) / (self._ends - self._begins), 0, 1)
        return _START + (1 - np.cos(np.pi * done)) / 2 @ self._changes


def _right_arm(point: Array) -> Array:
    joints = _arm(_BASE_X - point[0], _BASE_Y - point[1], point[2], _PITCH)
    joints[5] = joints[0] * np.sin(_PITCH)  # keeps the fingers square to the cube
    return joints


def _left_arm(point: Array) -> Array:
    joints = _arm(point[0] + _BASE_X, point[1] - _BASE_Y, point[2], 0.0)
    joints[5] = np.pi / 2  # its fingers close on the faces that the right hand leaves free
    return joints


def _arm(ahead: float, aside: float, height: float, pitch: float) -> Array:
    """Return the six joints that put the fingertips at a point, given from the arm's base."""
    out = np.hypot(ahead, aside) - _HAND * np.cos(pitch)
    up = height + _HAND * np.sin(pitch) - _SHOULDER_HEIGHT
    upper, reach = np.hypot(_UPPER_ARM, _ELBOW_OFFSET), np.hypot(out, up)
    at_shoulder = np.arccos((upper**2 + reach**2 - _FOREARM**2) / (2 * upper * reach))
    at_wrist = np.arccos((_FOREARM**2 + reach**2 - upper**2) / (2 * _FOREARM * reach))
    shoulder = np.arctan2(out, up) - at_shoulder - np.arctan2(_ELBOW_OFFSET, _UPPER_ARM)
    forearm = at_wrist - np.arctan2(up, out)  # how far it points down
    return np.array([np.arctan2(aside, ahead), shoulder, forearm - shoulder, 0, pitch - forearm, 0])
