"""Tell one model from another without reading all of its weights."""

import dataclasses
import hashlib
import itertools

from vla_ros.checkpoints.normalization import Normalizer
from vla_ros.checkpoints.tensor_files import TensorFiles
from vla_ros.core.errors import listing
from vla_ros.core.policy_info import PolicyInfo

_SAMPLE_BYTES = 256
_OPTIONAL_TENSORS = "_dec_model"  # there or not, by `foresight`
# What a running node relies on, and all that another project's server can be held to.
_SHAPES = ("history", "horizon", "action_width", "robot_units")
_OF_ONE_MACHINE = ("statistics", "tokenizer", "files", "warnings", "untold")
_MEMORY = "_bytes"


def file_stamps(tensors: TensorFiles) -> tuple[str, ...]:
    paths = sorted({path.resolve() for path in {tensor.path for tensor in tensors.values()}})
    return tuple(f"{path} {path.stat().st_size} {path.stat().st_mtime_ns}" for path in paths)


def fingerprint(tensors: TensorFiles, normalizers: list[Normalizer]) -> str:
    """Of the statistics and a piece of every tensor, so it is equal for a copy elsewhere."""
    digest = hashlib.sha256()
    for each in normalizers:
        digest.update(repr((each.origin.tolist(), each.spread.tolist(), each.bottom)).encode())
    stored = [tensors[name] for name in sorted(tensors) if _OPTIONAL_TENSORS not in name]
    for path, group in itertools.groupby(stored, lambda tensor: tensor.path):
        with path.open("rb", buffering=0) as file:
            for tensor in group:
                middle = file.seek((tensor.start + tensor.end) // 2)
                digest.update(repr((tensor.dtype, tensor.shape)).encode())
                digest.update(file.read(min(_SAMPLE_BYTES, tensor.end - middle)))
    return digest.hexdigest()[:16]


def differences(known: PolicyInfo, found: PolicyInfo) -> str:
    """In what `found` is not the model that `known` was. Empty if it is."""
    names = [field.name for field in dataclasses.fields(PolicyInfo)]
    if bool(known.fingerprint) != bool(found.fingerprint):
        both_tell = known.state_width_known and found.state_width_known
        names = [*_SHAPES, *(["state_width"] if both_tell else [])]
    elif not (known.files and found.files):
        names = [n for n in names if n not in _OF_ONE_MACHINE and not n.endswith(_MEMORY)]
    changed = [name for name in names if getattr(known, name) != getattr(found, name)]
    return listing(changed) if changed else ""
