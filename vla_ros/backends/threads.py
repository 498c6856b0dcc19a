"""Give each thread whole slices of the work, which it runs with single-threaded kernels.

torch divides every operator among its threads and then waits for the slowest. A thread that keeps
its slice through many operators waits only once, and finds its data in its own core's cache.
"""

import functools
import math
import threading
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from vla_ros.models.kernels import Layer

# Every slice reads all the weights, so with fewer rows it is better to divide each operator.
_LEAST_ROWS = 128
_MOST_ROWS = 512  # bounds the memory of a slice's intermediate results
_LEAST_VALUES = 2**16  # less work than this is finished before another thread wakes
_TILE_VALUES = 2**18


@functools.cache
def single_threaded_pool(threads: int) -> ThreadPoolExecutor:
    """Return a lasting pool, in whose threads torch runs each operator on one core."""
    pool, started = ThreadPoolExecutor(threads, "vla-ros-slice"), threading.Barrier(threads)

    def start(_: int) -> None:
        torch.get_num_threads()  # or the thread's first operator would reset the number
        torch.set_num_threads(1)
        started.wait()

    own = torch.get_num_threads()
    list(pool.map(start, range(threads)))
    torch.set_num_threads(own)  # the last number that was set is the default of new threads
    return pool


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
    apply = single_threaded_pool(threads).map if threads > 1 else map
    results = list(apply(torch.inference_mode()(function), slices[:shared]))
    if shared < count:  # the rest are too few to give every thread one
        results.append(function(torch.cat(slices[shared:])))
    return torch.cat(results)


def tiles(x: Tensor, least: int = 1) -> list[slice]:
    """Cut the first axis into parts that stay in the cache from one operator to the next."""
    rows = max(least, _TILE_VALUES // math.prod(x.shape[1:]))
    return [slice(start, start + rows) for start in range(0, len(x), rows)]
