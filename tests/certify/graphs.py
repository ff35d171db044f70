"""Small ONNX graphs, written as exporters write them."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Graph:
    """Builds a model node by node: `graph.Conv(x, weights, strides=[2, 2])` returns the output."""

    def __init__(self, *shape, opset=17):
        self.shape, self.opset = shape, opset
        self.nodes, self.weights = [], []
        self.random = np.random.default_rng(0)
        self.x = "x"

    def normal(self, *shape, scale=0.4):
        return (self.random.normal(size=shape) * scale).astype(np.float32)

    def _name(self, operand):
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def __getattr__(self, operator):
        def add(*operands, outputs=1, domain="", **attributes):
            name = f"{operator.lower()}{len(self.nodes)}"
            results = [f"{name}_{index}" for index in range(outputs)]
            inputs = [self._name(operand) for operand in operands]
            self.nodes.append(
                helper.make_node(operator, inputs, results, name, domain=domain, **attributes)
            )
            return results[0] if outputs == 1 else results

        return add

    def dense(self, x, inputs, outputs):
        return self.Gemm(x, self.normal(outputs, inputs), self.normal(outputs), transB=1)

    def model(self, *outputs):
        graph = helper.make_graph(
            self.nodes,
            "test",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, self.shape)],
            [onnx.ValueInfoProto(name=name) for name in outputs],
            self.weights,
        )
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("ai.onnx.ml", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)

    def save(self, path, *outputs):
        onnx.save(self.model(*outputs), path)
        return path


def classifier(path, first, last, activation="Relu"):
    """Save activation(x @ first) @ last, with a trailing Softmax."""
    graph = Graph("N", len(first))
    hidden = getattr(graph, activation)(graph.MatMul("x", first))
    return graph.save(path, graph.Softmax(graph.MatMul(hidden, last)))
