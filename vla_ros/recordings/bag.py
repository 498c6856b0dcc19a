"""A bag's topics and messages, streamed from however many files it has."""

import tempfile
from collections import Counter
from collections.abc import Collection, Container, Generator, Iterator
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path

from vla_ros.core.errors import BagError, SettingsError
from vla_ros.core.units import message_ns, to_seconds
from vla_ros.core.user_files import user_path
from vla_ros.recordings.bag_files import storage_files
from vla_ros.recordings.message_types import CLOCK, deserialize
from vla_ros.recordings.recording import Clip, Recording, version_of
from vla_ros.recordings.storage import Storage, open_storage
from vla_ros.recordings.stream import Arrival, BagTopic, Record, topics_of


class Bag(Recording):
    """A ROS 2 bag (a folder or one storage file) or a ROS 1 bag, as a `MessageStream`.

    Its files are opened on first use. Topic names start with a slash. `duration` is in seconds.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = user_path(path)
        self.warnings: list[str] = []
        """What is missing or damaged. Reading adds to it."""
        self._cleanup = ExitStack()

    @cached_property
    def topics(self) -> dict[str, BagTopic]:
        return {name: each for _, file in self._files for name, each in file.topics.items()}

    @cached_property
    def start_ns(self) -> int:
        return self._files[0][1].start

    @cached_property
    def duration(self) -> float:
        return to_seconds(max(file.end for _, file in self._files) - self.start_ns)

    def clips(
        self, episodes: Container[int] | None, cameras: Collection[str]
    ) -> tuple[list[Clip], list[str]]:
        if episodes is not None:
            raise SettingsError(
                f"--episodes is for data sets, and {self.path} has no meta/info.json. Remove it."
            )
        files: list[Path] = []
        with suppress(BagError, OSError):  # reading it reports the cause
            files = storage_files(self.path)[0]
        return [Clip(self.path, None, version_of(files))], []

    def serialized(self, topics: Collection[str]) -> Iterator[Record]:
        """Yield the undecoded messages of these topics, in order of receive time."""
        latest = 0
        for name, file in self._files:
            if file.topics.keys().isdisjoint(topics):
                continue
            was_cut_off = file.cut_off
            for topic, received, data in file.records(topics):
                latest = max(latest, received)  # a recorder's threads write a little out of order
                yield Record(topic, latest, data)
            if file.cut_off and not was_cut_off:
                self._warn_of_damage(name, latest - self.start_ns)

    def messages(self, topics: Collection[str]) -> Generator[Arrival, None, None]:
        """Yield decoded messages, timed by the bag's /clock if it has one, or else by receipt."""
        simulated = "/clock" in topics_of(self, [CLOCK])
        clock, unreadable = 0, Counter[str]()
        try:
            for topic, received, data in self.serialized(
                {*topics, "/clock"} if simulated else topics
            ):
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
        self._cleanup.close()

    @cached_property
    def _files(self) -> list[tuple[str, Storage]]:
        try:
            if not self.path.exists():
                raise BagError(f"The bag {self.path} does not exist.")
            paths, self.warnings = storage_files(self.path)
        except OSError as error:
            raise BagError(f"Cannot read the bag {self.path}: {error.strerror}.") from None
        scratch = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="vla_ros_bag_"))
        files, faults = [], []
        for path in paths:
            try:
                file = open_storage(path, Path(scratch))
            except (BagError, OSError) as error:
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
