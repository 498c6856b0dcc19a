"""One ONNX Runtime session that holds a few int8 matrices."""

import os

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from vla_ros.core.observation import Array

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads this on import

import onnxruntime


class Session:
    """Several matrices that share a thread pool. Each run gives the unused ones an empty input."""

    def __init__(self, matrices: list[tuple[Array, Array]], zero_point: int, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Otherwise its threads would spin on the cores that torch needs for the next step.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 3
        # The weights are passed by address, since protobuf would copy each three times.
        weights = [onnxruntime.OrtValue.ortvalue_from_numpy(weight) for weight, _ in matrices]
        options.add_external_initializers([f"w{n}" for n in range(len(matrices))], weights)
        self._session = onnxruntime.InferenceSession(
            _model(matrices, zero_point).SerializeToString(), options, ["CPUExecutionProvider"]
        )
        self._idle = {f"x{n}": np.empty((0, len(w)), np.uint8) for n, (w, _) in enumerate(matrices)}

    def multiply(self, index: int, x: Array) -> Array:
        """Multiply uint8 [rows, inputs] by one matrix, giving float32 [rows, outputs]."""
        return self._session.run([f"y{index}"], {**self._idle, f"x{index}": x})[0]


def _model(matrices: list[tuple[Array, Array]], zero_point: int) -> onnx.ModelProto:
    constants = [
        numpy_helper.from_array(np.array(1, np.float32), "one"),
        numpy_helper.from_array(np.array(zero_point, np.uint8), "zero_point"),
    ]
    graph = helper.make_graph([], "products", [], [], constants)
    for n, (weight, scales) in enumerate(matrices):
        graph.node.add(
            op_type="MatMulIntegerToFloat",
            domain="com.microsoft",
            input=[f"x{n}", f"w{n}", "one", f"scales{n}", "zero_point"],
            output=[f"y{n}"],
        )
        shape = [None, len(weight)]
        graph.input.append(helper.make_tensor_value_info(f"x{n}", TensorProto.UINT8, shape))
        graph.output.append(helper.make_tensor_value_info(f"y{n}", TensorProto.FLOAT, None))
        graph.initializer.append(numpy_helper.from_array(scales, f"scales{n}"))
        graph.initializer.add(
            name=f"w{n}",
            dims=weight.shape,
            data_type=TensorProto.INT8,
            data_location=TensorProto.EXTERNAL,
            external_data=[onnx.StringStringEntryProto(key="location", value="memory")],
        )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)
