"""What each supported ONNX operator does to a formula."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator
from scipy import sparse

from chary.certify.onnx_import import windows
from chary.certify.onnx_import.tensors import (
    Formula,
    Linear,
    Unsupported,
    Value,
    check_size,
    mixing,
    positions_of,
    shared_stages,
)


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}


@dataclass
class Call:
    """One node, with the values of its inputs by name."""

    node: onnx.NodeProto
    values: dict[str, Value]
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

    def run(self, **replaced: NDArray[Any]) -> NDArray[Any]:
        """The node's output on plain numbers, by ONNX's own reference implementation."""
        self._check_growth()
        # Given a bare node, the evaluator would ignore the opsets.
        output = onnx.ValueInfoProto(name=self.node.output[0])
        graph = onnx.GraphProto(node=[self.node], output=[output])
        evaluator = ReferenceEvaluator(graph, opsets=self.opsets)
        return np.asarray(next(iter(evaluator.run(None, self.values | replaced))))

    def _check_growth(self) -> None:
        shapes = [operand.shape for operand in self.operands]
        match self.node.op_type:
            case "ConstantOfShape":
                check_size(math.prod(self.constant(0).tolist()))
            case "Pad":
                pads = self.constant(1) if self.has(1) else np.array(self.attributes["pads"])
                added = pads.reshape(2, -1).sum(axis=0).tolist()
                axes = self.constant(3).tolist() if self.has(3) else range(len(added))
                sides = list(shapes[0])
                for axis, extra in zip(axes, added, strict=True):
                    sides[axis] += extra
                check_size(math.prod(sides))
            case "Gather":
                rest = np.delete(shapes[0], self.attributes.get("axis", 0)).tolist()
                check_size(math.prod(rest) * math.prod(shapes[1]))
            case "Concat":
                check_size(sum(map(math.prod, shapes)))
            case "Add" | "Sub" | "Mul" | "Div" | "Pow" | "Sum":
                check_size(math.prod(np.broadcast_shapes(*shapes)))


def apply(call: Call) -> Value:
    operator = call.node.op_type
    if any(isinstance(operand, Formula) for operand in call.operands):
        if operator not in ON_FORMULAS:
            raise Unsupported("it is neither linear nor a square")
        return ON_FORMULAS[operator](call)
    if operator not in ON_CONSTANTS:
        raise Unsupported("it computes weights; fold the model's constants first")
    return call.run()


def _rearrange(call: Call) -> Value:
    """Operators that only move entries: run on positions, they show where each one goes."""
    if call.node.op_type != "Concat":
        for index in filter(call.has, range(1, len(call.node.input))):
            call.constant(index)
    parts = {name: v.folded for name, v in call.values.items() if isinstance(v, Formula)}
    stages = shared_stages(list(parts.values()))
    numbered, taken = {}, 0
    for name, part in parts.items():
        numbered[name] = positions_of(part.offset.shape) + (taken + 1.0)
        taken += part.offset.size
    filling = call.run(**{name: np.zeros_like(part) for name, part in numbered.items()})
    positions = np.rint(call.run(**numbered) - filling).astype(np.intp) - 1
    joined = Linear(
        stages,
        sparse.vstack([part.matrix for part in parts.values()], format="csr"),
        np.concatenate([part.offset.ravel() for part in parts.values()]),
    )
    return Formula.of(joined.picked(positions)).plus(filling)


def _add(left: Value, right: Value) -> Value:
    if isinstance(left, Formula):
        return left.plus(right)
    return right.plus(left) if isinstance(right, Formula) else np.asarray(left + right)


def _multiply(left: Value, right: Value) -> Value:
    if isinstance(left, Formula):
        return left.times(right)
    return right.times(left) if isinstance(right, Formula) else np.asarray(left * right)


def _subtract(call: Call) -> Value:
    left, right = call.operands
    return _add(left, _multiply(right, np.array(-1.0)))


def _divide(call: Call) -> Value:
    divisor = call.constant(1)
    if divisor.dtype.kind in "iu":
        raise Unsupported("it divides whole numbers, which rounds")
    return _multiply(call.operands[0], 1 / divisor.astype(np.float64))


def _power(call: Call) -> Value:
    exponent = call.constant(1)
    if not (exponent == 2).all():
        raise Unsupported("its exponent is not 2")
    x = call.formula().widened(exponent.shape)
    return x.times(x)


def _times_matrix(x: Formula, matrix: NDArray[Any]) -> Formula:
    if matrix.ndim > 2 or x.shape[-1] != len(matrix):
        raise ValueError(f"shapes {x.shape} and {matrix.shape} do not multiply")
    weights = matrix.reshape(len(matrix), -1).T.astype(np.float64)
    operator = mixing(positions_of(x.shape)[..., None, :], weights, math.prod(x.shape))
    return Formula.of(x.folded.transformed(operator, x.shape[:-1] + matrix.shape[1:]))


def _transposed(x: Value) -> Value:
    if len(x.shape) < 2:
        return x
    if isinstance(x, Formula):
        return Formula.of(x.folded.picked(positions_of(x.shape).swapaxes(-1, -2)))
    return x.swapaxes(-1, -2)


def _product(left: Value, right: Value) -> Value:
    if isinstance(left, Formula) and not isinstance(right, Formula):
        return _times_matrix(left, right)
    if isinstance(right, Formula) and not isinstance(left, Formula):
        flipped = _product(_transposed(right), _transposed(left))
        return _transposed(flipped) if left.ndim == 2 and len(right.shape) > 1 else flipped
    raise Unsupported("it is not the product of a tensor and a fixed matrix")


def _gemm(call: Call) -> Value:
    left, right, *bias = call.operands
    get = call.attributes.get
    product = _product(
        _transposed(left) if get("transA") else left,
        _transposed(right) if get("transB") else right,
    )
    result = _multiply(product, np.array(get("alpha", 1.0)))
    return _add(result, _multiply(bias[0], np.array(get("beta", 1.0)))) if bias else result


def _per_channel(values: NDArray[Any], like: Formula) -> NDArray[Any]:
    return values.astype(np.float64).reshape(-1, *[1] * (len(like.shape) - 2))


def _convolve(call: Call) -> Value:
    result = windows.convolve(call.formula(), call.constant(1), call.attributes)
    return result.plus(_per_channel(call.constant(2), result)) if call.has(2) else result


def _normalize(call: Call) -> Value:
    # Before opset 14, the extra outputs are the only sign of training.
    if call.attributes.get("training_mode") or any(call.node.output[1:]):
        raise ValueError("it is in training mode; export the model for inference")
    if not call.attributes.get("spatial", 1):
        raise Unsupported("it sets spatial=0")
    x = call.formula()
    scale, shift, mean, variance = (_per_channel(call.constant(i), x) for i in range(1, 5))
    factor = scale / np.sqrt(variance + call.attributes.get("epsilon", 1e-5))
    return x.times(factor).plus(shift - mean * factor)


def _reduce_mean(call: Call) -> Value:
    x = call.formula()
    axes = call.constant(1).tolist() if call.has(1) else call.attributes.get("axes")
    if not axes:
        raise Unsupported("it names no axes")
    moved = np.moveaxis(positions_of(x.shape), axes, range(-len(axes), 0))
    positions = moved.reshape(*moved.shape[: -len(axes)], -1)
    operator = mixing(positions, np.array([1 / positions.shape[-1]]), moved.size)
    shape = positions_of(x.shape).sum(tuple(axes), keepdims=call.attributes.get("keepdims", 1))
    return Formula.of(x.folded.transformed(operator, shape.shape))


def _cast(call: Call) -> Value:
    if call.attributes["to"] not in (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE):
        raise Unsupported("it rounds its input")
    return call.formula()


def _dropout(call: Call) -> Value:
    if call.has(2) and call.constant(2).any():
        raise ValueError("it is in training mode; export the model for inference")
    return call.formula()


def _scaler(call: Call) -> Value:
    offset, scale = (np.array(call.attributes[name]) for name in ("offset", "scale"))
    return call.formula().plus(-offset).times(scale)


def _linear_classifier(call: Call) -> Value:
    x = call.formula()
    weights = np.reshape(call.attributes["coefficients"], (-1, x.shape[-1]))
    return _times_matrix(x, weights.T).plus(np.array(call.attributes.get("intercepts", 0.0)))


REARRANGING = (
    *("Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze"),
    *("Pad", "Slice", "Gather", "Concat"),
)

ON_FORMULAS: dict[str, Callable[[Call], Value]] = {
    **dict.fromkeys(REARRANGING, _rearrange),
    "Add": lambda call: _add(*call.operands),
    "Sum": lambda call: reduce(_add, call.operands),
    "Sub": _subtract,
    "Neg": lambda call: call.formula().times(np.array(-1.0)),
    "Mul": lambda call: _multiply(*call.operands),
    "Div": _divide,
    "Pow": _power,
    "MatMul": lambda call: _product(*call.operands),
    "Gemm": _gemm,
    "Conv": _convolve,
    "AveragePool": lambda call: windows.average(call.formula(), call.attributes),
    "GlobalAveragePool": lambda call: windows.average(
        call.formula(), {"kernel_shape": call.formula().shape[2:]}
    ),
    "ReduceMean": _reduce_mean,
    "BatchNormalization": _normalize,
    "Cast": _cast,
    "Identity": Call.formula,
    "Dropout": _dropout,
    "Shape": lambda call: call.run(**{call.node.input[0]: call.formula().constant}),
    "Scaler": _scaler,
    "LinearClassifier": _linear_classifier,
}

ON_CONSTANTS = {
    *REARRANGING,
    *("Constant", "ConstantOfShape", "Shape", "Cast", "Identity"),
    *("Add", "Sum", "Sub", "Neg", "Mul", "Div", "Pow", "Sqrt", "Reciprocal"),
}
