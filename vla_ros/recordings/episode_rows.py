"""Find an episode's rows in a LeRobot data set's Parquet files, and verify them."""

from collections import Counter, defaultdict
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from vla_ros.checkpoints.files import check_downloaded
from vla_ros.core.errors import BagError, listing
from vla_ros.recordings.dataset import EpisodeFiles
from vla_ros.recordings.dataset_meta import reading_layout

EPISODE, _FRAME = "episode_index", "frame_index"
_BATCH_ROWS = 256


class RowReader:
    """Reads these `columns`. Episodes that are read in order take one pass over each file.

    Like LeRobot, it looks in every file of the `shared` folder, whatever the list of episodes says.
    Without one, as in v2, each episode has its own file.
    """

    def __init__(self, columns: list[str], shared: Path | None) -> None:
        self._columns, self._shared = columns, shared
        self._cursor: _Cursor | None = None

    def counts(self, index: int, files: EpisodeFiles) -> dict[Path, int]:
        """Return the episode's number of rows in each file. Raise BagError unless it is whole."""
        counts = self._shared_counts.get(index, {})
        if sum(counts.values()) < files.length:  # the listed file may say why
            own = _count_rows(files.table)[index]
            counts = {**counts, files.table: own} if own else counts
        if not counts or sum(counts.values()) != files.length:
            raise BagError(
                f"Episode {index} has {sum(counts.values())} rows in "
                f"{listing(counts or [self._shared or files.table])}, but its `length` is "
                f"{files.length}. Download or convert the data set again."
            )
        return counts

    def read(self, index: int, files: EpisodeFiles) -> Any:
        """Return the episode's rows as an Arrow table, in the order of their frames."""
        parts = [
            self._read(path, index, count) for path, count in self.counts(index, files).items()
        ]
        with reading_layout(files.table):
            rows = pa.concat_tables(parts, promote_options="permissive")
            if _FRAME not in rows.column_names:
                return rows
            if np.any(np.diff(rows[_FRAME].to_numpy()) != 1):
                rows = rows.sort_by(_FRAME)
            if (holes := np.flatnonzero(np.diff(rows[_FRAME].to_numpy()) != 1)).size:
                raise BagError(
                    f"Episode {index} lacks or repeats a row after its `{_FRAME}` "
                    f"{rows[_FRAME][int(holes[0])]}. Download or convert the data set again."
                )
        return rows

    def close(self) -> None:
        self._cursor = None

    @cached_property
    def _shared_counts(self) -> dict[int, dict[Path, int]]:
        found = defaultdict[int, dict[Path, int]](dict)
        for path in sorted(self._shared.glob("*/[!.]*.parquet")) if self._shared else ():
            with suppress(BagError):  # an episode that lacks its rows reports it
                for index, count in _count_rows(path).items():
                    found[index][path] = count
        return dict(found)

    def _read(self, path: Path, index: int, count: int) -> Any:
        cursor, self._cursor = self._cursor, None
        with reading_layout(path):
            rows = cursor.read(index, count) if cursor and cursor.may_reach(path, index) else None
            if rows is None:
                rows = (cursor := _Cursor(path, self._columns, index)).read(index, count)
        if rows is None:
            raise BagError(f"{path} has changed while it was being read. Try again.")
        self._cursor = cursor
        return rows


class _Cursor:
    """Reads forward through a Parquet file, whose row groups may hold thousands of episodes."""

    def __init__(self, path: Path, columns: list[str], first: int) -> None:
        self._path, self._last_read = path, -1
        file = pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
        names = [each.path for each in file.schema]
        groups = [
            group
            for group in range(file.num_row_groups)
            if not (known := file.metadata.row_group(group).column(names.index(EPISODE)).statistics)
            or not known.has_min_max
            or known.max >= first
        ]
        indices = [name for name in (EPISODE, _FRAME) if name in names]
        self._batches = file.iter_batches(_BATCH_ROWS, groups, [*indices, *columns], False)
        self._batch = next(self._batches, None)

    def may_reach(self, path: Path, episode: int) -> bool:
        return path == self._path and episode > self._last_read

    def read(self, episode: int, count: int) -> Any:
        """Return the episode's `count` rows, or None if the rest of the file has fewer."""
        self._last_read, parts = episode, []
        while self._batch is not None:
            own = self._batch[EPISODE].to_numpy(zero_copy_only=False) == episode
            if own.any():
                parts.append(self._batch.filter(pa.array(own)))
                if not (count := count - len(parts[-1])):
                    return pa.Table.from_batches(parts)
            self._batch = next(self._batches, None)
        return None


def _count_rows(path: Path) -> Counter[int]:
    """Count each episode's rows in a file."""
    counts = Counter[int]()
    with reading_layout(path):
        check_downloaded(path)
        try:
            file = pq.ParquetFile(path)
        except pa.ArrowInvalid:
            raise BagError(f"{path} is cut off, or is not a Parquet file.") from None
        with file:
            for batch in file.iter_batches(columns=[EPISODE], use_threads=False):
                indices, rows = np.unique(batch[EPISODE].to_numpy(False), return_counts=True)
                counts.update(dict(zip(indices.tolist(), rows.tolist(), strict=True)))
    return counts
