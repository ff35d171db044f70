"""Least squares on given terms, and the test that decides which of them are real."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, special

from chary.covert.bits import Term
from chary.covert.learning.censoring import fit_censored
from chary.covert.learning.observations import Floats
from chary.covert.learning.sample import Offsets, Sample

FALSE_TERM_RATE = 0.005
"""The chance that a study reports any term that is not there."""

RESOLUTION = 1e-7
"""Residuals under this share of the response's spread are rounding error."""

_MOST_LIKENESS = 0.9  # past this, the few pairs that flip a term would carry all of its weight
_RIDGE = 1e-11  # per row; only settles columns that coincide


def thresholds(terms: Sequence[Term], factors: int, rate: float = FALSE_TERM_RATE) -> Floats:
    """The z-score that each term must pass, so that any false one passes with chance `rate`.

    This is a union bound over every term of `factors` factors, with the share 1/(d(d+1)) of
    `rate` going to degree d. So it holds however the terms were searched for.
    """
    degree = np.array([max(len(term), 1) for term in terms], np.float64)
    log_terms = -math.log(factors + 1) - special.betaln(factors - degree + 1, degree + 1)
    log_tail = math.log(rate / 2) - np.log(degree * (degree + 1)) - log_terms
    return np.asarray(-special.ndtri_exp(log_tail))


@dataclass(frozen=True, eq=False)
class Regression:
    """A fit whose columns are the constant, the terms and the groups, in that order."""

    sample: Sample
    terms: list[Term]
    design: Floats
    """Columns by rows."""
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
    def z_scores(self) -> Floats:
        """Each term's evidence, given all the others."""
        own = self._partialled[1:]
        without = self._pull + self.sizes[1:, None] * self._weigh(own)
        return self._self_normalised(own * without) * math.sqrt(self.freedom / len(self.sample))

    def score(self, candidates: Sequence[Term]) -> Floats:
        """The evidence for each further term."""
        step = max(1, (1 << 17) // len(self.sample))
        blocks = (candidates[at : at + step] for at in range(0, len(candidates), step))
        scores = [self._self_normalised(self.sample.signs(b) * self._pull) for b in blocks]
        return np.concatenate([np.empty(0), *scores])

    @cached_property
    def covariance(self) -> Floats:
        """Of `sizes`. The sandwich form, which needs neither equal nor Gaussian noise."""
        influence = self._partialled * np.diag(self._inverse)[: len(self.sizes), None]
        per_unit = self.sample.unit_sums(influence * self._pull)
        return np.asarray(per_unit @ per_unit.T * (len(self.sample) / self.freedom))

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
    def _pull(self) -> Floats:
        return _decorrelate(self.sample, self.residuals, self.likeness)

    @cached_property
    def _inverse(self) -> Floats:
        gram = self._weigh(self.design) @ self.design.T
        return np.asarray(linalg.inv(gram + np.diag(_ridge(self.sample, len(self.terms)))))

    @cached_property
    def _partialled(self) -> Floats:
        """The constant's and each term's column, less what the other columns explain of it."""
        inverse = self._inverse[: len(self.sizes)]
        return np.asarray((inverse / np.diag(inverse)[:, None]) @ self.design)


def regress(sample: Sample, terms: Sequence[Term]) -> Regression:
    """Generalised least squares over pairs, or maximum likelihood where values are censored."""
    design = np.concatenate([sample.signs([(), *terms]), sample.nuisance])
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
        gram = design @ design.T + np.diag(ridge)
        coefficients = np.linalg.solve(gram, design @ values)
        residuals = values - coefficients @ design
        if (found := sample.likeness(residuals)) > 0.1:
            likeness = min(found, _MOST_LIKENESS)
            weighted = _decorrelate(sample, design, likeness)
            coefficients = np.linalg.solve(weighted @ design.T + np.diag(ridge), weighted @ values)
            residuals = values - coefficients @ design
        information = np.ones(len(sample))
        noise = math.sqrt(residuals @ residuals / freedom)
    coefficients[0] += centre
    return Regression(
        sample, list(terms), design, coefficients, residuals, information, noise, likeness
    )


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
