"""The nodes after the logits, which turn them into probabilities or a label.

None of them changes which class wins, so import drops them and keeps their class names.
"""

import math
from dataclasses import dataclass

import onnx

from chary.certify.onnx_import.operators import attributes_of
from chary.certify.onnx_import.tensors import Shape, Unsupported

OPENING = {"Softmax", "LogSoftmax", "Sigmoid", "ArgMax", "ZipMap", "LinearClassifier"}
FOLLOWING = {
    *("Softmax", "LogSoftmax", "ArgMax", "ZipMap", "ArrayFeatureExtractor", "Normalizer"),
    *("Reshape", "Flatten", "Squeeze", "Cast", "Identity"),
}


@dataclass(frozen=True)
class Head:
    logits: str
    nodes: dict[int, onnx.NodeProto]

    def check_axes(self, shape: Shape, batch: int, opset: int) -> None:
        """Refuse a head that compares anything other than one row's classes."""
        classes = math.prod(shape) // batch
        for node in self.nodes.values():
            if node.op_type == "Normalizer" and attributes_of(node).get("norm", b"MAX") == b"MAX":
                raise Unsupported("its Normalizer divides by the top score, which may be negative")
            if node.op_type == "ArgMax":
                compared = shape[attributes_of(node).get("axis", 0)]
                if classes == 1 and any(n.op_type == "Concat" for n in self.nodes.values()):
                    continue
            elif node.op_type not in ("Softmax", "LogSoftmax"):
                continue
            elif opset >= 13:
                compared = shape[attributes_of(node).get("axis", -1)]
            else:
                compared = math.prod(shape[attributes_of(node).get("axis", 1) :])
            if compared != classes or classes == 1:
                raise Unsupported(f"its {node.op_type} does not run over the classes")


def find_head(graph: onnx.GraphProto) -> Head:
    """The longest tail of the graph that only presents the logits. It may be empty."""
    nodes = list(graph.node)
    for index, node in enumerate(nodes):
        if node.op_type not in OPENING or not node.input:
            continue
        # A linear classifier's scores are the logits, and it stands for them under its first name.
        own_scores = node.op_type == "LinearClassifier"
        logits = node.output[0] if own_scores else node.input[0]
        reached = set(node.output) if own_scores else {logits}
        tail: dict[int, onnx.NodeProto] = {}
        for place, later in enumerate(nodes[index:], index):
            if reached.intersection(later.input):
                tail[place] = later
                reached.update(later.output)
        others = [n.op_type for n in tail.values() if n is not node and n.op_type not in FOLLOWING]
        if not others or (node.op_type == "Sigmoid" and _pairs_probability(node, tail, others)):
            return Head(logits, tail)
    return Head(graph.output[0].name, {})


def _pairs_probability(
    sigmoid: onnx.NodeProto, tail: dict[int, onnx.NodeProto], others: list[str]
) -> bool:
    """Whether the tail builds [1 − p, p], as skl2onnx does for two classes."""
    if others != ["Sub", "Concat"]:
        return False
    subtract, join = (node for node in tail.values() if node.op_type in others)
    probability = sigmoid.output[0]
    return [*subtract.input[1:], *join.input] == [probability, subtract.output[0], probability]


def class_names(graph: onnx.GraphProto) -> tuple[str, ...]:
    """The labels that a scikit-learn export gives its classes, if any."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        names = next(
            (v for key, v in attributes_of(node).items() if key.startswith("classlabels_")), None
        )
        if node.op_type == "ArrayFeatureExtractor" and node.input[0] in constants:
            names = onnx.numpy_helper.to_array(constants[node.input[0]]).ravel().tolist()
        if names:
            return tuple(
                n.decode(errors="replace") if isinstance(n, bytes) else str(n) for n in names
            )
    return ()
