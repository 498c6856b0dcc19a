"""Hash the content of each part of a checkpoint. A copy elsewhere gives the same hashes."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from vla_ros.checkpoints.checkpoint import Checkpoint
from vla_ros.checkpoints.file_hashes import hash_bytes, hash_file
from vla_ros.checkpoints.files import read_json
from vla_ros.checkpoints.folders import TOKENIZER_FILES
from vla_ros.checkpoints.tensor_files import TensorFiles
from vla_ros.core.errors import CheckpointError
from vla_ros.core.policy_info import REPLACED_STATISTICS, PolicyInfo
from vla_ros.core.user_files import exists, user_path

_CONFIGURATION = ("config.json", "*processor.json", "*processor_config.json")
_STATISTICS = ("*stat*s.json", "*normalizer*.safetensors", "assets/**/norm_stats.json")


def identified(checkpoint: Checkpoint, folder: Path, stats: str) -> PolicyInfo:
    """Return the checkpoint's description with its `fingerprint`, `files` and parts' hashes.

    `stats` is the parameter: a file that replaces the statistics in the checkpoint's `folder`.
    """
    stamps = _file_stamps(checkpoint.tensors)  # first, so that a write during hashing is noticed
    tensors = checkpoint.tensors.without(checkpoint.optional_tensors)
    adapter = {path for path in tensors.paths() if path.name.startswith("adapter_")}
    scales = sorted({tensor.update.scale for tensor in tensors.values() if tensor.update})
    parts = {
        "weights": _hash(hash_files(tensors.paths() - adapter)),
        "adapter": _hash([hash_files(adapter), scales]) if adapter else "",
        "statistics": _hash(
            [(n.origin.tolist(), n.spread.tolist(), n.bottom) for n in checkpoint.normalizers]
        ),
        "configuration": _hash([read_json(file) for file in _files(folder, _CONFIGURATION)]),
    }
    fingerprint = _hash(parts)
    # One machine may have the tokenizer in a folder and another from the hub, for the same model.
    parts["tokenizer"] = _tokenizer_hash(checkpoint.info.tokenizer)
    own = hash_files(_files(folder, _STATISTICS)) if stats else []
    if own and hash_file(user_path(stats)) not in own:
        parts[REPLACED_STATISTICS] = _hash(own)
    hashes = tuple(f"{name}={digest}" for name, digest in parts.items() if digest)
    return replace(checkpoint.info, fingerprint=fingerprint, files=stamps, _hashes=hashes)


def hash_files(paths: Iterable[Path]) -> list[str]:
    """Return the files' hashes, in an order that does not depend on where they are."""
    return sorted(map(hash_file, paths))


def verify_unchanged(checkpoint: Checkpoint) -> None:
    """Refuse weights that were replaced since they were hashed, which may mix two models."""
    try:
        unchanged = _file_stamps(checkpoint.tensors) == checkpoint.info.files
    except OSError:
        unchanged = False
    if not unchanged:
        raise CheckpointError(
            f"The weights in {checkpoint.tensors.origin} changed while they were being loaded. "
            "Try again when they are complete."
        )


def _file_stamps(tensors: TensorFiles) -> tuple[str, ...]:
    """Return each weight file's resolved path, size and modification time (ns), as text."""
    paths = sorted({path.resolve() for path in tensors.paths()})
    return tuple(f"{path} {path.stat().st_size} {path.stat().st_mtime_ns}" for path in paths)


def _tokenizer_hash(source: str) -> str:
    """A tokenizer on the hub is known by its id, since describing a policy downloads none."""
    if source and exists(folder := user_path(source)):
        return _hash(hash_files(_files(folder, TOKENIZER_FILES)))
    return source and _hash(source)


def _files(folder: Path, patterns: Iterable[str]) -> list[Path]:
    """List the matching files, but no hidden ones such as those that macOS adds to a copy."""
    found = {file for pattern in patterns for file in folder.glob(pattern)}
    return sorted(file for file in found if file.is_file() and not file.name.startswith("."))


def _hash(value: object) -> str:
    return hash_bytes(json.dumps(value).encode())[:16]
