"""Read a bag's MCAP, sqlite3 and ROS 1 files, with the readers of rosbags."""

import io
import struct
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote

import zstandard
from mcap.records import Channel, Chunk, Message, Schema
from mcap.stream_reader import StreamReader, breakup_chunk
from rosbags import rosbag1
from rosbags.interfaces import Qos, QosDurability, QosReliability
from rosbags.rosbag2.metadata import parse_qos
from rosbags.rosbag2.storage_mcap import McapReader
from rosbags.rosbag2.storage_sqlite3 import Sqlite3Reader
from rosbags.typesys import get_types_from_msg

from vla_ros.core.errors import BagError
from vla_ros.recordings.message_types import ros1_typestore
from vla_ros.recordings.stream import BagTopic, Record, full_topic

_ZSTD = b"\x28\xb5\x2f\xfd"
# Opcode and length, two times, size, checksum, the length of the compression's name, data size.
_CHUNK_HEAD = struct.Struct("<B8x28xI8x")
_CHUNK_OPCODE = 6


def open_storage(path: Path, scratch: Path) -> "Storage":
    """Choose the reader by the file's first bytes. Unpacked copies go under `scratch`."""
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(_ZSTD):
        unpacked = Path(tempfile.mkdtemp(dir=scratch), path.stem)
        # What comes before damage is kept, and then read as any file that is cut off.
        with path.open("rb") as packed, unpacked.open("wb") as out, suppress(zstandard.ZstdError):
            zstandard.ZstdDecompressor().copy_stream(packed, out)
        return open_storage(unpacked, scratch)
    for kind in (McapFile, SqliteFile, Ros1File):
        if start.startswith(kind.magic):
            try:
                return kind(path)
            except Exception as error:  # each parser raises its own types for corrupt data
                raise BagError(f"{str(error).rstrip('.')}. {kind.repair}") from None
    if start.startswith(b"version https://git-lfs"):
        raise BagError("it is a Git LFS pointer. Run `git lfs pull` in its folder")
    if not start:
        raise BagError("it is empty. Copy or record it again")
    raise BagError("it is not an MCAP, sqlite3 or ROS 1 (format 2.0) recording")


class Storage:
    """One storage file. It is closed between reads, since a bag may have thousands.

    `topics` are those with messages. `start` and `end` are receive times in nanoseconds. `cut_off`
    is set once damage is found.
    """

    magic: bytes
    reader: Any
    repair: str
    """What to do about a file that cannot be opened."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.topics: dict[str, BagTopic] = {}
        self.start, self.end = 2**63, 0
        self.cut_off = False
        self._read_index()

    def records(self, topics: Collection[str]) -> Iterator[Record]:
        """Yield these topics' messages in time order or, without an index, in file order."""
        return self._until_damage(self._look_up(topics))

    def _open(self) -> Any:
        (reader := self.reader(self.path)).open()
        return closing(reader)

    def _read_index(self) -> None:
        with self._open() as reader:
            for each in reader.connections:
                if each.msgcount and each.ext.serialization_format == "cdr":
                    topic = _offered(each.msgtype, each.ext.offered_qos_profiles)
                    self.topics[full_topic(each.topic)] = topic
            self.start, self.end = reader.metadata.start_time, reader.metadata.end_time - 1

    def _look_up(self, topics: Collection[str]) -> Iterator[Record]:
        with self._open() as reader:
            wanted = [each for each in reader.connections if full_topic(each.topic) in topics]
            for connection, received, data in reader.messages(wanted):
                yield Record(full_topic(connection.topic), received, self._cdr(data, connection))

    def _cdr(self, data: bytes, connection: Any) -> bytes:
        return _uncompressed(bytes(data))

    def _until_damage(self, items: Iterable[Any]) -> Iterator[Any]:
        try:
            yield from items
        except Exception:  # each parser and codec raises its own types for corrupt data
            self.cut_off = True


class Ros1File(Storage):
    """A ROS 1 bag of format 2.0. Its messages are converted to ROS 2's CDR."""

    magic = b"#ROSBAG V2.0\n"
    repair = "If it was cut off, repair it with `rosbag reindex`"
    reader = rosbag1.Reader

    def _read_index(self) -> None:
        with self._open() as reader:
            for each in reader.connections:
                if each.msgcount:
                    topic = BagTopic(each.msgtype, latched=bool(each.ext.latching))
                    self.topics[full_topic(each.topic)] = topic
            self.start, self.end = reader.start_time, reader.end_time - 1

    def _cdr(self, data: bytes, connection: Any) -> bytes:
        types = ros1_typestore()
        try:
            if connection.msgtype not in types.fielddefs:
                found = get_types_from_msg(connection.msgdef.data, connection.msgtype)
                types.register({name: found[name] for name in found.keys() - types.types.keys()})
            return bytes(types.ros1_to_cdr(data, connection.msgtype))
        except Exception:  # left empty, to be counted as unreadable where it is decoded
            return b""


class SqliteFile(Storage):
    """rosbag2's sqlite3 storage."""

    magic = b"SQLite format 3"
    repair = (
        "Salvage it with `sqlite3 FILE .dump | sed s/^ROLLBACK/COMMIT/ | sqlite3 NEW_FILE`, put "
        "the new file in its place, and run `ros2 bag reindex`"
    )

    def reader(self, path: Path) -> Any:
        return Sqlite3Reader(Path(quote(bytes(path))))  # it puts the path into a URI

    def _read_index(self) -> None:
        # The reader would silently skip the log, and fill half a page with zeros.
        log = Path(f"{self.path}-wal")
        if log.exists() and log.stat().st_size:
            raise BagError(f"its newest messages are still in {log.name}, as after a crash")
        with self._open() as reader:
            if self.path.stat().st_size % reader.dbconn.pragma("page_size"):
                raise BagError("it is cut off")
        super()._read_index()


class McapFile(Storage):
    """rosbag2's MCAP storage. An interrupted recorder leaves no index, so the file is scanned."""

    magic = b"\x89MCAP"
    repair = "Repair it with `mcap recover`"
    reader = McapReader

    def _read_index(self) -> None:
        self._indexed = False
        # Whatever is wrong with the index, the messages may be whole.
        with suppress(Exception), self._open() as reader:
            # rosbags would silently skip chunks that have no index of their messages.
            if reader.chunks and all(chunk.channel_count for chunk in reader.chunks):
                super()._read_index()
                self._indexed = True
                return
        for topic, (name, received, _) in self._until_damage(self._scan()):
            self.topics.setdefault(name, topic)
            self.start, self.end = min(self.start, received), max(self.end, received)

    def _look_up(self, topics: Collection[str]) -> Iterator[Record]:
        if self._indexed:
            return super()._look_up(topics)
        return (record for _, record in self._scan() if record.topic in topics)

    def _scan(self) -> Iterator[tuple[BagTopic, Record]]:
        types: dict[int, str] = {}
        channels: dict[int, tuple[str, BagTopic]] = {}
        with self.path.open("rb") as file:
            for record in _mcap_records(file):
                if isinstance(record, Schema):
                    types[record.id] = record.name
                elif isinstance(record, Channel) and record.message_encoding == "cdr":
                    offers = parse_qos(record.metadata.get("offered_qos_profiles", ""))
                    topic = _offered(types.get(record.schema_id, "unknown"), offers)
                    channels[record.id] = (full_topic(record.topic), topic)
                elif isinstance(record, Message) and record.channel_id in channels:
                    name, topic = channels[record.channel_id]
                    yield topic, Record(name, record.log_time, _uncompressed(record.data))


def _offered(message_type: str, offers: Collection[Qos]) -> BagTopic:
    """Describe a topic by its publishers' QoS. An old bag's types lack the `/msg/`."""
    parts = message_type.split("/")
    return BagTopic(
        f"{parts[0]}/msg/{parts[-1]}",
        reliable=not any(qos.reliability == QosReliability.BEST_EFFORT for qos in offers),
        latched=any(qos.durability == QosDurability.TRANSIENT_LOCAL for qos in offers),
    )


def _mcap_records(file: BinaryIO) -> Iterator[object]:
    whole_up_to = 0
    try:
        for record in StreamReader(file, emit_chunks=True).records:
            yield from breakup_chunk(record, True) if isinstance(record, Chunk) else [record]
            whole_up_to = file.tell()
    except Exception:
        # A half-written chunk that is not compressed still begins with whole messages.
        at_end = file.tell() == file.seek(0, io.SEEK_END)
        file.seek(whole_up_to)
        if at_end and _CHUNK_HEAD.unpack(file.read(_CHUNK_HEAD.size)) == (_CHUNK_OPCODE, 0):
            yield from StreamReader(file, skip_magic=True).records
        raise


def _uncompressed(message: bytes) -> bytes:
    """Undo per-message zstd, recognized by its magic number, with which no CDR message starts."""
    if message.startswith(_ZSTD):
        with suppress(zstandard.ZstdError):
            return zstandard.ZstdDecompressor().decompressobj().decompress(message)
    return message
