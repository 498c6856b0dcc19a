"""The CPU backend: weights are prepacked once, in a precision that the processor supports."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from vla_ros.backends import host
from vla_ros.backends.backend import Backend
from vla_ros.backends.cpu_kernels import CpuKernels
from vla_ros.backends.int8_cache import Int8Cache
from vla_ros.backends.int8_kernels import Int8Kernels
from vla_ros.models.kernels import Kernels


def has_bfloat16_instructions() -> bool:
    """Return whether bfloat16 is native. Emulated, it is several times slower than float32."""
    if not torch.backends.mkldnn.is_available():
        return False
    try:  # these functions are private, so a torch without them gets float32
        if platform.machine() in ("aarch64", "arm64"):
            return torch.ops.mkldnn._is_mkldnn_bf16_supported()
        return torch.cpu._is_avx512_bf16_supported()
    except AttributeError:
        return False


class CpuBackend(Backend):
    """Chooses the CPU kernels for a precision.

    With `keep_bfloat16`, float32 leaves bfloat16 weights as they are, for a very large model.
    `cache_bytes` limits the int8 weights that are kept on disk, and 0 keeps none.
    """

    def __init__(
        self, precision: str, *, keep_bfloat16: bool = False, cache_bytes: int = 0
    ) -> None:
        host.keep_freed_memory()
        self._cache_bytes = cache_bytes
        native = has_bfloat16_instructions()
        if precision == "auto":
            precision = "bfloat16" if native else "float32"
        cpu = torch.device("cpu")
        kernels: Kernels
        if precision == "float32":
            kernels = CpuKernels(cpu, widened=(torch.bfloat16,) if keep_bfloat16 else ())
        elif precision == "int8":
            kernels = Int8Kernels(cpu, native_bfloat16=native)
        elif native:
            kernels = CpuKernels(cpu, torch.bfloat16)
        else:
            kernels = CpuKernels(cpu, widened=(torch.bfloat16, torch.float16, torch.float32))
        super().__init__(kernels, precision)
        capability = torch.backends.cpu.get_cpu_capability()
        self.description = f"CPU ({capability}, {torch.get_num_threads()} threads)"
        if precision == "bfloat16" and not native:
            self.warnings.append(
                "This processor has no bfloat16 instructions, so only the weights are bfloat16 "
                "and arithmetic is float32. If memory allows, `precision: float32` is faster."
            )

    @contextmanager
    def loading(self, identity: str) -> Iterator[None]:
        if isinstance(self.kernels, Int8Kernels):
            loader, cache = self.kernels.loader, None
            if self._cache_bytes:
                key = f"{identity} {loader.span.__name__}"
                cache = Int8Cache(key, self._cache_bytes, self.warnings.append)
            with loader.loading(cache):
                yield
        else:
            yield
        host.return_freed_memory()
