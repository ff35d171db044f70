"""From candidate terms to a finding: significant effects, a model, and how well it predicts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from chary.covert.learning import regression
from chary.covert.learning.dense import assay_limits, fit_dense
from chary.covert.learning.observations import Floats, Indices, Observations
from chary.covert.learning.outliers import raw_deviations, wild_rows
from chary.covert.learning.polynomial import Polynomial
from chary.covert.learning.predictor import Predictor, Validation, cross_validate
from chary.covert.learning.regression import FALSE_TERM_RATE, Regression, regress
from chary.covert.learning.sample import Offsets, Sample
from chary.covert.space.bits import Term

FEWEST_ROWS = 8

_DENSE_SUSPECTS = 40  # up to this many suspects all enter the dense model
_DENSE_KNOWN = 24  # or up to this many factors of the significant terms
_USEFUL_R2 = 0.25
_MOST_UNEXPLAINED = 0.25


@dataclass(frozen=True)
class Effect:
    """A term's size with its 95% confidence interval."""

    term: Term
    value: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Fit:
    effects: tuple[Effect, ...]
    """The constant, then the significant terms, largest first."""
    model: Polynomial
    """The best predictor. On a dense landscape it also holds terms too small to be significant."""
    held_out_r2: float
    offsets: Offsets
    wild: tuple[int, ...]
    """The rows whose results were set aside as wild."""
    rows_used: int
    unexplained: float
    """The share of the variance that pairs of rows prove to be signal that the model lacks."""

    @property
    def terms(self) -> dict[Term, float]:
        return {effect.term: effect.value for effect in self.effects}

    @property
    def noise(self) -> float:
        return self.model.noise

    @property
    def enough_data(self) -> bool:
        """Whether something was learned, and the relations do not prove that much is missing."""
        learned = len(self.effects) > 1 or self.held_out_r2 >= _USEFUL_R2
        return learned and self.unexplained < _MOST_UNEXPLAINED


def fit_terms(observations: Observations, candidates: Sequence[Term], *, prune: bool = True) -> Fit:
    """Fit terms that were found elsewhere, keeping only the significant ones if `prune`."""
    sample = first_sample(observations)
    if sample is None:
        return without_data(observations)
    terms = shortlist(sample, candidates)
    sample = revised_sample(regress(sample, terms))

    def train(rows: Sample) -> Regression:
        if prune:
            return regression.prune(rows, terms, observations.factors, FALSE_TERM_RATE)
        return regress(rows, terms)

    fit = train(sample)
    (tested,) = cross_validate(sample, lambda rows: [_sparse(train(rows))])
    return _finish(fit, _sparse(fit, with_doubt=True), tested)


def conclude(trial: Regression, suspects: Indices) -> Fit:
    """Keep the significant terms of `trial`, and choose the model that predicts best."""

    def train(rows: Sample) -> Regression:
        return regression.prune(rows, trial.terms, len(suspects), FALSE_TERM_RATE)

    sample = trial.sample
    fit = train(sample)
    try_dense = not fit.is_exact and _dense_factors(fit, suspects).size > 0

    def dense(sparse: Regression) -> Predictor:
        factors = _dense_factors(sparse, suspects)
        return fit_dense(sparse.sample, factors, sparse.terms) if factors.size else _sparse(sparse)

    def rivals(rows: Sample) -> list[Predictor]:
        sparse = train(rows)
        return [_sparse(sparse), dense(sparse)] if try_dense else [_sparse(sparse)]

    tested = cross_validate(sample, rivals)
    if try_dense and _dense_wins(sample, *(one.held_out for one in tested)):
        predictor, validation = dense(fit), tested[1]
    else:
        predictor, validation = _sparse(fit, with_doubt=True), tested[0]
    result = _finish(fit, predictor, validation)
    if len(suspects) < sample.observations.factors:
        return result  # terms of the other factors make pairs alike too, and are not wanted
    return replace(result, unexplained=_unexplained(sample, predictor, result.held_out_r2))


def _dense_factors(fit: Regression, suspects: Indices) -> Indices:
    """The factors for a dense model: none if they are too many for one."""
    if len(suspects) <= _DENSE_SUSPECTS:
        return suspects
    known = np.unique(np.array([factor for term in fit.terms for factor in term], np.intp))
    return known if len(known) <= _DENSE_KNOWN else known[:0]


def _dense_wins(sample: Sample, sparse_errors: Floats, dense_errors: Floats) -> bool:
    """The plain sum of the reported terms is easier to use, so it must lose clearly."""
    squared, absolute = (
        gains.mean() * math.sqrt(len(gains)) / (gains.std() or 1.0)
        for gains in (sparse_errors**2 - dense_errors**2, abs(sparse_errors) - abs(dense_errors))
    )
    if assay_limits(sample.values) != (None, None):  # no plain sum piles its values on a limit
        return bool(squared > -1)
    return bool(squared > 1 or (squared > 0 and absolute > 1))


def first_sample(observations: Observations) -> Sample | None:
    """The rows that neither failed nor are plainly wild, or None if they are too few to use."""
    usable = ~np.isnan(observations.values)
    usable &= ~wild_rows(observations, raw_deviations(observations))
    measured = usable & (observations.sides == 0)
    return (
        Sample(observations, usable) if usable.sum() >= FEWEST_ROWS and measured.sum() > 1 else None
    )


def revised_sample(fit: Regression) -> Sample:
    """The rows that are not wild by this fit's residuals: `fit.sample` itself if they are alike."""
    observations = fit.sample.observations
    usable = ~np.isnan(observations.values)
    errors = _sparse(fit).errors(observations, np.arange(len(usable)))
    usable &= ~wild_rows(observations, errors)
    return fit.sample if np.array_equal(usable, fit.sample.chosen) else Sample(observations, usable)


def shortlist(sample: Sample, candidates: Sequence[Term]) -> list[Term]:
    """The distinct candidates, or the best of them if the rows are too few to fit them all."""
    terms = [term for term in dict.fromkeys(tuple(sorted(map(int, c))) for c in candidates) if term]
    if len(terms) <= len(sample) // 3:
        return terms
    return [terms[at] for at in np.argsort(-regress(sample, []).score(terms))[: len(sample) // 3]]


def without_data(observations: Observations) -> Fit:
    values = observations.values[~np.isnan(observations.values)]
    centre, spread = (
        (float(np.median(values)), float(np.ptp(values))) if len(values) else (0.0, 0.0)
    )
    model = Polynomial.of(
        observations.factors, [()], np.array([centre]), np.array([[spread]]), spread
    )
    effect = Effect((), centre, centre - spread, centre + spread)
    return Fit((effect,), model, 0.0, tuple({} for _ in observations.groups), (), len(values), 0.0)


def _finish(fit: Regression, predictor: Predictor, tested: Validation) -> Fit:
    margins = _quantile(fit) * np.sqrt(np.diag(fit.covariance))
    constant, *others = (
        Effect(term, size, size - margin, size + margin)
        for term, size, margin in zip(
            [(), *fit.terms], fit.sizes.tolist(), margins.tolist(), strict=True
        )
    )
    sample = fit.sample
    held_out_r2 = float(predictor.r2(sample, tested))
    wild = np.flatnonzero(~np.isnan(sample.observations.values) & ~sample.chosen)
    return Fit(
        effects=(constant, *sorted(others, key=lambda effect: -abs(effect.value))),
        model=predictor.model,
        held_out_r2=held_out_r2,
        offsets=predictor.offsets,
        wild=tuple(wild.tolist()),
        rows_used=len(sample),
        unexplained=0.0,
    )


def _quantile(fit: Regression) -> float:
    return float(special.stdtrit(min(fit.freedom, fit.sample.units - 1), 0.975))


def _sparse(fit: Regression, *, with_doubt: bool = False) -> Predictor:
    doubt = np.empty((len(fit.sizes), 0))
    if with_doubt:
        variances, directions = np.linalg.eigh(fit.covariance)
        doubt = _quantile(fit) * directions * np.sqrt(np.maximum(variances, 0))
    width = fit.sample.observations.factors
    return Predictor(
        Polynomial.of(width, [(), *fit.terms], fit.sizes, doubt, fit.noise), fit.offsets
    )


def _unexplained(sample: Sample, predictor: Predictor, held_out_r2: float) -> float:
    likeness = sample.likeness(predictor.errors(sample.observations, sample.index))
    if likeness * math.sqrt(sample.pairs) < 3 or held_out_r2 > 1 - regression.RESOLUTION:
        return 0.0
    return likeness * min(1 - held_out_r2, 1.0)
