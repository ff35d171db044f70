"""Least squares on given terms, and the test that decides which of them are real."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from chary.core.types import Floats
from chary.covert.learning.censoring import fit_censored
from chary.covert.learning.observations import Offsets
from chary.covert.learning.sample import Sample
from chary.covert.space.bits import Term

FALSE_TERM_RATE = 0.005
"""The chance that a study reports any term that is not there."""

RESOLUTION = 1e-7
"""Residuals under this share of the response's spread are rounding error."""

_BLOCK_CELLS = 1 << 17
_RIDGE = 1e-11  # per row; only settles columns that coincide


def thresholds(terms: Sequence[Term], factors: int, rate: float = FALSE_TERM_RATE) -> Floats:
    """The z-score that each term must pass, so that any false one passes with chance `rate`.

    This is a union bound over every term of `factors` factors, with the share 1/(d(d+1)) of
    `rate` going to degree d. So it holds however the terms were searched for. A term has four
    ways to pass: two tests, each with two tails.
    """
    degree = np.array([max(len(term), 1) for term in terms], np.float64)
    log_terms = -math.log(factors + 1) - special.betaln(factors - degree + 1, degree + 1)
    log_tail = math.log(rate / 4) - np.log(degree * (degree + 1)) - log_terms
    return np.asarray(-special.ndtri_exp(log_tail))


@dataclass(frozen=True, eq=False)
class Regression:
    """A fit whose columns are the constant, the terms and the groups, in that order."""

    sample: Sample
    terms: list[Term]
    coefficients: Floats
    residuals: Floats
    """Where a value is censored, what its residual is expected to be."""
    information: Floats
    """Per row: 1 for a measured value, and less for a censored one."""
    noise: float
    likeness: float
    """The correlation within pairs that the weighting assumes."""

    @property
    def sizes(self) -> Floats:
        """The constant, then the terms' coefficients."""
        return self.coefficients[: 1 + len(self.terms)]

    @property
    def offsets(self) -> Offsets:
        return self.sample.offsets(self.coefficients[1 + len(self.terms) :])

    @property
    def freedom(self) -> int:
        return _freedom(self.sample, len(self.terms))

    @property
    def is_exact(self) -> bool:
        return self.noise <= RESOLUTION * self.sample.spread

    @cached_property
    def tamed(self) -> Floats:
        """The residuals, with any beyond about four robust standard deviations pulled in."""
        limit = 2 * float(np.quantile(np.abs(self.residuals), 0.95))
        if limit <= RESOLUTION * self.sample.spread:
            return self.residuals
        return np.clip(self.residuals, -limit, limit)

    @cached_property
    def z_scores(self) -> Floats:
        """Each term's evidence, given all the others."""
        design = _design(self.sample, self.terms)
        inverse = self._inverse(design)
        scores = np.empty(len(self.terms))
        for block in self._blocks(len(self.terms), least=32):
            # Each term's column, less what the other columns explain of it.
            own = (inverse[1:][block] / np.diag(inverse)[1:][block, None]) @ design
            scores[block] = self._evidence(own, self.sizes[1:][block, None] * self._weigh(own))
        return scores * math.sqrt(self.freedom / len(self.sample))

    def score(self, candidates: Sequence[Term]) -> Floats:
        """The evidence for each further term."""
        scores = np.empty(len(candidates))
        for block in self._blocks(len(candidates), least=1):
            scores[block] = self._evidence(self.sample.signs(candidates[block]), 0.0)
        return scores

    @cached_property
    def covariance(self) -> Floats:
        """Of `sizes`. The sandwich form, which needs neither equal nor Gaussian noise."""
        design = _design(self.sample, self.terms)
        inverse = self._inverse(design)[: len(self.sizes)]
        design *= self._pulls[0]
        per_unit = self.sample.unit_sums(design)
        scale = len(self.sample) / self.freedom
        return np.asarray(inverse @ (per_unit @ per_unit.T) @ inverse.T * scale)

    def _blocks(self, count: int, least: int) -> Iterator[slice]:
        step = max(least, _BLOCK_CELLS // len(self.sample))
        return (slice(at, min(at + step, count)) for at in range(0, count, step))

    def _evidence(self, columns: NDArray[Any], own_part: Floats | float) -> Floats:
        """The better of two tests, on the residuals as they are and tamed.

        `own_part` is what a column's own coefficient has taken out of the residuals.
        """
        tests = [self._self_normalised(columns * (pull + own_part)) for pull in self._pulls]
        return np.asarray(np.max(tests, axis=0))

    def _self_normalised(self, per_row: Floats) -> Floats:
        """|sum| / root of summed squares, over units.

        A false term's sign is a fair coin in each unit, so this has Gaussian tails or lighter
        whatever the noise is, and no one huge value can lift it above 1.
        """
        per_unit = self.sample.unit_sums(per_row)
        rounding = len(self.sample) * (RESOLUTION * self.sample.spread) ** 2
        squares = np.einsum("ij,ij->i", per_unit, per_unit)
        return np.asarray(np.abs(per_unit.sum(axis=1)) / np.sqrt(squares + rounding))

    def _weigh(self, per_row: Floats) -> Floats:
        if self.sample.sides.any():
            return per_row * self.information
        return _decorrelate(self.sample, per_row, self.likeness)

    @cached_property
    def _pulls(self) -> list[Floats]:
        both = [self.residuals, self.tamed]
        return [
            _decorrelate(self.sample, residuals, self.likeness)
            for residuals in both[: 1 if np.array_equal(self.residuals, self.tamed) else 2]
        ]

    def _inverse(self, design: Floats) -> Floats:
        gram = self._weigh(design) @ design.T
        return np.asarray(np.linalg.inv(gram + np.diag(_ridge(self.sample, len(self.terms)))))


def regress(sample: Sample, terms: Sequence[Term]) -> Regression:
    """Generalised least squares over pairs, or maximum likelihood where values are censored."""
    design = _design(sample, terms)
    ridge = _ridge(sample, len(terms))
    centre = float(sample.values.mean())
    values = sample.values - centre
    freedom = _freedom(sample, len(terms))
    likeness = 0.0
    if sample.sides.any():
        coefficients, residuals, information, noise = fit_censored(
            design, values, sample.sides, ridge
        )
        noise *= math.sqrt(len(sample) / freedom)
    else:
        coefficients = _least_squares(design, design, values, ridge)
        residuals = values - coefficients @ design
        if (found := sample.likeness(residuals)) > 0.1:
            # Past this cap, the few pairs that flip a term would carry all of its weight.
            likeness = min(found, 0.9, sample.pairs / (sample.pairs + 150))
            weighted = _decorrelate(sample, design, likeness)
            coefficients = _least_squares(design, weighted, values, ridge)
            residuals = values - coefficients @ design
        information = np.ones(len(sample))
        noise = math.sqrt(residuals @ residuals / freedom)
    coefficients[0] += centre
    return Regression(sample, list(terms), coefficients, residuals, information, noise, likeness)


def prune(sample: Sample, terms: Sequence[Term], factors: int, rate: float) -> Regression:
    """Refit, and drop the weaker half of the terms that fail, until every term passes."""
    while True:
        fit = regress(sample, terms)
        strength = fit.z_scores / thresholds(terms, factors, rate)
        failing = int((strength < 1).sum())
        if not failing:
            return fit
        kept = np.sort(np.argsort(strength)[(failing + 1) // 2 :])
        terms = [terms[at] for at in kept]


def _least_squares(design: Floats, weighted: Floats, values: Floats, ridge: Floats) -> Floats:
    gram = weighted @ design.T + np.diag(ridge)
    return np.asarray(np.linalg.solve(gram, weighted @ values), np.float64)


def _design(sample: Sample, terms: Sequence[Term]) -> Floats:
    """Columns by rows. It is made anew each time, as it is the one large array."""
    return np.concatenate([sample.signs([(), *terms]), sample.nuisance()])


def _decorrelate(sample: Sample, per_row: Floats, likeness: float) -> Floats:
    """Multiply by the inverse of the rows' correlation matrix."""
    if not likeness:
        return per_row
    first, second = per_row[..., sample.firsts], per_row[..., sample.seconds]
    weighted = per_row.copy()
    weighted[..., sample.firsts] = (first - likeness * second) / (1 - likeness**2)
    weighted[..., sample.seconds] = (second - likeness * first) / (1 - likeness**2)
    return weighted


def _ridge(sample: Sample, terms: int) -> Floats:
    """Finer groups are held back more, so that what a lab's plates share goes to the lab."""
    counts = [1 + terms, *map(len, sample.levels)]
    strength = [1.0, *(1.0 if at == 0 else 1e3 for at in range(len(sample.levels)))]
    return np.asarray(np.repeat(strength, counts) * _RIDGE * len(sample))


def _freedom(sample: Sample, terms: int) -> int:
    return max(1, len(sample) - 1 - terms - sum(len(levels) - 1 for levels in sample.levels))
