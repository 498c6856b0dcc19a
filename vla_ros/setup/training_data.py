"""Find a policy's training data set on this machine, and sample its frames."""

import itertools
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from vla_ros.checks.training import Training
from vla_ros.core.errors import BagError, SettingsError
from vla_ros.core.observation import Array
from vla_ros.core.policy_info import Origin, PolicyInfo, accepts_state_width, training_record
from vla_ros.recordings.dataset import Episode
from vla_ros.recordings.dataset_meta import DatasetMeta, info_file, read_meta
from vla_ros.recordings.opening import open_dataset
from vla_ros.robot.camera_names import in_order, match_cameras, shared_words

_EPISODES, _FRAMES_PER_EPISODE = 4, 6
_STARTS, _MOTIONS = 15, 8


@dataclass
class TrainingData:
    """The training data set. Without one, `path` is empty."""

    path: str = ""
    meta: DatasetMeta = field(default_factory=DatasetMeta)
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def find(cls, info: PolicyInfo, given: str | None) -> "TrainingData":
        """Take the `given` one, or the one that train_config.json names. Nothing is downloaded."""
        if given:
            return cls(given, _fitting_meta(given, info))
        if not (path := _named_by_checkpoint(info)):
            return cls()
        try:
            return cls(str(path), _fitting_meta(path, info))
        except (BagError, SettingsError) as error:
            return cls(warnings=[f"The data set in train_config.json is not used. {error}"])

    def frames(self, training: Training) -> dict[str, list[Array]]:
        """Sample RGB frames for each of the policy's cameras, from all over a few episodes.

        The result is empty if only the meta folder has been downloaded.
        """
        keys = dict(training.cameras)
        if not all(keys.values()):  # numbered slots
            keys = match_cameras(list(keys), self.meta.cameras, shared_words, in_order)
        file = info_file(self.path) if self.path else None
        if not keys or not file or not (file.absolute().parent.parent / "data").is_dir():
            return {}
        try:
            return self._sample(keys)
        except BagError as error:
            self.warnings.append(f"No frame of the data set can be compared. {error}")
            return {}

    def tasks(self) -> list[str]:
        """Return the tasks of training. It is empty if they have not been downloaded."""
        file = info_file(self.path) if self.path else None
        if not file or not any(file.parent.glob("tasks.*")):
            return []
        from vla_ros.recordings.lerobot import read_tasks  # which loads pyarrow

        with suppress(BagError):  # `frames` reports damage
            return read_tasks(file.parent)
        return []

    def first_states(self) -> Array:
        """Return the first state of some episodes from all over the data set, [episodes, width]."""
        states = [episode.states[0] for episode in self._episodes(_STARTS)]
        return np.array([state for state in states if np.isfinite(state).all()])

    def actions(self) -> list[Array]:
        """Return the actions of some episodes from all over the data set, each [rows, width]."""
        actions = [episode.actions for episode in self._episodes(_MOTIONS)]
        return [rows for rows in actions if len(rows) > 1 and np.isfinite(rows).all()]

    def _episodes(self, count: int) -> Iterator[Episode]:
        with suppress(BagError), open_dataset(self.path) as dataset:
            indices = [index for index, files in dataset.episodes.items() if files.table.exists()]
            for position in _spread_over(len(indices), count):
                with suppress(BagError):  # `frames` reports damage
                    yield dataset.episode(indices[position])

    def _sample(self, keys: Mapping[str, str]) -> dict[str, list[Array]]:
        frames: dict[str, list[Array]] = {}
        with open_dataset(self.path) as dataset:
            present = [
                index
                for index, files in dataset.episodes.items()
                if all(window.path.exists() for window in files.videos.values())
            ]
            # Only as many are opened as it takes, starting with some from all over the data set.
            spread = [present[position] for position in _spread_over(len(present), _EPISODES)]
            candidates = dict.fromkeys([*spread, *present])
            sound = (index for index in candidates if not dataset.fault_of(index, keys.values()))
            chosen = sorted(itertools.islice(sound, _EPISODES))
            if present and not chosen:
                raise BagError(dataset.fault_of(present[0], keys.values()))
            for index in chosen:
                episode = dataset.episode(index)
                for row in _spread_over(len(episode), _FRAMES_PER_EPISODE):
                    for camera, key in keys.items():
                        frames.setdefault(camera, []).append(episode.frame(key, row))
        return frames


def _spread_over(length: int, count: int) -> list[int]:
    return np.linspace(0, length - 1, min(count, length)).astype(int).tolist()


def _fitting_meta(path: str | Path, info: PolicyInfo) -> DatasetMeta:
    meta = read_meta(path)
    width = meta.state.width
    if width and info.state_width and not accepts_state_width(info, width):
        raise SettingsError(
            f"The state in {path} has {width} values, and the policy's has {info.state_width}. "
            "Give the data set that it was trained on as --dataset."
        )
    return meta


def _named_by_checkpoint(info: PolicyInfo) -> Path | None:
    """Find the data set in its folder during training, or else in LeRobot's cache."""
    record = training_record(info)
    hub_home = Path(os.environ.get("HF_HOME", "~/.cache/huggingface"))
    cache = Path(os.environ.get("HF_LEROBOT_HOME", hub_home / "lerobot")).expanduser()
    is_local = Origin.of(info) is Origin.CHECKPOINT  # a server's paths mean nothing here
    places = [Path(record.dataset_root)] if record.dataset_root and is_local else []
    places += [cache / record.dataset_id] if record.dataset_id else []
    return next((place for place in places if info_file(place)), None)
