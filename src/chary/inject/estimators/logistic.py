"""Logistic regression of a trait that is seen only through a randomised yes or no.

An answer is yes with chance `floor` + `slope`·expit(x·β). Intervals come from the profile
likelihood. The randomisation keeps that likelihood from falling far, so a rare group's coefficient
is often bounded on one side only, which a standard error would hide.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from chary.core import checks
from chary.core.errors import InputError
from chary.core.progress import track
from chary.core.types import Flags, Floats
from chary.inject.estimators.estimates import Estimate, critical_value, effective_records
from chary.inject.estimators.regression import unidentified

MAX_TERMS = 200
_METHOD = "logistic regression by maximum likelihood, in log odds"
_UNBOUNDED = (
    "An infinite end means that the answers set no limit on that side. It takes more respondents, "
    "or fewer and larger categories."
)
_SEPARATED = (
    "The answers cannot rule out that nobody has the trait, or that the predictors settle who does "
    "(separation), so there is no estimate. It takes more respondents, or fewer predictors."
)
_STEADYING = 0.05  # added to the information, so that no step along a flat direction is huge
_DOUBLINGS = 5


@dataclass(frozen=True)
class _Likelihood:
    design: Floats
    weights: Floats
    base: Floats
    gain: Floats
    """A record's own answer has the chance `base` + `gain`·expit(x·β)."""

    def _terms(self, coefficients: Floats) -> tuple[Floats, Floats]:
        trait = scipy.special.expit(self.design @ coefficients).clip(1e-15, 1 - 1e-15)
        return self.base + self.gain * trait, self.gain * trait * (1 - trait)

    def loss(self, coefficients: Floats) -> tuple[float, Floats]:
        chance, rise = self._terms(coefficients)
        return -float(self.weights @ np.log(chance)), -(self.weights * rise / chance) @ self.design

    def information(self, coefficients: Floats, ridge: float) -> Floats:
        chance, rise = self._terms(coefficients)
        return self._outer(self.weights * rise**2 / (chance * (1 - chance)), ridge)

    def score_variance(self, coefficients: Floats, ridge: float) -> Floats:
        chance, rise = self._terms(coefficients)
        return self._outer((self.weights * rise / chance) ** 2, ridge)

    def _outer(self, factors: Floats, ridge: float) -> Floats:
        return self.design.T @ (factors[:, None] * self.design) + ridge * np.eye(len(self.design.T))

    def peak(self) -> Floats:
        """By Fisher scoring, with steps that are capped, and halved until they gain."""
        at = np.zeros(self.design.shape[1])
        loss, gradient = self.loss(at)
        for _ in range(200):
            step = -np.linalg.solve(self.information(at, 1e-9), gradient)
            if -gradient @ step < 1e-7:
                break
            step /= max(1, np.abs(step).max() / 2)
            while (tried := self.loss(at + step))[0] > loss and np.abs(step).max() > 1e-9:
                step /= 2
            gained, at, (loss, gradient) = loss - tried[0], at + step, tried
            if gained < 1e-9:
                break
        return at


def fit_logistic(
    features: Floats, answers: Flags, weights: Floats, floor: float, slope: float, confidence: float
) -> Estimate[Floats]:
    """The intercept, and then a coefficient for each feature. `weights` sum to 1."""
    size = 1 + checks.whole(features.shape[1], "The number of terms", 1, MAX_TERMS)
    critical = critical_value(checks.probability(confidence, "confidence"), weights, size)
    centre = weights @ features
    # An indicator keeps its scale, so that a step is a like change of log odds for every term.
    spread = np.sqrt(weights @ np.square(features - centre))
    scale = np.where(np.isin(features, (0, 1)).all(axis=0) | (spread == 0), 1, spread)
    design = np.column_stack([np.ones(len(features)), (features - centre) / scale])
    constant = (spread <= 1e-14 * np.abs(centre)).any()
    if constant or np.linalg.eigvalsh(design.T @ (weights[:, None] * design))[0] < 1e-12:
        raise InputError("A predictor is constant, or a combination of the others. Leave it out.")
    contrasts = np.diag(np.append(1, 1 / scale))
    contrasts[0, 1:] = -centre / scale

    model = _Likelihood(
        design,
        weights * effective_records(weights),
        np.where(answers, floor, 1 - floor),
        np.where(answers, slope, -slope),
    )
    peak = model.peak()
    # Near a step function the likelihood has many peaks, and a profile from one says nothing.
    if model.loss(1e6 * peak)[0] < model.loss(peak)[0] + critical**2 / 2 and peak.any():
        return unidentified(size, confidence, _SEPARATED, _METHOD)
    whiten = np.linalg.inv(np.linalg.cholesky(model.information(peak, _STEADYING))).T
    variance = np.eye(size)
    if weights.min() < weights.max():  # their design effect (Rao and Scott)
        variance = whiten.T @ model.score_variance(peak, _STEADYING) @ whiten
    value, ends = contrasts @ peak, np.empty((2, size))
    for term in track(range(size), "Intervals", size):
        error = float(np.linalg.norm(contrasts[term] @ whiten))
        direction = contrasts[term] @ whiten / error
        allowed = critical * float(np.sqrt(direction @ variance @ direction))
        reach = [_reach(model, peak, whiten, side * direction, allowed) for side in (-1, 1)]
        ends[:, term] = value[term] + error * np.array([-reach[0][0], reach[1][0]])
        if np.isinf(ends[:, term]).all():
            value[term] = np.nan
        elif reach[0][1] or reach[1][1]:
            value[term] = -np.inf if reach[0][1] else np.inf
    notes = () if np.isfinite(ends).all() else (_UNBOUNDED,)
    return Estimate(value, ends[0], ends[1], confidence, _METHOD, notes)


def _reach(
    model: _Likelihood, peak: Floats, whiten: Floats, direction: Floats, allowed: float
) -> tuple[float, bool]:
    """How far along `direction` the root of the profile deviance stays below `allowed`.

    Also whether it never rises, so that the estimate itself lies at infinity.
    """
    least = model.loss(peak)[0]
    across = whiten - np.outer(whiten @ direction, direction)
    fitted = {0.0: np.zeros(len(peak))}

    def root_deviance(distance: float) -> float:
        def loss(others: Floats) -> tuple[float, Floats]:
            there, gradient = model.loss(peak + distance * whiten @ direction + across @ others)
            return there - least, gradient @ across

        start = fitted[max(known for known in fitted if known <= distance)]
        found = scipy.optimize.minimize(
            loss, start, jac=True, method="L-BFGS-B", options={"gtol": 0.01, "maxiter": 50}
        )
        fitted[distance] = found.x
        return float(np.sqrt(2 * max(found.fun, 0)))

    near, far, rise = 0.0, allowed, root_deviance(allowed)
    if abs(rise / allowed - 1) < 0.03:  # all but quadratic, as in any large sample
        return allowed**2 / rise, False
    while rise < allowed:
        if far >= allowed * 2**_DOUBLINGS:
            return np.inf, rise < 0.05
        near, far, rise = far, 2 * far, root_deviance(2 * far)
    known = {near: -allowed, far: rise - allowed}  # so that a second fit cannot undo the bracket
    return scipy.optimize.brentq(
        lambda distance: known.get(distance) or root_deviance(distance) - allowed,
        near, far, xtol=0.01,
    ), False  # fmt: skip
