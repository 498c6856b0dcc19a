"""Matrix products by ONNX Runtime. Each runs on the thread that calls it, and on no other."""

import functools
import os
from collections.abc import Callable

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

from vla_ros.backends.host import HeapGaps

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads this on import

import onnxruntime

VERSION: str = onnxruntime.__version__

_gaps = HeapGaps()
_TYPES = {torch.float32: TensorProto.FLOAT, torch.int8: TensorProto.INT8}


def float_product(weight: Tensor) -> Callable[[Tensor], Tensor]:
    """Pack a `weight` [outputs, inputs]. Its product takes contiguous float32 [rows, inputs]."""
    graph = _graph(helper.make_node("Gemm", ["x", "weight"], ["y"], transB=1), x=TensorProto.FLOAT)
    return _packed(graph, weight=weight.float())


def unpacked_product(x: Tensor, weight: Tensor) -> Tensor:
    """Multiply contiguous float32 [rows, inputs] by a float32 `weight` [outputs, inputs]."""
    return _run(_unpacked_session(), x=x, weight=weight)


def int8_product(integers: Tensor, scales: Tensor, zero_point: int) -> Callable[[Tensor], Tensor]:
    """Pack int8 [inputs, outputs] with a scale per output. Its product takes uint8 rows."""
    inputs = ["x", "weight", "one", "scales", "zero_point"]
    node = helper.make_node("MatMulIntegerToFloat", inputs, ["y"], domain="com.microsoft")
    graph = _graph(node, x=TensorProto.UINT8)
    graph.initializer.append(numpy_helper.from_array(np.array(1, np.float32), "one"))
    graph.initializer.append(numpy_helper.from_array(np.array(zero_point, np.uint8), "zero_point"))
    graph.initializer.append(numpy_helper.from_array(scales.numpy(), "scales"))
    return _packed(graph, weight=integers)


@functools.cache
def _unpacked_session() -> onnxruntime.InferenceSession:
    node = helper.make_node("Gemm", ["x", "weight"], ["y"], transB=1)
    graph = _graph(node, x=TensorProto.FLOAT, weight=TensorProto.FLOAT)
    return _open(graph, onnxruntime.SessionOptions())


def _graph(node: onnx.NodeProto, **types: int) -> onnx.GraphProto:
    inputs = [helper.make_tensor_value_info(name, each, None) for name, each in types.items()]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    return helper.make_graph([node], "product", inputs, [output])


def _packed(graph: onnx.GraphProto, weight: Tensor) -> Callable[[Tensor], Tensor]:
    # The weight is passed by address, since protobuf would copy it three times.
    graph.initializer.add(
        name="weight",
        dims=weight.shape,
        data_type=_TYPES[weight.dtype],
        data_location=TensorProto.EXTERNAL,
        external_data=[onnx.StringStringEntryProto(key="location", value="memory")],
    )
    value = onnxruntime.OrtValue.ortvalue_from_numpy(weight.contiguous().numpy())
    options = onnxruntime.SessionOptions()
    options.add_external_initializers(["weight"], [value])
    session = _open(graph, options)
    _gaps.add(weight.nbytes)  # ONNX Runtime has freed a copy, which lay before the packed weight
    return lambda x: _run(session, x=x)


def _open(
    graph: onnx.GraphProto, options: onnxruntime.SessionOptions
) -> onnxruntime.InferenceSession:
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _run(session: onnxruntime.InferenceSession, **inputs: Tensor) -> Tensor:
    arrays = {name: each.numpy() for name, each in inputs.items()}
    return torch.from_numpy(session.run(["y"], arrays)[0])
