"""Distributed differential privacy by the Skellam mechanism (Agarwal, Kairouz and Liu, 2021).

Each client adds integer noise, and a sum of Skellam variables is Skellam again. So the noise
of the smallest group in any visible sum is enough, and nobody is trusted to add it.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from chary.core import checks
from chary.core.errors import InputError, UnsafeParameters
from chary.core.randomness import Coins
from chary.core.types import Floats

_ORDERS = np.unique(np.geomspace(2, 1 << 16, 400).round())
_MOST_STEPS = 1 << 16
_FEWEST_STEPS = 1 << 8
# The sampler holds from a rate of 10, and float64 keeps its acceptance test to 1e-4 below 2³².
_LOWEST_RATE = 10.0
_HIGHEST_RATE = 2.0**32
_TAIL_DEVIATIONS = 12
_CANDIDATES_AT_ONCE = 6000  # Longer scratch arrays would each be mapped afresh from the system.


@dataclass(frozen=True)
class Loss:
    """Privacy that is spent. Losses add, whatever plans they come from.

    The Rényi divergence of order α is at most α · `gaussian` + (2α + 5) · `discrete`, by the
    paper's bound. For an integer vector the L1 norm is at most the squared L2 norm, so that holds
    at any length. It is taken at the coarsest grid that `Privacy.noise` may choose.
    """

    gaussian: float = 0.0
    discrete: float = 0.0

    def __post_init__(self) -> None:
        if not (0 <= self.gaussian < 1e100 and 0 <= self.discrete < 1e100):
            raise InputError("a privacy loss is out of range")

    @staticmethod
    def of(multiplier: float) -> "Loss":
        """The loss of one upload with this noise multiplier."""
        return Loss(1 / (2 * multiplier**2), 1 / (4 * multiplier**4 * _FEWEST_STEPS**2))

    def __add__(self, other: "Loss") -> "Loss":
        return Loss(self.gaussian + other.gaussian, self.discrete + other.discrete)

    def __mul__(self, times: int) -> "Loss":
        return Loss(self.gaussian * times, self.discrete * times)

    def epsilon(self, delta: float) -> float:
        """The best ε over integer orders, converted as by Canonne et al. (2020)."""
        if not self.gaussian:
            return 0.0
        renyi = _ORDERS * self.gaussian + (2 * _ORDERS + 5) * self.discrete
        slack = np.log1p(-1 / _ORDERS) - (math.log(delta) + np.log(_ORDERS)) / (_ORDERS - 1)
        return max(0.0, float((renyi + slack).min()))

    def within(self, epsilon: float, delta: float) -> bool:
        return self.epsilon(delta) <= epsilon * (1 + 1e-9)  # Adding losses up rounds a little.


@dataclass(frozen=True)
class Privacy:
    """(ε, δ)-differential privacy.

    In training it covers one client's whole update, against an update of zero, and every client
    counts equally. In statistics it covers one row of a table, against that row's absence.

    Args:
        epsilon: The ε that all rounds together may spend.
        clip_norm: The L2 norm to which a longer update is scaled down. Statistics ignore it.
        rounds: How many rounds share the ε.
        delta: The δ of the guarantee.
    """

    epsilon: float
    clip_norm: float = 1.0
    rounds: int = 1
    delta: float = 1e-6

    def __post_init__(self) -> None:
        checks.real(self.epsilon, "epsilon", above=0, below=1e6)
        checks.real(self.clip_norm, "clip_norm", above=1e-30, below=1e30)
        checks.whole(self.rounds, "rounds", 1, 10**9)
        checks.probability(self.delta, "delta")

    @property
    def noise_multiplier(self) -> float:
        """The standard deviation of the smallest sum's noise, in units of `clip_norm`."""
        return _calibrate(self.epsilon, self.delta, self.rounds)

    @property
    def loss(self) -> Loss:
        """What one upload costs."""
        return Loss.of(self.noise_multiplier)

    def spent(self, rounds: int) -> float:
        """The ε that a client uses up by uploading in this many `rounds`."""
        return (self.loss * rounds).epsilon(self.delta)

    def noise(self, group: int) -> "Noise":
        """Each client's part of the noise, when a sum holds at least `group` honest clients."""
        steps = _MOST_STEPS
        while (rate := (self.noise_multiplier * steps) ** 2 / (2 * group)) > _HIGHEST_RATE:
            steps //= 2
        if steps < _FEWEST_STEPS:
            raise UnsafeParameters("This `epsilon` needs noise that drowns any update. Raise it.")
        return Noise(steps, max(rate, _LOWEST_RATE))


@dataclass(frozen=True)
class Noise:
    """A difference of two Poisson draws of this `rate`, where `clip_norm` is `steps` units."""

    steps: int
    rate: float

    def reach(self, clients: int) -> float:
        """A noisy sum stays within this many units, but for a chance of about 2⁻¹⁰⁰."""
        return clients * self.steps + _TAIL_DEVIATIONS * math.sqrt(2 * self.rate * clients)

    def sample(self, count: int, coins: Coins) -> Floats:
        draws = _poisson(self.rate, 2 * count, coins)
        return draws[:count] - draws[count:]


@lru_cache(maxsize=64)
def _calibrate(epsilon: float, delta: float, rounds: int) -> float:
    low, high = 1e-3, 1e9
    for _ in range(50):
        middle = math.sqrt(low * high)
        enough = (Loss.of(middle) * rounds).epsilon(delta) <= epsilon
        low, high = (low, middle) if enough else (middle, high)
    # Four digits, rounded up, come out the same on every machine, and all must share the grid.
    unit = 10.0 ** (math.floor(math.log10(high)) - 3)
    return math.ceil(high / unit) * unit


def _poisson(rate: float, count: int, coins: Coins) -> Floats:
    """Hörmann's transformed rejection (PTRS, 1993). NumPy's own cannot draw from `Coins`."""
    from scipy.special import gammaln

    width = 0.931 + 2.53 * math.sqrt(rate)
    bend = -0.059 + 0.02483 * width
    envelope = 1.1239 + 1.1328 / (width - 3.4)
    squeeze = 0.9277 - 3.6224 / (width - 2)
    draws, filled = np.empty(count), 0
    while (missing := count - filled) > 0:
        across, height = coins.uniform((2, min(missing * 8 // 7 + 16, _CANDIDATES_AT_ONCE)))
        across -= 0.5
        margin = 0.5 - np.abs(across)
        with np.errstate(divide="ignore", invalid="ignore"):
            candidates = np.floor((2 * bend / margin + width) * across + rate + 0.43)
            accepted = (margin >= 0.07) & (height <= squeeze)
            doubtful = np.flatnonzero(~accepted & (candidates >= 0))
            value = candidates[doubtful]
            density = height[doubtful] * envelope / (bend / margin[doubtful] ** 2 + width)
            accepted[doubtful] = np.log(density) <= value * math.log(rate) - rate - gammaln(
                value + 1
            )
        kept = candidates[accepted][:missing]
        draws[filled : filled + len(kept)] = kept
        filled += len(kept)
    return draws
