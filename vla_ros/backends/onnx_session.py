"""One ONNX Runtime session that holds a few matrices."""

import os
from typing import TYPE_CHECKING

import onnx
from onnx import TensorProto, helper, numpy_helper

from vla_ros.core.observation import Array

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import

import onnxruntime

if TYPE_CHECKING:
    from vla_ros.backends.onnx_products import Matrix


class Session:
    """Several matrices that share a pool of threads. Those not asked for multiply no rows."""

    def __init__(self, matrices: list["Matrix"], threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Or its threads would spin on the cores that torch needs for the next step.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 3
        # Handed over by address: protobuf would copy each of them three times.
        weights = [onnxruntime.OrtValue.ortvalue_from_numpy(each.weight) for each in matrices]
        options.add_external_initializers([f"w{n}" for n in range(len(matrices))], weights)
        self._session = onnxruntime.InferenceSession(
            _model(matrices).SerializeToString(), options, ["CPUExecutionProvider"]
        )
        self._idle = {f"x{index}": each.no_rows for index, each in enumerate(matrices)}

    def multiply(self, index: int, x: Array) -> Array:
        return self._session.run([f"y{index}"], {**self._idle, f"x{index}": x})[0]


def _model(matrices: list["Matrix"]) -> onnx.ModelProto:
    graph = helper.make_graph([], "products", [], [])
    for n, matrix in enumerate(matrices):
        constants = {f"c{n}_{i}": constant for i, constant in enumerate(matrix.constants)}
        inputs = [f"x{n}", f"w{n}", *constants]
        graph.node.append(helper.make_node(matrix.operator, inputs, [f"y{n}"], **matrix.attributes))
        kind = helper.np_dtype_to_tensor_dtype(matrix.no_rows.dtype)
        shape = [None, matrix.no_rows.shape[1]]
        graph.input.append(helper.make_tensor_value_info(f"x{n}", kind, shape))
        graph.output.append(helper.make_tensor_value_info(f"y{n}", TensorProto.FLOAT, None))
        graph.initializer.extend(numpy_helper.from_array(c, name) for name, c in constants.items())
        graph.initializer.add(
            name=f"w{n}",
            dims=matrix.weight.shape,
            data_type=helper.np_dtype_to_tensor_dtype(matrix.weight.dtype),
            data_location=TensorProto.EXTERNAL,
            external_data=[onnx.StringStringEntryProto(key="location", value="memory")],
        )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)
