"""The class probabilities that a student learns from another model."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, softmax

from chary.certify.model.network import finite_array
from chary.certify.model.schema import Schema
from chary.certify.onnx_import.graph import takes_bytes
from chary.certify.onnx_import.head import class_names
from chary.core import onnx_files
from chary.core.errors import InputError
from chary.core.files import StrPath
from chary.core.tables import Table
from chary.core.types import Floats


def ask_teacher(path: StrPath, schema: Schema, inputs: Floats) -> tuple[Floats, tuple[str, ...]]:
    """An ONNX classifier's probabilities for each row, and its classes' names if it gives any."""
    teacher, graph = onnx_files.OnnxModel(path), onnx_files.load_model(path).graph
    rows = inputs.reshape(len(inputs), *schema.shape)
    if schema.white == 1 and takes_bytes(graph):
        rows = np.rint(rows * 255)
    if -1 not in teacher.input_shape:
        try:
            rows = Schema(teacher.input_shape).encode(rows)
        except InputError:
            raise InputError(
                f"The teacher {path} takes inputs of shape {teacher.input_shape}, and the data "
                f"have shape {schema.shape}. If it encodes a table in its own way, add its scores "
                "to the table as a column, and name that instead (--teacher-scores)."
            ) from None
    answers = teacher(rows)
    if answers.dtype.kind != "f":
        labels, chosen = np.unique(answers, return_inverse=True)
        return np.asarray(chosen[:, None] == np.arange(len(labels)), float), tuple(map(str, labels))
    scores = finite_array(answers, f"The output of {path}").reshape(len(inputs), -1)
    if not _are_probabilities(scores):
        scores = softmax(scores, axis=1) if scores.shape[1] > 1 else expit(scores)
    if len(scores) > 1 and not np.ptp(scores, axis=0).any():
        raise InputError(f"The teacher {path} answers every row alike. Check its inputs' scale.")
    names = class_names(graph)
    probabilities = _completed(scores)
    return probabilities, names if len(names) == probabilities.shape[1] else ()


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
