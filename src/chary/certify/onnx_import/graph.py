"""From an ONNX graph to a network, or to a refusal that lists what stands in the way."""

import math
import shlex

import numpy as np
import onnx

from chary.certify.model.network import Network
from chary.certify.onnx_import.head import Head, find_head
from chary.certify.onnx_import.operators import ON_CONSTANTS, ON_FORMULAS, Call, apply
from chary.certify.onnx_import.tensors import Formula, Shape, Unsupported, Value, positions_of
from chary.core.errors import InputError

MAX_NODES = 10_000
# Before this, arithmetic operators broadcast by other rules.
OLDEST_OPSET = 7
DOMAINS = ("", "ai.onnx", "ai.onnx.ml")


class NeedsDistilling(InputError):
    """The model holds operators that cannot run encrypted. `obstacles` names each of them."""

    def __init__(
        self,
        source: str,
        obstacles: list[str],
        data: str = "DATA",
        options: tuple[str, ...] = ("--sigma", "SIGMA"),
    ) -> None:
        self.source, self.obstacles = source, obstacles
        command = shlex.join([data, "--teacher", source, *options, "--out", "student.onnx"])
        listed = "".join(f"  {obstacle}\n" for obstacle in obstacles)
        super().__init__(
            f"{source} cannot run encrypted, where only linear operators and squares exist:\n"
            f"{listed}Distil it into a network that can, then compile student.onnx:\n"
            f"  chary certify train {command}"
        )


def trace(model: onnx.ModelProto, source: str) -> tuple[Network, Shape]:
    """The model's network, and the shape of one input."""
    graph = model.graph
    opsets = {"" if o.domain == "ai.onnx" else o.domain: o.version for o in model.opset_import}
    if len(graph.node) > MAX_NODES:
        raise InputError(f"{source} has {len(graph.node):,} nodes; the limit is {MAX_NODES:,}")
    if not graph.output:
        raise InputError(f"{source} has no output")
    if opsets.get("", OLDEST_OPSET) < OLDEST_OPSET:
        raise InputError(f"{source} uses opset {opsets['']}; export it at {OLDEST_OPSET} or later")
    place = "its outputs"
    try:
        head = find_head(graph)
        body = _body(graph, head)
        obstacles = [_describe(index, node) for index, node in body.items() if not _known(node)]
        if obstacles:
            raise NeedsDistilling(source, obstacles)
        place = "its input"
        name, batch, shape = _input(graph, source)
        values: dict[str, Value] = {name: Formula.input(shape, batch)}
        place = "its weights"
        values |= {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
        for index, node in body.items():
            place = _describe(index, node)
            operands = {operand: values[operand] for operand in node.input if operand}
            with np.errstate(all="ignore"):  # The network refuses weights that are not finite.
                values[node.output[0]] = apply(Call(node, operands, opsets))
        place = "its outputs"
        return _network(values[head.logits], head, math.prod(batch), opsets.get("", 0)), shape
    except InputError:
        raise
    except Unsupported as reason:
        raise NeedsDistilling(source, [f"{place}: {reason}"]) from None
    except KeyError as missing:
        raise InputError(f"{source} is not a valid model: {place} lacks {missing}") from None
    except Exception as error:  # NumPy and ONNX report a malformed node by many types.
        raise InputError(f"{source} cannot be read at {place}: {error}") from None


def _body(graph: onnx.GraphProto, head: Head) -> dict[int, onnx.NodeProto]:
    """The nodes that the logits depend on, in order."""
    needed, body = {head.logits}, {}
    for index, node in reversed(list(enumerate(graph.node))):
        if needed.intersection(node.output):
            needed.update(filter(None, node.input))
            body[index] = node
    presented = {name for node in head.nodes.values() for name in node.output}
    accounted = presented | {name for node in body.values() for name in node.output}
    if unrelated := [output.name for output in graph.output if output.name not in accounted]:
        raise ValueError(f"'{unrelated[0]}' does not come from the logits '{head.logits}'")
    return dict(reversed(body.items()))


def _known(node: onnx.NodeProto) -> bool:
    return node.domain in DOMAINS and (node.op_type in ON_FORMULAS or node.op_type in ON_CONSTANTS)


def _describe(index: int, node: onnx.NodeProto) -> str:
    return f"{node.op_type} (node {index}" + (f", {node.name!r})" if node.name else ")")


def _inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def takes_bytes(graph: onnx.GraphProto) -> bool:
    """Whether the model's input is uint8, so that its pixels run from 0 to 255."""
    return any(v.type.tensor_type.elem_type == onnx.TensorProto.UINT8 for v in _inputs(graph))


def _input(graph: onnx.GraphProto, source: str) -> tuple[str, Shape, Shape]:
    inputs = _inputs(graph)
    if len(inputs) != 1:
        raise InputError(f"{source} has {len(inputs)} inputs; export it with a single tensor")
    sides = tuple(side.dim_value for side in inputs[0].type.tensor_type.shape.dim)
    batch, shape = ((max(sides[0], 1),), sides[1:]) if len(sides) > 1 else ((), sides)
    if not shape or min(shape) < 1:
        raise InputError(
            f"{source} does not fix the size of its input; export it with only the first axis free"
        )
    return inputs[0].name, batch, shape


def _network(logits: Value, head: Head, batch: int, opset: int) -> Network:
    if not isinstance(logits, Formula):
        raise ValueError("they do not depend on the input")
    if batch > 1 and logits.shape[0] != batch:
        raise ValueError(f"the input's first axis must be the batch, and {batch} rows went in")
    head.check_axes(logits.shape, batch, opset)
    return logits.folded.picked(positions_of(logits.shape).reshape(batch, -1)[0]).network()
