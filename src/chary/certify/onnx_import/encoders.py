"""Operators on raw cells. The client does their work, as the schema tells it, before encrypting.

Any function of one category is linear in that column's one-hot encoding.
"""

import math
from typing import Any

import numpy as np
from onnx import TensorProto
from scipy import sparse

from chary.certify.onnx_import.atoms import Cell, Key
from chary.certify.onnx_import.calls import Call
from chary.certify.onnx_import.operators import Operator, times_matrix
from chary.certify.onnx_import.tensors import Formula, Linear, Unsupported, Value, positions_of

FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE)
WIDE_INTEGERS = (TensorProto.INT32, TensorProto.INT64)


def _cells(x: Formula) -> list[Cell]:
    atoms = x.folded.plain_atoms() or []
    cells = list(filter(None, map(x.base.atoms.cell, atoms)))
    if len(cells) != math.prod(x.shape):
        raise Unsupported("it works on computed values, or on a fixed batch, and not on raw cells")
    return cells


def _with_cells(x: Formula, cells: list[Cell]) -> Formula:
    added = np.array([x.base.atoms.add_cell(cell) for cell in cells])
    return Formula.of(Linear.of(x.base.atoms, added.reshape(x.shape)))


def _key(value: Any) -> Key:
    return value if isinstance(value, str) else None if math.isnan(value) else float(value)


def _one_hot(x: Formula, values: list[Any], *, closed: bool) -> Formula:
    """A last axis that says which of `values` each cell is."""
    atoms, cells = x.base.atoms, _cells(x)
    atoms.closed.update(cell.column for cell in cells if closed or cell.truncated)
    rows = [atoms.indicators(cell, _key(value)) for cell in cells for value in values]
    columns = np.array([atom for row in rows for atom in row], np.intp)
    starts = np.cumsum([0, *map(len, rows)])
    matrix = sparse.csr_array((np.ones(len(columns)), columns, starts), (len(rows), len(atoms)))
    return Formula.of(Linear(atoms, matrix, np.zeros((*x.shape, len(values)))))


def _one_hot_encoder(call: Call) -> Value:
    categories = call.listed("cats_strings", "cats_int64s")
    x = call.formula()
    return _one_hot(x, categories, closed=not call.attributes.get("zeros", 1))


def _label_encoder(call: Call) -> Value:
    keys = call.listed("keys_strings", "keys_int64s", "keys_floats", "keys_tensor")
    values = call.listed("values_int64s", "values_floats", "values_tensor")
    if not values or isinstance(values[0], str):
        raise Unsupported("it does not map its keys to numbers")
    stated = call.listed("default_int64", "default_float", "default_tensor")
    # Without a stated default, scikit-learn itself would refuse a new category.
    closed = not stated or not math.isfinite(stated[0])
    default = 0.0 if closed else stated[0]
    table = dict(zip(keys, values, strict=True))
    chosen = _one_hot(call.formula(), list(table), closed=closed)
    return times_matrix(chosen, np.array(list(table.values())) - default).plus(np.array(default))


def _is_missing(call: Call) -> Value:
    x = call.formula()
    return _one_hot(x, [math.nan], closed=False).picked(positions_of(x.shape))


def _replacing(cell: Cell, old: Key, new: Any) -> Cell:
    if cell.replacements or cell.truncated or _key(new) is None:
        raise Unsupported("it fills cells that were changed before, or fills them with NaN")
    return Cell(cell.column, ((old, _key(new)),))


def _imputer(call: Call) -> Value:
    x = call.formula()
    missing = call.listed(
        "replaced_value_float"
        if "imputed_value_floats" in call.attributes
        else "replaced_value_int64"
    )
    fills = np.broadcast_to(call.listed("imputed_value_floats", "imputed_value_int64s"), x.shape)
    old = _key(missing[0] if missing else 0)
    pairs = zip(_cells(x), fills.ravel().tolist(), strict=True)
    return _with_cells(x, [_replacing(cell, old, fill) for cell, fill in pairs])


def _where(call: Call) -> Value:
    """An imputer of text is written: where the cell is this, take that, and else the cell."""
    condition, x = call.values[call.node.input[0]], call.values[call.node.input[2]]
    fault = Unsupported("it does more than fill in missing cells")
    if not (isinstance(condition, Formula) and isinstance(x, Formula)):
        raise fault
    tested = list(map(x.base.atoms.category, condition.folded.plain_atoms() or []))
    if condition.shape != x.shape or not tested:
        raise fault
    fills, filled = np.broadcast_to(call.constant(1), x.shape).ravel().tolist(), []
    for cell, test, fill in zip(_cells(x), tested, fills, strict=True):
        if test is None or test[0] != cell.column:
            raise fault
        filled.append(_replacing(cell, test[1], fill))
    return _with_cells(x, filled)


def cast(call: Call, source: int) -> Value:
    x, target = call.formula(), call.attributes["to"]
    if source == target or (source != TensorProto.STRING and target in FLOATS):
        return x
    if target == TensorProto.INT64 and source in (TensorProto.INT32, TensorProto.UINT8):
        return x
    plain = x.folded.plain_atoms()
    if plain and source != TensorProto.STRING:
        if target != TensorProto.STRING and all(map(x.base.atoms.category, plain)):
            return x  # 0 and 1 are the same in every type
        if target == TensorProto.INT64 and all(map(x.base.atoms.cell, plain)):
            return _with_cells(x, [cell._replace(truncated=True) for cell in _cells(x)])
    raise Unsupported("it rounds its input, or converts text")


ENCODERS: dict[str, Operator] = {
    "OneHotEncoder": _one_hot_encoder,
    "LabelEncoder": _label_encoder,
    "IsNaN": _is_missing,
    "Imputer": _imputer,
    "Where": _where,
}
