"""Choose the backend that the settings name."""

import torch

from vla_ros.backends import host
from vla_ros.backends.backend import Backend
from vla_ros.backends.cpu import CpuBackend
from vla_ros.backends.cuda import CudaBackend
from vla_ros.backends.cuda_devices import resolve_placement, unused_gpu_warnings
from vla_ros.core.errors import NotEnoughMemoryError, PlacementError
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.core.units import GIB
from vla_ros.settings.policy import PolicySettings

_SCRATCH_RATIO = 0.05  # activations take this share of the weights' size
# This is an estimate: graphs keep up to 0.8 GiB per shape, and checking one needs as much again.
_GRAPH_BYTES = 2 * GIB
_INT8_RATIO = 0.6  # int8 takes this share of bfloat16's size, as some layers are not quantized


def open_backend(settings: PolicySettings, info: PolicyInfo) -> Backend:
    """Open the policy's device. Raise NotEnoughMemoryError if the weights will not fit on it."""
    torch.set_num_threads(settings.threads or host.usable_cores())
    device = resolve_placement(settings).policy
    backend: Backend
    if device == "cpu":
        if settings.precision == "float16":
            raise PlacementError("`precision: float16` is for CUDA. On the CPU, use auto or int8.")
        backend = CpuBackend(
            settings.precision,
            keep_bfloat16=info.float32_bytes == info.bfloat16_bytes,
            cache_bytes=int(settings.int8_cache_size * GIB),
        )
        free, float32_bytes, smallest = host.free_memory(), info.float32_bytes, "int8"
        if settings.compile:
            backend.warnings.append("`compile` applies to CUDA only, and is not used on the CPU.")
        backend.warnings += unused_gpu_warnings(settings)
    else:
        backend = CudaBackend(device, settings.precision, compile=settings.compile)
        free, float32_bytes = _free_on_cuda(), 2 * info.bfloat16_bytes
        smallest = backend.half_precision
    sizes = {"float32": float32_bytes, "int8": _INT8_RATIO * info.bfloat16_bytes}
    weights = sizes.get(backend.precision, info.bfloat16_bytes)
    scratch = weights * _SCRATCH_RATIO if device == "cpu" else min(weights, _GRAPH_BYTES)
    if (needed := weights + scratch) > free:
        smaller = "" if backend.precision == smallest else f", or set `precision: {smallest}`"
        raise NotEnoughMemoryError(
            f"{info.family} needs {needed / GIB:.2f} GiB on {device} in {backend.precision}, and "
            f"{free / GIB:.2f} GiB is free. Close other programs{smaller}.",
            memory=device.partition(":")[0],
        )
    return backend


def _free_on_cuda() -> int:
    # A Jetson shares the host's memory, and counts the file cache as used.
    if torch.cuda.get_device_properties(torch.cuda.current_device()).is_integrated:
        return host.free_memory()
    return torch.cuda.mem_get_info()[0]
