"""Smoothing noise, and the region that each kind certifies."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from chary.core.checks import numbers
from chary.core.errors import InputError
from chary.core.randomness import Coins
from chary.core.types import Floats

MAX_COVARIANCE_FEATURES = 1024
_NEGLIGIBLE = 1e-10  # of a correlation, or of an eigenvalue of the correlations
_DRAWS_AT_ONCE = 1 << 22

Sampler = Callable[[Coins, int], Floats]


@dataclass(frozen=True, eq=False)
class StoredNoise:
    """A noise as files hold it: a number, a vector or a matrix of parameters."""

    kind: Literal["gaussian", "uniform"]
    parameters: Floats

    def __post_init__(self) -> None:
        self.restore()

    def restore(self) -> "Noise":
        if self.kind == "uniform":
            return Uniform(self.parameters)
        if self.parameters.ndim == 2:
            return Gaussian(covariance=self.parameters)
        return Gaussian(self.parameters)


class Noise(ABC):
    """The distribution that is added to an input before each vote.

    Attributes:
        norm: What its radius measures: "L2", "L1" or "Mahalanobis".
    """

    norm: str
    _parameters: Floats

    @abstractmethod
    def radius(self, p_lower: float) -> float:
        """The radius certified when `p_lower` > 1/2 bounds a label's probability from below.

        Args:
            p_lower: A lower bound on the label's probability.
        """

    @abstractmethod
    def probability(self, radius: float) -> float:
        """The probability that a label needs for a certificate of `radius`.

        Args:
            radius: In the noise's own norm.
        """

    @abstractmethod
    def sample(self, coins: Coins, count: int, features: int) -> Floats:
        """`count` independent draws, one a row.

        Args:
            coins: The source of randomness.
            count: The number of draws.
            features: The number of inputs.
        """

    @abstractmethod
    def deviations(self, features: int) -> Floats:
        """The standard deviation of the noise on each feature.

        Args:
            features: The number of inputs.
        """

    def reach(self, radius: float, features: int) -> Floats:
        """How far each feature may move within `radius` while the others stay.

        Args:
            radius: A certified radius.
            features: The number of inputs.
        """
        return np.full(features, radius)

    def uncovered(self) -> tuple[int, ...]:
        """The features in which no change at all is certified."""
        if self._parameters.ndim == 0:
            return ()
        return tuple(np.flatnonzero(self.reach(1.0, len(self._parameters)) == 0).tolist())

    def check_features(self, features: int) -> None:
        """Refuse a model of another size than the noise is stated for.

        Args:
            features: The number of inputs.
        """
        if self._parameters.ndim and len(self._parameters) != features:
            raise InputError(
                f"The noise is stated for {len(self._parameters)} features, "
                f"but the model has {features} inputs."
            )

    def through(self, weights: Floats) -> Sampler:
        """A sampler of `weights` @ noise, which is all that a first layer sees of it.

        Args:
            weights: A row for each output, and a column for each input.
        """
        features = weights.shape[1]
        step = max(1, _DRAWS_AT_ONCE // features)
        return lambda coins, count: np.concatenate(
            [
                self.sample(coins, min(step, count - start), features) @ weights.T
                for start in range(0, count, step)
            ]
        )

    def stored(self) -> StoredNoise:
        """The noise as files hold it."""
        return StoredNoise("uniform" if isinstance(self, Uniform) else "gaussian", self._parameters)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and np.array_equal(self._parameters, other._parameters)

    def __hash__(self) -> int:
        return hash((type(self), self._parameters.shape))


class Gaussian(Noise):
    """Gaussian noise: one `sigma`, one per feature, or a `covariance` Σ.

    One sigma certifies an L2 radius. The others certify individual fairness: the same label
    wherever √(δᵀΣ⁻¹δ) is below the radius. A feature without noise is not covered.

    Args:
        sigma: The standard deviation, or one for each feature.
        covariance: A matrix, in the place of `sigma`.
    """

    def __init__(
        self, sigma: ArrayLike | None = None, *, covariance: ArrayLike | None = None
    ) -> None:
        self.sigma: float | Floats | None = None
        self.covariance: Floats | None = None
        if sigma is not None and covariance is None:
            self._parameters = values = numbers(sigma, "sigma").copy()
            if values.ndim > 1:
                raise InputError(
                    "`sigma` is one number or one per feature. A matrix is a `covariance`."
                )
            if (values < 0).any() or not values.any():
                raise InputError("`sigma` must be positive, or zero for only some features.")
            self.sigma = values if values.ndim else float(values)
        elif covariance is not None and sigma is None:
            self._parameters = self.covariance = numbers(covariance, "covariance").copy()
            _ = self._axes
        else:
            raise InputError("Give Gaussian noise either a sigma or a covariance.")
        self.norm = "Mahalanobis" if self._parameters.ndim else "L2"

    @cached_property
    def _axes(self) -> tuple[Floats, Floats, Floats]:
        """Deviations, and the eigensystem of the correlations, which have no units."""
        matrix = self._parameters
        if matrix.ndim != 2 or not 0 < len(matrix) == matrix.shape[1] <= MAX_COVARIANCE_FEATURES:
            raise InputError(
                f"A covariance is a square matrix of up to {MAX_COVARIANCE_FEATURES:,} rows, "
                f"not one of shape {matrix.shape}."
            )
        deviations = np.sqrt(np.abs(matrix.diagonal()))
        divisor = np.where(deviations > 0, deviations, 1.0)
        with np.errstate(over="ignore"):
            correlations = np.clip(matrix / divisor / divisor[:, None], -2, 2)
        variances, axes = np.linalg.eigh(correlations)
        if (
            not np.allclose(correlations, correlations.T, atol=1e-6)
            or variances[0] < -1e-6
            or not deviations.any()
        ):
            raise InputError("A covariance must be symmetric, positive semidefinite and not zero.")
        kept = variances > _NEGLIGIBLE
        return deviations, variances[kept], axes[:, kept]

    @property
    def _radius_unit(self) -> float:
        return 1.0 if self._parameters.ndim else float(self._parameters)

    def radius(self, p_lower: float) -> float:
        """σ·Φ⁻¹(p) (Cohen, Rosenfeld and Kolter 2019, Theorem 1), with σ = 1 after whitening.

        Args:
            p_lower: A lower bound on the label's probability.
        """
        return self._radius_unit * float(ndtri(p_lower))

    def probability(self, radius: float) -> float:
        return float(ndtr(radius / self._radius_unit))

    def deviations(self, features: int) -> Floats:
        if self.covariance is not None:
            return self._axes[0]
        return np.broadcast_to(self._parameters, features)

    def reach(self, radius: float, features: int) -> Floats:
        if self.covariance is None:
            return radius / self._radius_unit * self.deviations(features)
        deviations, variances, axes = self._axes
        # A feature can move alone only if its direction lies in the span of the noise.
        covered = (axes**2).sum(axis=1) > 1 - _NEGLIGIBLE
        precision = np.where(covered, (axes**2 / variances).sum(axis=1), np.inf)
        return np.asarray(radius * deviations / np.sqrt(precision))

    def _shaped(self, weights: Floats) -> Floats:
        """The matrix that takes standard normal draws to `weights` @ noise."""
        scaled: Floats = weights * self.deviations(weights.shape[1])
        if self.covariance is None:
            return scaled
        _, variances, axes = self._axes
        return scaled @ (axes * np.sqrt(variances))

    def sample(self, coins: Coins, count: int, features: int) -> Floats:
        self.check_features(features)
        if self.covariance is None:
            return coins.normal((count, features)) * self._parameters
        return self.through(np.eye(features))(coins, count)

    def through(self, weights: Floats) -> Sampler:
        # The image of a Gaussian is Gaussian, so it takes no more draws than there are outputs.
        factor = self._shaped(weights).T
        if len(factor) > len(weights):
            factor = np.asarray(np.linalg.qr(factor, mode="r"))
        return lambda coins, count: coins.normal((count, len(factor))) @ factor

    def __repr__(self) -> str:
        if self.covariance is not None:
            return f"Gaussian(covariance of {len(self.covariance)} features)"
        return f"Gaussian({np.array2string(self._parameters, separator=', ', threshold=12)})"


class Uniform(Noise):
    """Noise uniform on [−half_width, half_width] in every feature. It certifies an L1 radius.

    Args:
        half_width: The largest noise on any feature.
    """

    norm = "L1"

    def __init__(self, half_width: ArrayLike) -> None:
        self._parameters = numbers(half_width, "half_width").copy()
        if self._parameters.ndim or self._parameters <= 0:
            raise InputError("The half-width of uniform noise must be one positive number.")
        self.half_width = float(self._parameters)

    def radius(self, p_lower: float) -> float:
        """2λ(p − ½) for the half-width λ (Yang et al. 2020).

        Args:
            p_lower: A lower bound on the label's probability.
        """
        return 2 * self.half_width * (p_lower - 0.5)

    def probability(self, radius: float) -> float:
        return min(1.0, 0.5 + radius / (2 * self.half_width))

    def sample(self, coins: Coins, count: int, features: int) -> Floats:
        return (2 * coins.uniform((count, features)) - 1) * self.half_width

    def deviations(self, features: int) -> Floats:
        return np.full(features, self.half_width / np.sqrt(3))

    def __repr__(self) -> str:
        return f"Uniform({self.half_width:g})"
