"""A learned model that can be saved, loaded and asked for predictions."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from chary.core.errors import InputError
from chary.core.files import StrPath
from chary.core.stored import Kind
from chary.covert.decoders import Tree
from chary.covert.learning.polynomial import Polynomial
from chary.covert.sheets.results import Floats
from chary.covert.space.bits import Packed
from chary.covert.space.factors import Factors


@dataclass(frozen=True, eq=False)
class Model:
    """Predicts by its `tree` if it has one, and otherwise by its sum of terms."""

    factors: Factors
    response: str
    polynomial: Polynomial = field(repr=False)
    tree: Tree | None = field(default=None, repr=False)
    labels: tuple[float, float] | None = None
    """The two values of a two-valued response."""
    response_range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if self.polynomial.factors != len(self.factors):
            raise InputError("The model's terms do not match its factors.")
        if self.tree is not None and self.tree.nodes.max() >= len(self.factors):
            raise InputError("The model's tree does not match its factors.")
        for pair in (self.labels, self.response_range):
            if pair is not None and not -np.inf < pair[0] < pair[1] < np.inf:
                raise InputError("The model's labels and range must be finite and in order.")

    def predict(self, rows: ArrayLike) -> Floats:
        """The response of each row of zeros and ones. A two-valued one is one of its two values."""
        return self.predict_packed(self.factors.pack(rows))

    def interval(self, rows: ArrayLike) -> tuple[Floats, Floats]:
        """The 95% interval of each row's mean response, if the sum of terms lacks none."""
        return self.interval_packed(self.factors.pack(rows))

    def interval_packed(self, rows: Packed) -> tuple[Floats, Floats]:
        if self.tree is not None:  # its leaves carry no interval
            return np.full(len(rows), np.nan), np.full(len(rows), np.nan)
        low, high = map(self._limit, self.polynomial.interval(rows))
        return low, high

    def predict_packed(self, rows: Packed) -> Floats:
        expected = self.expected(rows)
        if self.labels is None:
            return expected
        return np.where(expected >= np.mean(self.labels), self.labels[1], self.labels[0])

    def expected(self, rows: Packed) -> Floats:
        """The mean response of packed rows."""
        return self._limit((self.polynomial if self.tree is None else self.tree).predict(rows))

    def _limit(self, values: Floats) -> Floats:
        span = self.labels or self.response_range
        return values if span is None else np.clip(values, *span)

    def save(self, path: StrPath) -> None:
        """Write the model for its owner's eyes only. It may replace an earlier model."""
        MODEL.save(path, self, replace=True)

    @staticmethod
    def load(path: StrPath) -> "Model":
        return MODEL.load(path)


MODEL = Kind("covert-model", 1, Model, max_bytes=1 << 30, secret=True)
