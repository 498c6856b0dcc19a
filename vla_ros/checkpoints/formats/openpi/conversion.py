"""Rewrite an Orbax checkpoint as safetensors, under the names that the native pi0 uses.

Orbax stacks all layers in one compressed array, so a tensor cannot be read in place. Values keep
their bits, and LoRA's factors are kept apart and merged while loading, as any adapter is. So every
machine converts a checkpoint to the same bytes, and gives it the same fingerprint.
"""

import json
import math
import os
import struct
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from vla_ros.checkpoints.conversions import check_room, converted
from vla_ros.checkpoints.formats.openpi.names import EXPERT, LANGUAGE, Layout, layouts
from vla_ros.checkpoints.formats.openpi.orbax import OrbaxArrays
from vla_ros.checkpoints.tensor_files import LowRankUpdate, TensorFiles
from vla_ros.core.errors import CheckpointError, SettingsError
from vla_ros.core.observation import Array

_FORMAT = "openpi-1"  # change it with whatever changes the converted files
_WEIGHTS, _FACTORS = "model.safetensors", "adapter_model.safetensors"
_DOWN, _UP = ".down", ".up"
_DTYPES = {"float32": ("F32", 4), "bfloat16": ("BF16", 2), "float16": ("F16", 2)}
_PRESET_RANKS = {LANGUAGE: 16, EXPERT: 32}  # openpi's LoRA variants, whose alpha is their rank


@dataclass(frozen=True)
class _Placed:
    """An array, and the byte offset of its first tensor from the end of the file's header."""

    path: str
    layout: Layout
    shape: tuple[int, ...]
    start: int


def index_orbax(arrays: OrbaxArrays, family: str, lora_scale: tuple[float, ...]) -> TensorFiles:
    """Index the converted tensors, with LoRA's updates attached. The first call converts them."""
    weights, factors = converted(
        _FORMAT, arrays.files(), (_WEIGHTS, _FACTORS), lambda out: _convert(arrays, family, out)
    )
    scales = _attention_scales(arrays.folder, factors, lora_scale)
    for name, tensor in weights.items():
        if down := factors.get(name + _DOWN):
            # openpi never scales an MLP's update, whatever its alpha.
            scale = scales[name.startswith(EXPERT)] if ".self_attn." in name else 1.0
            weights[name] = replace(tensor, update=LowRankUpdate(down, factors[name + _UP], scale))
    return TensorFiles(weights, arrays.folder)


def _attention_scales(
    folder: Path, factors: TensorFiles, stated: tuple[float, ...]
) -> tuple[float, ...]:
    """Return the scale of the attention's LoRA updates in PaliGemma and in the expert."""
    if stated and (len(stated) != 2 or not factors):
        raise SettingsError(
            "`openpi_lora_scale` needs two numbers, for PaliGemma and for the action expert."
            if factors
            else f"{folder} has no LoRA. Remove `openpi_lora_scale`."
        )
    for stack, preset in _PRESET_RANKS.items():
        down = factors.get(f"{stack}layers.0.self_attn.o_proj.weight{_DOWN}")
        if down and down.shape[0] != preset and not stated:
            raise SettingsError(
                f"{folder} has LoRA of rank {down.shape[0]} where openpi's has {preset}, and does "
                "not record its alpha. Set `openpi_lora_scale` to the attention's alpha / rank "
                "(alpha / sqrt(rank) with rslora), for PaliGemma and for the action expert."
            )
    return stated or (1.0, 1.0)


def _convert(arrays: OrbaxArrays, family: str, folder: Path) -> None:
    header, placed, size = _plan(arrays, family)
    check_room(folder, size)
    with (folder / _WEIGHTS).open("wb") as file:
        file.write(header)
        # Without this, a full disk would kill the process when it writes to the mapped file.
        os.posix_fallocate(file.fileno(), 0, len(header) + size)
    factors: dict[str, Array] = {}
    for each in placed:
        order = each.layout.order
        stored_shape = tuple(each.shape[axis] for axis in order)
        for region, values in arrays.chunks(each.path):
            bits = values.view(f"u{values.itemsize}")
            offset = len(header) + each.start
            stored = np.memmap(folder / _WEIGHTS, bits.dtype, "r+", offset, stored_shape)
            stored.transpose(np.argsort(order))[region] = bits
            del stored, bits, values  # before the next chunk is read, which may be gigabytes
        if each.layout.lora and each.layout.lora + "a" in arrays.paths:
            factors |= _factors(arrays, each)
    from safetensors.numpy import save  # here, since a server's client may lack it

    (folder / _FACTORS).write_bytes(save(factors))


def _plan(arrays: OrbaxArrays, family: str) -> tuple[bytes, list[_Placed], int]:
    """Return the safetensors header, each array's place behind it, and the bytes that they take."""
    entries, placed, end = {}, [], 0
    for path, layout in layouts(family).items():
        dtype, shape = arrays.describe(path)
        if dtype not in _DTYPES or not layout.fits(shape):
            raise _misfit(arrays, path)
        placed.append(_Placed(path, layout, shape, end))
        (code, value_bytes), sides = _DTYPES[dtype], layout.tensor_shape(shape)
        for name in layout.tensor_names(shape):
            start, end = end, end + value_bytes * math.prod(sides)
            entries[name] = {"dtype": code, "shape": sides, "data_offsets": [start, end]}
    text = json.dumps(entries).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text, placed, end


def _factors(arrays: OrbaxArrays, weight: _Placed) -> dict[str, Array]:
    """Return each tensor's `down` [rank, inputs] and `up` [outputs, rank], in float32."""
    layout, (*stacked, inputs, outputs) = weight.layout, weight.shape
    a, b = (arrays.read(layout.lora + letter).astype(np.float32) for letter in "ab")
    if a.shape[:-1] != (*stacked, inputs):
        raise _misfit(arrays, layout.lora + "a")
    if b.shape != (*stacked, rank := a.shape[-1], outputs):
        raise _misfit(arrays, layout.lora + "b")
    names = layout.tensor_names(weight.shape)
    found: dict[str, Array] = {}
    a, b = a.reshape(len(names), -1, inputs, rank), b.reshape(len(names), -1, rank, outputs)
    for name, heads_a, heads_b in zip(names, a, b, strict=True):
        if ".o_proj." in name:  # openpi sums over the heads between the two factors
            down, up = heads_a.reshape(-1, rank).T, heads_b.sum(axis=0).T
        else:  # each head has its own pair, which makes `up` block-diagonal
            down = np.concatenate(heads_a, axis=1).T
            up = np.einsum("nro,nm->nomr", heads_b, np.eye(len(heads_b), dtype=np.float32))
            up = up.reshape(-1, len(down))
        found |= {name + _DOWN: np.ascontiguousarray(down), name + _UP: np.ascontiguousarray(up)}
    return found


def _misfit(arrays: OrbaxArrays, path: str) -> CheckpointError:
    dtype, shape = arrays.describe(path)
    return CheckpointError(
        f"The array {path} in {arrays.folder} is {dtype} {list(shape)}, which does not fit "
        "openpi's model. The checkpoint is quantized, damaged or of another architecture."
    )
