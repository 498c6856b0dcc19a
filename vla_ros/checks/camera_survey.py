"""Look for faults in the cameras' pictures, and compare their views with those of training."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import cv2
import numpy as np

from vla_ros.checks.mismatches import judge
from vla_ros.checks.training import Training
from vla_ros.checks.training_monitor import picture_monitors
from vla_ros.core.finding import Finding, FindingCounts
from vla_ros.core.observation import Array, Observation
from vla_ros.core.policy_info import PolicyInfo, camera_keys
from vla_ros.core.status import Level
from vla_ros.recordings.stream import resolve_topic
from vla_ros.robot.chunk_layout import ChunkLayout

_THUMBNAIL = (16, 12)  # coarse enough that a moved object or arm changes little of it
_MAX_THUMBNAILS = 500
_FATAL = ("flat", "frozen", "turned")
# Each works on thumbnails [frames, height, width, 3].
_CORRECTIONS: dict[str, Callable[[Array], Array]] = {
    "turned by 180 degrees (`rotation`)": lambda views: views[:, ::-1, ::-1],
    "mirrored horizontally (`flip`)": lambda views: views[:, :, ::-1],
    "mirrored vertically (`flip`)": lambda views: views[:, ::-1],
    "with red and blue exchanged (`swap_red_blue`)": lambda views: views[..., ::-1],
}


class CameraSurvey:
    """Takes each observation. `trained` has frames of the data set, by the policy's camera keys."""

    def __init__(
        self,
        layout: ChunkLayout,
        info: PolicyInfo,
        training: Training,
        trained: Mapping[str, Sequence[Array]],
    ) -> None:
        self._cameras = cameras = layout.robot.cameras
        self._monitors = picture_monitors(layout, info, training)
        self._keys = dict(zip(cameras, camera_keys(info, cameras), strict=True))
        self._frames = trained
        self._trained = {key: np.array([*map(_thumbnail, each)]) for key, each in trained.items()}
        self._seen: dict[str, list[Array]] = {name: [] for name in cameras}
        self._faults = {name: FindingCounts() for name in cameras}
        self._observations = 0

    def add(self, observation: Observation) -> None:
        self._observations += 1
        for name, monitor in self._monitors.items():
            monitor.note(observation, name)
            for problem in monitor.problems:
                self._faults[name].add(problem)
            if self._trained and self._observations <= _MAX_THUMBNAILS:
                self._seen[name].append(_thumbnail(observation.images[name][-1]))

    def nearest_in_training(self, observation: Observation) -> dict[str, list[Array]]:
        """Find the training frame that is most like each camera's newest, if it has any."""
        found = {}
        for name, key in self._keys.items():
            if key in self._trained:
                view = _thumbnail(observation.images[name][-1])[None]
                nearest = int(_distances(view, self._trained[key]).argmin())
                found[name] = [self._frames[key][nearest]]
        return found

    def findings(self, ignored: Collection[str]) -> Iterator[Finding]:
        for name in self._keys:
            topic = resolve_topic(self._cameras[name].topic)
            for mismatch in (*self._picture_faults(name), *self._other_view(name)):
                yield judge(replace(mismatch, subject=topic), ignored)

    def _picture_faults(self, name: str) -> Iterator[Finding]:
        trained = self._trained.get(self._keys[name])
        for fault in self._faults[name].commonest_first():
            if fault.kind == "grey" and trained is not None and np.ptp(trained, axis=3).max() <= 1:
                continue
            text = f"In {fault.count} of {self._observations} observations, {fault.message}"
            is_lasting = fault.count > self._observations / 4
            level = Level.ERROR if fault.kind in _FATAL and is_lasting else Level.WARN
            yield Finding("", "cameras", text, level)

    def _other_view(self, name: str) -> Iterator[Finding]:
        """Warn only of a clear likeness, because the scene may have changed since training."""
        key = self._keys[name]
        if key not in self._trained or not self._seen[name]:
            return
        views, own = np.array(self._seen[name]), self._trained[key]
        names = {each: camera for camera, each in self._keys.items()}
        candidates = {
            f"It looks like the view that `{names.get(other, other)}` had in training, and not "
            f"like that of `{name}`. The two seem swapped: check `camera.NAME.topic`.": _distance(
                views, theirs
            )
            for other, theirs in self._trained.items()
            if other != key
        }
        for words, correct in _CORRECTIONS.items():
            candidates[f"It is more like training {words}."] = _distance(correct(views), own)
        text, distance = min(candidates.items(), key=lambda each: each[1])
        if distance < min(0.4, 0.6 * _distance(views, own) - 0.02):
            yield Finding("", "cameras", text, Level.WARN)


def _thumbnail(frame: Array) -> Array:
    return cv2.resize(frame, _THUMBNAIL, interpolation=cv2.INTER_AREA)


def _distances(first: Array, second: Array) -> Array:
    """Return one minus the correlation of each pair of thumbnails, which ignores the exposure."""

    def standardized(views: Array) -> Array:
        rows = views.reshape(len(views), -1).astype(np.float64)
        rows -= rows.mean(axis=1, keepdims=True)
        return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-9)

    return 1 - standardized(first) @ standardized(second).T


def _distance(views: Array, trained: Array) -> float:
    """Return the mean distance from a view to its nearest training frame."""
    return float(_distances(views, trained).min(axis=1).mean())
