"""The policy node's running comparison of its set-up and its inputs with the training data."""

from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from vla_ros.checks.mismatches import find_mismatches, judge
from vla_ros.checks.picture_monitor import PictureMonitor
from vla_ros.checks.state_range import StateRange
from vla_ros.checks.training import Training
from vla_ros.core.finding import Finding
from vla_ros.core.observation import Observation
from vla_ros.core.policy_info import PolicyInfo, camera_keys
from vla_ros.robot.chunk_layout import ChunkLayout


class TrainingMonitor:
    """Keeps the mismatches with training, except for the kinds that are `ignored`."""

    def __init__(self, layout: ChunkLayout, info: PolicyInfo, ignored: Collection[str]) -> None:
        self._ignored, self._layout, training = ignored, layout, Training.gather(info)
        self._range = None if layout.gaps else StateRange.of(layout.state, training)
        self._pictures = picture_monitors(layout, info, training)
        self._of_setup = self._unless_ignored(find_mismatches(layout, info, training))
        self._of_state: list[Finding] = []

    @property
    def contradictions(self) -> list[Finding]:
        """The mismatches that keep chunks from being control_ready."""
        return [each for each in (*self._of_setup, *self._of_state) if each.is_error]

    @property
    def setup_warnings(self) -> list[str]:
        """All that is wrong with the set-up, starting with why chunks are not control_ready."""
        layout = self._layout
        gaps = [f"{'; '.join(layout.gaps)}."] if layout.gaps else []
        return [
            *(f"Chunks are not control_ready: {each}" for each in (*gaps, *self.contradictions)),
            *layout.warnings,
            *(str(each) for each in self._of_setup if not each.is_error),
        ]

    @property
    def sensor_warnings(self) -> list[Finding]:
        """The warnings about the last observation."""
        of_pictures = self._unless_ignored(
            replace(problem, kind="cameras")
            for monitor in self._pictures.values()
            for problem in monitor.problems
        )
        return [each for each in (*of_pictures, *self._of_state) if not each.is_error]

    @property
    def is_blind(self) -> bool:
        """Whether every camera was flat or frozen in the last observation."""
        if "cameras" in self._ignored or not self._pictures:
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
            self._of_state = self._unless_ignored(self._range.compare(newest))

    def _unless_ignored(self, found: Iterable[Finding]) -> list[Finding]:
        return [judge(each, ()) for each in found if each.kind not in self._ignored]


def picture_monitors(
    layout: ChunkLayout, info: PolicyInfo, training: Training
) -> dict[str, PictureMonitor]:
    """Make a monitor for each name in `cameras`."""
    cameras = layout.robot.cameras
    return {
        name: PictureMonitor(cameras[name].topic, layout.state, training.frame_sizes.get(key, ()))
        for name, key in zip(cameras, camera_keys(info, cameras), strict=True)
    }
