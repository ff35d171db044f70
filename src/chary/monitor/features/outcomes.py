"""From a model's predictions to classes, each of which is a segment of the traffic."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

from chary.core.categories import Vocabulary, category_key, spelling, tally
from chary.core.checks import require
from chary.core.errors import InputError
from chary.core.tables import is_missing
from chary.core.types import Flags, Singles
from chary.monitor.options import Predicts
from chary.monitor.records.values import MAX_TEXT, as_number

MAX_GROUPS = 1024
MAX_BINS = 8
BIN_ROWS = 250
NO_CONFIDENCE = 1e30


class Outcomes(Struct, frozen=True, dict=True):
    """A class is a label, the place of the top score, or a range of a regression's values."""

    predicts: Predicts
    width: int  # scores per prediction
    edges: tuple[float, ...]  # between the ranges of a regression
    classes: tuple[str, ...]  # one per group
    pooled: tuple[str, ...]  # classes that share the last group

    def __post_init__(self) -> None:
        require(0 < len(self.classes) <= MAX_GROUPS, "the number of classes is out of range")
        require(self.width > 0, "a prediction has no width")
        require(np.all(np.diff(self.edges) > 0), "the edges do not rise")

    @classmethod
    def fit(cls, predictions: NDArray[Any] | None, predicts: Predicts | None) -> Self:
        if predictions is None:
            return cls("labels", 1, (), ("",), ())
        predicts = predicts or _guess(predictions)
        width = predictions.shape[1] if predictions.ndim == 2 else 1
        edges: tuple[float, ...] = ()
        if predicts == "values":
            values = _numbers(predictions)[:, 0]
            values = values[np.isfinite(values)]
            require(len(values), "No prediction is a number, so they cannot be values.")
            bins = np.clip(len(values) // BIN_ROWS, 1, MAX_BINS)
            edges = tuple(np.unique(np.quantile(values, np.arange(1, bins) / bins)).tolist())
        names, places, _ = cls(predicts, width, edges, ("",), ())._classify(predictions)
        ranked = list(tally(np.array(names, object)[places]))
        pooled = ranked[MAX_GROUPS - 1 :] if len(ranked) > MAX_GROUPS else []
        return cls(predicts, width, edges, tuple(ranked[:MAX_GROUPS]), tuple(pooled))

    @property
    def given(self) -> bool:
        """Whether the calibration had predictions."""
        return self.classes != ("",) or bool(self.pooled)

    def read(
        self, predictions: NDArray[Any] | None, count: int
    ) -> tuple[NDArray[np.int16], Singles, Flags]:
        """Each prediction's group, its lead over the second class, and whether it is in doubt."""
        confidence, last = np.full(count, NO_CONFIDENCE, np.float32), len(self.classes) - 1
        if predictions is None or not self.given:
            return np.full(count, last, np.int16), confidence, np.full(count, self.given)
        names, places, lead = self._classify(predictions)
        codes = np.array([self._vocabulary.code(name) for name in names])[places]
        doubtful = codes < 0
        if self.predicts == "probabilities" and self.width > 1 and predictions.ndim == 1:
            # A label need not be the place of its score: the classes may count from 1.
            doubtful |= _numbers(predictions)[:, 0] % 1 == 0
        if lead is not None and self.predicts == "probabilities":
            confidence[~doubtful] = np.minimum(lead, NO_CONFIDENCE)[~doubtful]
        groups = np.where(codes < 0, last, np.minimum(codes, last)).astype(np.int16)
        return groups, confidence, doubtful

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        own = self.classes[:-1] if self.pooled else self.classes
        return Vocabulary(own + self.pooled)

    def _classify(
        self, predictions: NDArray[Any]
    ) -> tuple[list[str], NDArray[np.intp], NDArray[np.float64] | None]:
        """The distinct classes, each row's place among them, and its lead if there are scores."""
        if self.predicts == "labels" and predictions.ndim == 1:
            labels = predictions.tolist()
            if predictions.dtype == object:
                labels = list(map(spelling, labels))
            order = {label: place for place, label in enumerate(dict.fromkeys(labels))}
            places = np.array([order[label] for label in labels], np.intp)
            return [category_key(label)[:MAX_TEXT] for label in order], places, None
        scores, lead = _numbers(predictions), None
        known = np.isfinite(scores).all(axis=1)
        scores[~known] = 0
        given = scores.shape[1]
        if self.predicts == "values":
            classes = np.searchsorted(self.edges, scores[:, 0])
        elif given == 1 and self.width > 2 and not (scores % 1).any():
            classes = scores[:, 0].clip(-1, self.width).astype(np.intp)  # labels alone
        elif given == 1 and self.width <= 2:
            classes, lead = (scores[:, 0] > 0.5).astype(np.intp), np.abs(2 * scores[:, 0] - 1)
        elif given == self.width or (
            self.width == 1 and {*self.classes, *self.pooled} <= {"", *_places(given)}
        ):
            top = np.sort(scores, axis=1)
            classes, lead = scores.argmax(axis=1), top[:, -1] - top[:, -2]
        else:
            raise InputError(
                f"Each prediction has {given} numbers, but the monitor was calibrated on "
                f"{self.predicts} of {self.width}. Pass them in the same form."
            )
        distinct, places = np.unique(np.where(known, classes, -1), return_inverse=True)
        return ["" if place < 0 else str(place) for place in distinct.tolist()], places, lead


def as_predictions(predictions: ArrayLike, count: int) -> NDArray[Any]:
    """One label or value for each of `count` queries, or one row of scores."""
    try:
        array = np.atleast_1d(predictions)
    except ValueError:
        raise InputError("The predictions differ in length. Give each the same form.") from None
    if count == 1 and array.ndim == 1 and len(array) > 1 and array.dtype.kind == "f":
        array = array[None]
    if len(array) != count or array.ndim > 2 or (count and not array.size):
        raise InputError(
            f"There are {count:,} inputs, but the predictions have shape {array.shape}. "
            "Give one label, value or row of probabilities for each input."
        )
    return array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array


def _places(count: int) -> list[str]:
    return [str(place) for place in range(count)]


def _numbers(predictions: NDArray[Any]) -> NDArray[np.float64]:
    """As rows of numbers, with NaN for a missing one."""
    if predictions.dtype.kind in "biuf":
        return predictions.astype(np.float64).reshape(len(predictions), -1)
    cells = predictions.ravel().tolist()
    numbers = np.array([as_number(category_key(cell)) for cell in cells])
    for place in np.flatnonzero(np.isnan(numbers)):
        if not is_missing(text := spelling(cells[place])[:MAX_TEXT]):
            raise InputError(f"The prediction {text!r} is no number, and the monitor needs one.")
    return numbers.reshape(len(predictions), -1)


def _guess(predictions: NDArray[Any]) -> Predicts:
    if predictions.ndim == 2:
        return "probabilities"
    try:
        values = _numbers(predictions)
    except InputError:
        return "labels"
    values = values[np.isfinite(values)]
    if (values % 1).any():
        return "probabilities" if values.min() >= 0 and values.max() <= 1 else "values"
    # Whole numbers that seldom recur are prices or counts.
    return "values" if len(np.unique(values)) > max(20, len(values) / 10) else "labels"
