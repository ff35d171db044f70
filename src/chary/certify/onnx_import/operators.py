"""What each arithmetic ONNX operator does to a formula."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chary.certify.onnx_import import windows
from chary.certify.onnx_import.calls import Call
from chary.certify.onnx_import.tensors import Formula, Linear, Unsupported, Value, positions_of
from chary.core.types import Indices

MAX_EXPONENT = 8

Operator = Callable[[Call], Value | list[Value]]
Join = Callable[[Value, Value], Value]


def _rearrange(call: Call) -> list[Value]:
    """Operators that only move entries: run on positions, they show where each one goes."""
    if call.node.op_type != "Concat":
        for index in filter(call.has, range(1, len(call.node.input))):
            call.constant(index)
    parts = {name: v.folded for name, v in call.values.items() if isinstance(v, Formula)}
    # Constants that join the entries must have their type, and doubles hold any position.
    joining = {"Concat": call.node.input, "Pad": call.node.input[2:3]}.get(call.node.op_type, ())
    others = {
        name: value.astype(np.float64)
        for name, value in call.values.items()
        if name in joining and not isinstance(value, Formula)
    }
    numbered, taken = {}, 0
    for name, part in parts.items():
        numbered[name] = positions_of(part.offset.shape) + (taken + 1.0)
        taken += part.offset.size
    fillings = call.run(others | {name: np.zeros_like(part) for name, part in numbered.items()})
    joined = Formula.of(Linear.joined(list(parts.values())))
    return [
        joined.picked(np.rint(moved - filling).astype(np.intp) - 1).plus(filling)
        for moved, filling in zip(call.run(others | numbered), fillings, strict=True)
    ]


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
    return _multiply(call.operands[0], 1 / call.constant(1).astype(np.float64))


def _power(call: Call) -> Value:
    exponent = call.constant(1)
    if exponent.min() != exponent.max() or exponent.max() not in range(1, MAX_EXPONENT + 1):
        raise Unsupported(f"its exponent is not a whole number from 1 to {MAX_EXPONENT}")
    x = result = call.formula().widened(exponent.shape)
    for bit in f"{int(exponent.max()):b}"[1:]:
        result = result.times(result)
        result = result.times(x) if bit == "1" else result
    return result


def times_matrix(x: Formula, matrix: NDArray[Any]) -> Formula:
    if matrix.ndim > 2:
        raise Unsupported("it multiplies by a stack of matrices")
    if x.shape[-1] != len(matrix):
        raise ValueError(f"shapes {x.shape} and {matrix.shape} do not multiply")
    positions = positions_of(x.shape)
    weights = matrix.T.astype(np.float64)
    return x.mixed(positions[..., None, :] if matrix.ndim == 2 else positions, weights)


def _transposed(x: Value) -> Value:
    if len(x.shape) < 2:
        return x
    if isinstance(x, Formula):
        return x.picked(positions_of(x.shape).swapaxes(-1, -2))
    return x.swapaxes(-1, -2)


def _product(left: Value, right: Value) -> Value:
    if isinstance(left, Formula) and not isinstance(right, Formula):
        return times_matrix(left, right)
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


def _larger(left: Value, right: Value) -> Value:
    if not isinstance(left, Formula):
        return _larger(right, left) if isinstance(right, Formula) else np.maximum(left, right)
    return left.minus(right).rectified().plus(right)


def _smaller(left: Value, right: Value) -> Value:
    minus = np.array(-1.0)
    return _multiply(_larger(_multiply(left, minus), _multiply(right, minus)), minus)


def _leaky(x: Formula, slope: NDArray[Any]) -> Formula:
    return x.rectified().minus(x.scaled(-1).rectified().times(slope))


def _clip(call: Call) -> Value:
    x = call.formula()
    low, high = (
        float(call.constant(index).item() if call.has(index) else call.attributes.get(name, end))
        for index, name, end in ((1, "min", -np.inf), (2, "max", np.inf))
    )
    # Exporters write an open end as the largest float.
    raised = x if low < -1e38 else _larger(x, np.array(min(low, high)))
    return raised if high > 1e38 else _add(raised, x.minus(np.array(high)).rectified().scaled(-1))


def _tournament(x: Formula, groups: Indices, join: Join) -> Value:
    """Join the entries along the last axis of `groups`, in pairs, so that the depth stays low."""
    parts: list[Value] = [x.picked(groups[..., i]) for i in range(groups.shape[-1])]
    while len(parts) > 1:
        parts = [reduce(join, parts[i : i + 2]) for i in range(0, len(parts), 2)]
    return parts[0]


def _reduce(call: Call, how: Callable[[Formula, Indices], Value]) -> Value:
    x = call.formula()
    axes = call.constant(1).tolist() if call.has(1) else call.attributes.get("axes")
    if not axes and call.attributes.get("noop_with_empty_axes"):
        return x
    axes = axes or list(range(len(x.shape)))
    moved = np.moveaxis(positions_of(x.shape), axes, range(-len(axes), 0))
    kept = positions_of(x.shape).sum(tuple(axes), keepdims=call.attributes.get("keepdims", 1))
    return how(x, moved.reshape(*kept.shape, -1))


def _pool(call: Call) -> Value:
    x, operator = call.formula(), call.node.op_type
    attributes = {"kernel_shape": x.shape[2:]} if "Global" in operator else call.attributes
    if "Average" in operator:
        return windows.average(x, attributes)
    if any(call.node.output[1:]):
        raise Unsupported("it gives the positions of its maxima")
    return _tournament(x, windows.candidates(x, attributes), _larger)


def _dropout(call: Call) -> Value:
    if call.has(2) and call.constant(2).any():
        raise ValueError("it is in training mode; export the model for inference")
    return call.formula()


def _scaler(call: Call) -> Value:
    offset, scale = (np.array(call.attributes[name]) for name in ("offset", "scale"))
    return call.formula().plus(-offset).times(scale)


def _linear_model(call: Call) -> Value:
    x = call.formula()
    weights, intercepts = np.array(call.attributes["coefficients"]), call.listed("intercepts")
    if weights.size % x.shape[-1] or len(intercepts) not in (0, weights.size // x.shape[-1]):
        raise ValueError(f"its weights do not fit {x.shape[-1]} inputs, so the export is faulty")
    return times_matrix(x, weights.reshape(-1, x.shape[-1]).T).plus(np.array(intercepts or 0.0))


def _vectorize(call: Call) -> Value:
    parts = [call.formula(index) for index in range(len(call.node.input))]
    if [part.shape[1:] for part in parts] != [(n,) for n in call.attributes["inputdimensions"]]:
        raise Unsupported("it cuts or pads its inputs")
    ends = np.cumsum([0, *(part.constant.size for part in parts)])
    positions = np.hstack([positions_of(part.shape) + ends[i] for i, part in enumerate(parts)])
    return Formula.of(Linear.joined([part.folded for part in parts]).picked(positions))


def _measure(call: Call) -> Value:
    return call.run({call.node.input[0]: call.formula().constant})[0]


#: Right for entries of any type.
MOVING: dict[str, Operator] = {
    **dict.fromkeys(["Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze"], _rearrange),
    **dict.fromkeys(["Pad", "Slice", "Gather", "Concat", "Split", "Expand", "Tile"], _rearrange),
    "ArrayFeatureExtractor": _rearrange,
    "Identity": Call.formula,
    "Shape": _measure,
    "Size": _measure,
}

#: Right for floats, and for whole numbers too wide to wrap.
EXACT: dict[str, Operator] = {
    "Add": lambda call: _add(*call.operands),
    "Sum": lambda call: reduce(_add, call.operands),
    "Sub": _subtract,
    "Neg": lambda call: call.formula().scaled(-1),
    "Mul": lambda call: _multiply(*call.operands),
    "MatMul": lambda call: _product(*call.operands),
    "ReduceSum": partial(_reduce, how=lambda x, groups: x.mixed(groups, np.ones(1))),
}

#: Right for floats alone. The operators of `ai.onnx.ml` turn whole numbers into floats first.
REAL: dict[str, Operator] = {
    "Div": _divide,
    "Pow": _power,
    "Gemm": _gemm,
    "Conv": _convolve,
    **dict.fromkeys(["AveragePool", "GlobalAveragePool", "MaxPool", "GlobalMaxPool"], _pool),
    "ReduceMean": partial(_reduce, how=lambda x, at: x.mixed(at, np.ones(1) / at.shape[-1])),
    "ReduceProd": partial(_reduce, how=partial(_tournament, join=_multiply)),
    "BatchNormalization": _normalize,
    "Dropout": _dropout,
    "Relu": lambda call: call.formula().rectified(),
    "LeakyRelu": lambda call: _leaky(call.formula(), np.array(call.attributes.get("alpha", 0.01))),
    "PRelu": lambda call: _leaky(call.formula(), call.constant(1)),
    "Abs": lambda call: _leaky(call.formula(), np.array(-1.0)),
    "Clip": _clip,
    "Max": lambda call: reduce(_larger, call.operands),
    "Min": lambda call: reduce(_smaller, call.operands),
    "Scaler": _scaler,
    "FeatureVectorizer": _vectorize,
    "LinearClassifier": _linear_model,
    "LinearRegressor": _linear_model,
}
