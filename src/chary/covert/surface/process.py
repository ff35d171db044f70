"""One Gaussian process: its kernel, and its fit by expectation propagation (Minka 2001)."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from chary.core import checks
from chary.core.types import Floats, Indices, Singles
from chary.covert.surface.features import KINDS, Features
from chary.covert.surface.link import Link

_LEAST_VARIANCE = 1e-4  # of the results'; single precision in the kernel resolves no less
_LEAST_PRECISION = 0.01
_DAMPING = 0.7
_STEPS = 30
_RATE = 0.3


@dataclass(frozen=True, eq=False)
class Kernel:
    """k(x, y) = s(x) s(y) / (1 + |u - v|²) + linear u·v + 1, with u as x weighted by relevance.

    The scale s multiplies over features, so that a level that kills the response also calms it.
    """

    relevance: Floats = field(repr=False)
    scaling: Floats = field(repr=False)
    amplitude: float
    linear: float
    offset: float
    """The variance of a lab's or a plate's offset."""
    nugget: float
    """The variance of the noise before the link."""
    noise: float
    """The variance of the noise after the link."""

    def __post_init__(self) -> None:
        checks.shaped(self.relevance, "relevance", None)
        checks.shaped(self.scaling, "scaling", len(self.relevance))
        variances = [self.amplitude, self.linear, self.offset, self.nugget, self.noise]
        numbers = np.concatenate([variances, self.relevance])
        checks.require(((numbers >= 0) & (numbers < 1e30)).all(), "A variance is out of range.")

    def parts(self, first: Singles, second: Singles) -> tuple[Singles, Singles, Singles]:
        """The curved part, its factor 1 / (1 + |u - v|²), and the linear part."""
        root = np.sqrt(self.relevance, dtype=np.float32)
        left = first * root
        right = left if second is first else second * root
        inner = left @ right.T
        if not self.amplitude:
            return np.zeros_like(inner), np.zeros_like(inner), self.linear * inner
        nearness = np.float32(-2) * inner
        nearness += (left * left).sum(axis=1)[:, None] + 1
        nearness += (right * right).sum(axis=1)
        np.reciprocal(np.maximum(nearness, 1, out=nearness), out=nearness)
        curved = nearness * self._scale(first)[:, None]
        curved *= self._scale(second)
        inner *= self.linear
        return curved, nearness, inner

    def __call__(self, first: Singles, second: Singles) -> Floats:
        curved, _, linear = self.parts(first, second)
        return _total(curved, linear)

    def diagonal(self, rows: Singles) -> Floats:
        return np.asarray(self._scale(rows) ** 2 + self.linear * (rows**2 @ self.relevance) + 1)

    def _scale(self, rows: Singles) -> Singles:
        logs = np.clip(rows @ self.scaling.astype(np.float32), -6, 3)
        return np.asarray(self.amplitude**0.5 * np.exp(logs), np.float32)


@dataclass(frozen=True, eq=False)
class Training:
    """Centred feature vectors, and results on a standard scale."""

    rows: Singles
    values: Floats
    sides: NDArray[np.int8]
    groups: Singles

    def __getitem__(self, chosen: Indices) -> "Training":
        return Training(
            self.rows[chosen], self.values[chosen], self.sides[chosen], self.groups[chosen]
        )


@dataclass(frozen=True, eq=False)
class Process:
    """A fitted process. Each result acts as a Gaussian measurement of its hidden value."""

    kernel: Kernel
    link: Link
    targets: Floats = field(repr=False)
    precisions: Floats = field(repr=False)

    def __post_init__(self) -> None:
        checks.shaped(self.targets, "targets", None)
        checks.shaped(self.precisions, "precisions", len(self.targets))
        checks.require((self.precisions > 0).all(), "A precision is not positive.")

    @classmethod
    def start(cls, kernel: Kernel, link: Link, data: Training) -> "Process":
        count = len(data.values)
        blank = cls(kernel, link, np.zeros(count), np.ones(count))
        return blank._revised(data, np.zeros(count), np.ones(count), 1.0)[0]

    @property
    def kind(self) -> tuple[bool, bool]:
        return self.kernel.amplitude > 0, self.link.straight

    def interval(self, centre: Floats, variance: Floats, reach: float) -> Floats:
        """The results that lie `reach` standard deviations below and above each hidden value."""
        sides = np.array([[-1.0], [1.0]])
        middle, ends = self.link(centre), self.link(centre + sides * reach * np.sqrt(variance))
        return np.asarray(middle + sides * np.hypot(ends - middle, reach * self.kernel.noise**0.5))

    def doubt(self, rows: Singles, variance: Floats) -> Floats:
        """The variance that is left of each row's result, as a share of what the kernel allows."""
        own = self.kernel.nugget + self.kernel.noise
        return (variance + self.kernel.noise) / (self.kernel.diagonal(rows) - 1 + own)

    def cholesky(self, covariance: Floats, groups: Singles) -> Floats:
        """The lower factor of the targets' covariance, from the kernel's, which it overwrites."""
        if groups.size:
            covariance += self.kernel.offset * (groups @ groups.T)
        diagonal = np.einsum("ii->i", covariance)
        # Rounding in single precision must not leave the matrix indefinite.
        rounding = 2e-6 * diagonal.mean() * len(diagonal) ** 0.5
        diagonal += self.kernel.nugget + 1 / self.precisions + rounding
        factor, _ = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
        return np.asarray(factor)

    def inverse(self, covariance: Floats, groups: Singles) -> Floats:
        lower, _ = lapack.dpotri(self.cholesky(covariance, groups), lower=True, overwrite_c=True)
        inverse = lower + lower.T
        np.einsum("ii->i", inverse)[:] /= 2
        return np.asarray(inverse)

    def step(self, data: Training, inverse: Floats) -> tuple["Process", Floats]:
        """Revise every measurement against what all the others predict for it."""
        own = np.diag(inverse)
        centre = self.targets - inverse @ self.targets / own
        variance = np.maximum(1 / own - 1 / self.precisions, self.kernel.nugget)
        return self._revised(data, centre, variance, _DAMPING)

    def _revised(
        self, data: Training, centre: Floats, variance: Floats, damping: float
    ) -> tuple["Process", Floats]:
        mean, left, squares = self.link.revise(
            centre, variance, data.values, data.sides, self.kernel.noise
        )
        precisions = np.maximum(1 / np.maximum(left, 1e-9) - 1 / variance, _LEAST_PRECISION)
        targets = centre + (mean - centre) * (1 + 1 / (precisions * variance))
        blended = damping * precisions + (1 - damping) * self.precisions
        shifts = damping * precisions * targets + (1 - damping) * self.precisions * self.targets
        return replace(self, targets=shifts / blended, precisions=blended), squares


def indicators(groups: NDArray[np.int64]) -> Singles:
    """Rows by labs and plates, centred so that the offsets sum to nothing."""
    ways = [group[:, None] == np.unique(group) for group in groups if np.ptp(group)]
    columns = np.hstack([np.empty((groups.shape[1], 0)), *ways])
    return np.asarray(columns - columns.mean(axis=0), np.float32)


def _total(curved: Singles, linear: Singles) -> Floats:
    total = (curved + linear).astype(np.float64)
    total += 1
    return total


def learn(features: Features, data: Training, link: Link, *, curved: bool) -> Process:
    """The most probable kernel, by Adam on the marginal likelihood.

    Without `curved` it is ridge regression. Parameters are logarithms, in units of their prior.
    """
    rows, width = data.rows, len(features)
    owners = int(features.owners.max(initial=-1)) + 1
    # The kernel's six variances, relevance by kind, owner and feature, then each feature's scale.
    counts = [6, KINDS, owners, width, width]
    typical = np.log(0.5 / max(rows.var(axis=0).sum(), 1e-6))
    centre = np.r_[typical, 0, -1 if curved else 0, -5, -2.5, -3, np.zeros(sum(counts[1:]))]
    # A link already does much of the scale's work, and many features would overfit with it.
    scaling = (0.13 if link.straight else 0.04) * min(1, (50 / max(width, 1)) ** 0.5)
    spreads = [0.0, 1, *((0.8, 1, scaling) if curved else (0, 0, 0))]
    spread = np.repeat(spreads, counts)
    spread[:6] = 1.2, 1, 1.5, 2, 2, 2
    ends = np.cumsum(counts)[:-1]

    def kernel_at(position: Floats) -> Kernel:
        (overall, *logs), by_kind, by_owner, own, scaling = np.split(
            centre + spread * position, ends
        )
        amplitude, linear, offset, nugget, noise = np.exp(logs).tolist()
        relevance = np.exp(overall + by_kind[features.kinds] + by_owner[features.owners] + own)
        floor = _LEAST_VARIANCE
        return Kernel(
            relevance, scaling, amplitude * curved, linear, offset, nugget + floor, noise + floor
        )

    position, pace, size = np.zeros((3, len(centre)))
    process = Process.start(kernel_at(position), link, data)
    squared = rows * rows
    steps = _STEPS if curved else _STEPS // 2
    for step in range(1, steps + 1):
        kernel = process.kernel
        bent, nearness, linear = kernel.parts(rows, rows)
        inverse = process.inverse(_total(bent, linear), data.groups)
        weights = (inverse @ process.targets).astype(np.float32)
        pull = np.outer(weights, weights)
        pull -= inverse.astype(np.float32)  # twice the likelihood's gradient in the covariance
        process, squares = process.step(data, inverse)

        bent *= pull
        by_row, by_distance = bent.sum(axis=1), bent * nearness
        by_inner = kernel.linear * pull + 2 * by_distance
        by_feature = kernel.relevance * (
            np.einsum("ij,ij->j", by_inner @ rows, rows) - 2 * by_distance.sum(axis=1) @ squared
        )
        gradient = np.concatenate(
            [
                [by_feature.sum(), by_row.sum(), np.vdot(pull, linear)],
                [kernel.offset * np.vdot(pull @ data.groups, data.groups)],
                [kernel.nugget * np.trace(pull), (squares / kernel.noise - 1).sum()],
                np.bincount(features.kinds, by_feature, KINDS),
                np.bincount(features.owners, by_feature, owners),
                by_feature,
                2 * by_row @ rows,
            ]
        )
        gradient = spread * gradient / 2 - position
        pace += 0.35 * (gradient - pace)
        size += 0.15 * (gradient**2 - size)
        rate = _RATE * min(1, 2.2 * (1.03 - step / steps))
        position += rate * pace / (1 - 0.65**step) / (np.sqrt(size / (1 - 0.85**step)) + 0.5)
        np.clip(position, -4, 4, out=position)
        process = replace(process, kernel=kernel_at(position))
    return process
