"""The policy node's running comparison of its set-up and its inputs with the training data."""

import numpy as np

from vla_ros.checks.mismatches import Mismatch, find_mismatches
from vla_ros.checks.picture_monitor import PictureMonitor
from vla_ros.checks.state_range import StateRange
from vla_ros.checks.training import Training
from vla_ros.core.observation import Observation
from vla_ros.core.policy_info import PolicyInfo, camera_keys
from vla_ros.robot.chunk_layout import ChunkLayout
from vla_ros.settings.node import PolicyNodeSettings


class TrainingMonitor:
    """Its mismatches leave out the kinds in `ignore_checks`."""

    def __init__(self, settings: PolicyNodeSettings, info: PolicyInfo, layout: ChunkLayout) -> None:
        self._settings, training = settings, Training.gather(info)
        self._range = None if layout.gaps else StateRange.of(layout.state, training)
        self._pictures = picture_monitors(settings, info, layout, training)
        self._static = find_mismatches(settings, info, layout, training)
        self._of_state: list[Mismatch] = []

    @property
    def contradictions(self) -> list[Mismatch]:
        """Why chunks must not be control_ready."""
        found = self._heeded([*self._static, *self._of_state])
        return [each for each in found if each.is_contradiction]

    @property
    def setup_warnings(self) -> list[Mismatch]:
        return [each for each in self._heeded(self._static) if not each.is_contradiction]

    @property
    def sensor_warnings(self) -> list[Mismatch]:
        """About the last observation."""
        of_pictures = [
            Mismatch("cameras", str(problem), is_contradiction=False)
            for monitor in self._pictures.values()
            for problem in monitor.problems
        ]
        found = self._heeded([*of_pictures, *self._of_state])
        return [each for each in found if not each.is_contradiction]

    @property
    def is_blind(self) -> bool:
        """Whether every camera was flat or frozen in the last observation."""
        if "cameras" in self._settings.ignore_checks or not self._pictures:
            return False
        return all(monitor.is_blind for monitor in self._pictures.values())

    def inherit(self, other: "TrainingMonitor") -> None:
        """Keep what another policy's monitor saw, since a new checkpoint thaws no camera."""
        for camera, monitor in other._pictures.items():
            monitor.trained_size = self._pictures[camera].trained_size
        self._pictures = other._pictures

    def note(self, observation: Observation, *, is_driven: bool = False) -> None:
        for camera, monitor in self._pictures.items():
            monitor.note(observation, camera, is_driven=is_driven)
        if self._range:
            newest = np.atleast_2d(np.asarray(observation.state))[-1]
            self._of_state = list(self._range.compare(newest))

    def _heeded(self, found: list[Mismatch]) -> list[Mismatch]:
        return [each for each in found if each.kind not in self._settings.ignore_checks]


def picture_monitors(
    settings: PolicyNodeSettings, info: PolicyInfo, layout: ChunkLayout, training: Training
) -> dict[str, PictureMonitor]:
    """By the names in `cameras`."""
    return {
        name: PictureMonitor(
            settings.camera_settings(name).topic, layout.state, training.frame_sizes.get(key, ())
        )
        for name, key in zip(settings.cameras, camera_keys(info, settings.cameras), strict=True)
    }
