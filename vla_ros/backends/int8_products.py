"""int8 matrix products, by oneDNN on x86 or by ONNX Runtime."""

import functools
import platform
import threading
from collections.abc import Callable

import torch
from torch import Tensor

from vla_ros.backends import kernel_choice
from vla_ros.backends.threads import in_parallel, panels

ZERO_POINT = 128

Product = Callable[[Tensor], list[Tensor]]
"""Maps contiguous uint8 [rows, inputs], offset by `ZERO_POINT`, to float32 [rows, outputs].

The result comes in panels of outputs, which the caller joins as it scales them.
"""

Library = Callable[[Tensor, Tensor, list[slice]], Product]
"""Makes a product of int8 [inputs, outputs] and a scale per output. It may use the given panels."""

_FEW_ROWS = 64


class _OneDnnProduct:
    """A product whose weight is prepacked only if its first input has few rows, as in a flow step.

    Otherwise oneDNN repacks it for each product, which many rows make up for. Packing a whole
    model would add five seconds a gigabyte to every load on AVX-512.
    """

    def __init__(self, integers: Tensor, scales: Tensor, _: list[slice]) -> None:
        self._weight, self._is_new, self._lock = integers.to_mkldnn(), True, threading.Lock()
        self._scales = (scales, torch.zeros(len(scales), dtype=torch.long))

    def __call__(self, x: Tensor) -> list[Tensor]:
        if self._is_new:
            with self._lock:
                if self._is_new and len(x) <= _FEW_ROWS:
                    plain = self._weight.to_dense().T.contiguous()  # packing ignores strides
                    self._weight = torch.ops.onednn.qlinear_prepack(plain, list(x.shape))
                self._is_new = False
        product = torch.ops.onednn.qlinear_pointwise(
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
        return [product]


def _onnx_product(integers: Tensor, scales: Tensor, parts: list[slice]) -> Product:
    from vla_ros.backends.onnx_products import int8_product

    products = [int8_product(integers[:, part], scales[part], ZERO_POINT) for part in parts]
    return lambda x: in_parallel(lambda product: product(x), products)


def with_unit_scales(library: Library, weight: Tensor) -> Product:
    """Return the product with an int8 `weight` [outputs, inputs] as it is."""
    return library(weight.T.contiguous(), torch.ones(len(weight)), panels(*weight.shape))


def multiplies_exactly(library: Library, weight: Tensor) -> bool:
    """Return whether the product of the largest inputs with these whole numbers is right."""
    exact = weight.sum(0) * (255 - ZERO_POINT)
    for rows in (1, _FEW_ROWS, 4 * _FEW_ROWS):  # each may get another kernel
        product = with_unit_scales(library, weight.T.to(torch.int8))
        x = torch.full((rows, len(weight)), 255, dtype=torch.uint8)
        if (torch.cat(product(x), dim=1) != exact).any():
            return False
    return True


@functools.cache
def _has_onednn() -> bool:
    """Test oneDNN's operator, which is private to torch and not in every build."""
    if platform.machine() not in ("x86_64", "AMD64"):
        return False
    try:
        return multiplies_exactly(_OneDnnProduct, torch.arange(64 * 16).view(64, 16) % 61 - 20)
    except (AttributeError, RuntimeError, TypeError):
        return False


def int8_libraries() -> dict[str, Library]:
    """Return the libraries that this machine has, by name."""
    libraries: dict[str, Library] = {"oneDNN": _OneDnnProduct} if _has_onednn() else {}
    if not libraries or kernel_choice.has_onnx_runtime():
        libraries["ONNX Runtime"] = _onnx_product
    return libraries
