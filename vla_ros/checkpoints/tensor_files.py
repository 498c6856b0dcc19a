"""An index of the tensors in safetensors files, built from their headers alone."""

import hashlib
import json
import math
import struct
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from vla_ros.checkpoints.files import check_downloaded
from vla_ros.core.errors import CheckpointError

_MAX_HEADER_BYTES = 100_000_000


@dataclass(frozen=True)
class StoredTensor:
    """Where one tensor is stored. `start` and `end` are byte offsets in the file."""

    path: Path
    key: str
    """The tensor's name in the file."""
    dtype: str
    shape: tuple[int, ...]
    start: int
    end: int
    update: "LowRankUpdate | None" = None


@dataclass(frozen=True)
class LowRankUpdate:
    """A LoRA adapter's change to a weight [outputs, inputs]: `scale` * `up` @ `down` is added."""

    down: StoredTensor
    up: StoredTensor
    scale: float


class TensorFiles(dict[str, StoredTensor]):
    """Maps tensor names to their locations. `origin` is the file or folder to name in errors."""

    def __init__(self, tensors: Mapping[str, StoredTensor], origin: Path) -> None:
        super().__init__(tensors)
        self.origin = origin

    @classmethod
    def in_file(cls, path: Path) -> "TensorFiles":
        return cls(_read_header(path), path)

    def require(self, name: str) -> StoredTensor:
        """Look a tensor up, raising CheckpointError if it is missing."""
        if name not in self:
            raise CheckpointError(
                f"The tensor {name} is missing from {self.origin}. The checkpoint is incomplete, "
                "or is of another architecture: save or download it again."
            )
        return self[name]

    def renamed(self, rename: Callable[[str], str]) -> "TensorFiles":
        return TensorFiles({rename(name): tensor for name, tensor in self.items()}, self.origin)

    def without(self, words: Collection[str]) -> "TensorFiles":
        """Return the tensors whose names contain none of `words`."""
        kept = {name: each for name, each in self.items() if not any(w in name for w in words)}
        return TensorFiles(kept, self.origin)

    def parts(self) -> list[StoredTensor]:
        """Return all that is read from disk: the tensors by name, then their adapter's factors."""
        tensors = [self[name] for name in sorted(self)]
        updates = [tensor.update for tensor in tensors if tensor.update]
        return tensors + [factor for update in updates for factor in (update.down, update.up)]

    def paths(self) -> set[Path]:
        return {tensor.path for tensor in self.parts()}

    def count_values(self) -> int:
        return sum(math.prod(tensor.shape) for tensor in self.values())

    def sha256(self) -> str:
        """Return the SHA-256 of the weight files, concatenated in name order."""
        digest = hashlib.sha256()
        for path in sorted(self.paths(), key=lambda path: path.name):
            with path.open("rb") as file:
                while block := file.read(2**22):
                    digest.update(block)
        return digest.hexdigest()


def _read_header(path: Path) -> dict[str, StoredTensor]:
    # The library refuses a short file without saying what it lost, and needs a framework.
    check_downloaded(path)
    size = path.stat().st_size
    try:
        with path.open("rb") as file:
            (length,) = struct.unpack("<Q", file.read(8))
            header = json.loads(file.read(min(length, _MAX_HEADER_BYTES)))
        header.pop("__metadata__", None)
        tensors = {}
        for key, entry in header.items():
            start, end = (8 + length + offset for offset in entry["data_offsets"])
            tensors[key] = StoredTensor(
                path, key, entry["dtype"], tuple(entry["shape"]), start, end
            )
    except (struct.error, ValueError, KeyError, TypeError, AttributeError):
        raise CheckpointError(
            f"{path} ({size} bytes) has no valid safetensors header. It is truncated or is "
            "another kind of file: copy or download it again."
        ) from None
    if lost := sorted((t for t in tensors.values() if t.end > size), key=lambda t: t.start):
        raise CheckpointError(
            f"{path} is truncated: it has {size} of {lost[-1].end} bytes and ends in the tensor "
            f"{lost[0].key}. Copy or download it again."
        )
    return tensors
