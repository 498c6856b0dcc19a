"""The episodes of a LeRobot data set (v2.0, v2.1 or v3.0), read without the lerobot library.

Importing this loads pyarrow and PyAV. `dataset_meta` describes a data set without them.
"""

import io
import math
from collections.abc import Collection, Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

from vla_ros.checkpoints.files import check_downloaded, read_json
from vla_ros.core.errors import BagError
from vla_ros.core.observation import Array
from vla_ros.recordings.dataset import Dataset, Episode, EpisodeFiles, VideoWindow
from vla_ros.recordings.dataset_meta import (
    Feature,
    info_file,
    json_lines,
    read_meta,
    reading_layout,
)
from vla_ros.recordings.episode_rows import EPISODE, RowReader
from vla_ros.recordings.video import Video
from vla_ros.recordings.video_windows import frame_times, overlaps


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
        in_table = [key for key in self.meta.cameras if key not in self._in_videos]
        columns = [self.meta.state.key, self.meta.action.key, "timestamp", "task_index", *in_table]
        self._rows = RowReader(list(filter(None, columns)), self.path / "data" if is_v3 else None)

    def episode(self, index: int) -> Episode:
        if index not in self.episodes:
            last = max(self.episodes)
            raise BagError(f"{self.path} has no episode {index}. Its last one is {last}.")
        files = self.episodes[index]
        rows = self._rows.read(index, files)
        with reading_layout(files.table):
            return self._episode_of(index, rows)

    def tables_of(self, index: int) -> list[Path]:
        return list(self._rows.counts(index, self.episodes[index]))

    def fault_of(self, index: int, cameras: Collection[str]) -> str:
        files = self.episodes[index]
        try:
            self._rows.counts(index, files)
            for camera in sorted(files.videos.keys() & cameras):
                self._video(camera, index).frame_at(files.videos[camera].start)
        except BagError as error:
            return str(error)
        return ""

    @cached_property
    def _overlaps(self) -> dict[tuple[str, int], int]:
        return overlaps(self.episodes, self.meta.rate)

    def _video(self, camera: str, index: int) -> Video:
        """Each camera's last file stays open, since the next frame is mostly in it."""
        path = self.episodes[index].videos[camera].path
        if (other := self._overlaps.get((camera, index))) is not None:
            raise BagError(
                f"Episodes {index} and {other} claim the same frames of {path}, so one would be "
                f"shown the other's pictures. Correct `videos/{camera}/file_index` or its "
                "timestamps in meta/episodes, or merge the data set again with a newer LeRobot."
            )
        if camera in self._videos and self._videos[camera].path != path:
            self._videos.pop(camera).close()
        if camera not in self._videos:
            with reading_layout(path):
                check_downloaded(path)
            self._videos[camera] = Video(path, tolerance=0.5 / self.meta.rate)
        return self._videos[camera]

    def close(self) -> None:
        self._rows.close()
        while self._videos:
            self._videos.popitem()[1].close()

    def _episode_of(self, index: int, rows: Any) -> Episode:
        files, seconds = self.episodes[index], rows["timestamp"].to_numpy()

        def matrix(feature: Feature) -> Array:
            values = np.array(rows[feature.key].to_pylist() if feature.key else [], np.float64)
            return values.reshape(len(rows), feature.width)  # one of width 1 is a scalar

        @cache
        def times(camera: str) -> Array:
            window = files.videos[camera]
            end = self._video(camera, index).duration if math.isinf(window.end) else window.end
            return window.start + frame_times(seconds, end - window.start, self.meta.rate)

        def frame(camera: str, row: int) -> Array:
            if window := files.videos.get(camera):
                if (time := float(times(camera)[row])) > window.end - 0.5 / self.meta.rate:
                    raise BagError(
                        f"The episode's part of {window.path} ends after "
                        f"{window.end - window.start:.2f} s, before its row {row}."
                    )
                return self._video(camera, index).frame_at(time)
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
            index = int(row[EPISODE])
            place = {EPISODE: index, "episode_chunk": index // max(1, info["chunks_size"])}
            videos = {
                key: VideoWindow(self.path / info["video_path"].format(video_key=key, **place))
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
                    key: VideoWindow(
                        path(row, "video_path", f"videos/{key}", video_key=key),
                        float(row[f"videos/{key}/from_timestamp"]),
                        float(row.get(f"videos/{key}/to_timestamp", math.inf)),
                    )
                    for key in self._in_videos
                }
                table = path(row, "data_path", "data")
                yield int(row[EPISODE]), EpisodeFiles(int(row["length"]), table, videos)


def read_tasks(meta: Path) -> list[str]:
    """Return the tasks in a `meta` folder, which need not list its episodes."""
    with reading_layout(meta):
        read = _tasks_v3 if (meta / "tasks.parquet").exists() else _tasks_v2
        return list(read(meta).values())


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
