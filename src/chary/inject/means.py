"""The mean of the genuine records."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from chary.core.errors import InputError
from chary.inject import checks
from chary.inject.checks import Floats, Frozen
from chary.inject.estimates import (
    Estimate,
    critical_value,
    effective_records,
    fixed_count_factor,
    unit_weights,
)
from chary.inject.mixtures import FAMILIES, fit_mixture

UNIFORM_ONLY = "This holds only if the decoys are uniform over a range that holds all the rest."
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
    """The mean of the genuine share of `values`, all of which lie within `bounds` if given.

    An informed learner gives `decoys`: a `scipy.stats` distribution, their mean, or "uniform"
    over `bounds`. A blind one gives None, and perhaps a `family`:

    - "normal", "poisson" or "exponential": genuine records and decoys are each some member of it.
    - "uniform": the decoys are uniform over an unknown range that holds the genuine records.
    - None: the decoys can be anything, and only an interval exists.
    """
    sample = checks.numbers(values, "The values")
    genuine, confidence = checks.share(genuine), checks.level(confidence)
    shares = unit_weights(weights, len(sample))
    critical = critical_value(confidence, shares)
    limits = (-np.inf, np.inf) if bounds is None else checks.interval(bounds, "The bounds")
    if sample.min() < limits[0] or sample.max() > limits[1]:
        raise InputError(
            f"The values run from {sample.min():g} to {sample.max():g}, "
            f"outside the bounds {limits[0]:g} to {limits[1]:g}."
        )
    if family is not None:
        name = getattr(family, "name", family)
        family = checks.choice(_SCIPY_NAMES.get(name, name), "The family", *FAMILIES, "uniform")
        if decoys is not None:
            raise InputError("A family is for a blind learner. Give decoys or a family, not both.")

    if decoys is not None or genuine == 1:
        decoy_mean = 0.0 if decoys is None else mean_of(decoys, bounds)
        found = _debiased(sample, shares, genuine, decoy_mean, fixed_count)
        estimate = _around(*found, critical, confidence, "informed, debiased")
    elif family == "uniform":
        midrange = (sample.min() + sample.max()) / 2
        value, error = _debiased(sample, shares, genuine, midrange, fixed_count)
        # The ends of the range are estimated, from about this many decoys.
        planted = (1 - genuine) * len(sample)
        range_error = (1 - genuine) / genuine * np.ptp(sample) / (planted + 1)
        error = float(np.hypot(error, range_error))
        estimate = _around(
            value, error, critical, confidence, "blind, uniform decoys", UNIFORM_ONLY
        )
    elif family is not None:
        fit = fit_mixture(np.ones((len(sample), 1)), sample, shares, genuine, family, confidence)
        centre = None if fit.value is None else float(fit.value[0])
        ends = float(fit.low[0]), float(fit.high[0])
        estimate = Estimate(centre, *ends, confidence, fit.method, fit.notes)
    else:
        low = -_highest_mean(-sample, shares, genuine, -limits[0], critical)
        high = _highest_mean(sample, shares, genuine, limits[1], critical)
        why = (
            "Unknown decoys could be the highest records or the lowest, so the mean cannot be "
            "identified. More records will not close this interval."
        )
        estimate = Estimate(None, low, high, confidence, "blind, against any decoys", (why,))
    return _clipped(estimate, limits)


def mean_of(decoys: Frozen | float | str, bounds: tuple[float, float] | None) -> float:
    if isinstance(decoys, str):
        checks.choice(decoys, "Decoys given by name", "uniform")
        if bounds is None:
            raise InputError("Uniform decoys need their range: give bounds=(low, high).")
        return (bounds[0] + bounds[1]) / 2
    if checks.is_frozen(decoys):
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
) -> tuple[float, float]:
    """(mean - (1 - α)·decoy mean)/α, and its standard error."""
    mean = float(weights @ sample)
    squares = np.square(sample - mean)
    variance = weights**2 @ squares
    if fixed_count:
        variance *= fixed_count_factor(weights @ squares, genuine, (mean - decoy_mean) / genuine)
    return decoy_mean + (mean - decoy_mean) / genuine, float(np.sqrt(variance)) / genuine


def _around(
    value: float, error: float, critical: float, confidence: float, method: str, *notes: str
) -> Estimate[float]:
    margin = critical * error
    return Estimate(value, value - margin, value + margin, confidence, method, notes)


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
    excess, error = _debiased(np.maximum(sample - cut, 0), weights, genuine, 0.0, False)
    return float(cut + excess + critical * error)


def _clipped(estimate: Estimate[float], limits: tuple[float, float]) -> Estimate[float]:
    low, high = np.clip([estimate.low, estimate.high], *limits).tolist()
    value = None if estimate.value is None else float(np.clip(estimate.value, *limits))
    return Estimate(value, low, high, estimate.confidence, estimate.method, estimate.notes)
