"""The `meta/` folder of a LeRobot data set, which records what its checkpoints do not."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from vla_ros.checkpoints.files import check_downloaded, read_json
from vla_ros.core.errors import BagError, CheckpointError, first_line
from vla_ros.core.observation import Array
from vla_ros.core.user_files import user_path
from vla_ros.recordings.robot_record import read_robot_record
from vla_ros.robot.columns import is_gripper_name

EPISODE_SPACING = 1000 * 10**9
"""Data sets keep no capture times, so episode n is taken to start at n + 1 times this (ns)."""

# LeRobot's names of the two features, and then openpi's.
_STATE_KEYS, _ACTION_KEYS = ("observation.state", "state"), ("action", "actions")
_ENVIRONMENT_KEYS = ("observation.environment_state",)


@dataclass(frozen=True)
class Feature:
    """A state or the action of a data set. The defaults mean that it has none."""

    key: str = ""
    width: int = 0
    names: tuple[str, ...] = ()
    """This is empty unless the data set gives each column a name of its own."""
    statistics: Mapping[str, Array] = field(default_factory=dict, compare=False)
    """These are `min`, `max`, `mean` and `std`, each [width], where the data set records them."""


@dataclass(frozen=True)
class DatasetMeta:
    """A data set's frame rate (Hz), columns and colour cameras. The defaults mean unknown."""

    rate: float = 0.0
    state: Feature = Feature()
    action: Feature = Feature()
    cameras: tuple[str, ...] = ()
    frame_sizes: Mapping[str, tuple[int, ...]] = field(default_factory=dict, compare=False)
    """Each camera's frames have this height and width (pixels), where the data set records them."""
    environment: Feature = Feature()
    robot: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """The parameters of the robot that made it, by dotted name, if `vla-ros export` wrote it."""

    @property
    def in_percent(self) -> bool:
        """Whether joints are in percent of their calibrated range, which no field says.

        LeRobot clips them to -100..100, so an arm joint that touched its stop is at exactly 100.
        """
        known = [f for f in (self.state, self.action) if {"min", "max"} <= f.statistics.keys()]
        reaches = [np.maximum(abs(f.statistics["min"]), abs(f.statistics["max"])) for f in known]
        return all((reach <= 100).all() for reach in reaches) and any(
            reach == 100 and not _may_be_gripper(feature, column)
            for feature, each in zip(known, reaches, strict=True)
            for column, reach in enumerate(each)
        )


def _may_be_gripper(feature: Feature, column: int) -> bool:
    """A gripper runs from 0 to 100 beside joints in degrees too. It is the last of its arm."""
    lows = feature.statistics["min"]
    ends_an_arm = column + 1 in (len(lows), len(lows) / 2 if len(lows) > 8 else 0)
    is_named = any(is_gripper_name(name) for name in feature.names[column : column + 1])
    return bool(lows[column] == 0 or (lows[column] > 0 and (ends_an_arm or is_named)))


def info_file(path: str | Path) -> Path | None:
    """Find a data set's info.json, given its folder, its meta folder or that file."""
    given = user_path(path)
    places = [given / "meta" / "info.json", given / "info.json"]
    if given.suffix == ".json":
        places.append(given)
    try:
        return next((place for place in places if place.is_file()), None)
    except OSError:
        return None


def is_dataset(path: str | Path) -> bool:
    """Tell a LeRobot data set by meta/info.json. A bag's folder may have another info.json."""
    file = info_file(path)
    return file is not None and file.absolute().parent.name == "meta"


def read_meta(path: str | Path) -> DatasetMeta:
    """Read a data set's description, which needs none of its episodes."""
    if not (file := info_file(path)):
        raise BagError(f"{user_path(path)} has no info.json. Give a LeRobot data set's folder.")
    with reading_layout(file.parent):
        info = read_json(file)
        features, rate = info["features"], float(info["fps"])
        if not 0 < rate <= 2000:
            raise ValueError(f"fps is {rate:g}")
        keys = [
            next((key for key in candidates if key in features), "")
            for candidates in (_STATE_KEYS, _ACTION_KEYS, _ENVIRONMENT_KEYS)
        ]
        statistics = _read_statistics(file.parent, keys)
        state, action, environment = (
            _feature(key, features[key], statistics.get(key, {})) if key else Feature()
            for key in keys
        )
        cameras = tuple(key for key, each in features.items() if _is_colour_camera(each))
        shapes = {key: features[key].get("shape") or () for key in cameras}
        sides = {key: tuple(x for x in shape if x > 4) for key, shape in shapes.items()}
        sizes = {key: size for key, size in sides.items() if len(size) == 2}  # without channels
        robot = read_robot_record(file.parent)
        return DatasetMeta(rate, state, action, cameras, sizes, environment, robot)


@contextmanager
def reading_layout(path: Path) -> Iterator[None]:
    """Turn the errors that unexpected contents of `path` lead to into a BagError."""
    try:
        yield
    except CheckpointError as error:
        raise BagError(str(error)) from None
    except (LookupError, TypeError, AttributeError, ValueError, OSError, OverflowError) as error:
        raise BagError(
            f"{path} is not laid out as LeRobot writes it ({type(error).__name__}: "
            f"{first_line(error)}). Give a LeRobot v2 or v3 data set, or download it again."
        ) from None


def json_lines(path: Path) -> Iterator[Any]:
    check_downloaded(path)
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                yield from [json.loads(line)] if line.strip() else ()
            except ValueError:
                raise BagError(
                    f"Line {number} of {path} is not valid JSON. Fix it, or download it again."
                ) from None


def _is_colour_camera(feature: dict[str, Any]) -> bool:
    details = feature.get("info") or feature.get("video_info") or {}
    is_depth = details.get("is_depth_map") or details.get("video.is_depth_map")
    return feature["dtype"] in ("video", "image") and not is_depth


def _feature(key: str, described: dict[str, Any], statistics: dict[str, Any]) -> Feature:
    names = _names(described.get("names"))
    width = math.prod(described.get("shape") or [len(names)])
    arrays: dict[str, Array] = {
        name: np.array(statistics[name], np.float64).ravel()
        for name in ("min", "max", "mean", "std")
        if name in statistics and np.size(statistics[name]) >= width
    }
    return Feature(key, width, tuple(names) if len({*names}) == len(names) == width else (), arrays)


def _names(names: Any) -> list[str]:
    """Flatten feature names, which older data sets nest, as in {"motors": [...]}."""
    if isinstance(names, str):
        return [names]
    if isinstance(names, dict) and all(isinstance(index, int) for index in names.values()):
        return sorted(names, key=names.__getitem__)
    parts = names.values() if isinstance(names, dict) else names or ()
    return [name for part in parts for name in _names(part)]


def _read_statistics(folder: Path, keys: list[str]) -> dict[str, Any]:
    """v2.1 has statistics only per episode, which are pooled here."""
    if (whole := folder / "stats.json").exists():
        return read_json(whole)
    if not (per_episode := folder / "episodes_stats.jsonl").exists():
        return {}
    found: dict[str, list[Any]] = {}
    for line in json_lines(per_episode):
        for key in {*keys} & line["stats"].keys():
            each = line["stats"][key]
            values = [each[name] for name in ("min", "max", "mean", "std", "count")]
            found.setdefault(key, []).append(np.broadcast_arrays(*values))
    return {key: _pooled(*np.array(rows).swapaxes(0, 1)) for key, rows in found.items()}


def _pooled(low: Array, high: Array, means: Array, stds: Array, counts: Array) -> dict[str, Array]:
    mean = np.average(means, axis=0, weights=counts)
    variance = np.average(stds**2 + (means - mean) ** 2, axis=0, weights=counts)
    return {"min": low.min(axis=0), "max": high.max(axis=0), "mean": mean, "std": variance**0.5}
