"""Stands in for a GPU's graph capture, and for the rest of torch.cuda."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from vla_ros.backends import cuda, cuda_devices

HOST_READS = ("aten::item", "aten::is_nonzero", "aten::_local_scalar_dense", "aten::equal")


def addresses(values):
    return {x.untyped_storage().data_ptr() for x in tree_leaves(values) if torch.is_tensor(x)}


class Tape(TorchDispatchMode):
    """Like a CUDA graph, it keeps operators and addresses and forgets the Python around them.

    It also refuses to read a tensor's value on the host, as capture does.
    """

    def __init__(self):
        super().__init__()
        self._calls, self.replays = [], 0

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if operator._schema.name in HOST_READS:
            raise RuntimeError("operation not permitted when stream is capturing")
        result = operator(*arguments, **(keywords or {}))
        if operator._schema.is_mutable or addresses(result) - addresses(arguments):
            self._calls.append((operator, arguments, keywords or {}, tree_leaves(result)))
        return result

    def replay(self):
        self.replays += 1
        for operator, arguments, keywords, results in self._calls:
            fresh = tree_leaves(operator(*arguments, **keywords))
            for fixed, value in zip(results, fresh, strict=True):
                fixed.copy_(value)


class TracingRecorder:
    device = torch.device("cpu")

    def staging_buffer(self, like):
        return torch.empty_like(like)

    def capture(self, function, inputs):
        with Tape() as tape:
            outputs = function(*inputs)
        return tape.replay, outputs


def verified_shapes(stage):
    return sum(graph.verified for graph in stage._graphs.values())


def emulate_cuda(monkeypatch):
    """Let the CUDA backend itself run on the CPU. Returns the device's properties, to change."""
    gpu = SimpleNamespace(bfloat16=True, free=2**40, is_integrated=False)

    @contextmanager
    def capturing(graph, pool, stream):
        graph.pool_used = pool
        with graph:
            yield

    functions = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "get_device_name": lambda device: "Emulated GPU",
        "get_device_properties": lambda device: gpu,
        "is_bf16_supported": lambda including_emulation: gpu.bfloat16,
        "mem_get_info": lambda: (gpu.free, gpu.free),
        "synchronize": lambda: None,
        "empty_cache": lambda: None,
        "Event": lambda enable_timing: Mock(elapsed_time=lambda end: 1.0),
        "Stream": Mock,
        "current_stream": Mock,
        "stream": nullcontext,
        "graph_pool_handle": object,
        "CUDAGraph": Tape,
        "graph": capturing,
    }
    # Only the backend sees it: torch's own code would take a patched torch.cuda at its word.
    emulated = SimpleNamespace(**{**vars(torch), "cuda": SimpleNamespace(**functions)})
    for module in ("cuda", "cuda_devices", "selection"):
        monkeypatch.setattr(f"vla_ros.backends.{module}.torch", emulated)
    monkeypatch.setattr(cuda_devices, "_select", lambda index: torch.device("cpu"))
    monkeypatch.setattr(cuda.CudaRecorder, "staging_buffer", TracingRecorder.staging_buffer)
    monkeypatch.setattr(cuda, "_EVERY_GRAPH", [])
    return gpu
