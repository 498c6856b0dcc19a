"""The least time that a chunk can take: its operations, over this machine's best rate."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode
from valueless import META, watch_chunk

from vla_ros import Observation
from vla_ros.backends.backend import Backend
from vla_ros.backends.cpu import has_bfloat16_instructions
from vla_ros.backends.float_products import PackedLinear, PanelLinear
from vla_ros.backends.int8_products import int8_libraries, with_unit_scales
from vla_ros.models.kernels import Kernels

_SIDE = 2048


def count_operations(keywords: dict[str, Any], observation: Observation) -> dict[str, int]:
    """Per stage, the multiplications and additions of matrix products and plain convolutions."""
    operations: Counter[str] = Counter()

    @contextmanager
    def watch(stage: str) -> Iterator[None]:
        with FlopCounterMode(display=False) as counter:
            yield
        operations[stage] += counter.get_total_flops()

    watch_chunk(keywords, observation, Backend(Kernels(META), "float32"), watch)
    return dict(operations)


def measure_peaks(threads: int) -> dict[str, float]:
    """Operations per second of the fastest library, on square matrices that are already packed."""
    torch.set_num_threads(threads)
    floats = torch.randn(_SIDE, _SIDE)
    in_floats = [PackedLinear.of(floats, None), PanelLinear.packed(floats, None), floats.matmul]
    if threads == os.cpu_count():  # NumPy's BLAS always takes every core
        in_floats.append(floats.numpy().dot)
    in_integers = [with_unit_scales(each, floats.char()) for each in int8_libraries().values()]
    peaks = {
        "int8": max(_rate(product, floats.abs().byte()) for product in in_integers),
        "float32": max(_rate(product, floats) for product in in_floats),
    }
    if not has_bfloat16_instructions():  # its arithmetic is then float32
        return peaks | {"bfloat16": peaks["float32"]}
    halves = floats.bfloat16()
    return peaks | {"bfloat16": _rate(PackedLinear.of(halves, None), halves)}


def _rate(product: Callable[[Tensor], object], x: Tensor) -> float:
    def seconds() -> float:
        start = time.monotonic()
        product(x)
        return time.monotonic() - start

    return 2 * _SIDE**3 / min(seconds() for _ in range(30))
