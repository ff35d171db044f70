"""How a trained model does on rows that it has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from chary.certify.model.datasets import UNLABELLED
from chary.certify.model.network import winners
from chary.certify.training.examples import Examples
from chary.core.types import Floats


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
    """Figures on the held-out rows. One is None where the data cannot give it."""

    rows: int
    #: Without noise.
    accuracy: float | None
    #: Of the positive class, or the mean over each class against the rest.
    auc: float | None
    teacher_agreement: float | None
    teacher_accuracy: float | None
    #: Answered, not abstained on, and right.
    certified_accuracy: float | None
    abstention: float | None
    groups: tuple[GroupRates, ...]


def assess(
    examples: Examples, logits: Floats, answers: Sequence[int | None], threshold: float
) -> Assessment:
    """`logits` are the network's without noise, and `answers` the service's labels."""
    labelled = examples.labels != UNLABELLED
    truth, predicted = examples.labels[labelled], winners(logits)
    given = np.array([UNLABELLED if answer is None else answer for answer in answers])
    binary = logits.shape[1] == 1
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
        certified_accuracy=_share(given[labelled] == truth),
        abstention=_share(given == UNLABELLED),
        groups=tuple(groups),
    )


def _share(hits: NDArray[np.bool_]) -> float | None:
    return float(hits.mean()) if hits.size else None


def _auc(truth: NDArray[np.intp], logits: Floats) -> float:
    from sklearn.metrics import roc_auc_score

    if logits.shape[1] == 1:
        return float(roc_auc_score(truth, logits[:, 0]))
    scores = log_softmax(logits, axis=1)
    return float(np.mean([roc_auc_score(truth == c, scores[:, c]) for c in np.unique(truth)]))
