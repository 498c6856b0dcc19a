"""Give each thread whole slices of the work, which it runs with single-threaded kernels.

torch divides every operator among its threads and then waits for the slowest. A thread that keeps
its slice through many operators waits only once, and finds its data in its own core's cache.
"""

import ctypes
import functools
import itertools
import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

import torch
from torch import Tensor

from vla_ros.models.kernels import Layer

# Every slice reads all the weights, so with fewer rows it is better to divide each operator.
_LEAST_ROWS = 128
_MOST_ROWS = 512  # bounds the memory of a slice's intermediate results
_MOST_IN_BACKGROUND = 6  # each job holds a matrix that is not yet quantized
_LEAST_PANEL_BYTES = 2**18
_MOST_PANEL_BYTES = 2**24  # malloc reuses a block of this size, while the next panel is packed
_PANEL_MULTIPLE = 16  # kernels compute this many outputs at a time
_LEAST_VALUES = 2**16  # less work than this is finished before another thread wakes
_TILE_VALUES = 2**18

Item = TypeVar("Item")
Result = TypeVar("Result")

_TeamFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@functools.cache
def _openmp() -> ctypes.CDLL | None:
    """Return the OpenMP runtime that torch is linked with, if it has GCC's interface."""
    library = ctypes.CDLL(torch._C.__file__)
    return library if hasattr(library, "GOMP_parallel") else None


def in_parallel(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Map `function` over `items` on torch's own threads, in each of which torch uses one core.

    Those threads spin for milliseconds after every operator, so a second pool would have to share
    the cores with them. A nested call runs its items in turn.
    """
    threads, openmp = torch.get_num_threads(), _openmp()
    if threads == 1 or len(items) < 2 or openmp is None:
        return [function(item) for item in items]
    waiting, is_inference = enumerate(items), torch.is_inference_mode_enabled()
    results: dict[int, Result] = {}
    errors: list[BaseException] = []

    def work(_: object) -> None:
        try:
            torch.get_num_threads()  # or the thread's first operator would reset the number
            openmp.omp_set_num_threads(1)  # this lasts until the team's work ends
            with torch.inference_mode(is_inference), torch.no_grad():
                for index, item in waiting:
                    results[index] = function(item)
        except BaseException as error:  # ctypes would print it and go on
            errors.append(error)

    # A smaller team would end the other threads, and the next operator would start them again.
    openmp.GOMP_parallel(_TeamFunction(work), None, threads, 0)
    if errors:
        raise errors[0]
    return [results.pop(index) for index in range(len(items))]


@functools.cache
def _single_threaded_pool(threads: int) -> ThreadPoolExecutor:
    """Return a lasting pool, in whose threads torch runs each operator on one core."""
    pool, started = ThreadPoolExecutor(threads, "vla-ros-load"), threading.Barrier(threads)

    def start(_: int) -> None:
        torch.get_num_threads()  # or the thread's first operator would reset the number
        torch.set_num_threads(1)
        started.wait()

    own = torch.get_num_threads()
    list(pool.map(start, range(threads)))
    torch.set_num_threads(own)  # the last number that was set is the default of new threads
    return pool


_in_background: set[Future[Any]] = set()


def in_background(job: Callable[[], Result]) -> Future[Result]:
    """Start a job of loading, which runs on one core."""
    future = _single_threaded_pool(min(torch.get_num_threads(), _MOST_IN_BACKGROUND)).submit(job)
    _in_background.add(future)
    future.add_done_callback(_in_background.discard)
    return future


def finish_background_work() -> None:
    wait(_in_background.copy())


def in_slices(function: Layer, x: Tensor) -> Tensor:
    """Apply `function` to slices of the first axis of [rows, width] or [images, rows, width].

    It must treat that axis's entries independently. A nested call runs its slices in turn.
    """
    threads, rows = torch.get_num_threads(), x.numel() // x.shape[-1]
    least_rows = _LEAST_ROWS * threads if threads > 1 else _MOST_ROWS + 1
    if rows < least_rows or x.numel() < threads * _LEAST_VALUES:
        return function(x)
    count = len(x) if x.ndim > 2 else threads * math.ceil(rows / (threads * _MOST_ROWS))
    slices, shared = x.tensor_split(count), count - count % threads
    results = in_parallel(function, slices[:shared])
    if shared < count:  # the rest are too few to give every thread one
        results.append(function(torch.cat(slices[shared:])))
    return torch.cat(results)


def side_by_side(layers: Sequence[Layer], inputs: Sequence[Tensor]) -> list[Tensor]:
    """Apply each layer to its input, on a thread each while there are enough for all threads."""
    pairs = list(zip(layers, inputs, strict=True))
    shared = len(pairs) - len(pairs) % torch.get_num_threads()
    results = in_parallel(lambda pair: pair[0](pair[1]), pairs[:shared])
    return results + [layer(x) for layer, x in pairs[shared:]]


def tiles(x: Tensor, least: int = 1) -> list[slice]:
    """Cut the first axis into parts that stay in the cache from one operator to the next."""
    return row_tiles(x.shape[0], math.prod(x.shape[1:]), least)


def row_tiles(rows: int, width: int, least: int = 1) -> list[slice]:
    """Return the `tiles` of a tensor [rows, width]."""
    step = max(least, _TILE_VALUES // width)
    return [slice(start, start + step) for start in range(0, rows, step)]


def panels(outputs: int, bytes_each: int, most_bytes: int = _MOST_PANEL_BYTES) -> list[slice]:
    """Cut a matrix's outputs into about equal parts, the same number for each thread."""
    size, groups = outputs * bytes_each, math.ceil(outputs / _PANEL_MULTIPLE)
    threads = max(1, min(torch.get_num_threads(), size // _LEAST_PANEL_BYTES))
    count = min(groups, threads * math.ceil(size / (threads * most_bytes)))
    edges = [min(outputs, groups * n // count * _PANEL_MULTIPLE) for n in range(count + 1)]
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]
