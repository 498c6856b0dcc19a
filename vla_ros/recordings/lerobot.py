"""The episodes of a LeRobot data set (v2.0, v2.1 or v3.0), read without the lerobot library.

Importing this loads pyarrow and PyAV. `dataset_meta` describes a data set without them.
"""

import io
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from vla_ros.checkpoints.files import check_downloaded, read_json
from vla_ros.core.errors import BagError
from vla_ros.core.observation import Array
from vla_ros.recordings.dataset import Dataset, Episode, EpisodeFiles
from vla_ros.recordings.dataset_meta import (
    Feature,
    info_file,
    json_lines,
    read_meta,
    reading_layout,
)
from vla_ros.recordings.video import Video

_EPISODE = "episode_index"
_BATCH_ROWS = 256


class LeRobotDataset(Dataset):
    """Reading its episodes in order takes one pass over each file."""

    def __init__(self, path: str | Path) -> None:
        self.meta = read_meta(path)
        file = info_file(path)
        assert file
        self.path = file.absolute().parent.parent
        with reading_layout(file.parent):
            info = read_json(file)
            self._in_videos = [
                k for k in self.meta.cameras if info["features"][k]["dtype"] == "video"
            ]
            version = str(info["codebase_version"])
            if not version.startswith(("v2.", "v3.")):
                raise ValueError(f"its version is {version}")
            is_v3 = version.startswith("v3.")
            self.tasks = _tasks_v3(file.parent) if is_v3 else _tasks_v2(file.parent)
            listed = self._list_v3 if is_v3 else self._list_v2
            self.episodes = dict(sorted(listed(file.parent, info), key=lambda each: each[0]))
            self.unlisted = max(0, int(info.get("total_episodes", 0)) - len(self.episodes))
        if not self.episodes:
            raise BagError(f"{file.parent} lists no episode. Download the whole meta folder.")
        self._videos: dict[str, Video] = {}
        self._cursor: _TableCursor | None = None

    def episode(self, index: int) -> Episode:
        if index not in self.episodes:
            last = max(self.episodes)
            raise BagError(f"{self.path} has no episode {index}. Its last one is {last}.")
        path, cursor, self._cursor = self.episodes[index].table, self._cursor, None
        with reading_layout(path):
            if not cursor or cursor.path != path or cursor.last_read >= index:
                check_downloaded(path)
                in_table = [key for key in self.meta.cameras if key not in self._in_videos]
                vectors = (self.meta.state, self.meta.action, self.meta.environment)
                wanted = [*(each.key for each in vectors), "timestamp", "task_index"]
                cursor = _TableCursor(path, [*filter(None, wanted), *in_table], index)
            episode = self._episode_of(index, cursor.read(index))
        self._cursor = cursor
        return episode

    def fault_of(self, index: int, cameras: Collection[str]) -> str:
        files = self.episodes[index]
        try:
            with reading_layout(files.table):
                check_downloaded(files.table)
                with files.table.open("rb") as file:
                    file.seek(max(0, file.seek(0, io.SEEK_END) - 4))
                    if file.read() != b"PAR1":
                        raise BagError(f"{files.table} is cut off, or is not a Parquet file.")
            for camera in files.videos.keys() & cameras:
                self._video_frame(camera, *files.videos[camera])
        except BagError as error:
            return str(error)
        return ""

    def _video_frame(self, camera: str, path: Path, seconds: float) -> Array:
        """Each camera's last file stays open, since the next frame is mostly in it."""
        if camera in self._videos and self._videos[camera].path != path:
            self._videos.pop(camera).close()
        if camera not in self._videos:
            with reading_layout(path):
                check_downloaded(path)
            self._videos[camera] = Video(path, tolerance=0.5 / self.meta.rate)
        return self._videos[camera].frame_at(seconds)

    def close(self) -> None:
        self._cursor = None
        while self._videos:
            self._videos.popitem()[1].close()

    def _episode_of(self, index: int, rows: Any) -> Episode:
        files, seconds = self.episodes[index], rows["timestamp"].to_numpy()

        def matrix(feature: Feature) -> Array:
            values = np.array(rows[feature.key].to_pylist() if feature.key else [], np.float64)
            return values.reshape(len(rows), feature.width)  # one of width 1 is a scalar

        def frame(camera: str, row: int) -> Array:
            if camera in files.videos:
                path, start = files.videos[camera]
                return self._video_frame(camera, path, start + float(seconds[row]))
            with reading_layout(files.table):
                encoded = rows[camera][row].as_py()["bytes"]
                return np.asarray(Image.open(io.BytesIO(encoded)).convert("RGB"))

        numbers = rows["task_index"].to_pylist()
        if unlisted := {*numbers} - self.tasks.keys():
            raise BagError(
                f"Episode {index} has task_index {unlisted.pop()}, which the tasks in "
                f"{self.path / 'meta'} lack. Add it, or download that folder again."
            )
        tasks = [self.tasks[number] for number in numbers]
        states, actions = matrix(self.meta.state), matrix(self.meta.action)
        return Episode(index, states, actions, tasks, frame, matrix(self.meta.environment))

    def _list_v2(self, meta: Path, info: dict[str, Any]) -> Iterator[tuple[int, EpisodeFiles]]:
        for row in json_lines(meta / "episodes.jsonl"):
            index = int(row[_EPISODE])
            place = {_EPISODE: index, "episode_chunk": index // max(1, info["chunks_size"])}
            videos = {
                key: (self.path / info["video_path"].format(video_key=key, **place), 0.0)
                for key in self._in_videos
            }
            table = self.path / info["data_path"].format(**place)
            yield index, EpisodeFiles(int(row["length"]), table, videos)

    def _list_v3(self, meta: Path, info: dict[str, Any]) -> Iterator[tuple[int, EpisodeFiles]]:
        def path(row: dict[str, Any], template: str, prefix: str, **more: str) -> Path:
            place = {key: int(row[f"{prefix}/{key}"]) for key in ("chunk_index", "file_index")}
            return self.path / info[template].format(**place, **more)

        for part in sorted(meta.glob("episodes/*/[!.]*.parquet")):
            check_downloaded(part)
            with pq.ParquetFile(part) as file:
                columns = [n for n in file.schema_arrow.names if not n.startswith("stats/")]
                rows = file.read(columns).to_pylist()
            for row in rows:
                videos = {
                    key: (
                        path(row, "video_path", f"videos/{key}", video_key=key),
                        float(row[f"videos/{key}/from_timestamp"]),
                    )
                    for key in self._in_videos
                }
                table = path(row, "data_path", "data")
                yield int(row[_EPISODE]), EpisodeFiles(int(row["length"]), table, videos)


class _TableCursor:
    """Reads forward through a Parquet file, whose row groups may hold thousands of episodes."""

    def __init__(self, path: Path, columns: list[str], first: int) -> None:
        self.path, self.last_read = path, -1
        file = pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
        column = [each.path for each in file.schema].index(_EPISODE)
        groups = [
            group
            for group in range(file.num_row_groups)
            if not (known := file.metadata.row_group(group).column(column).statistics)
            or not known.has_min_max
            or known.max >= first
        ]
        self._batches = file.iter_batches(_BATCH_ROWS, groups, [_EPISODE, *columns], False)
        self._batch = next(self._batches, None)

    def read(self, episode: int) -> Any:
        """Return the episode's rows as an Arrow table."""
        self.last_read, parts = episode, []
        while self._batch is not None:
            own = self._batch[_EPISODE].to_numpy(zero_copy_only=False) == episode
            if own.any():
                parts.append(self._batch.filter(pa.array(own)))
            if parts and not own[-1]:
                break
            self._batch = next(self._batches, None)
        if not parts:
            raise ValueError(f"it has no row of episode {episode}")
        return pa.Table.from_batches(parts)


def _tasks_v2(meta: Path) -> dict[int, str]:
    rows = json_lines(meta / "tasks.jsonl")
    return {int(row["task_index"]): str(row["task"] or "") for row in rows}


def _tasks_v3(meta: Path) -> dict[int, str]:
    """The text is a pandas index, unnamed before LeRobot 0.5. LeRobot looks it up by position."""
    check_downloaded(meta / "tasks.parquet")
    with pq.ParquetFile(meta / "tasks.parquet") as file:
        table = file.read()
    column = "task" if "task" in table.column_names else "__index_level_0__"
    return {index: str(task or "") for index, task in enumerate(table[column].to_pylist())}
