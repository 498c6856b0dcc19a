"""Tell one model from another without reading all of its weights."""

import dataclasses
import hashlib
import itertools

from vla_ros.checkpoints.checkpoint import Checkpoint
from vla_ros.checkpoints.tensor_files import TensorFiles
from vla_ros.core.policy_info import Origin, PolicyInfo

_SAMPLE_BYTES = 256
# What a running node relies on, and all that another project's server can be checked for.
_SHAPES = ("history", "horizon", "action_width", "robot_units")
_MEMORY = ("float32_bytes", "bfloat16_bytes")
_MACHINE_SPECIFIC = ("statistics", "tokenizer", "files", "warnings", "untold", *_MEMORY)


def file_stamps(tensors: TensorFiles) -> tuple[str, ...]:
    """Return each weight file's resolved path, size and modification time (ns), as text."""
    paths = sorted({path.resolve() for path in tensors.paths()})
    return tuple(f"{path} {path.stat().st_size} {path.stat().st_mtime_ns}" for path in paths)


def fingerprint(checkpoint: Checkpoint) -> str:
    """Hash the statistics and a sample of every tensor. A copy elsewhere gives the same hash."""
    digest = hashlib.sha256()
    for each in checkpoint.normalizers:
        digest.update(repr((each.origin.tolist(), each.spread.tolist(), each.bottom)).encode())
    stored = checkpoint.tensors.without(checkpoint.optional_tensors).parts()
    for scale in sorted({tensor.update.scale for tensor in stored if tensor.update}):
        digest.update(repr(scale).encode())
    for path, group in itertools.groupby(stored, lambda tensor: tensor.path):
        with path.open("rb", buffering=0) as file:
            for tensor in group:
                middle = file.seek((tensor.start + tensor.end) // 2)
                digest.update(repr((tensor.dtype, tensor.shape)).encode())
                digest.update(file.read(min(_SAMPLE_BYTES, tensor.end - middle)))
    return digest.hexdigest()[:16]


def differences(known: PolicyInfo, found: PolicyInfo) -> list[str]:
    """Return the fields that show `found` to be another model, of those that both sides report."""
    names = [field.name for field in dataclasses.fields(PolicyInfo) if field.compare]
    origins = {Origin.of(known), Origin.of(found)}
    if Origin.OTHER_SERVER in origins and len(origins) > 1:
        both_known = known.state_width_known and found.state_width_known
        names = [*_SHAPES, *(["state_width"] if both_known else [])]
    elif origins != {Origin.CHECKPOINT}:
        names = [name for name in names if name not in _MACHINE_SPECIFIC]
    return [name for name in names if getattr(known, name) != getattr(found, name)]
