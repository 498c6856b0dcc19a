"""Check that a robot's episodes can be added to a data set that exists."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from vla_ros.checkpoints.files import read_json
from vla_ros.checks.recorded_robot import compare_robots
from vla_ros.core.errors import BagError, SettingsError, listing
from vla_ros.core.observation import Array
from vla_ros.export import lerobot_layout as layout
from vla_ros.export.video_writer import ENCODERS
from vla_ros.recordings.dataset_meta import DatasetMeta, reading_layout
from vla_ros.recordings.lerobot import LeRobotDataset
from vla_ros.robot.parts import bare_name
from vla_ros.robot.robot import Robot

logger = logging.getLogger(__name__)


def check_fit(folder: Path, robot: Robot) -> DatasetMeta:
    """Return the data set's description. Raise VlaError unless it is whole and of this robot."""
    with LeRobotDataset(folder) as dataset, reading_layout(folder):
        meta, info = dataset.meta, read_json(folder / "meta/info.json")
        causes = list(_format_faults(info)) or list(_feature_faults(info, meta, robot))
        if not causes:
            _check_whole(dataset, info["total_frames"])
    if meta.robot:
        recorded = Robot.from_parameters(meta.robot)
        cameras = {name: name for name in robot.cameras if name in recorded.cameras}
        for finding in compare_robots(robot, recorded, cameras):
            (causes.append if finding.is_error else logger.warning)(finding.message)
    if causes:
        raise SettingsError(
            f"These episodes do not fit {folder}. {' '.join(causes)} Use the parameters that it "
            "was made with, or choose another --out."
        )
    if layout.INTERVENTION not in info["features"]:
        logger.warning(f"{folder} has no `intervention`, so take-overs are not marked in it.")
    return meta


def check_units(folder: Path, meta: DatasetMeta, ranges: Mapping[str, Array]) -> None:
    """Compare new values' `ranges`, each [2, width], with a data set that records no robot.

    Degrees are 57 times as large as radians, so a factor of 10 tells them from other motions.
    """
    for feature in (each for each in (meta.state, meta.action) if each.key):
        if not {"min", "max"} <= feature.statistics.keys():
            raise BagError(f"{folder} has no statistics, so its units cannot be checked.")
        ours, theirs = (
            ranges[feature.key],
            np.array([feature.statistics[x] for x in ("min", "max")]),
        )
        new, old = abs(ours).max(axis=0), abs(theirs).max(axis=0)
        if (is_unlike := (new > 10 * old) | (old > 10 * new)).mean() > 0.5:
            column = int(np.argmax(is_unlike))
            given, known = ("{:.3g} to {:.3g}".format(*each[:, column]) for each in (ours, theirs))
            raise SettingsError(
                f"These episodes do not fit {folder}. In {feature.key}, {feature.names[column]} "
                f"runs from {given}, and there from {known}. Check `units` and the scales."
            )


def _format_faults(info: Mapping[str, Any]) -> Iterator[str]:
    paths = info["data_path"], info["video_path"] or layout.VIDEO_PATH
    if info["codebase_version"] != "v3.0" or paths != (layout.DATA_PATH, layout.VIDEO_PATH):
        yield "It is not in the format v3.0, to which LeRobot can convert it."
    for key, feature in info["features"].items():
        codec = (feature.get("info") or {}).get("video.codec")
        if feature["dtype"] in ("video", "image") and codec not in ENCODERS:
            yield f"Its {key} is not a video in {' or '.join(ENCODERS)}."
        elif key in (layout.STATE, layout.ACTION) and feature["dtype"] != "float32":
            yield f"Its {key} is not float32."


def _feature_faults(info: Mapping[str, Any], meta: DatasetMeta, robot: Robot) -> Iterator[str]:
    if abs(robot.control_rate - meta.rate) > 1e-6:
        yield f"`control_rate` is {robot.control_rate:g} Hz, but the data set has {meta.rate:g}."
    ours, theirs = (
        layout.feature_keys(robot),
        info["features"].keys() - layout.SCALAR_FEATURES.keys(),
    )
    if {*ours} != theirs:
        yield f"They would have {listing(sorted(ours))}, but it has {listing(sorted(theirs))}."
    elif not meta.robot:
        for parameter, names, feature in (
            ("joints", robot.state_names, meta.state),
            ("action_names", robot.action_names, meta.action),
        ):
            if [*map(bare_name, names)] != [*map(bare_name, feature.names)]:
                yield f"`{parameter}` is {listing(names)}, but it has {listing(feature.names)}."


def _check_whole(dataset: LeRobotDataset, total_frames: int) -> None:
    warnings = dataset.available(None, dataset.meta.cameras)[1]
    rows = sum(
        pq.read_metadata(path).num_rows for path in layout.table_files(dataset.path / "data")
    )
    if warnings or rows != total_frames:
        cause = warnings[0] if warnings else f"It has {rows} rows, and lists {total_frames}."
        raise BagError(f"{dataset.path} is not whole, so nothing can be added. {cause}")
