"""The mean of the genuine records."""

from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from chary.core import checks
from chary.core.errors import InputError
from chary.core.types import Floats
from chary.inject.domains import arguments
from chary.inject.domains.arguments import Frozen
from chary.inject.estimators.estimates import (
    ANY_DECOYS,
    Estimate,
    critical_value,
    effective_records,
    fixed_count_factor,
    least_genuine_weight,
    unit_weights,
)
from chary.inject.estimators.misfit import FALSE_ALARM, lacks_uniform_decoys
from chary.inject.estimators.mixtures import FAMILIES, fit_mixture

UNIFORM_ONLY = "This holds only if the decoys are uniform over a range that holds all the rest."
_HOLDS_ANYWAY = "This interval holds for any decoys, if the genuine share is right."
_REFUTED = f"The records do not fit those decoys at that genuine share. {_HOLDS_ANYWAY}"
_SCIPY_NAMES = {"norm": "normal", "expon": "exponential"}


def estimate_mean(
    values: ArrayLike,
    genuine: float,
    decoys: Frozen | float | str | None,
    *,
    family: str | Frozen | None = None,
    bounds: tuple[float, float] | None = None,
    weights: ArrayLike | None = None,
    confidence: float = 0.95,
    fixed_count: bool = False,
) -> Estimate[float]:
    """The mean of the genuine records among `values`.

    Records that refute the decoys or the family get no estimate, only the interval that holds for
    any decoys.

    Args:
        values: The records, genuine and planted.
        genuine: The share of them that are genuine, α.
        decoys: Their `scipy.stats` distribution, their mean, or "uniform" over `bounds`. None if
            they are unknown.
        family: For unknown decoys. With "normal", "poisson" or "exponential", genuine records and
            decoys are each some member of it. With "uniform", the decoys are uniform over a range
            that holds the genuine records. With None there is only an interval.
        bounds: The lowest and highest possible values.
        weights: A survey weight for each record.
        confidence: The level of the interval.
        fixed_count: Exactly that share is genuine, and not each record by chance.
    """
    sample = checks.numbers(values, "The values", 1)
    genuine, confidence = arguments.share(genuine), checks.probability(confidence, "confidence")
    shares = unit_weights(weights, len(sample))
    critical = critical_value(confidence, shares)
    limits = (-np.inf, np.inf) if bounds is None else checks.interval(bounds, "bounds")
    if sample.min() < limits[0] or sample.max() > limits[1]:
        raise InputError(
            f"The values run from {sample.min():g} to {sample.max():g}, "
            f"outside the bounds {limits[0]:g} to {limits[1]:g}."
        )
    if family is not None:
        name = getattr(family, "name", family)
        family = checks.choice(_SCIPY_NAMES.get(name, name), "family", [*FAMILIES, "uniform"])
        if decoys is not None:
            raise InputError("A family is for a blind learner. Give decoys or a family, not both.")

    def against_anything(why: str) -> Estimate[float]:
        heaviest_planted = least_genuine_weight(shares, genuine)
        low = -_highest_mean(-sample, shares, heaviest_planted, -limits[0], critical)
        high = _highest_mean(sample, shares, heaviest_planted, limits[1], critical)
        return _clipped(Estimate(None, low, high, confidence, ANY_DECOYS, (why,)), limits)

    if decoys is not None or genuine == 1:
        decoy_mean = 0.0 if decoys is None else mean_of(decoys, bounds)
        mean = _debiased(sample, shares, genuine, decoy_mean, fixed_count)
        if isinstance(decoys, str) and lacks_uniform_decoys(sample, shares, genuine, limits):
            return against_anything(_REFUTED)
        method, notes = "informed, debiased", []
    elif family == "uniform":
        ends = float(sample.min()), float(sample.max())
        if lacks_uniform_decoys(sample, shares, genuine, ends):
            return against_anything(_REFUTED)
        mean = _debiased(sample, shares, genuine, sum(ends) / 2, fixed_count)
        # The ends of the range are estimated, from about this many decoys.
        planted = (1 - genuine) * len(sample)
        range_error = (1 - genuine) / genuine * np.ptp(sample) / (planted + 1)
        mean = replace(mean, error=float(np.hypot(mean.error, range_error)))
        method, notes = "blind, uniform decoys", [UNIFORM_ONLY]
    elif family is not None:
        fit = fit_mixture(np.ones((len(sample), 1)), sample, shares, genuine, family, confidence)
        if fit is None:
            return against_anything(
                f"The records do not have the shape of two {family} distributions in these shares, "
                f"so that fit would be biased. {_HOLDS_ANYWAY}"
            )
        centre = None if fit.value is None else float(fit.value[0])
        ends = float(fit.low[0]), float(fit.high[0])
        return _clipped(Estimate(centre, *ends, confidence, fit.method, fit.notes), limits)
    else:
        return against_anything(
            "Unknown decoys could be the highest records or the lowest, so the mean cannot be "
            "identified. More records will not close this interval."
        )

    leeway = critical_value(1 - FALSE_ALARM, shares) * mean.error + 1e-9 * (limits[1] - limits[0])
    if not limits[0] - leeway <= mean.value <= limits[1] + leeway:
        return against_anything(_REFUTED)
    return replace(mean.within(limits, critical, confidence, method), notes=tuple(notes))


def bounded_mean(
    sample: Floats,
    weights: Floats,
    genuine: float,
    decoy_mean: float,
    limits: tuple[float, float],
    confidence: float,
    method: str,
) -> Estimate[float]:
    """For reports whose genuine mean lies within `limits`, though they themselves need not."""
    critical = critical_value(checks.probability(confidence, "confidence"), weights)
    mean = _debiased(sample, weights, genuine, decoy_mean, False)
    return mean.within(limits, critical, confidence, method)


@dataclass(frozen=True)
class _Mean:
    value: float
    error: float
    skewness: float
    """Of the mean itself, so it falls as the records grow."""

    def reach(self, critical: float, side: int) -> float:
        """From the value to one end of its interval. The side of a long tail gets more room.

        A sample that missed the tail has a low mean and a low variance at once. Edgeworth's
        correction for that is skewness·(2t² + 1)/6 standard errors. Such a sample understates
        its skewness too, and three times the correction restores a lognormal mean's coverage.
        """
        return self.error * (critical + max(side * self.skewness, 0) * (2 * critical**2 + 1) / 2)

    def within(
        self, limits: tuple[float, float], critical: float, confidence: float, method: str
    ) -> Estimate[float]:
        # A mean that falls past the bounds by chance must not seem exactly known.
        value = float(np.clip(self.value, limits[0] - self.error, limits[1] + self.error))
        ends = value - self.reach(critical, -1), value + self.reach(critical, 1)
        return _clipped(Estimate(value, *ends, confidence, method), limits)


def mean_of(decoys: Frozen | float | str, bounds: tuple[float, float] | None) -> float:
    if isinstance(decoys, str):
        checks.choice(decoys, "Decoys given by name", ["uniform"])
        if bounds is None:
            raise InputError(
                "Uniform decoys need their range: give `bounds`, a low and a high end."
            )
        return (bounds[0] + bounds[1]) / 2
    if arguments.is_frozen(decoys):
        moments = decoys.stats("mv")  # type: ignore[union-attr]
        if np.isfinite(moments).all():
            return float(moments[0])
    elif isinstance(decoys, Real) and np.isfinite(float(decoys)):
        return float(decoys)
    raise InputError(
        "The decoys must be 'uniform', their mean, or a scipy.stats distribution with a finite "
        "mean and variance."
    )


def _debiased(
    sample: Floats, weights: Floats, genuine: float, decoy_mean: float, fixed_count: bool
) -> _Mean:
    """(mean - (1 - α)·decoy mean)/α."""
    mean = float(weights @ sample)
    parts = weights * (sample - mean)
    variance = parts @ parts
    skewness = float(np.square(parts) @ parts / variance**1.5) if variance > 1e-200 else 0.0
    if fixed_count:
        spread = parts @ (sample - mean)
        gap = (mean - decoy_mean) / genuine
        variance *= fixed_count_factor(spread, genuine, gap, effective_records(weights))
    value = decoy_mean + (mean - decoy_mean) / genuine
    return _Mean(value, float(np.sqrt(variance)) / genuine, skewness)


def _highest_mean(
    sample: Floats, weights: Floats, genuine: float, limit: float, critical: float
) -> float:
    """An upper confidence limit for the mean of the top α of the mixture (Horowitz and Manski).

    For every cut q, the genuine mean is at most q + E(x - q)₊/α. The best cut is a quantile.
    """
    if np.isfinite(limit):  # two records at the limit stand for a rare tail that was not drawn
        weights = unit_weights(
            np.append(weights, [1 / effective_records(weights)] * 2), len(sample) + 2
        )
        sample = np.append(sample, [limit, limit])
    cut = np.quantile(sample, 1 - genuine, weights=weights, method="inverted_cdf")
    excess = _debiased(np.maximum(sample - cut, 0), weights, genuine, 0.0, False)
    return float(cut + excess.value + excess.reach(critical, 1))


def _clipped(estimate: Estimate[float], limits: tuple[float, float]) -> Estimate[float]:
    low, high = np.clip([estimate.low, estimate.high], *limits).tolist()
    value = None if estimate.value is None else float(np.clip(estimate.value, *limits))
    return Estimate(value, low, high, estimate.confidence, estimate.method, estimate.notes)
