"""A learned model that can be saved, loaded and asked for predictions."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from chary.core import checks
from chary.core.errors import InputError
from chary.core.files import StrPath
from chary.core.stored import Kind, Migration, Stored
from chary.core.types import Floats, Indices
from chary.covert.decoders import Tree
from chary.covert.learning.polynomial import Polynomial
from chary.covert.space.bits import Packed
from chary.covert.space.earlier import FactorsV1
from chary.covert.space.factors import Factors, Points
from chary.covert.space.gaps import Gaps
from chary.covert.space.levels import locate
from chary.covert.space.rules import Space
from chary.covert.surface.stack import Surface

_BLOCK_CELLS = 1 << 24


@dataclass(frozen=True, eq=False)
class Model(Stored):
    """Predicts by its response surface or its decision tree, or else by its sum of terms.

    It is a finding's `model`, and `load` reads one.
    """

    space: Space
    response: str
    polynomial: Polynomial = field(repr=False)
    tested: Packed = field(repr=False)
    """The rows that have been measured, or of very many those with the most extreme results."""
    results: Floats = field(repr=False)
    surface: Surface | None = field(default=None, repr=False)
    tree: Tree | None = field(default=None, repr=False)
    labels: tuple[float, float] | None = None
    """The two values of a two-valued response."""
    response_range: tuple[float, float] | None = None
    gaps: Gaps = field(default=(), repr=False)
    """Pairs of levels that a fitted table avoids. No pick has one."""

    def __post_init__(self) -> None:
        factors = self.factors
        if self.polynomial.factors != factors.bits:
            raise InputError("The model's terms do not match its factors.")
        if self.tree is not None and self.tree.nodes.max() >= len(factors):
            raise InputError("The model's tree does not match its factors.")
        if self.surface and not np.array_equal(self.surface.features.starts, factors.starts):
            raise InputError("The model's surface does not match its factors.")
        checks.require(factors.holds(self.tested), "The tested rows do not match the factors.")
        checks.shaped(self.results, "The model's results", len(self.tested))
        known = all(0 <= first < second < factors.starts[-1] for first, second in self.gaps)
        checks.require(known, "The model's gaps do not match its factors.")
        for pair in (self.labels, self.response_range):
            if pair is not None and not -np.inf < pair[0] < pair[1] < np.inf:
                raise InputError("The model's labels and range must be finite and in order.")

    @property
    def factors(self) -> Factors:
        return self.space.factors

    @property
    def used(self) -> Indices:
        """The factors that the predictions depend on."""
        if self.surface is not None:
            return self.surface.features.used
        return np.unique(self.polynomial.members)

    def predict(self, rows: Any) -> Floats:
        """The mean result of each row. For a two-valued response, the likelier value.

        Args:
            rows: A data frame, a dict of columns, a file, a list of variants such as
                "A12G; L45M", or a matrix: one of `Study.sheets`, of 0 and 1, or of numeric levels.
                A number may lie between a factor's levels.
        """
        return self._decided(self._mean(locate(self.factors, rows, between=True)))

    def interval(self, rows: Any) -> tuple[Floats, Floats]:
        """The 95% prediction interval for one new result of each row. A tree gives NaN.

        Args:
            rows: As for `predict`.
        """
        return self._interval(locate(self.factors, rows, between=True))

    def forecast(self, rows: Any) -> dict[str, Floats]:
        """`predict` and `interval` at once, as the columns "predicted", "low" and "high".

        Args:
            rows: As for `predict`.
        """
        points = locate(self.factors, rows, between=True)
        low, high = self._interval(points)
        return {"predicted": self._decided(self._mean(points)), "low": low, "high": high}

    def _interval(self, points: Points) -> tuple[Floats, Floats]:
        if self.tree is not None:
            return np.full(len(points), np.nan), np.full(len(points), np.nan)
        if self.surface is not None:
            low, high = self.surface.interval(points)
        else:
            low, high = self.polynomial.interval(self.factors.pack(points))
        return self._limit(low), self._limit(high)

    def save(self, path: StrPath, *, replace: bool | None = True) -> None:
        """Write the model for its owner's eyes only.

        Args:
            path: The file.
            replace: Whether it may take the place of an earlier model.
        """
        super().save(path, replace=replace)

    def predict_packed(self, rows: Packed) -> Floats:
        return self._decided(self.expected(rows))

    def expected(self, rows: Packed) -> Floats:
        """The mean response of packed rows."""
        if self.surface is not None:
            return self._mean(self.factors.unpack(rows))
        return self._limit((self.tree or self.polynomial).predict(rows))

    def rough(self, rows: Packed) -> Floats:
        """A quick score that rises with the prediction.

        :meta private:
        """
        if self.surface is None:
            return (self.tree or self.polynomial).predict(rows)
        step = max(1, _BLOCK_CELLS // len(self.factors))
        blocks = (self.factors.unpack(rows[at : at + step]) for at in range(0, len(rows), step))
        return np.concatenate([np.empty(0), *map(self.surface.rough, blocks)])

    def draws(self, rows: Packed, count: int, least_weight: float = 0) -> Floats:
        """Draws by rows: mean results that the data leave possible. They are the same each time.

        :meta private:
        """
        generator = np.random.default_rng(0)
        if self.surface is not None:
            points = self.factors.unpack(rows)
            return self._limit(self.surface.draws(points, count, generator, least_weight))
        if self.tree is not None:
            return np.tile(self.expected(rows), (count, 1))
        return self._limit(self.polynomial.draws(rows, count, generator))

    def _mean(self, points: Points) -> Floats:
        if self.surface is None:
            return self.expected(self.factors.pack(points))
        return self._limit(self.surface.predict(points))

    def _decided(self, means: Floats) -> Floats:
        if self.labels is None:
            return means
        return np.where(means >= np.mean(self.labels), self.labels[1], self.labels[0])

    def _limit(self, values: Floats) -> Floats:
        span = self.labels or self.response_range
        return values if span is None else np.clip(values, *span)


@dataclass(frozen=True, eq=False)
class _ModelV1:
    factors: FactorsV1
    response: str
    polynomial: Polynomial
    tree: Tree | None = None
    labels: tuple[float, float] | None = None
    response_range: tuple[float, float] | None = None

    def upgraded(self) -> Model:
        space = self.factors.space()
        nothing = space.factors.pack(np.empty((0, len(space.factors)), np.uint8))
        rest = self.tree, self.labels, self.response_range
        return Model(space, self.response, self.polynomial, nothing, np.empty(0), None, *rest)


MODEL = Kind(
    "covert-model",
    2,
    Model,
    max_bytes=1 << 30,
    secret=True,
    earlier={1: Migration(_ModelV1, _ModelV1.upgraded)},
)
