"""All that is known of a policy's training data, from its checkpoint and its data set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from vla_ros.core.observation import Array
from vla_ros.core.policy_info import PolicyInfo, training_record
from vla_ros.families.registry import find_family
from vla_ros.recordings.dataset_meta import DatasetMeta, Feature
from vla_ros.robot.camera_names import match_cameras, same_name
from vla_ros.robot.columns import Column


@dataclass(frozen=True, eq=False)
class Distribution:
    """The statistics of the state or of the actions. Each array is [width]."""

    mean: Array
    deviation: Array
    low: Array
    high: Array
    has_extremes: bool
    """Whether `low` and `high` were recorded. If not, they are two deviations from the mean."""

    @classmethod
    def of(cls, statistics: Mapping[str, ArrayLike], width: int) -> "Distribution | None":
        """Take `mean` and `std`, and also `min` and `max`, if they are finite and this wide."""
        arrays = {name: np.asarray(values, np.float64) for name, values in statistics.items()}
        known = {n: a for n, a in arrays.items() if a.shape == (width,) and np.isfinite(a).all()}
        if not width or not {"mean", "std"} <= known.keys():
            return None
        mean, deviation = known["mean"], known["std"]
        if {"min", "max"} <= known.keys():
            return cls(mean, deviation, known["min"], known["max"], True)
        return cls(mean, deviation, mean - 2 * deviation, mean + 2 * deviation, False)

    def in_ros_units(self, columns: Sequence[Column]) -> "Distribution":
        """Convert from the policy's units. There may be fewer columns, if the rest is padding."""
        scale, offset = np.array([(each.scale, each.offset) for each in columns]).reshape(-1, 2).T
        width = len(columns)
        mean, *ends = ((x[:width] - offset) / scale for x in (self.mean, self.low, self.high))
        deviation = self.deviation[:width] / abs(scale)
        return Distribution(mean, deviation, np.min(ends, 0), np.max(ends, 0), self.has_extremes)


@dataclass(frozen=True, eq=False)
class Training:
    """The training data, in the policy's units. Whatever is empty, 0 or None is unknown."""

    state: Distribution | None = None
    action: Distribution | None = None
    """It describes the model's output, which is a delta in the columns that `delta_mask` marks."""
    state_names: tuple[str, ...] = ()
    action_names: tuple[str, ...] = ()
    cameras: Mapping[str, str] = field(default_factory=dict)
    """The policy's cameras that got frames, each with its key in the data set or else ""."""
    frame_sizes: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """The height and width of each camera's frames (pixels)."""
    rate: float = 0.0
    in_percent: bool = False
    """Whether joints are known to be in percent of their calibrated range."""
    warnings: tuple[str, ...] = ()

    @classmethod
    def gather(cls, info: PolicyInfo, dataset: DatasetMeta | None = None) -> "Training":
        """The checkpoint's own statistics come first, since the model was trained through them."""
        record, dataset = training_record(info), dataset or DatasetMeta()
        own_state = {"mean": info.state_centre, "std": info.state_deviation, **record.state}
        state = Distribution.of(own_state, info.state_width)
        action = Distribution.of(record.action, info.action_width)
        width = info.state_width if info.state_width_known else dataset.state.width
        recorded = Distribution.of(dataset.state.statistics, width)
        warnings = []
        if state and recorded and (abs(recorded.mean - state.mean) > _leeway(state)).any():
            warnings.append(
                "The data set's state has other means than the checkpoint's statistics, so the "
                "policy may not have been trained on it. The checkpoint's are used."
            )
        elif recorded and not (state and state.has_extremes):
            state = recorded
        if not action and not any(info.delta_mask):
            action = Distribution.of(dataset.action.statistics, info.action_width)
        state_names = dataset.state.names if dataset.state.width == width else ()
        fits = len(dataset.action.names) == info.action_width
        action_names = info.action_names or (dataset.action.names if fits else ())
        cameras = _dataset_cameras(info, dataset) or dict.fromkeys(record.cameras, "")
        sizes = {key: dataset.frame_sizes.get(theirs) for key, theirs in cameras.items()}
        own = DatasetMeta(
            state=_feature(state, state_names or action_names),
            action=_feature(action, action_names),
        )
        return cls(
            state,
            action,
            state_names,
            action_names,
            cameras,
            {**record.frame_sizes, **{key: size for key, size in sizes.items() if size}},
            dataset.rate,
            dataset.in_percent or own.in_percent,
            tuple(warnings),
        )


def _leeway(state: Distribution) -> Array:
    """Return how far the mean of another selection of the same episodes may lie."""
    return state.deviation + np.median(state.deviation) + 1e-6


def _feature(known: Distribution | None, names: tuple[str, ...]) -> Feature:
    if not known or not known.has_extremes:
        return Feature()
    return Feature(names=names, statistics={"min": known.low, "max": known.high})


def _dataset_cameras(info: PolicyInfo, dataset: DatasetMeta) -> dict[str, str]:
    """Pair the policy's cameras with the data set's, or none where that is not certain."""
    named = match_cameras(info.cameras, dataset.cameras, same_name)
    family = find_family(info.family)
    if not named and family and family.has_camera_slots:
        return dict.fromkeys(info.cameras[: len(dataset.cameras)], "")
    is_complete = len(named) in (len(info.cameras), len(dataset.cameras))
    return named if is_complete else {}
