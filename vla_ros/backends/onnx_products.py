"""Matrix products by ONNX Runtime, whose kernels are the fastest that we know of on AVX2."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vla_ros.core.observation import Array

if TYPE_CHECKING:
    from vla_ros.backends.onnx_session import Session

ZERO_POINT = 128

Product = Callable[[Tensor], Tensor]
"""From contiguous [rows, inputs] to float32 [rows, outputs]."""

_MOST_BYTES_PER_SESSION = 2**28
_PACKERS = 2


class Matrix(NamedTuple):
    operator: str
    attributes: dict[str, Any]
    no_rows: Array
    weight: Array
    constants: list[Array]


class OnnxProducts:
    """Packs matrices in the background, while the next ones are read."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        # Each session has a pool of its own. This keeps a model's threads in the hundreds.
        self._per_session = threads - 1
        self._waiting: list[Matrix] = []
        self._next: Future[Session] = Future()
        self._packers = ThreadPoolExecutor(_PACKERS, "vla-ros-packer")
        self._room = threading.Semaphore(_PACKERS)
        self._sessions: list[Future[Session]] = []

    def of_floats(self, weight: Tensor, bias: Tensor | None) -> Product:
        """`weight` is float32 [outputs, inputs]."""
        no_rows = np.empty((0, weight.shape[1]), np.float32)
        constants = [] if bias is None else [bias.numpy()]
        stored = weight.contiguous().numpy()
        return self._add(Matrix("Gemm", {"transB": 1}, no_rows, stored, constants))

    def of_integers(self, weight: Tensor, scales: Tensor) -> Product:
        """`weight` is int8 [inputs, outputs]. The product takes uint8 around `ZERO_POINT`."""
        no_rows = np.empty((0, len(weight)), np.uint8)
        constants = [np.array(1, np.float32), scales.numpy(), np.array(ZERO_POINT, np.uint8)]
        operator, domain = "MatMulIntegerToFloat", {"domain": "com.microsoft"}
        return self._add(Matrix(operator, domain, no_rows, weight.numpy(), constants))

    def finish(self) -> None:
        """Wait until all is packed, and raise what went wrong."""
        self._start_packing()
        while self._sessions:
            self._sessions.pop().result()

    def _add(self, matrix: Matrix) -> Product:
        session, index = self._next, len(self._waiting)
        self._waiting.append(matrix)
        size = sum(each.weight.nbytes for each in self._waiting)
        if len(self._waiting) >= self._per_session or size >= _MOST_BYTES_PER_SESSION:
            self._start_packing()

        def multiply(x: Tensor) -> Tensor:
            if not session.done():
                self.finish()
            return torch.from_numpy(session.result().multiply(index, x.numpy()))

        return multiply

    def _start_packing(self) -> None:
        if self._waiting:
            self._room.acquire()  # or a fast disk would fill the memory with second copies
            self._packers.submit(self._pack, self._waiting, self._next)
            self._sessions.append(self._next)
            self._waiting, self._next = [], Future()

    def _pack(self, matrices: list[Matrix], result: "Future[Session]") -> None:
        try:
            # Here, so that a worker which multiplies by other means does without the library.
            from vla_ros.backends.onnx_session import Session

            result.set_result(Session(matrices, self._threads))
        except Exception as error:
            result.set_exception(error)
        finally:
            matrices.clear()
            self._room.release()
