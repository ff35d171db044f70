"""How a model does on labelled rows, and how its service answers each group."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_softmax

from chary.certify.model.datasets import UNLABELLED, Dataset
from chary.certify.model.network import winners
from chary.certify.model.schema import Input
from chary.certify.server.service import Service
from chary.certify.training.examples import Examples, read_groups
from chary.core.checks import require
from chary.core.types import Flags, Floats

MAX_ASSESSED = 4000


@dataclass(frozen=True)
class GroupRates:
    """Shares of one group's rows, as the service answers them."""

    column: str
    group: str
    rows: int
    #: Given the positive class. None unless there are two classes.
    approval: float | None
    abstention: float


@dataclass(frozen=True)
class Assessment:
    """Figures on some rows. One is None where the data cannot give it.

    Args:
        rows: How many rows were judged.
    """

    rows: int
    #: Without noise.
    accuracy: float | None = None
    #: Of the positive class, or the mean over each class against the rest.
    auc: float | None = None
    #: The share of rows on which a student gives its teacher's class.
    teacher_agreement: float | None = None
    #: The teacher's own, against the labels.
    teacher_accuracy: float | None = None
    #: Answered, not abstained on, and right.
    certified_accuracy: float | None = None
    #: The share of rows that the service abstains on.
    abstention: float | None = None
    #: The rates for each value of the columns that were asked for.
    groups: tuple[GroupRates, ...] = ()
    #: The accuracy of always giving the commonest class.
    baseline: float | None = None
    #: For a regressor, the root mean squared error.
    rmse: float | None = None
    #: For a regressor, the share of the variance explained.
    r2: float | None = None


def assess(
    service: Service,
    data: Input,
    labels: ArrayLike | str | None = None,
    *,
    groups: Sequence[str] = (),
    columns: Sequence[str] | None = None,
) -> Assessment:
    """Judge a service's model on up to 4,000 rows. A low accuracy shows columns that are swapped.

    Args:
        service: What `compile` returned.
        data: A file, an array, a data frame or a dict of columns.
        labels: The name of the column of true classes or values, or those themselves.
        groups: Columns by which to report approvals and abstentions. These need a rehearsal.
        columns: The names of the columns of a file that has no header.
    """
    schema = service.card.schema
    if isinstance(data, str | os.PathLike) and (labels is None or isinstance(labels, str)):
        dataset = Dataset.for_model(schema, data, labels, columns)
    else:
        dataset = Dataset.of(data, labels, columns)
    rows = np.random.default_rng(0).permutation(len(dataset))[:MAX_ASSESSED]
    inputs = dataset.encoded(schema)
    if schema.regression:
        require(not groups, "`groups` need a decision. Give the regressor a `threshold`.")
        if dataset.label is None or service.network.outputs > 1:
            return Assessment(len(rows))
        return _fit(
            service.network(inputs[rows])[:, 0], dataset.columns.numbers(dataset.label)[rows]
        )
    grouped = {name: read_groups(dataset.columns, name) for name in groups}
    examples = Examples(inputs, dataset.truth(schema, service.card.classes), None, grouped)[rows]
    return judged(service, examples, rehearse=bool(groups))


def _fit(predicted: Floats, truth: Floats) -> Assessment:
    known = ~np.isnan(truth)
    if not known.any():
        return Assessment(len(truth))
    squared, variance = float(np.mean((predicted - truth)[known] ** 2)), float(truth[known].var())
    return Assessment(
        len(truth), rmse=squared**0.5, r2=1 - squared / variance if variance else None
    )


def judged(
    service: Service, examples: Examples, *, rehearse: bool, threshold: float = 0.5
) -> Assessment:
    """`threshold` is the probability at which a teacher of two classes is taken to decide."""
    if not len(examples):
        return Assessment(0)
    logits = service.network(examples.inputs)
    if service.card.schema.regression and examples.taught is not None:
        return _fit(logits[:, 0], examples.taught[:, 0])
    answers = [verdict.label for verdict in service.rehearse(examples.inputs)] if rehearse else []
    labelled = examples.labels != UNLABELLED
    truth, predicted = examples.labels[labelled], winners(logits)
    given = np.array([UNLABELLED if answer is None else answer for answer in answers])
    binary = service.card.classes == 2
    teacher = examples.taught
    decided = None
    if teacher is not None:
        decided = teacher[:, 1] > threshold if binary else teacher.argmax(axis=1)
    groups = (
        GroupRates(
            column,
            str(group),
            int((values == group).sum()),
            _share(given[values == group] == 1) if binary else None,
            float((given[values == group] == UNLABELLED).mean()),
        )
        for column, values in examples.groups.items()
        for group in np.unique(values)
    )
    return Assessment(
        rows=len(examples),
        accuracy=_share(predicted[labelled] == truth),
        auc=_auc(truth, logits[labelled]) if len(set(truth)) > 1 else None,
        teacher_agreement=None if decided is None else _share(predicted == decided),
        teacher_accuracy=None if decided is None else _share(decided[labelled] == truth),
        certified_accuracy=_share(given[labelled] == truth) if rehearse else None,
        abstention=_share(given == UNLABELLED),
        groups=tuple(groups),
        baseline=_share(truth == np.bincount(truth, minlength=1).argmax()),
    )


def _share(hits: NDArray[np.bool_]) -> float | None:
    return float(hits.mean()) if hits.size else None


def _auc(truth: NDArray[np.intp], logits: Floats) -> float:
    if logits.shape[1] == 1:
        return _ranked_above(logits[:, 0], truth == 1)
    scores = log_softmax(logits, axis=1)
    return float(np.mean([_ranked_above(scores[:, c], truth == c) for c in np.unique(truth)]))


def _ranked_above(scores: Floats, chosen: Flags) -> float:
    """The chance that a chosen row scores above another, with half for a tie."""
    others, own = np.sort(scores[~chosen]), scores[chosen]
    below = others.searchsorted(own, "left") + others.searchsorted(own, "right")
    return float(below.mean() / 2 / len(others))
