"""A recording's topics and messages, streamed from however many files it has."""

import tempfile
from collections import Counter
from collections.abc import Collection, Generator, Iterator
from contextlib import suppress
from pathlib import Path

import zstandard

from vla_ros.core.errors import BagError
from vla_ros.core.units import message_ns, to_seconds
from vla_ros.core.user_files import user_path
from vla_ros.recordings.bag_files import storage_files
from vla_ros.recordings.message_types import CLOCK, deserialize
from vla_ros.recordings.storage import ros1
from vla_ros.recordings.storage.base import Record, Storage
from vla_ros.recordings.storage.rosbag2 import McapFile, SqliteFile
from vla_ros.recordings.stream import Arrival, topics_of

_ZSTD = b"\x28\xb5\x2f\xfd"


class Bag:
    """A ROS 2 bag (a folder or one storage file) or a ROS 1 bag, as a `MessageStream`.

    Topic names start with a slash. `duration` is in seconds.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = user_path(path)
        self.warnings: list[str] = []
        """What is missing or damaged. Reading may add to it."""
        self._scratch = tempfile.TemporaryDirectory(prefix="vla_ros_bag_")
        try:
            self._files = self._open_files()
        except BaseException:
            self.close()
            raise
        self.topics = {name: each for _, file in self._files for name, each in file.topics.items()}
        self.start_ns = min(file.start for _, file in self._files)
        self.duration = to_seconds(max(file.end for _, file in self._files) - self.start_ns)

    def serialized(self, topics: Collection[str]) -> Iterator[Record]:
        """Yield the undecoded messages of these topics, in order of receive time."""
        latest = 0
        for name, file in self._files:
            if file.topics.keys().isdisjoint(topics):
                continue
            was_cut_off = file.cut_off
            for topic, received, data in file.records(topics):
                latest = max(latest, received)  # a recorder's threads write a little out of order
                yield Record(topic, latest, _uncompressed(data))
            if file.cut_off and not was_cut_off:
                self._warn_of_damage(name, latest - self.start_ns)

    def messages(self, topics: Collection[str]) -> Generator[Arrival, None, None]:
        """Yield decoded messages, timed by the bag's /clock if it has one, or else by receipt."""
        simulated = "/clock" in topics_of(self, [CLOCK])
        clock, unreadable = 0, Counter[str]()
        try:
            for topic, received, data in self.serialized({*topics, *["/clock"] * simulated}):
                try:
                    message = deserialize(data, self.topics[topic].message_type)
                except Exception:  # the generated decoders raise whatever the bytes lead to
                    unreadable[topic] += 1
                    continue
                if simulated and topic == "/clock":
                    clock = message_ns(message.clock)
                elif now := clock if simulated else received:
                    yield Arrival(topic, message, now, to_seconds(received - self.start_ns))
        finally:
            for topic, count in unreadable.items():
                kind = self.topics[topic].message_type
                self.warnings.append(f"{count} messages on {topic} are not valid {kind}.")

    def close(self) -> None:
        self._scratch.cleanup()

    def __enter__(self) -> "Bag":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open_files(self) -> list[tuple[str, Storage]]:
        try:
            if not self.path.exists():
                raise BagError(f"The bag {self.path} does not exist.")
            paths, self.warnings = storage_files(self.path)
        except OSError as error:
            raise BagError(f"Cannot read the bag {self.path}: {error.strerror}.") from None
        files, faults = [], []
        for path in paths:
            try:
                file = _open_storage(path, Path(self._scratch.name))
            except Exception as error:  # ours, the system's, and those of a header's parser
                cause = getattr(error, "strerror", None) or str(error).rstrip(".")
                faults.append(f"Cannot read {path}: {cause}.")
                continue
            if file.topics:
                files.append((path.name, file))
            elif file.cut_off:
                faults.append(f"{path} is cut off or damaged before its first message.")
        if not files:
            raise BagError(faults[0] if faults else f"{self.path} holds no ROS messages.")
        self.warnings += faults
        files.sort(key=lambda named: named[1].start)
        for name, file in files:
            if file.cut_off:
                self._warn_of_damage(name, file.end - files[0][1].start)
        return files

    def _warn_of_damage(self, name: str, readable_ns: int) -> None:
        self.warnings.append(
            f"{name} is cut off or damaged, and is read as far as it goes: "
            f"{max(0.0, to_seconds(readable_ns)):.1f} s into the bag."
        )


def _open_storage(path: Path, scratch: Path) -> Storage:
    """Choose the reader by the file's first bytes. Temporary copies go under `scratch`."""
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(_ZSTD):
        unpacked = Path(tempfile.mkdtemp(dir=scratch), path.stem)
        # What comes before damage is kept, and then read as any file that is cut off.
        with path.open("rb") as source, unpacked.open("wb") as out, suppress(zstandard.ZstdError):
            zstandard.ZstdDecompressor().copy_stream(source, out)
        return _open_storage(unpacked, scratch)
    if start.startswith(b"\x89MCAP"):
        return McapFile(path)
    if start.startswith(b"SQLite format 3"):
        return SqliteFile(path, scratch)
    if start.startswith(ros1.MAGIC):
        return ros1.Ros1File(path)
    if start.startswith(b"version https://git-lfs"):
        raise BagError("it is a Git LFS pointer. Run `git lfs pull` in its folder")
    if not start:
        raise BagError("it is empty. Copy or record it again")
    raise BagError("it is not an MCAP, sqlite3 or ROS 1 (format 2.0) recording")


def _uncompressed(message: bytes) -> bytes:
    """Undo per-message zstd, recognized by its magic number, with which no CDR message starts."""
    if message.startswith(_ZSTD):
        with suppress(zstandard.ZstdError):
            return zstandard.ZstdDecompressor().decompressobj().decompress(message)
    return message
