"""Turn a weightless checkpoint folder into a loadable one.

Each `NAME.safetensors.manifest.json` in it becomes `NAME.safetensors`. A manifest maps a tensor's
name to `[shape, dtype, mean, std]`; a fifth item names another tensor whose values this one repeats
(tied weights). Values depend only on the name and the seed, and are the same on every platform.
"""

import json
import math
import shutil
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from vla_ros.core.observation import Array

SUFFIX = ".manifest.json"
ITEM_BYTES = {"BF16": 2, "F32": 4}
BLOCK = 1 << 22


def bf16_blocks(name: str, count: int, mean: float, std: float, seed: int) -> Iterator[Array]:
    """Yield the tensor's values, uniform and rounded to bfloat16, as raw 16-bit words."""
    bits = np.random.PCG64([seed, zlib.crc32(name.encode())])
    scale = np.float32(std * math.sqrt(3) / 32768)
    for start in range(0, count, BLOCK):
        size = min(BLOCK, count - start)
        draws = bits.random_raw((size + 3) // 4).astype("<u8", copy=False).view("<i2")[:size]
        values = draws.astype(np.float32) * scale + np.float32(mean)
        yield ((values.view(np.uint32) + 0x8000) >> 16).astype("<u2")


def write_safetensors(manifest: dict[str, list[Any]], path: Path, seed: int | None) -> None:
    """Stream every tensor to ``path``, so a 7B model needs no more memory than a tiny one."""
    names = sorted(manifest, key=lambda name: (-ITEM_BYTES[manifest[name][1]], name))
    header: dict[str, dict[str, Any]] = {"__metadata__": {"format": "pt"}}
    offset = 0
    for name in names:
        shape, dtype = manifest[name][:2]
        end = offset + math.prod(shape) * ITEM_BYTES[dtype]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [offset, end]}
        offset = end
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)
    with path.open("wb") as out:
        out.write(struct.pack("<Q", len(encoded)) + encoded)
        if seed is None:
            out.truncate(out.tell() + offset)
            return
        for name in names:
            shape, dtype, mean, std, *tied = manifest[name]
            for words in bf16_blocks(tied[0] if tied else name, math.prod(shape), mean, std, seed):
                out.write((words if dtype == "BF16" else words.astype("<u4") << 16).tobytes())


def materialize(template: Path, out: Path, seed: int | None = 0) -> None:
    """Copy `template` to `out`, replacing each manifest with seeded weights.

    With no seed they are zeros, in sparse files that take no time or disk space.
    """
    for source in sorted(path for path in template.rglob("*") if path.is_file()):
        target = out / source.relative_to(template)
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.name.endswith(SUFFIX):
            weights = target.with_name(source.name.removesuffix(SUFFIX))
            write_safetensors(json.loads(source.read_text()), weights, seed)
        else:
            shutil.copyfile(source, target)
