"""From unbiased shares, which are noisy and may be negative, to the most accurate ones."""

import math
from functools import cache

import numpy as np
import scipy

from chary.core.types import Floats, Indices

LEAST_CATEGORIES = 16
"""With fewer, the shares say too little about each other to gain from shrinking."""

_ATOMS_PER_DEVIATION = 4
_REACH = 6  # standard deviations, past which an atom of the prior cannot explain a count
_HALF_TRUST = 15  # the number of similar counts at which the fitted prior gets half the weight
_ITERATIONS = 50  # stopping short of the maximum keeps the prior from fitting stray counts


def onto_simplex(vectors: Floats) -> Floats:
    """The nearest probability vector to each row, which is never further from the truth."""
    descending = -np.sort(-vectors, axis=-1)
    shifts = (descending.cumsum(axis=-1) - 1) / np.arange(1, vectors.shape[-1] + 1)
    return np.asarray((vectors - shifts.max(axis=-1, keepdims=True)).clip(0, 1))


@cache
def projection_shift(categories: int) -> float:
    """The most that projecting takes from a share: t deviations, where t = (K - 2)·E(Z - t)₊."""
    low, high = 0.0, 10.0
    for _ in range(40):
        shift = (low + high) / 2
        density, tail = math.exp(-(shift**2) / 2) / math.sqrt(math.tau), math.erfc(shift / 2**0.5)
        too_small = (categories - 2) * (density - shift * tail / 2) > shift
        low, high = (shift, high) if too_small else (low, shift)
    return low


def shrunk(observed: Floats, records: float, floor: float, slope: float) -> Floats:
    """Empirical Bayes shares, where a share f is `observed` at the rate `floor` + `slope`·f.

    Each unbiased share moves towards its posterior mean, under the prior that makes all the
    counts likeliest (the nonparametric maximum-likelihood prior).
    """
    unbiased = (observed - floor) / slope
    if len(observed) < LEAST_CATEGORIES or floor == 0:
        return unbiased
    # On the arcsine scale a count has a standard deviation of 1, whatever its rate.
    scale, origin = 2 * math.sqrt(records), math.asin(math.sqrt(floor))
    scores = scale * (np.arcsin(np.sqrt(observed)) - origin)
    bins, bin_of, sizes = np.unique(np.rint(8 * scores), return_inverse=True, return_counts=True)
    centres, rates = np.maximum(bins / 8, 0), np.bincount(bin_of, observed) / sizes

    offsets = np.arange(-_REACH * _ATOMS_PER_DEVIATION, _REACH * _ATOMS_PER_DEVIATION + 1)
    near = np.rint(centres * _ATOMS_PER_DEVIATION)[:, None] + offsets
    angles = origin + np.maximum(near, 0) / _ATOMS_PER_DEVIATION / scale
    chances = np.sin(np.minimum(angles, math.pi / 2 - 1e-7)) ** 2
    log_likelihood = -records * (
        scipy.special.rel_entr(rates[:, None], chances)
        + scipy.special.rel_entr(1 - rates[:, None], 1 - chances)
    )
    likelihood = np.exp(log_likelihood - log_likelihood.max(axis=1, keepdims=True)) * (near >= 0)
    rate = (_posterior(likelihood, np.maximum(near, 0), sizes) * chances).sum(axis=1)
    share = (rate - floor) / slope

    # A prior fitted to a few neighbours only clumps them. And the part of the noise that comes from
    # sampling people is no noise to someone who asks about those very people.
    before = np.append(0, sizes.cumsum())
    neighbours = before[centres.searchsorted(centres + 2, "right")] - 1
    neighbours -= before[centres.searchsorted(centres - 2)]
    sampling = slope**2 * share * (1 - share) / (rate * (1 - rate))
    trust = neighbours**2 / (neighbours**2 + _HALF_TRUST**2) * (1 - sampling)
    moves = (trust * (share - (rates - floor) / slope))[bin_of]
    # No share moves further than projection could take it, so a plan's worst case holds for both.
    deviations = np.sqrt(np.maximum(observed, floor) * (1 - observed) / records) / slope
    return np.asarray(unbiased + np.maximum(moves, -projection_shift(len(observed)) * deviations))


def _posterior(likelihood: Floats, atoms: Floats, sizes: Indices) -> Floats:
    """Expectation-maximisation. Row i stands for `sizes[i]` counts, and lists its own `atoms`."""
    places, atom_of = np.unique(atoms, return_inverse=True)
    atom_of = atom_of.reshape(atoms.shape)
    prior: Floats = 1 / (1 + places[atom_of]) ** 2
    for _ in range(_ITERATIONS):
        posterior = likelihood * prior
        posterior /= posterior.sum(axis=1, keepdims=True)
        masses = np.bincount(atom_of.ravel(), (posterior * sizes[:, None]).ravel())
        # A count is left out of its own prior. A lucky one would otherwise vouch for itself.
        prior = np.maximum(masses[atom_of] - posterior, 0) + 1e-9
    return np.asarray(posterior)
