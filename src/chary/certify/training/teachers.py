"""The class probabilities that a student learns from another model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from chary.certify.model.datasets import Dataset
from chary.certify.model.schema import Schema
from chary.core.categories import one_hot
from chary.core.checks import numbers, require
from chary.core.errors import InputError
from chary.core.files import StrPath
from chary.core.onnx_files import OnnxModel, column_for
from chary.core.tables import Table
from chary.core.types import Floats


def ask_teacher(
    path: StrPath, schema: Schema, data: Dataset, inputs: Floats, *, classifies: bool
) -> tuple[Floats, Schema]:
    """A model's probabilities or values for each row, and `schema` with what they mean.

    Unless the user has shown that it `classifies`, a bare output may be a logit or a value.
    """
    from chary.certify.onnx_import.graph import is_regressor

    teacher = OnnxModel(path)
    by_name = teacher.columns and column_for(teacher.columns[0], data.columns) in data.columns
    by_name = by_name or len(teacher.columns) > 1
    outputs = teacher.outputs(data.columns if by_name else _rows(teacher, schema, data, inputs))
    scores = max((each for each in outputs if each.dtype.kind == "f"), key=np.size, default=None)
    labels = next((each[:, 0].astype(str) for each in outputs if each.dtype.kind != "f"), None)
    if (schema.regression or is_regressor(teacher.proto)) and scores is not None:
        require(scores.shape[1] == 1, f"{path} gives several values, and a student learns one.")
        taught, schema = numbers(scores, f"The output of {path}"), replace(schema, regression=True)
    elif scores is None:
        names, chosen = np.unique(np.asarray(labels), return_inverse=True)
        taught, schema = (
            one_hot(chosen, len(names)),
            replace(schema, classes=tuple(map(str, names))),
        )
    else:
        taught = _as_probabilities(numbers(scores, f"The output of {path}"))
        schema = replace(schema, classes=_class_names(teacher, taught, labels))
        if scores.shape[1] == 1 and not (
            classifies or schema.classes or _are_probabilities(scores)
        ):
            schema = schema.split_at(0.0)
    if len(taught) > 1 and np.ptp(taught, axis=0).max() <= 1e-6 * np.abs(taught).max():
        raise InputError(f"The teacher {path} answers every row alike. Check its inputs' scale.")
    return taught, schema


def _rows(teacher: OnnxModel, schema: Schema, data: Dataset, inputs: Floats) -> NDArray[Any]:
    """The array for a teacher of one input: the student's inputs, or else the raw columns."""
    rows = inputs.reshape(len(inputs), *schema.shape)
    if schema.white == 1 and np.dtype(np.uint8) in teacher.dtypes.values():
        rows = np.rint(rows * 255)
    if -1 in teacher.input_shape:
        return rows
    if isinstance(table := data.inputs, Table) and teacher.input_shape != schema.shape:
        for names in ([column.name for column in schema.columns], table.names):
            if teacher.input_shape == (len(names),) and all(map(table.is_numeric, names)):
                return table.matrix(names)
    try:
        return Schema(teacher.input_shape).encode(rows)
    except InputError:
        raise InputError(
            f"The teacher takes inputs of shape {teacher.input_shape}, and the data have shape "
            f"{schema.shape}. Name the columns that it does not take in `leave_out`. If it encodes "
            "a table in its own way, add its scores as a column, and give `teacher_scores`."
        ) from None


def _as_probabilities(scores: Floats) -> Floats:
    if not _are_probabilities(scores):
        scores = softmax(scores, axis=1) if scores.shape[1] > 1 else expit(scores)
    return _completed(scores)


def _class_names(
    teacher: OnnxModel, taught: Floats, labels: NDArray[Any] | None
) -> tuple[str, ...]:
    """The teacher's label where each class is likeliest, or the names that its graph lists."""
    listed = (
        [word.decode(errors="replace") for word in attribute.strings] or list(attribute.ints)
        for node in teacher.proto.graph.node
        for attribute in node.attribute
        if attribute.name.startswith("classlabels_")
    )
    seen = [] if labels is None else labels[taught.argmax(axis=0)].tolist()
    for names in (seen, *listed):
        if len(set(names)) == len(names) == taught.shape[1]:
            return tuple(map(str, names))
    return ()


def read_scores(table: Table, names: Sequence[str]) -> Floats:
    """Probabilities from one column (of the positive class) or from a column for each class."""
    scores = table.matrix(names)
    for row in np.flatnonzero(~((scores >= 0) & (scores <= 1)).all(axis=1))[:1]:
        raise InputError(f"{table.where(row)}: a teacher's score is a probability, from 0 to 1.")
    if not _are_probabilities(scores):
        raise InputError(f"{table.source}: the teacher's scores in a row must add up to 1.")
    return _completed(scores)


def _are_probabilities(scores: Floats) -> bool:
    complete = scores.shape[1] == 1 or np.allclose(scores.sum(axis=1), 1, atol=0.06)
    return bool(complete and scores.min() >= 0 and scores.max() <= 1 + 1e-6)


def _completed(scores: Floats) -> Floats:
    return np.hstack([1 - scores, scores]) if scores.shape[1] == 1 else scores
