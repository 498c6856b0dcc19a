"""Read tensors from disk one at a time, so that loading never holds a second copy."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from vla_ros.checkpoints.tensor_files import StoredTensor, TensorFiles
from vla_ros.core.errors import CheckpointError

_FLOAT_TYPES = {"F32": torch.float32, "BF16": torch.bfloat16, "F16": torch.float16}


class _OpenFile:
    """A weight file that is kept open, so that moving or replacing it does not affect reads."""

    def __init__(self, path: Path) -> None:
        self.file = path.open("rb", buffering=0)
        # Mapped pages would count as a second copy of the weights until the file is closed.
        self.tensors: Any = safe_open(path, "pt", backend="pread")
        self._path, self.version = path, self._read_version()

    def __del__(self) -> None:
        if hasattr(self, "file"):
            self.file.close()

    def check_unchanged(self) -> None:
        if self._read_version() != self.version:
            raise CheckpointError(f"{self._path} was overwritten while in use. Load it again.")

    def _read_version(self) -> tuple[int, int]:
        status = os.fstat(self.file.fileno())
        return status.st_size, status.st_mtime_ns


class StoredWeights:
    """The `WeightSource` of a checkpoint's safetensors files."""

    def __init__(self, files: TensorFiles) -> None:
        self._files = files
        self._open_files: dict[Path, _OpenFile] = {}
        for path in files.paths():
            try:
                self._open_files[path] = _OpenFile(path)
            except (SafetensorError, OSError) as error:
                raise CheckpointError(f"Cannot read {path} ({error}). Download it again.") from None

    def names(self) -> Iterable[str]:
        return self._files

    def shape(self, name: str) -> tuple[int, ...]:
        return self._files.require(name).shape

    def read(self, name: str) -> Tensor:
        """Read a tensor. One that has an adapter is merged with it, in float32."""
        tensor = self._files.require(name)
        if not (update := tensor.update):
            return self._read(tensor)
        weight, up, down = (self._read(each).float() for each in (tensor, update.up, update.down))
        return weight.addmm_(up, down, alpha=update.scale)

    def read_rows(self, name: str, rows: Sequence[int]) -> Tensor:
        tensor = self._files.require(name)
        opened = self._file_of(tensor)
        row_bytes = (tensor.end - tensor.start) // tensor.shape[0]
        result = torch.empty(len(rows), row_bytes, dtype=torch.uint8)
        for row, into in zip(rows, result.numpy(), strict=True):
            if not 0 <= row < tensor.shape[0]:
                raise CheckpointError(
                    f"Token {row} is beyond the {tensor.shape[0]} rows of {tensor.key}. The "
                    "tokenizer belongs to another model: check `tokenizer`."
                )
            opened.file.seek(tensor.start + row * row_bytes)
            opened.file.readinto(into)
        return result.view(_FLOAT_TYPES[tensor.dtype])

    def _read(self, tensor: StoredTensor) -> Tensor:
        return self._file_of(tensor).tensors.get_tensor(tensor.key)

    def _file_of(self, tensor: StoredTensor) -> _OpenFile:
        if tensor.dtype not in _FLOAT_TYPES:
            raise CheckpointError(
                f"The tensor {tensor.key} is stored as {tensor.dtype}. Quantized checkpoints are "
                "not supported: save the model in float32, bfloat16 or float16."
            )
        self._open_files[tensor.path].check_unchanged()
        return self._open_files[tensor.path]
