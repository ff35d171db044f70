"""One node with its operands, and its result on plain numbers by ONNX's own implementation."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator

from chary.certify.onnx_import.tensors import MAX_WEIGHTS, Formula, Unsupported, Value, check_size

Arrays = dict[str, NDArray[Any]]

# Larger operands are weights, and never say how large a result is.
_LARGEST_SHAPE = 64


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}


def evaluator(nodes: Iterable[onnx.NodeProto], opsets: dict[str, int]) -> ReferenceEvaluator:
    # Given a bare node, the evaluator would ignore the opsets.
    return ReferenceEvaluator(onnx.GraphProto(node=nodes), opsets=opsets)


@dataclass
class Call:
    """One node, with the values of its inputs by name."""

    node: onnx.NodeProto
    values: Mapping[str, Value]
    opsets: dict[str, int]

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return attributes_of(self.node)

    @property
    def operands(self) -> list[Value]:
        return [self.values[name] for name in self.node.input if name]

    def has(self, index: int) -> bool:
        return index < len(self.node.input) and bool(self.node.input[index])

    def formula(self, index: int = 0) -> Formula:
        value = self.values[self.node.input[index]]
        if not isinstance(value, Formula):
            raise Unsupported("its weights depend on the input")
        return value

    def constant(self, index: int) -> NDArray[Any]:
        value = self.values[self.node.input[index]]
        if isinstance(value, Formula):
            raise Unsupported(f"its operand {index + 1} depends on the input")
        return value

    def listed(self, *names: str) -> list[Any]:
        """The first of these attributes that is given, as a list, with text decoded."""
        value: Any = next((self.attributes[name] for name in names if name in self.attributes), [])
        if isinstance(value, onnx.TensorProto):
            value = onnx.numpy_helper.to_array(value).ravel().tolist()
        items = value if isinstance(value, list) else [value]
        return [item.decode() if isinstance(item, bytes) else item for item in items]

    def run(self, replaced: Arrays | None = None) -> list[NDArray[Any]]:
        """The node's outputs, with arrays in place of any formulas."""
        if any(item.type == item.GRAPH for item in self.node.attribute):
            raise Unsupported("it holds a graph of its own")
        if self.node.op_type.startswith(("Random", "Bernoulli", "Multinomial")):
            raise Unsupported("it is random")
        arrays: dict[str, Any] = {**self.values, **(replaced or {})}
        self._check_growth(arrays)
        outputs = [name for name in self.node.output if name]
        return list(map(np.asarray, evaluator([self.node], self.opsets).run(outputs, arrays)))

    def _check_growth(self, arrays: Arrays) -> None:
        """A few bytes of a graph can ask for terabytes, so predict each result's size."""
        node, helper = self.node, onnx.helper
        types = {
            name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in arrays.items()
        }
        small = {
            name: onnx.numpy_helper.from_array(array, name)
            for name, array in arrays.items()
            if array.size <= _LARGEST_SHAPE and array.dtype.kind in "iuf"
        }
        schema = onnx.defs.get_schema(node.op_type, self.opsets[node.domain], node.domain)
        imports = [helper.make_opsetid(*each) for each in self.opsets.items()]
        inferred = onnx.shape_inference.infer_node_outputs(
            schema, node, types, small, None, imports
        )
        for each in inferred.values():
            sides = (side.dim_value or 1 for side in each.tensor_type.shape.dim)
            check_size(math.prod(sides), MAX_WEIGHTS)
