"""The predictor for few factors and many small terms, as real landscapes have.

It is Bayesian regression on a few hundred terms, with Student's t for the noise. Results at an
assay's floor or ceiling count as censored, by expectation propagation (Minka 2001).
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from chary.covert.learning.censoring import tail_moments
from chary.covert.learning.dense_prior import DensePrior
from chary.covert.learning.observations import Floats, Indices
from chary.covert.learning.polynomial import Polynomial
from chary.covert.learning.predictor import Predictor
from chary.covert.learning.sample import Sample
from chary.covert.space.bits import Term

_TERMS = (256, 600)
_MOST_ROWS = 10_000  # more would hardly improve so few terms
_STEPS = 8  # stopping short of the best marginal likelihood predicts better
_RECHOOSE_AT = (2, 5)
_NOISE_FREEDOM = 8.0
_FEW_VALUES = 3
_LEAST_NOISE = 1e-6
_DAMPING = 0.85
_PILE = 0.05  # this share of the results at the very end of their range marks an assay's limit


def fit_dense(sample: Sample, factors: Indices, seeds: Sequence[Term]) -> Predictor:
    """A model on `factors`, whose terms include `seeds`."""
    floor, ceiling = assay_limits(sample.values)
    used = slice(0, None, math.ceil(len(sample) / _MOST_ROWS))
    values = sample.values[used]
    sides = np.select([values == floor, values == ceiling], [-1, 1], sample.sides[used])
    centre, spread = float(values.mean()), float(values.std()) or 1.0
    posterior = _Posterior((values - centre) / spread, sides)
    prior = DensePrior(factors, int(np.clip(3 * len(values), *_TERMS)), seeds)
    nuisance = sample.nuisance()[:, used]
    offset_variances = np.ones(len(nuisance))

    for step in range(_STEPS):
        if step in _RECHOOSE_AT:
            prior.choose()
        if step in (0, *_RECHOOSE_AT):
            design = np.concatenate([sample.signs([(), *prior.terms])[:, used], nuisance])
        posterior.update(design, np.concatenate([[100.0], prior.variances(), offset_variances]))
        terms, offsets = slice(1, 1 + len(prior.terms)), slice(1 + len(prior.terms), None)
        mean, determined = posterior.mean, posterior.determined
        prior.update(mean[terms], determined[terms])
        offset_variances = (mean[offsets] ** 2 + 1e-12) / (determined[offsets] + 1e-6)

    sizes = spread * mean[: terms.stop]
    sizes[0] += centre
    doubt = 1.96 * spread * posterior.root[: terms.stop]
    noise = spread * math.sqrt(posterior.noise * posterior.freedom / (posterior.freedom - 2))
    width = sample.observations.factors
    model = Polynomial.of(width, [(), *prior.terms], sizes, doubt, noise, (floor, ceiling))
    return Predictor(model, sample.offsets(spread * mean[offsets]))


def assay_limits(values: Floats) -> tuple[float | None, float | None]:
    """The lowest and the highest result, each only if results pile up on it."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 4:
        return None, None
    piled = counts >= max(_PILE * len(values), 3 * counts[1:-1].max())
    return float(distinct[0]) if piled[0] else None, float(distinct[-1]) if piled[-1] else None


class _Posterior:
    """Gaussian beliefs about the coefficients. Each row acts as a Gaussian of its own precision."""

    mean: Floats
    root: Floats
    """The covariance is root @ root.T."""
    determined: Floats
    """How far the data, and not the prior, decide each coefficient: from 0 to 1."""

    def __init__(self, values: Floats, sides: NDArray[np.int8]) -> None:
        self._values = values
        self._sides = sides
        self.noise = 0.1
        # On a scale of a few values, the rarer ones are part of the mean and no outliers.
        self.freedom = _NOISE_FREEDOM if len(np.unique(values)) > _FEW_VALUES else 1e9
        self._precision = np.full(len(values), 1 / self.noise)
        self._shift = self._precision * values

    def update(self, design: Floats, variances: Floats) -> None:
        scale = np.sqrt(variances)[:, None]
        weighted = design * np.sqrt(self._precision)
        gram = scale * (weighted @ weighted.T) * scale.T + np.eye(len(design))
        inverse, _ = linalg.lapack.dtrtri(linalg.cholesky(gram, check_finite=False))
        self.root = inverse * scale
        self.mean = self.root @ (self.root.T @ (design @ self._shift))
        self.determined = np.maximum(1 - np.einsum("ij,ij->i", inverse, inverse), 0.0)
        projected = linalg.blas.dtrmm(1.0, self.root, design.T, side=1)
        self._revise_rows(self.mean @ design, np.einsum("ij,ij->i", projected, projected))

    def _revise_rows(self, fitted: Floats, doubt: Floats) -> None:
        """Estimate the noise, and each row's precision, anew. `doubt` is the fits' variance."""
        slack = np.maximum(1 - self._precision * doubt, 1e-9)
        pull = self._shift - self._precision * fitted
        measured = self._sides == 0
        # A measured row's precision is its weight over the noise, and the weight counts only once.
        per_weight = np.where(measured, 1 / (self._precision * self.noise + 1e-300), 1.0)
        ratio = (per_weight @ pull**2) / (per_weight @ (self._precision * slack) + 1e-300)
        self.noise = max(self.noise * float(ratio), _LEAST_NOISE)

        surprise = (self._values - fitted) ** 2 / self.noise
        precision = (self.freedom + slack) / (self.freedom + surprise) / self.noise

        unseen_variance = doubt / slack  # these two are the row's fit without the row itself
        unseen_fit = fitted - unseen_variance * pull
        total = np.sqrt(unseen_variance + self.noise)
        moved, lost = tail_moments(self._sides * (unseen_fit - self._values) / total)
        bound = lost / (total**2 - lost * unseen_variance)
        bound_shift = bound * unseen_fit + self._sides * moved / total * (
            1 + bound * unseen_variance
        )

        self._shift += _DAMPING * (bound_shift - self._shift)
        self._precision += _DAMPING * (bound - self._precision)
        self._precision[measured] = precision[measured]
        self._shift[measured] = (precision * self._values)[measured]
