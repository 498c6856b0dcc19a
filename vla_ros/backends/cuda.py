"""The CUDA backend runs each stage as a graph with pinned inputs, and may use torch.compile."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor

from vla_ros.backends.backend import Backend
from vla_ros.backends.cuda_devices import open_cuda_device
from vla_ros.backends.graphs import GraphedStage, Inputs, Outputs, Recorder
from vla_ros.core.errors import PlacementError
from vla_ros.core.user_files import cache_folder
from vla_ros.models.kernels import Function, Kernels

_PROMPT_BUCKET = 64
# Errors are relative. Fused kernels round at other places than eager ones; stale data is near 1.
_TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 5e-2, torch.float16: 5e-2}
# Fused attention gives a multiprocessor 64 or more query rows, so this many fill at most 32.
_FEW_QUERIES = 2048
# Destroying a graph frees its stream's cuBLAS workspace, which the other graphs still use.
_EVERY_GRAPH: list[object] = []


@dataclass(frozen=True)
class CudaKernels(Kernels):
    """These are plain torch, except that attention fills the device when there are few queries."""

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
        batch, heads, rows, size = queries.shape
        if rows == 1 or mask is None or batch * heads * rows > _FEW_QUERIES:
            return super().attend(queries, keys, values, mask)
        # Matrix products are divided over the keys as well.
        mask = mask.expand(batch, heads, -1, -1).flatten(0, 1)
        scores = torch.baddbmm(mask, queries.flatten(0, 1), keys.flatten(0, 1).mT, alpha=size**-0.5)
        return torch.bmm(scores.softmax(-1), values.flatten(0, 1)).view(queries.shape)


@dataclass(frozen=True)
class CompiledKernels(CudaKernels):
    """Compiles one layer and reuses it. That takes seconds, where unrolled steps take minutes."""

    def __post_init__(self) -> None:
        # The default cache is under /tmp, which a robot clears at every boot.
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache_folder("inductor")))
        # The option is private. Without it, a stage that reaches the default limit runs eagerly.
        with suppress(ImportError, AttributeError):
            import torch._dynamo

            torch._dynamo.config.recompile_limit = 256  # stacks times shapes

    def fuse(self, function: Function) -> Function:
        return cast(Function, torch.compile(function, fullgraph=True, dynamic=False))


class CudaRecorder:
    """The `Recorder` that captures CUDA graphs."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream = torch.cuda.Stream()
        # A stage's graphs share memory, since only its latest outputs are read. Two stages cannot:
        # one's scratch space could hold the other's outputs.
        self._pools: dict[object, Any] = defaultdict(torch.cuda.graph_pool_handle)

    def staging_buffer(self, like: Tensor) -> Tensor:
        return torch.empty_like(like, pin_memory=True)

    def capture(
        self, function: Callable[..., Outputs], inputs: Inputs
    ) -> tuple[Callable[[], object], Outputs]:
        # Libraries allocate, tune and compile on first use, none of which can be captured.
        current, side = torch.cuda.current_stream(), self._stream
        side.wait_stream(current)
        graph = torch.cuda.CUDAGraph()
        _EVERY_GRAPH.append(graph)
        with torch.cuda.stream(side):  # also restores the stream when a capture fails
            for _ in range(2):
                function(*inputs)
            with torch.cuda.graph(graph, pool=self._pools[function], stream=side):
                outputs = function(*inputs)
        current.wait_stream(side)
        return graph.replay, outputs


class GraphedBackend(Backend):
    """Pads prompts to a few fixed lengths and captures each stage with the given recorder."""

    warm_up_runs = 3  # capture, check and replay

    def __init__(self, recorder: Recorder, precision: str, *, compile: bool = False) -> None:
        kernels = (CompiledKernels if compile else CudaKernels)(
            recorder.device, getattr(torch, precision)
        )
        super().__init__(kernels, precision)
        self._recorder, self._compile = recorder, compile
        self.stages: dict[str, GraphedStage] = {}
        self._prompt_lengths: set[int] = set()
        self._frame_sizes: set[object] = set()
        self._pads_to_limit = self._is_warm = False

    def warm_up_rounds(self) -> Iterator[None]:
        """Capture for the task's own length and for the longest prompt, and then never again."""
        self._set_warm(False)
        yield
        self._pads_to_limit = True
        try:
            yield
        finally:
            self._pads_to_limit = False
        self._set_warm(True)

    @contextmanager
    def frames_of(self, sizes: object) -> Iterator[None]:
        """Capture for sizes that are new. They come with the first chunk, before the arm moves."""
        was_warm = self._is_warm
        if was_warm and sizes not in self._frame_sizes:
            self._set_warm(False)
        self._frame_sizes.add(sizes)
        try:
            yield
        finally:
            self._set_warm(was_warm)

    def _set_warm(self, is_warm: bool) -> None:
        self._is_warm = is_warm
        for stage in self.stages.values():
            stage.may_capture = not is_warm

    def prompt_length(self, tokens: int, limit: int) -> int:
        if self._is_warm:
            return min((each for each in self._prompt_lengths if each >= tokens), default=limit)
        bucket = max(1, math.ceil(tokens / _PROMPT_BUCKET)) * _PROMPT_BUCKET
        length = limit if self._pads_to_limit else min(limit, bucket)
        self._prompt_lengths.add(length)
        return length

    def stage(self, name: str, function: Function) -> Function:
        eager, compiled = function, None
        if self._compile:
            eager, compiled = torch.compiler.set_stance("force_eager")(function), function
        tolerance = _TOLERANCES[self.kernels.dtype]
        self.stages[name] = graphed = GraphedStage(
            name, eager, compiled, self._recorder, tolerance, self.warnings.append
        )
        return cast(Function, lambda *inputs: self._run_timed(name, graphed, inputs))

    def _run_timed(self, name: str, stage: GraphedStage, inputs: Inputs) -> Any:
        with self.timed(name):
            return stage(*inputs)


class CudaBackend(GraphedBackend):
    """Runs each stage as a CUDA graph, and times it with CUDA events."""

    def __init__(self, name: str, precision: str, *, compile: bool = False) -> None:
        if precision == "int8":
            raise PlacementError("`precision: int8` is for the CPU. On CUDA, use auto.")
        device = open_cuda_device(name)
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        self.half_precision = "bfloat16" if native else "float16"
        if precision == "auto":
            precision = "bfloat16" if native else "float32"
        super().__init__(CudaRecorder(device), precision, compile=compile)
        self.description = torch.cuda.get_device_name(device)
        if precision == "bfloat16" and not native:
            self.warnings.append(
                f"{self.description} emulates bfloat16, which is slow. `precision: float16` takes "
                "the same memory and uses its tensor cores."
            )
        self._events: list[tuple[str, torch.cuda.Event, torch.cuda.Event]] = []

    def _run_timed(self, name: str, stage: GraphedStage, inputs: Inputs) -> Any:
        # Events time the device's work without making the host wait between stages.
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        outputs = stage(*inputs)
        end.record()
        self._events.append((name, start, end))
        return outputs

    def warm_up_rounds(self) -> Iterator[None]:
        yield from super().warm_up_rounds()
        torch.cuda.empty_cache()  # frees what the checks of the graphs against eager runs used

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def take_timings(self) -> dict[str, float]:
        self.synchronize()
        events, self._events = self._events, []
        for name, start, end in events:
            self.record(name, start.elapsed_time(end) / 1000)
        return super().take_timings()

    @contextmanager
    def loading(self, identity: str) -> Iterator[None]:
        yield
        torch.cuda.empty_cache()
