"""Faults that show only in a camera's pixels: frozen, flat, grey or wrongly shaped frames."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from vla_ros.core.chunk import Space
from vla_ros.core.finding import Finding
from vla_ros.core.observation import Array, Observation
from vla_ros.core.status import Level
from vla_ros.core.units import to_ns
from vla_ros.robot.codecs.pose import TOOL_QUANTITIES
from vla_ros.robot.columns import Column

_SAMPLES = 64  # pixels that are read along a frame's longer side, at least
_FLAT = 3.0  # grey levels of deviation, which sensor noise alone reaches
_FROZEN_AFTER = to_ns(1.0)
_CAMERA_LAG = to_ns(0.3)  # a picture may show a motion this much later than the joints do
_MOTION = {"rad": 0.05, "m": 0.01}  # a camera that sees the arm cannot miss this much motion
_FAR = 10  # times that motion, in one joint, which not every camera can miss
_ASPECT_TOLERANCE = 0.05


class PictureMonitor:
    """Looks at one camera's frame in each observation. `problems` are those of the last one.

    A simulator's picture has no noise, so a picture that stands still is no fault by itself. It is
    frozen if most of the arm's joints have moved meanwhile. Where the last change touched most
    pixels, as sensor noise does, one joint is enough. It stays frozen until it changes, even if the
    arm stops. A camera that has once shown colour is not reported as grey, since it may only be
    looking at a grey table.
    """

    def __init__(self, topic: str, state: Sequence[Column], trained_size: Sequence[float]) -> None:
        """`trained_size` is the training frames' height and width, or empty if it is unknown."""
        self._topic, self.trained_size = topic, trained_size
        poses = (Space.JOINT_POSITION, *TOOL_QUANTITIES)
        self._arm = [i for i, c in enumerate(state) if c.space in poses and c.unit in _MOTION]
        self._motion = np.array([_MOTION[state[i].unit] * abs(state[i].scale) for i in self._arm])
        self._pixels: Array = np.zeros(0)
        self._changed_at, self._pose_then = 0, np.zeros(len(self._arm))
        self._has_moved = np.zeros(len(self._arm), bool)
        self._explained_at = 0
        """When the arm's rest last explained why the picture stands still."""
        self._is_noisy = self._has_shown_colour = self._should_differ = self._has_missed = False
        self.problems: list[Finding] = []

    @property
    def is_blind(self) -> bool:
        """Whether it is flat or frozen, or has missed a motion that some camera must see."""
        return self._has_missed or any(each.kind in ("flat", "frozen") for each in self.problems)

    def note(self, observation: Observation, camera: str, *, is_driven: bool = False) -> None:
        """`is_driven` says that the executor moves the arm. It counts if the state has no pose."""
        frame = observation.images[camera][-1]
        step = max(1, max(frame.shape) // _SAMPLES)
        # [3, height, width], because NumPy is slow to reduce along a short last axis.
        pixels = frame[::step, ::step].transpose(2, 0, 1).astype(np.int16, order="C")
        stamp = observation.stamp_ns
        pose = self._pose_then
        if self._arm:
            pose = np.atleast_2d(np.asarray(observation.state))[-1, self._arm]
        if not np.array_equal(pixels, self._pixels) or stamp < self._changed_at:
            is_alike = pixels.shape == self._pixels.shape
            self._is_noisy = is_alike and (pixels != self._pixels).any(axis=0).mean() > 0.5
            self._pixels, self._changed_at, self._pose_then = pixels, stamp, pose
            self._has_moved[:] = False
            self._should_differ = self._has_missed = is_driven = False
        motions = abs(pose - self._pose_then) / self._motion
        self._has_moved |= motions > 1
        self._has_missed |= stamp >= self._changed_at + _FROZEN_AFTER and bool(any(motions > _FAR))
        if self._arm:
            enough = 0 if self._is_noisy else len(self._arm) / 2
            self._should_differ = self._has_moved.sum() > enough
        else:
            self._should_differ |= self._is_noisy and is_driven
        if not self._should_differ:
            self._explained_at = stamp
        self._has_shown_colour = self._has_shown_colour or np.ptp(pixels, axis=0).max() > 1
        found = [*self._content_faults(stamp), *self._shape_faults(*frame.shape[:2])]
        self.problems = [Finding(self._topic, kind, detail, Level.WARN) for kind, detail in found]

    def _content_faults(self, stamp: int) -> Iterator[tuple[str, str]]:
        if self._pixels.std(axis=(1, 2)).max() < _FLAT:
            yield "flat", "the picture is one flat colour. Check the lens cap, light and driver."
        elif stamp >= max(self._changed_at + _FROZEN_AFTER, self._explained_at + _CAMERA_LAG):
            yield "frozen", "the picture is frozen while the arm moves. Restart the camera."
        elif not self._has_shown_colour:
            detail = (
                "the picture is grey. Use the camera's colour topic. A YUV or Bayer camera's "
                "compressed topic is grey, so use its raw one."
            )
            yield "grey", detail

    def _shape_faults(self, height: int, width: int) -> Iterator[tuple[str, str]]:
        if not self.trained_size:
            return
        trained_height, trained_width = self.trained_size
        ours, theirs = math.log(width / height), math.log(trained_width / trained_height)
        sizes = f"frames are {width}x{height}, but {trained_width:g}x{trained_height:g} in training"
        if ours * theirs < 0:
            yield "turned", f"{sizes}, so they seem turned. Set `camera.NAME.rotation`."
        elif abs(ours - theirs) > _ASPECT_TOLERANCE:
            fix = (
                "Use the resolution of training, or set `camera.NAME.crop`. If the recorder "
                "squashed its frames, set `camera.NAME.resize`."
            )
            yield "aspect", f"{sizes}, so the policy sees another field of view. {fix}"
