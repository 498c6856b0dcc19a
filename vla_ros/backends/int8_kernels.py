"""Build a model's int8 layers, in background threads and from the cache on disk."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from vla_ros.backends import int8
from vla_ros.backends.cpu_kernels import CpuKernels, TiledMlp
from vla_ros.backends.int8 import Int8Convolution, Int8Linear, Quantized
from vla_ros.backends.int8_cache import Int8Cache, Matrix
from vla_ros.backends.int8_products import OneDnnProducts, open_products
from vla_ros.backends.threads import in_slices, single_threaded_pool
from vla_ros.models.kernels import Kernels, Layer, Mlp, StoredMatrix

_MAX_LOADERS = 6  # each holds a matrix that is not yet quantized


class Int8Loader:
    """Makes matrices ready to multiply. It prepares several at once, in the background."""

    def __init__(self) -> None:
        self.products = open_products()
        self.span = int8.choose_span(self.products)
        self._cache: Int8Cache | None = None
        self._jobs: list[Future[Quantized]] = []

    @contextmanager
    def loading(self, cache: Int8Cache | None) -> Iterator[None]:
        """Use `cache` in the block, and wait at its end until every matrix is ready."""
        self._cache = cache
        try:
            yield
            for job in self._jobs:
                job.result()
            self.products.finish()
        finally:
            for job in self._jobs:
                job.cancel()

    def stored(self, stored: StoredMatrix, bias: Tensor | None) -> Callable[[], Quantized]:
        def make() -> Matrix:
            return int8.quantize_weights(stored.read()[:, None], self.span)

        if not self._cache:
            return self._start(make, bias)
        return self._start(partial(self._cache.get, stored.name, stored.shape, make), bias)

    def in_memory(self, weight: Tensor, bias: Tensor | None) -> Callable[[], Quantized]:
        """Start to quantize a `weight` [outputs, taps, channels] that is already in memory."""
        return self._start(partial(int8.quantize_weights, weight, self.span), bias)

    def _start(self, make: Callable[[], Matrix], bias: Tensor | None) -> Callable[[], Quantized]:
        """Run `make` in the background, and return a function that waits for the matrix."""

        def prepare() -> Quantized:
            integers, scales, input_scales = make()
            product = self.products.add(integers, scales)
            return Quantized(product, input_scales, None if bias is None else bias.float())

        job = single_threaded_pool(min(torch.get_num_threads(), _MAX_LOADERS)).submit(prepare)
        self._jobs.append(job)
        return job.result


@dataclass(frozen=True)
class Int8Kernels(Kernels):
    """CPU layers with int8 weights and dynamically quantized activations."""

    loader: Int8Loader = field(default_factory=Int8Loader)
    native_bfloat16: bool = False

    def linear(self, weight: Tensor, bias: Tensor | None) -> Layer:
        return Int8Linear(self.loader.in_memory(weight[:, None], bias))

    def stored_linear(self, stored: StoredMatrix, bias: Tensor | None) -> Layer:
        return Int8Linear(self.loader.stored(stored, bias))

    def convolution(
        self, weight: Tensor, bias: Tensor, stride: int, padding: int, pixels: int | None = None
    ) -> Layer:
        weights = self.loader.in_memory(weight.flatten(2).mT.contiguous(), bias)
        return Int8Convolution(weights, weight.shape[-1], stride, padding)

    def mlp(self, plain: Mlp) -> Layer:
        tiled = TiledMlp(plain)
        layer: Layer = tiled
        if isinstance(plain.up, Int8Linear) and isinstance(plain.down, Int8Linear):
            layer = partial(plain.up.mlp, tiled.activate, plain.down)
        return lambda x: self.in_slices(layer, x.flatten(0, -2)).view(*x.shape[:-1], -1)

    def in_slices(self, function: Layer, x: Tensor) -> Tensor:
        if isinstance(self.loader.products, OneDnnProducts):
            return in_slices(function, x)
        return function(x)  # ONNX Runtime would run all its threads for each slice

    def unquantized(self) -> Kernels:
        return CpuKernels(self.device, widened=(torch.bfloat16,), narrowed=self.native_bfloat16)
