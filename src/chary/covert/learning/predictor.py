"""A model with the offsets of its labs and plates, and its errors on rows it has not seen."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from chary.core.types import Floats, Indices
from chary.covert.learning.observations import Observations, Offsets
from chary.covert.learning.polynomial import Polynomial
from chary.covert.learning.regression import RESOLUTION
from chary.covert.learning.sample import Sample

_ENOUGH_HELD_OUT = 2_000  # rows; further folds would only cost time
_FEW_ROWS = 250  # below this, leaving out a fifth would make the model clearly worse


@dataclass(frozen=True, eq=False)
class Predictor:
    model: Polynomial
    offsets: Offsets

    def errors(self, observations: Observations, rows: Indices) -> Floats:
        """Result less prediction. A prediction past a censored result's limit has no error."""
        predicted = self.model.predict(
            observations.rows[rows], observations.shifts(self.offsets, rows)
        )
        errors = observations.values[rows] - predicted
        return np.where(observations.sides[rows] * errors < 0, 0.0, errors)

    def r2(self, sample: Sample, tested: "Validation") -> float:
        """The share of new results' variance explained, with no credit for the offsets.

        The folds' models saw fewer rows than this one. Burman's (1989) correction allows for that
        by how much worse they fit the whole sample.
        """
        spread = float(
            (sample.values - sample.observations.shifts(self.offsets, sample.index)).std(ddof=1)
        )
        if spread <= RESOLUTION * sample.spread:
            return 0.0
        fitted = float(np.mean(self.errors(sample.observations, sample.index) ** 2))
        error = float(np.nanmean(tested.held_out**2)) + fitted - tested.whole_sample
        return 1 - max(error, 0.0) / spread**2


@dataclass(frozen=True, eq=False)
class Validation:
    """How training fared over the folds."""

    held_out: Floats
    """The error on each of the sample's rows when it was left out, or NaN if it never was."""
    whole_sample: float
    """The mean squared error on all rows, seen or not."""


def cross_validate(sample: Sample, train: Callable[[Sample], Predictor]) -> Validation:
    held_out, whole_sample = np.full(len(sample), np.nan), []
    for rest, held in sample.folds(10 if len(sample) < _FEW_ROWS else 5):
        errors = train(rest).errors(sample.observations, sample.index)
        held_out[held] = errors[held]
        whole_sample.append(np.mean(errors**2))
        if np.count_nonzero(~np.isnan(held_out)) >= _ENOUGH_HELD_OUT:
            break
    return Validation(held_out, float(np.mean(whole_sample)))
