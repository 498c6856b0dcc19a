"""The names, files and tables of LeRobot's data set format v3.0."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from vla_ros.core.observation import Array
from vla_ros.export.staging import replace_file
from vla_ros.robot.robot import Robot

ACTION, STATE, ENVIRONMENT = "action", "observation.state", "observation.environment_state"
INTERVENTION = "intervention"
"""It is true in the frames that a person drove, as in LeRobot's own rollouts."""

DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
EPISODES_PATH = "meta/episodes/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"

_SCALARS = {INTERVENTION: "bool", "timestamp": "float32"} | dict.fromkeys(
    ("frame_index", "episode_index", "index", "task_index"), "int64"
)
SCALAR_FEATURES = {
    key: {"dtype": kind, "shape": [1], "names": None} for key, kind in _SCALARS.items()
}
"""The columns that every row has."""

OWN_EPISODE_COLUMNS = pa.schema(
    {"success": pa.bool_(), "bag": pa.string(), "bag_hash": pa.string()}
)
"""What we add to LeRobot's list of episodes: the verdict, if any, and where each came from."""


def new_info(rate: float) -> dict[str, Any]:
    """Return the info.json of a data set without episodes. The first one adds its features."""
    return {
        "codebase_version": "v3.0",
        "robot_type": None,
        "fps": int(rate) if rate == int(rate) else rate,
        "total_episodes": 0,
        "total_frames": 0,
        "total_tasks": 0,
        "chunks_size": 1000,
        "data_files_size_in_mb": 100,
        "video_files_size_in_mb": 200,
        "data_path": DATA_PATH,
        "video_path": VIDEO_PATH,
        "splits": {},
        "features": {},
    }


def camera_key(name: str) -> str:
    return name if name.startswith("observation.") else f"observation.images.{name}"


def feature_keys(robot: Robot) -> list[str]:
    """Return the features that this robot's episodes have, beside the scalar ones."""
    inputs = {STATE: robot.state_names, ENVIRONMENT: robot.environment_state_topic}
    given = [key for key, source in inputs.items() if source]
    return [ACTION, *given, *map(camera_key, robot.cameras)]


def table_files(folder: Path) -> list[Path]:
    """Return the Parquet files of `data` or of `meta/episodes`, in LeRobot's order."""
    return sorted(folder.glob("*/[!.]*.parquet"))


def to_column(values: Array) -> Any:
    """Convert [rows, width] for a table. A feature of width 1 is stored as a scalar."""
    flat, width = pa.array(values.ravel()), values.shape[1]
    return flat if width == 1 else pa.FixedSizeListArray.from_arrays(flat, width)


def to_matrix(rows: Any, keys: Sequence[str]) -> Array:
    """Return these columns of a record batch side by side, as float32 [rows, their widths]."""
    flat = (rows[key].flatten() if rows[key].type.num_fields else rows[key] for key in keys)
    columns = [each.to_numpy(zero_copy_only=False).reshape(len(rows), -1) for each in flat]
    return np.hstack(columns).astype(np.float32)


def write_table(path: Path, table: Any) -> None:
    pq.write_table(table, replace_file(path))


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    replace_file(path).write_text(json.dumps(content, indent=4), encoding="utf-8")


def write_tasks(path: Path, tasks: Sequence[str]) -> None:
    """LeRobot reads this file with pandas, and needs the text as the frame's index."""
    columns = [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": stored}
        | {"metadata": None}
        for name, kind, stored in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ]
    pandas = {"index_columns": ["task"], "column_indexes": [], "columns": columns}
    table = pa.table({"task_index": range(len(tasks)), "task": tasks})
    write_table(path, table.replace_schema_metadata({"pandas": json.dumps(pandas)}))
