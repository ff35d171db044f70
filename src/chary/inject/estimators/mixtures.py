"""Maximum likelihood for a blind learner: two members of one family, in known proportions.

Intervals come from the profile likelihood. Unlike a standard error, it stays honest where the
decoys resemble the genuine records, and where the two members could trade places.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from chary.core.errors import InputError
from chary.core.types import Floats
from chary.inject.estimators.estimates import Estimate, effective_records
from chary.inject.estimators.misfit import is_uneven

LEAST_RECORDS_PER_PARAMETER = 10
_SEARCH_RECORDS = 3000
_RIVAL_ODDS = 1000  # another peak is ruled out only when the best is this many times likelier
_LEAST_OVERLAP = 0.02  # normal members five standard deviations apart

Terms = tuple[Floats, Floats, Floats]


def _normal(response: Floats, predictor: Floats, log_scale: float) -> Terms:
    """The log density, and its slopes in the predictor and in the log scale."""
    residual = (response - predictor) * np.exp(-log_scale)
    squared = residual**2
    return -0.5 * squared - log_scale, residual * np.exp(-log_scale), squared - 1


def _poisson(response: Floats, predictor: Floats, log_scale: float) -> Terms:
    mean = np.exp(predictor)
    return response * predictor - mean, response - mean, 0 * mean


def _exponential(response: Floats, predictor: Floats, log_scale: float) -> Terms:
    ratio = response * np.exp(-predictor)
    return -predictor - ratio, ratio - 1, 0 * ratio


FAMILIES = {"normal": _normal, "poisson": _poisson, "exponential": _exponential}


@dataclass(frozen=True)
class _Likelihood:
    """Parameters are the genuine member's coefficients and log scale, then the decoys'."""

    density: Callable[[Floats, Floats, float], Terms]
    design: Floats
    response: Floats
    weights: Floats
    genuine: float
    least_log_scale: float

    def _terms(self, parameters: Floats) -> tuple[Floats, list[tuple[Floats, Floats]], Floats]:
        """Each record's log likelihood, its slopes by member, and its chance to be genuine."""
        members = parameters.reshape(2, -1)
        # Without a floor, a member could shrink onto one record and be infinitely likely.
        scales = np.maximum(members[:, -1], self.least_log_scale)
        with np.errstate(all="ignore"):
            own, other = (
                self.density(self.response, self.design @ member[:-1], scale)
                for member, scale in zip(members, scales, strict=True)
            )
            odds = own[0] - other[0] + np.log(self.genuine / (1 - self.genuine))
            posterior = scipy.special.expit(odds)
            total = np.maximum(odds, 0) + other[0] - np.log(np.maximum(posterior, 1 - posterior))
            slopes = [
                (share * terms[1], share * terms[2] * (scale > self.least_log_scale))
                for share, terms, scale in zip(
                    (posterior, 1 - posterior), (own, other), scales, strict=True
                )
            ]
        return total, slopes, posterior

    def loss(self, parameters: Floats) -> tuple[float, Floats]:
        """The mean negative log likelihood, and its gradient."""
        total, slopes, _ = self._terms(parameters)
        loss = -float(self.weights @ total)
        if not np.isfinite(loss):
            return 1e100, np.zeros_like(parameters)
        parts = [np.append((self.weights * a) @ self.design, self.weights @ b) for a, b in slopes]
        return loss, -np.concatenate(parts)

    def scores(self, parameters: Floats) -> Floats:
        parts = [
            np.column_stack([a[:, None] * self.design, b]) for a, b in self._terms(parameters)[1]
        ]
        return np.hstack(parts)

    def refutes(self, parameters: Floats, family: str, resolution: float) -> bool:
        """Whether the records that the fit takes for genuine lack the family's shape.

        Members that do not overlap are exempt: each one's fit is then that of its own records.
        """
        posterior = self._terms(parameters)[2]
        overlap = self.weights @ (posterior * (1 - posterior)) / self.genuine / (1 - self.genuine)
        if overlap < _LEAST_OVERLAP:
            return False
        own = parameters.reshape(2, -1)[0]
        predictor, scale = self.design @ own[:-1], np.exp(max(own[-1], self.least_log_scale))
        edges = self.response + resolution * np.array([[-0.5], [0.5]])
        if family == "normal":
            unrounded_scale = np.sqrt(scale**2 - resolution**2 / 12)  # Sheppard's correction
            below, up_to = scipy.special.ndtr((edges - predictor) / unrounded_scale)
        elif family == "exponential":
            below, up_to = -np.expm1(-edges.clip(0) * np.exp(-predictor))
        else:
            counts = np.array([self.response, self.response + 1])
            below, up_to = scipy.special.gammaincc(counts, np.exp(predictor))
        # A rounded value stands for any quantile that its step covers.
        quantiles = below + np.random.default_rng(0).random(len(below)) * (up_to - below)
        return is_uneven(quantiles, self.weights * posterior)

    def peak(self, start: Floats) -> tuple[float, Floats]:
        options = {"ftol": 1e-3 / max(len(self.response), 1e4) / 10, "gtol": 1e-7}
        found = scipy.optimize.minimize(
            self.loss, start, jac=True, method="L-BFGS-B", options=options
        )
        return float(found.fun), found.x

    def thinned(self) -> "_Likelihood":
        rows = np.random.default_rng(0).permutation(np.flatnonzero(self.weights))[:_SEARCH_RECORDS]
        weights = self.weights[rows] / self.weights[rows].sum()
        return _Likelihood(
            self.density, self.design[rows], self.response[rows], weights, self.genuine,
            self.least_log_scale,
        )  # fmt: skip


def fit_mixture(
    design: Floats,
    response: Floats,
    weights: Floats,
    genuine: float,
    family: str,
    confidence: float,
) -> Estimate[Floats] | None:
    """The genuine member's coefficients on `design`; outside the normal family, its mean.

    Finite mixtures of these families are identifiable (Teicher 1961, 1963), and the shares say
    which member is which, unless they are equal. None if the records refute the family.
    """
    _check(design, response, family)
    records = effective_records(weights)
    # In these coordinates the design is orthonormal and the pooled fit is the origin.
    whiten = np.linalg.inv(np.linalg.cholesky(design.T @ (weights[:, None] * design))).T
    basis = design @ whiten
    origin, unit, floor = np.zeros(design.shape[1]), 1.0, 0.0
    resolution = float(np.diff(np.unique(response)).min())
    if family == "normal":
        origin = basis.T @ (weights * response)
        response = response - basis @ origin
        unit = max(float(np.sqrt(weights @ response**2)), resolution)
        response, floor = response / unit, float(np.log(max(0.5 * resolution / unit, 1e-6)))
    model = _Likelihood(FAMILIES[family], basis, response, weights, genuine, floor)

    peaks = _peaks(model, family, records)
    if model.refutes(peaks[0][1], family, resolution / unit):
        return None
    rivals = [peak for peak in peaks if records * (peak[0] - peaks[0][0]) < np.log(_RIVAL_ODDS)]
    drop = float(scipy.special.ndtri((1 + confidence) / 2)) ** 2 / 2
    ends = np.array([_profile(model, *peak, whiten, drop, records) for peak in rivals])
    best = whiten @ peaks[0][1][: len(origin)]
    standard = np.array([best, ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)])
    value, low, high = whiten @ origin + unit * standard if family == "normal" else np.exp(standard)

    method = f"blind, two {family} members by maximum likelihood"
    if abs(genuine - 0.5) < 1e-9:
        why = (
            "With exactly half the records genuine, nothing says which of the two members is the "
            "genuine one. The interval spans both."
        )
        return Estimate(None, low, high, confidence, method, (why,))
    notes = [f"This holds only if the genuine records and the decoys are each {family}."]
    if (ends[:, 0].max(axis=0) > ends[:, 1].min(axis=0)).any():
        notes.append("The data cannot yet say which member is genuine. The interval spans both.")
    return Estimate(value, low, high, confidence, method, tuple(notes))


def _check(design: Floats, response: Floats, family: str) -> None:
    needed = LEAST_RECORDS_PER_PARAMETER * 2 * (design.shape[1] + 1)
    if len(response) < needed:
        raise InputError(
            f"Fitting this mixture needs at least {needed} records, but there are {len(response)}."
        )
    if family != "normal" and response.min() < 0:
        raise InputError(
            f"The {family} family has no negative values, but one is {response.min():g}."
        )
    if family == "poisson" and (response % 1).any():
        raise InputError("The poisson family has whole numbers only, and these values are not.")
    if len(np.unique(response)) < 4:
        raise InputError(
            "With fewer than four distinct values, two members of a family are not identifiable. "
            "Leave out the family, to get the interval that holds against any decoys."
        )


def _peaks(model: _Likelihood, family: str, records: float) -> list[tuple[float, Floats]]:
    """The distinct local maxima, best first. They are sought on a subsample, then polished."""
    thin = len(model.response) > _SEARCH_RECORDS
    search = model.thinned() if thin else model
    peaks = _distinct([search.peak(start) for start in _starts(search, family)], records)
    if thin:
        near = [at for loss, at in peaks if loss - peaks[0][0] < 20 / _SEARCH_RECORDS]
        peaks = _distinct([model.peak(at) for at in near[:4]], records)
    swapped = peaks[0][1].reshape(2, -1)[::-1].ravel()
    return _distinct([*peaks, model.peak(swapped)], records)


def _distinct(peaks: list[tuple[float, Floats]], records: float) -> list[tuple[float, Floats]]:
    kept: list[tuple[float, Floats]] = []
    for loss, at in sorted(peaks, key=lambda peak: peak[0]):
        own = slice(len(at) // 2 - 1)
        if all(np.abs(at - other)[own].max() > 0.5 / np.sqrt(records) for _, other in kept):
            kept.append((loss, at))
    return kept


def _starts(model: _Likelihood, family: str) -> list[Floats]:
    """The pooled fit, split in two along a few directions, in both orders."""
    design, response, genuine = model.design, model.response, model.genuine
    size = design.shape[1]
    centre = np.zeros(size) if family == "normal" else np.log([response.mean() + 1e-9])
    directions = [np.eye(size)[0]]
    if size > 1:  # two lines make the residuals fan out along their difference
        fan = design.T @ ((response**2 - np.mean(response**2))[:, None] * design)
        directions += [np.linalg.eigh(fan)[1][:, -1], fan[0] / (np.linalg.norm(fan[0]) + 1e-300)]
    spread = 1.0 if family == "normal" else min(1.0, response.std() / (response.mean() + 1e-9))
    reach = 0.8 * spread / np.sqrt(genuine * (1 - genuine))
    starts = [
        np.r_[centre + (1 - genuine) * split, -0.5, centre - genuine * split, -0.5]
        for direction in directions
        for split in (reach * direction, -reach * direction)
    ]
    if family == "normal":
        starts += [np.r_[centre, -wider, centre, wider] for wider in (0.5, -0.5)]
    return starts


def _profile(
    model: _Likelihood, loss: float, peak: Floats, contrasts: Floats, drop: float, records: float
) -> Floats:
    """Each contrast's extremes where the log likelihood is within `drop` of that at `peak`."""
    scores = model.scores(peak)
    # The ridge keeps steps finite where the members coincide and the information is singular.
    ridge = np.eye(len(peak)) * 0.1 / np.sqrt(records)
    information = scores.T @ (model.weights[:, None] * scores) + ridge
    spread = (model.weights[:, None] * scores).T @ (
        model.weights[:, None] * scores
    ) * records + ridge
    to_parameters = np.linalg.inv(np.linalg.cholesky(records * information)).T
    memory: dict[bytes, tuple[float, Floats]] = {}

    def fallen(step: Floats) -> tuple[float, Floats]:
        if step.tobytes() not in memory:
            there, gradient = model.loss(peak + to_parameters @ step)
            memory[step.tobytes()] = records * (there - loss), records * gradient @ to_parameters
        return memory[step.tobytes()]

    def furthest(contrast: Floats) -> float:
        along = np.linalg.solve(information, contrast)
        allowed = drop * (along @ spread @ along) / (along @ contrast)  # the weights' design effect
        slope = contrast @ to_parameters
        direction = slope / np.linalg.norm(slope)
        reach = np.sqrt(2 * allowed)
        within = {
            "type": "ineq",
            "fun": lambda step: allowed - fallen(step)[0],
            "jac": lambda step: -fallen(step)[1],
        }
        found = scipy.optimize.minimize(
            lambda step: (-reach * direction @ step, -reach * direction), reach * direction,
            jac=True, method="SLSQP", constraints=[within], options={"ftol": 5e-3, "maxiter": 60},
        )  # fmt: skip
        feasible = [np.frombuffer(key) for key, seen in memory.items() if seen[0] < 1.02 * allowed]
        steps = [found.x] if found.success else [reach * direction, *feasible]
        return float(contrast @ peak + max(slope @ step for step in steps))

    padded = np.pad(contrasts, ((0, 0), (0, len(peak) - len(contrasts))))
    return np.array([[-furthest(-each) for each in padded], [furthest(each) for each in padded]])
