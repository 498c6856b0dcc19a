"""Write a LeRobot data set (v3.0), or add to one, without the lerobot library.

Each episode has its own table and videos, so that one can be dropped at any point.
LeRobot's own writer needs torch and Python 3.12, and averages quantiles over episodes.
"""

import array
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from vla_ros.checkpoints.files import read_json
from vla_ros.core.errors import BagError
from vla_ros.core.observation import Array
from vla_ros.export import lerobot_layout as layout
from vla_ros.export.statistics import Batches, PictureStatistics, column_statistics
from vla_ros.export.video_writer import VideoWriter, video_feature
from vla_ros.recordings.lerobot import LeRobotDataset

_EPISODES_PER_FILE = 100  # of the list of episodes
_BATCH_ROWS = 4096
_SAMPLED_EPISODES, _SAMPLED_FRAMES = 50, 4  # for the statistics of the whole set's pictures


class Row(NamedTuple):
    """One frame of a data set, by the keys of its features."""

    values: Mapping[str, Array]
    """Each is [width], in the policy's units."""
    pictures: Mapping[str, Array]
    """Each is RGB uint8 [H, W, 3]."""
    by_person: bool


class DatasetWriter:
    """Adds episodes to a folder that is empty, or holds a data set that `check_fit` accepts.

    Call `add` for each row, then `keep` or `discard`. The folder is whole only after `finish`.
    """

    def __init__(self, folder: Path, rate: float, names: Mapping[str, Sequence[str]]) -> None:
        """`names` has the columns' names, for those of the rows' values that have any."""
        self._folder, self._names = folder, names
        self._tasks: dict[str, int] = {}
        self._listed: list[dict[str, Any]] = []
        """The episodes that have yet to be written to the list."""
        self._episode: _Episode | None = None
        self.bag_hashes: set[str] = set()
        """These bags have episodes in the data set."""
        self.new_ranges: dict[str, Array] = {}
        """The minimum and the maximum of each new vector feature, as [2, width]."""
        self.info = layout.new_info(rate)
        if (file := folder / "meta/info.json").exists():
            self.info = read_json(file)
            self._continue()
        self._file_number = self._first_unused_number()

    def add(self, row: Row) -> None:
        """Raise BagError if a picture's size or a width is not that of the earlier rows."""
        if not self._episode:
            if not self.info["total_episodes"]:
                self.info["features"] = self._features_of(row)
            self._episode = _Episode()
            for key in row.pictures:
                details = self.info["features"][key]["info"]
                video = VideoWriter(self._video_path(key), details, self.info["fps"])
                self._episode.open_video(key, video)
        for key, values in (*row.values.items(), *row.pictures.items()):
            if list(values.shape) != (shape := self.info["features"][key]["shape"]):
                raise BagError(f"{key} has the shape {list(values.shape)}, and earlier {shape}.")
        self._episode.add(row)

    def discard(self) -> None:
        """Drop the rows since the last episode, if there are any."""
        episode, self._episode = self._episode, None
        if episode:
            episode.close()
            for key in episode.pictures:
                self._video_path(key).unlink(missing_ok=True)

    def keep(self, task: str, success: bool | None, bag: str, bag_hash: str) -> None:
        """Make an episode of the rows since the last one."""
        episode, self._episode, info = self._episode, None, self.info
        assert episode
        episode.close()
        length, first, place = episode.length, info["total_frames"], self._place()
        table = self._table_of(episode, self._tasks.setdefault(task, len(self._tasks)))
        layout.write_table(self._folder / layout.DATA_PATH.format(**place), pa.table(table))
        listed = {"episode_index": info["total_episodes"], "tasks": [task], "length": length}
        listed |= {f"data/{key}": value for key, value in place.items()}
        listed |= {"dataset_from_index": first, "dataset_to_index": first + length}
        in_video = place | {"from_timestamp": 0.0, "to_timestamp": length / info["fps"]}
        for camera in episode.pictures:
            listed |= {f"videos/{camera}/{key}": value for key, value in in_video.items()}
        statistics = self._statistics(
            lambda: [layout.to_matrix(table, self._table_keys)], episode.pictures
        )
        for key in episode.values:
            ends = [statistics[key]["min"], statistics[key]["max"], *self.new_ranges.get(key, ())]
            self.new_ranges[key] = np.array([np.min(ends, axis=0), np.max(ends, axis=0)])
        self.bag_hashes.add(bag_hash)
        for feature, named in statistics.items():
            listed |= {f"stats/{feature}/{name}": values for name, values in named.items()}
        self._listed.append(listed | {"success": success, "bag": bag, "bag_hash": bag_hash})
        if len(self._listed) == _EPISODES_PER_FILE:
            self._write_list()
        info["total_episodes"] += 1
        info["total_frames"] += length
        self._file_number += 1

    def finish(self) -> None:
        """Write the `meta` folder. The statistics are those of all episodes, old and new."""
        meta, info = self._folder / "meta", self.info
        if self._listed:
            self._write_list()
        info |= {
            "total_tasks": len(self._tasks),
            "splits": {"train": f"0:{info['total_episodes']}"},
        }
        layout.write_tasks(meta / "tasks.parquet", list(self._tasks))
        layout.write_json(meta / "info.json", info)
        (meta / "stats.json").unlink(missing_ok=True)
        statistics = self._statistics(self._all_rows, self._sampled_pictures())
        layout.write_json(meta / "stats.json", statistics)

    @property
    def _table_keys(self) -> list[str]:
        return [key for key, each in self.info["features"].items() if each["dtype"] != "video"]

    def _features_of(self, row: Row) -> dict[str, Any]:
        vectors = {
            key: {"dtype": "float32", "shape": [len(values)], "names": self._names.get(key)}
            for key, values in row.values.items()
        }
        rate = self.info["fps"]
        videos = {key: video_feature(frame.shape, rate) for key, frame in row.pictures.items()}
        return vectors | videos | layout.SCALAR_FEATURES

    def _table_of(self, episode: "_Episode", task_index: int) -> Any:
        rows, info = np.arange(episode.length, dtype=np.int64), self.info
        columns: dict[str, Array] = {
            **{key: np.frombuffer(values, np.float32) for key, values in episode.values.items()},
            layout.INTERVENTION: np.frombuffer(episode.by_person, bool),
            "timestamp": (rows / info["fps"]).astype(np.float32),
            "frame_index": rows,
            "episode_index": np.full_like(rows, info["total_episodes"]),
            "index": info["total_frames"] + rows,
            "task_index": np.full_like(rows, task_index),
        }
        return pa.record_batch(
            {key: layout.to_column(columns[key].reshape(len(rows), -1)) for key in self._table_keys}
        )

    def _statistics(
        self, batches: Batches, pictures: Mapping[str, PictureStatistics]
    ) -> dict[str, dict[str, Any]]:
        found, start, of_columns = {}, 0, column_statistics(batches)
        for key in self._table_keys:
            end = start + self.info["features"][key]["shape"][0]
            found[key] = {name: values[start:end] for name, values in of_columns.items()}
            found[key]["count"], start = of_columns["count"], end
        found |= {key: each.result() for key, each in pictures.items()}
        return {key: {name: x.tolist() for name, x in each.items()} for key, each in found.items()}

    def _all_rows(self) -> Iterator[Array]:
        for path in layout.table_files(self._folder / "data"):
            with pq.ParquetFile(path) as file:
                for rows in file.iter_batches(_BATCH_ROWS, use_threads=False):
                    yield layout.to_matrix(rows, self._table_keys)

    def _sampled_pictures(self) -> dict[str, PictureStatistics]:
        with LeRobotDataset(self._folder) as dataset:
            found = {key: PictureStatistics() for key in dataset.meta.cameras}
            for index in _spread_over(len(dataset.episodes), _SAMPLED_EPISODES if found else 0):
                episode = dataset.episode(index)
                for row in _spread_over(len(episode), _SAMPLED_FRAMES):
                    for key, statistics in found.items():
                        statistics.add(episode.frame(key, row))
        return found

    def _write_list(self) -> None:
        place = {key: self._listed[0][f"data/{key}"] for key in self._place()}
        own = {f"meta/episodes/{key}": value for key, value in place.items()}
        table = pa.Table.from_pylist([each | own for each in self._listed])
        path = self._folder / layout.EPISODES_PATH.format(**place)
        layout.write_table(path, _with_own_columns(table))
        self._listed = []

    def _continue(self) -> None:
        with LeRobotDataset(self._folder) as dataset:
            self._tasks = {task: index for index, task in dataset.tasks.items()}
        # LeRobot needs the same columns in each of these files.
        for path in layout.table_files(self._folder / "meta/episodes"):
            with pq.ParquetFile(path) as file:
                table = _with_own_columns(file.read()).replace_schema_metadata()
            layout.write_table(path, table)
            self.bag_hashes.update(table["bag_hash"].drop_null().to_pylist())

    def _first_unused_number(self) -> int:
        files = (path.as_posix() for path in self._folder.rglob("chunk-*/file-*"))
        places = filter(None, (re.search(r"chunk-(\d+)/file-(\d+)\.\w+$", file) for file in files))
        size = self.info["chunks_size"]
        return 1 + max((int(each[1]) * size + int(each[2]) for each in places), default=-1)

    def _place(self) -> dict[str, int]:
        chunk, file = divmod(self._file_number, self.info["chunks_size"])
        return {"chunk_index": chunk, "file_index": file}

    def _video_path(self, key: str) -> Path:
        return self._folder / layout.VIDEO_PATH.format(video_key=key, **self._place())


class _Episode:
    """The episode under way. Its pictures go straight to their files."""

    def __init__(self) -> None:
        self.values: dict[str, array.array[float]] = {}
        self.by_person = bytearray()
        self.pictures: dict[str, PictureStatistics] = {}
        self._videos: dict[str, VideoWriter] = {}
        self._open = ExitStack()

    @property
    def length(self) -> int:
        return len(self.by_person)

    def open_video(self, key: str, video: VideoWriter) -> None:
        self._videos[key] = self._open.enter_context(closing(video))
        self.pictures[key] = PictureStatistics()

    def add(self, row: Row) -> None:
        for key, values in row.values.items():
            self.values.setdefault(key, array.array("f")).extend(values.tolist())
        for key, frame in row.pictures.items():
            self._videos[key].add(frame)
            self.pictures[key].add(frame)
        self.by_person.append(row.by_person)

    def close(self) -> None:
        self._open.close()


def _with_own_columns(table: Any) -> Any:
    for field in layout.OWN_EPISODE_COLUMNS:
        values = pa.nulls(len(table))
        if field.name in table.column_names:
            values, table = table[field.name], table.drop_columns(field.name)
        table = table.append_column(field, values.cast(field.type))
    return table


def _spread_over(length: int, count: int) -> list[int]:
    """Return the middles of up to `count` equal parts of `range(length)`."""
    count = min(count, length)
    return [(2 * part + 1) * length // (2 * count) for part in range(count)]
