"""From candidate terms to a finding: significant effects, a model, and how well it predicts."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from chary.covert.bits import Term
from chary.covert.learning import regression
from chary.covert.learning.model import Model
from chary.covert.learning.observations import Floats, Indices, Observations
from chary.covert.learning.outliers import raw_deviations, wild_rows
from chary.covert.learning.regression import FALSE_TERM_RATE, Regression, regress
from chary.covert.learning.sample import Sample

FEWEST_ROWS = 8

_FOLDS = 10
_ENOUGH_HELD_OUT = 2_000  # rows; further folds would only cost time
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
    model: Model
    """The best predictor. On a dense landscape it also holds terms too small to be significant."""
    held_out_r2: float
    offsets: tuple[dict[int, float], ...]
    """For each way of grouping the rows, how far each group lies from the overall mean."""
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
        return len(self.effects) > 1 and self.unexplained < _MOST_UNEXPLAINED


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
    return _finish(fit, _model(fit), _held_out_r2(fit, lambda rows: _point_model(train(rows))))


def conclude(trial: Regression, suspects: Indices) -> Fit:
    """Keep the significant terms of `trial`, and choose the model that predicts best."""

    def train(rows: Sample) -> Regression:
        return regression.prune(rows, trial.terms, len(suspects), FALSE_TERM_RATE)

    fit = train(trial.sample)
    return _finish(fit, _model(fit), _held_out_r2(fit, lambda rows: _point_model(train(rows))))


def first_sample(observations: Observations) -> Sample | None:
    """The rows that neither failed nor are plainly wild, or None if they are too few to use."""
    usable = ~np.isnan(observations.values)
    usable &= ~wild_rows(observations, raw_deviations(observations))
    return Sample(observations, usable) if usable.sum() >= FEWEST_ROWS else None


def revised_sample(fit: Regression) -> Sample:
    """The rows that are not wild by this fit's residuals: `fit.sample` itself if they are alike."""
    observations = fit.sample.observations
    usable = ~np.isnan(observations.values)
    errors = _errors(fit, _point_model(fit), np.arange(len(usable)))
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
    model = Model.of(observations.factors, [()], np.array([centre]), np.array([[spread]]), spread)
    effect = Effect((), centre, centre - spread, centre + spread)
    return Fit((effect,), model, 0.0, tuple({} for _ in observations.groups), (), len(values), 0.0)


def _finish(fit: Regression, model: Model, held_out_r2: float) -> Fit:
    margins = _quantile(fit) * np.sqrt(np.diag(fit.covariance))
    constant, *others = (
        Effect(term, size, size - margin, size + margin)
        for term, size, margin in zip(
            [(), *fit.terms], fit.sizes.tolist(), margins.tolist(), strict=True
        )
    )
    sample = fit.sample
    wild = np.flatnonzero(~np.isnan(sample.observations.values) & ~sample.chosen)
    return Fit(
        effects=(constant, *sorted(others, key=lambda effect: -abs(effect.value))),
        model=model,
        held_out_r2=held_out_r2,
        offsets=_offsets(fit),
        wild=tuple(wild.tolist()),
        rows_used=len(sample),
        unexplained=_unexplained(fit, held_out_r2),
    )


def _quantile(fit: Regression) -> float:
    return float(special.stdtrit(min(fit.freedom, fit.sample.units - 1), 0.975))


def _model(fit: Regression) -> Model:
    variances, directions = np.linalg.eigh(fit.covariance)
    doubt = _quantile(fit) * directions * np.sqrt(np.maximum(variances, 0))
    return Model.of(fit.sample.observations.factors, [(), *fit.terms], fit.sizes, doubt, fit.noise)


def _point_model(fit: Regression) -> Model:
    no_doubt = np.empty((len(fit.sizes), 0))
    return Model.of(fit.sample.observations.factors, [(), *fit.terms], fit.sizes, no_doubt, 0.0)


def _offsets(fit: Regression) -> tuple[dict[int, float], ...]:
    sample = fit.sample
    found = []
    sizes = np.split(fit.offsets, np.cumsum([len(levels) for levels in sample.levels], dtype=int))
    for group, levels, size in zip(sample.observations.groups, sample.levels, sizes, strict=False):
        mean = size[np.searchsorted(levels, group[sample.index])].mean()
        found.append(dict(zip(levels.tolist(), (size - mean).tolist(), strict=True)))
    return tuple(found)


def _shifts(fit: Regression, rows: Indices) -> Floats:
    """The sum of each row's offsets."""
    total = np.zeros(len(rows))
    for group, offsets in zip(fit.sample.observations.groups, _offsets(fit), strict=True):
        levels, which = np.unique(group[rows], return_inverse=True)
        total += np.array([offsets.get(level, 0.0) for level in levels.tolist()])[which]
    return total


def _errors(fit: Regression, model: Model, rows: Indices) -> Floats:
    """Result less prediction, with the offsets of `fit`. Past a result's limit there is none."""
    observations = fit.sample.observations
    errors = observations.values[rows] - _shifts(fit, rows) - model.predict(observations.rows[rows])
    return np.where(observations.sides[rows] * errors < 0, 0.0, errors)


def _held_out_r2(fit: Regression, train: Callable[[Sample], Model]) -> float:
    """R² by cross-validation, of the results less their offsets."""
    sample = fit.sample
    squares, count = 0.0, 0
    for rest, held_out in sample.folds(_FOLDS):
        squares += float((_errors(fit, train(rest), held_out) ** 2).sum())
        count += len(held_out)
        if count >= _ENOUGH_HELD_OUT:
            break
    variance = float((sample.values - _shifts(fit, sample.index)).var(ddof=1))
    is_constant = math.sqrt(variance) <= regression.RESOLUTION * float(sample.values.std())
    return 0.0 if is_constant or not np.ptp(sample.values) else 1 - squares / count / variance


def _unexplained(fit: Regression, held_out_r2: float) -> float:
    likeness = fit.sample.likeness(fit.residuals)
    if fit.is_exact or likeness * math.sqrt(fit.sample.pairs) < 3:
        return 0.0
    return likeness * min(1 - held_out_r2, 1.0)
