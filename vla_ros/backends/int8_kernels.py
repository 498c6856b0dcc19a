"""Build a model's int8 layers, in background threads and from the cache on disk."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from vla_ros.backends import int8, kernel_choice
from vla_ros.backends.cpu_kernels import CpuKernels, TiledMlp
from vla_ros.backends.int8 import Int8Linear, Quantized
from vla_ros.backends.int8_cache import Int8Cache, Matrix
from vla_ros.backends.int8_products import Library, int8_libraries, with_unit_scales
from vla_ros.backends.threads import in_background, in_slices, panels
from vla_ros.models.kernels import Kernels, Layer, Mlp, StoredMatrix


class Int8Loader:
    """Makes matrices ready to multiply. It prepares several at once, in the background."""

    def __init__(self) -> None:
        self._libraries = int8_libraries()
        self.span = int8.choose_span(self._libraries.values())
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
        finally:
            for job in self._jobs:
                job.cancel()

    def stored(self, stored: StoredMatrix, bias: Tensor | None) -> Callable[[], Quantized]:
        def make() -> Matrix:
            return int8.quantize_weights(stored.read(), self.span)

        if not self._cache:
            return self._start(make, stored.shape, bias)
        cached = partial(self._cache.get, stored.name, stored.shape, make)
        return self._start(cached, stored.shape, bias)

    def in_memory(self, weight: Tensor, bias: Tensor | None) -> Callable[[], Quantized]:
        """Start to quantize a `weight` [outputs, inputs] that is already in memory."""
        make = partial(int8.quantize_weights, weight, self.span)
        return self._start(make, (weight.shape[0], weight.shape[1]), bias)

    def _start(
        self, make: Callable[[], Matrix], shape: tuple[int, int], bias: Tensor | None
    ) -> Callable[[], Quantized]:
        """Run `make` in the background, and return a function that waits for the matrix."""
        library, parts = self._fastest(shape), panels(*shape)

        def prepare() -> Quantized:
            integers, scales, input_scales = make()
            product = library(integers, scales, parts)
            return Quantized(product, input_scales, None if bias is None else bias.float())

        job = in_background(prepare)
        self._jobs.append(job)
        return job.result

    def _fastest(self, shape: tuple[int, int]) -> Library:
        makers = {name: partial(with_unit_scales, each) for name, each in self._libraries.items()}
        return self._libraries[kernel_choice.fastest(makers, shape, torch.int8)]


@dataclass(frozen=True)
class Int8Kernels(Kernels):
    """CPU layers with int8 weights and dynamically quantized activations."""

    loader: Int8Loader = field(default_factory=Int8Loader)
    native_bfloat16: bool = False

    def linear(self, weight: Tensor, bias: Tensor | None) -> Layer:
        return Int8Linear(self.loader.in_memory(weight, bias))

    def stored_linear(self, stored: StoredMatrix, bias: Tensor | None) -> Layer:
        return Int8Linear(self.loader.stored(stored, bias))

    def convolution(
        self, weight: Tensor, bias: Tensor, stride: int, padding: int, pixels: int | None = None
    ) -> Layer:
        # Winograd's method in float32, or else bfloat16, spares more time than int8 does.
        return self.unquantized().convolution(weight, bias, stride, padding, pixels)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
        return self.unquantized().attend(queries, keys, values, mask)

    def mlp(self, plain: Mlp) -> Layer:
        tiled = TiledMlp(plain)
        layer: Layer = tiled
        if isinstance(plain.up, Int8Linear) and isinstance(plain.down, Int8Linear):
            layer = partial(plain.up.mlp, tiled.activate, plain.down)
        return lambda x: self.in_slices(layer, x.flatten(0, -2)).view(*x.shape[:-1], -1)

    def in_slices(self, function: Layer, x: Tensor) -> Tensor:
        return in_slices(function, x)

    def unquantized(self) -> Kernels:
        return CpuKernels(self.device, widened=(torch.bfloat16,), narrowed=self.native_bfloat16)
