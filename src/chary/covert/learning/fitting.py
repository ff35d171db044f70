"""From candidate terms to a finding: significant effects, a model, and how well it predicts."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from chary.core.types import Flags, Floats, Indices
from chary.covert.learning import regression
from chary.covert.learning.observations import Observations, Offsets
from chary.covert.learning.outliers import raw_deviations, wild_rows
from chary.covert.learning.polynomial import Polynomial
from chary.covert.learning.predictor import Predictor, Validation, cross_validate
from chary.covert.learning.regression import FALSE_TERM_RATE, Regression, regress
from chary.covert.learning.sample import Sample
from chary.covert.space.bits import Term

FEWEST_ROWS = 8
_FEWEST_SPARE = 4  # degrees of freedom
USEFUL_R2 = 0.25
_MOST_UNEXPLAINED = 0.25


@dataclass(frozen=True)
class Effect:
    """A term's size, with a 95% confidence interval that allows for its having been selected.

    Args:
        term: The positions of its factors, and () for the constant.
        value: Its size.
        low: The interval's lower end.
        high: Its upper end.
    """

    term: Term
    value: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Fit:
    effects: tuple[Effect, ...]
    """The constant, then the significant terms, largest first."""
    model: Polynomial
    held_out_r2: float
    offsets: Offsets
    wild: tuple[int, ...]
    """The rows whose results were set aside as wild."""
    rows_used: int
    unexplained: float
    """The share of the variance that pairs of rows prove to be signal that the model lacks."""
    held_out: Floats | None = None
    """Each row's error when it was held out, or NaN."""

    @property
    def terms(self) -> dict[Term, float]:
        return {effect.term: effect.value for effect in self.effects}

    @property
    def noise(self) -> float:
        return self.model.noise

    @property
    def enough_data(self) -> bool:
        """Whether something was learned, and the relations do not prove that much is missing."""
        learned = len(self.effects) > 1 or self.held_out_r2 >= USEFUL_R2
        return learned and self.unexplained < _MOST_UNEXPLAINED


def fit_terms(observations: Observations, candidates: Sequence[Term], *, prune: bool = True) -> Fit:
    """Fit terms that were found elsewhere, keeping only the significant ones if `prune`."""
    sample = first_sample(observations)
    if sample is None:
        return without_data(observations)
    terms = _shortlist(sample, candidates)
    sample = revised_sample(regress(sample, terms))

    def train(rows: Sample) -> Regression:
        if prune:
            return regression.prune(rows, terms, observations.factors, FALSE_TERM_RATE)
        return regress(rows, terms)

    fit = train(sample)
    tested = cross_validate(sample, lambda rows: _plain(train(rows)))
    return _finish(fit, tested, observations.factors if prune else None)


def conclude(trial: Regression, suspects: Indices) -> Fit:
    """Keep the significant terms of `trial`."""

    def train(rows: Sample) -> Regression:
        return regression.prune(rows, trial.terms, len(suspects), FALSE_TERM_RATE)

    sample = trial.sample
    fit = train(sample)
    result = _finish(fit, cross_validate(sample, lambda rows: _plain(train(rows))), len(suspects))
    if len(suspects) < sample.observations.factors:
        return result  # terms of the other factors make pairs alike too, and are not wanted
    return replace(result, unexplained=_unexplained(sample, _plain(fit), result.held_out_r2))


def main_effects(sample: Sample, suspects: Indices) -> Fit | None:
    """The classical analysis of a small screening design, or None if the rows do not allow it.

    The noise is judged by the residuals, or with too few of them by the small effects (Lenth 1989).
    """
    terms = [(factor,) for factor in suspects.tolist()]
    design = np.concatenate([sample.signs([(), *terms]), sample.nuisance()])
    rank = np.linalg.matrix_rank(design)
    offsets = sum(len(levels) - 1 for levels in sample.levels)
    spare = len(sample) - rank
    if rank <= len(terms) + offsets or (spare < _FEWEST_SPARE and len(terms) < 3):
        return None
    fit = regress(sample, terms)
    unit = np.linalg.pinv(design @ design.T, hermitian=True)[: len(fit.sizes), : len(fit.sizes)]
    errors = np.sqrt(np.diag(unit))
    if spare >= _FEWEST_SPARE:
        noise, freedom, tail = fit.noise, float(spare), 0.025 / len(terms)
    else:
        sizes = np.abs(fit.sizes / errors)[1:]
        noise = 1.5 * float(np.median(sizes[sizes <= 2.5 * 1.5 * np.median(sizes)]))
        freedom, tail = len(terms) / 3, 0.025
    noise = max(noise, regression.RESOLUTION * sample.spread)
    cutoffs = special.stdtrit(freedom, 1 - tail) * noise * errors
    cutoffs[0] = 0
    standing = np.abs(fit.sizes) >= cutoffs
    # Without spare rows, a fold could not fit every main effect.
    tried = terms if spare >= _FEWEST_SPARE else list(itertools.compress(terms, standing[1:]))
    tested = cross_validate(sample, lambda rows: _plain(regress(rows, tried)))
    covariance = unit * (special.stdtrit(freedom, 0.975) * noise) ** 2
    return _report(replace(fit, noise=noise), tested, covariance, cutoffs * standing, standing)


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
    errors = _plain(fit).errors(observations, np.arange(len(usable)))
    usable &= ~wild_rows(observations, errors)
    return fit.sample if np.array_equal(usable, fit.sample.chosen) else Sample(observations, usable)


def _shortlist(sample: Sample, candidates: Sequence[Term]) -> list[Term]:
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


def _finish(fit: Regression, tested: Validation, suspects: int | None) -> Fit:
    """`suspects` counts the factors among which the terms had to pass the test, if they had to."""
    quantile = float(special.stdtrit(min(fit.freedom, fit.sample.units - 1), 0.975))
    cutoffs = np.zeros(len(fit.sizes))
    if suspects is not None:
        # A term's own size swells the spread that the test divides by.
        bar = regression.thresholds(fit.terms, suspects)
        bar /= np.sqrt(np.maximum(fit.freedom / len(fit.sample) - bar**2 / fit.sample.units, 0.01))
        cutoffs[1:] = bar * np.sqrt(np.diag(fit.covariance))[1:]
    every = np.ones(len(cutoffs), np.bool_)
    return _report(fit, tested, fit.covariance * quantile**2, cutoffs, every)


def _report(
    fit: Regression, tested: Validation, covariance: Floats, cutoffs: Floats, shown: Flags
) -> Fit:
    """`covariance` is scaled so that its diagonal holds the squares of the plain 95% margins."""
    margins = np.sqrt(np.diag(covariance))
    low, high = selective_interval(fit.sizes, margins, cutoffs)
    terms, sample = [(), *fit.terms], fit.sample
    listed = map(Effect, terms, fit.sizes.tolist(), low.tolist(), high.tolist())
    constant, *others = itertools.compress(listed, shown)
    variances, directions = np.linalg.eigh(covariance)
    widening = np.maximum(high - fit.sizes, fit.sizes - low) / np.where(margins, margins, 1)
    doubt = widening[:, None] * directions * np.sqrt(np.maximum(variances, 0))
    held_out = np.full(len(sample.chosen), np.nan)
    held_out[sample.index] = tested.held_out
    return Fit(
        effects=(constant, *sorted(others, key=lambda effect: -abs(effect.value))),
        model=Polynomial.of(sample.observations.factors, terms, fit.sizes, doubt, fit.noise),
        held_out_r2=float(_plain(fit).r2(sample, tested)),
        offsets=fit.offsets,
        wild=tuple(np.flatnonzero(~np.isnan(sample.observations.values) & ~sample.chosen).tolist()),
        rows_used=len(sample),
        unexplained=0.0,
        held_out=held_out,
    )


def selective_interval(sizes: Floats, margins: Floats, cutoffs: Floats) -> Floats:
    """95% intervals for sizes that are reported only because they exceed their `cutoffs`.

    Such a size is a normal value truncated to the two tails, and the interval inverts that.
    """
    errors = np.maximum(margins / 1.96, 1e-9 * np.abs(sizes) + 1e-300)
    seen = np.abs(sizes) / errors
    bar = np.minimum(cutoffs / errors, seen)
    low, high = np.tile(seen - 40, (2, 1)), np.tile(seen + 40, (2, 1))
    for _ in range(40):
        true = (low + high) / 2
        passing = np.logaddexp(special.log_ndtr(true - bar), special.log_ndtr(-true - bar))
        rises = np.exp(special.log_ndtr(true - seen) - passing) < [[0.025], [0.975]]
        low, high = np.where(rises, true, low), np.where(rises, high, true)
    ends = np.stack([low[0], np.maximum(high[1], seen)]) * errors
    return np.asarray(np.where(sizes < 0, -ends[::-1], ends))


def _plain(fit: Regression) -> Predictor:
    terms, width = [(), *fit.terms], fit.sample.observations.factors
    model = Polynomial.of(width, terms, fit.sizes, np.empty((len(terms), 0)), fit.noise)
    return Predictor(model, fit.offsets)


def _unexplained(sample: Sample, predictor: Predictor, held_out_r2: float) -> float:
    likeness = sample.likeness(predictor.errors(sample.observations, sample.index))
    if likeness * math.sqrt(sample.pairs) < 3 or held_out_r2 > 1 - regression.RESOLUTION:
        return 0.0
    return likeness * min(1 - held_out_r2, 1.0)
