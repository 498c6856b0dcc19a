"""Choose the library that multiplies a shape fastest on this machine, by a short measurement.

Libraries round differently, so a choice is kept on disk, and a seed gives the same actions again.
"""

import importlib
import math
import os
import platform
import resource
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

import torch
import xxhash
from torch import Tensor

from vla_ros.backends.threads import finish_background_work
from vla_ros.core.user_files import cache_folder

_LEAST_VALUES = 2**19  # a smaller product takes about as long as its call
_MOST_VALUES = 2**22  # a larger matrix is judged by some of its outputs
_ROWS = (50, 256)  # as in a flow step, and in an image
_REPEATS = 5

Layer = TypeVar("Layer", bound=Callable[[Tensor], object])


class _Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    was_preempted: bool


def has_onnx_runtime() -> bool:
    try:
        importlib.import_module("vla_ros.backends.onnx_products")
    except ImportError:
        return False
    return True


def fastest(
    libraries: Mapping[str, Callable[[Tensor], Layer]],
    shape: tuple[int, int],
    dtype: torch.dtype,
) -> str:
    """Name the library to use for a weight of `shape` [outputs, inputs] and `dtype`.

    Each library makes a layer of such a weight. The first is taken for small weights, and if the
    choice cannot be kept.
    """
    first = next(iter(libraries))
    if len(libraries) == 1 or not is_worth_measuring(shape):
        return first
    name = f"{shape[0]}x{shape[1]}-{dtype}-{torch.get_num_threads()}-threads"
    path = cache_folder("kernels") / _machine() / name
    try:
        if (kept := _read(path)) in libraries:
            return kept
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            finish_background_work()
            (unfinished := Path(folder, name)).write_text(_measure(libraries, shape, dtype))
            if _read(path) not in libraries:  # or another worker has just chosen
                unfinished.replace(path)
        return _read(path)
    except OSError:
        return first


def is_worth_measuring(shape: tuple[int, int]) -> bool:
    return math.prod(shape) >= _LEAST_VALUES


def _read(path: Path) -> str:
    return path.read_text(errors="replace") if path.exists() else ""


def _measure(
    libraries: Mapping[str, Callable[[Tensor], Layer]], shape: tuple[int, int], dtype: torch.dtype
) -> str:
    """Return the library with the least time per row. They take turns, and the best run counts."""
    outputs, inputs = min(shape[0], max(256, _MOST_VALUES // shape[1])), shape[1]
    layers = {n: make(torch.ones(outputs, inputs, dtype=dtype)) for n, make in libraries.items()}
    costs = dict.fromkeys(layers, 0.0)
    for rows in _ROWS:
        x = torch.ones(rows, inputs, dtype=torch.uint8 if dtype == torch.int8 else torch.float32)
        turns = [[_run(layer, x) for layer in layers.values()] for _ in range(_REPEATS)]
        runs = dict(zip(layers, zip(*turns, strict=True), strict=True))
        # Only wall time shows threads that wait for each other, but on a busy machine it is noise.
        is_busy = any(all(run.was_preempted for run in each) for each in runs.values())
        for name, each in runs.items():
            costs[name] += min(run.cpu_seconds if is_busy else run.seconds for run in each) / rows
    return min(costs, key=costs.__getitem__)


def _run(layer: Callable[[Tensor], object], x: Tensor) -> _Run:
    x = x.clone()  # in a model too, one of torch's operators has just run
    preemptions = resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw
    start, cpu_start = time.perf_counter(), time.process_time()
    layer(x)
    return _Run(
        time.perf_counter() - start,
        (time.process_time() - cpu_start) / torch.get_num_threads(),
        resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw > preemptions,
    )


def _machine() -> str:
    """Hash what a choice depends on, since several machines may share one home folder."""
    from vla_ros.backends.onnx_products import VERSION

    processor = (platform.node(), os.cpu_count(), torch.backends.cpu.get_cpu_capability())
    return xxhash.xxh3_64_hexdigest(repr((processor, torch.__version__, VERSION)).encode())
