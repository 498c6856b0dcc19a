"""int8 matrix products: by oneDNN on x86, where it uses torch's threads, or by ONNX Runtime."""

import functools
import platform
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

ZERO_POINT = 128

Product = Callable[[Tensor], Tensor]
"""Maps contiguous uint8 [rows, inputs], offset by `ZERO_POINT`, to float32 [rows, outputs]."""

_FEW_ROWS = 64
_MAX_WEIGHTS_PER_SESSION = 2**26


class _OneDnnProduct:
    """A product whose weight is prepacked only if its first input has few rows, as in a flow step.

    Otherwise oneDNN repacks it for each product, which many rows make up for. Packing a whole
    model would add five seconds a gigabyte to every load on AVX-512.
    """

    def __init__(self, integers: Tensor, scales: Tensor) -> None:
        self._weight, self._is_new, self._lock = integers.to_mkldnn(), True, threading.Lock()
        self._scales = (scales, torch.zeros(len(scales), dtype=torch.long))

    def __call__(self, x: Tensor) -> Tensor:
        if self._is_new:
            with self._lock:
                if self._is_new and len(x) <= _FEW_ROWS:
                    plain = self._weight.to_dense().T
                    self._weight = torch.ops.onednn.qlinear_prepack(plain, list(x.shape))
                self._is_new = False
        return torch.ops.onednn.qlinear_pointwise(
            x,
            1.0,
            ZERO_POINT,
            self._weight,
            *self._scales,
            None,
            1.0,
            0,
            torch.float32,
            "none",
            [],
            "",
        )


class OneDnnProducts:
    """Products that run on as many threads as torch has in the calling thread."""

    def add(self, integers: Tensor, scales: Tensor) -> Product:
        """Return the product with int8 weights [inputs, outputs] that have a scale per output."""
        return _OneDnnProduct(integers, scales)

    def finish(self) -> None:
        """Prepare whatever has been added, so that its first product is not slow."""


class OnnxProducts:
    """Products that run on ONNX Runtime's own threads. Any thread may add a matrix."""

    def __init__(self, threads: int) -> None:
        self._threads, self._lock = threads, threading.RLock()
        self._waiting: list[tuple[Any, Any]] = []
        self._sessions: list[Any] = []

    def add(self, integers: Tensor, scales: Tensor) -> Product:
        with self._lock:
            session, index = len(self._sessions), len(self._waiting)
            self._waiting.append((integers.numpy(), scales.numpy()))
            # Each session has a pool. Sharing them keeps a model's threads in the hundreds.
            size = sum(weight.size for weight, _ in self._waiting)
            if len(self._waiting) >= self._threads - 1 or size >= _MAX_WEIGHTS_PER_SESSION:
                self.finish()

        def multiply(x: Tensor) -> Tensor:
            if session == len(self._sessions):
                self.finish()
            return torch.from_numpy(self._sessions[session].multiply(index, x.numpy()))

        return multiply

    def finish(self) -> None:
        # It is imported here, so that other workers do not need ONNX Runtime.
        from vla_ros.backends.onnx_session import Session

        with self._lock:
            if self._waiting:
                self._sessions.append(Session(self._waiting, ZERO_POINT, self._threads))
                self._waiting = []


Products = OneDnnProducts | OnnxProducts


def multiplies_exactly(products: Products, weight: Tensor) -> bool:
    """Return whether the product of the largest inputs with these whole numbers is right."""
    exact = weight.sum(0) * (255 - ZERO_POINT)
    for rows in (1, _FEW_ROWS, 4 * _FEW_ROWS):  # each may get another kernel
        product = products.add(weight.to(torch.int8), torch.ones(weight.shape[1]))
        if (product(torch.full((rows, len(weight)), 255, dtype=torch.uint8)) != exact).any():
            return False
    return True


@functools.cache
def _has_onednn() -> bool:
    """Test oneDNN's operator, which is private to torch and not in every build."""
    if platform.machine() not in ("x86_64", "AMD64"):
        return False
    try:
        return multiplies_exactly(OneDnnProducts(), torch.arange(64 * 16).view(64, 16) % 61 - 20)
    except (AttributeError, RuntimeError, TypeError):
        return False


def open_products() -> Products:
    return OneDnnProducts() if _has_onednn() else OnnxProducts(torch.get_num_threads())
