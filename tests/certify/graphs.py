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


def stumps(graph, x, features, thresholds, values, mode="LT", missing=0):
    """A regressor as XGBoost exports one. Each tree gives its value if its split holds, or 0."""
    count = len(features)
    return graph.TreeEnsembleRegressor(
        x,
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=np.arange(count).repeat(3).tolist(),
        nodes_nodeids=[0, 1, 2] * count,
        nodes_modes=[f"BRANCH_{mode}", "LEAF", "LEAF"] * count,
        nodes_featureids=np.repeat(features, 3).tolist(),
        nodes_values=np.outer(thresholds, [1.0, 0, 0]).ravel().tolist(),
        nodes_missing_value_tracks_true=np.broadcast_to(missing, count).repeat(3).tolist(),
        nodes_truenodeids=[1, 0, 0] * count,
        nodes_falsenodeids=[2, 0, 0] * count,
        target_treeids=list(range(count)),
        target_nodeids=[1] * count,
        target_ids=[0] * count,
        target_weights=[float(value) for value in values],
    )
