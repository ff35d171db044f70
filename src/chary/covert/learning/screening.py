"""Which factors matter, judged by how much flipping each one disturbs a relation.

Under two labs this is noisy group testing: a probe that flips no relevant factor leaves the two
results equal up to noise. Belief propagation shares out the blame for the other probes.
"""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import special

from chary.core.compiled import compiled
from chary.core.types import Floats, Indices
from chary.covert.learning.observations import Observations
from chary.covert.space import bits

_COUNTS = 6  # a probe flips 0, 1, ... relevant factors; the last stands for that many or more
_EDGES = np.append(np.linspace(0, 4**0.7, 17) ** (1 / 0.7), np.inf)  # of a difference over its RMS
_SWEEPS = 6
_PRIOR_RELATIONS = 60.0  # the weight of the assumed likelihood against the one learned
_HEREDITY = 0.1  # the least prior chance that a factor of a known term is in another
_PAIRED_HEREDITY = 0.01  # more would let the many known factors take the blame for a weak term


class Screen:
    """Scores the suspects against the residuals of one model after another."""

    def __init__(self, observations: Observations, suspects: Indices) -> None:
        self._suspects = suspects
        relations = observations.relations
        self._members = np.empty((0, 2), np.int32) if relations is None else relations
        probes = bits.xor_rows(observations.rows, self._members)
        probes &= bits.mask(suspects, observations.factors)
        # A probe that flips half of many suspects says nothing about any one of them.
        sparse = bits.weights(probes) <= max(len(suspects) // 3, 16)
        self._members = self._members[sparse]
        self._relation, factor = bits.ones(probes[sparse])
        self._flipped = np.searchsorted(suspects, factor)
        self._starts = np.searchsorted(self._relation, np.arange(len(self._members) + 1))

    @property
    def sees_likeness(self) -> bool:
        """Whether missing terms would show as a likeness within pairs."""
        pairs, size = map(int, self._members.shape)
        return size == 2 and pairs >= 50 and len(self._flipped) < 0.15 * pairs * len(self._suspects)

    def chances(self, residuals: Floats, known: NDArray[np.bool_], expected: float) -> Floats:
        """Each suspect's chance of being in a term that is still missing.

        `residuals` has NaN for unusable rows, `known` marks the suspects that are in a term
        already, and `expected` guesses how many suspects are in missing ones.
        """
        share = min(expected / len(self._suspects), 0.5)
        related = residuals[self._members]
        if np.count_nonzero(np.nan_to_num(related).all(axis=1)) < 8 or not len(self._flipped):
            return _prior(share, known)
        if related.shape[1] == 2:
            return self._from_differences(np.abs(related[:, 0] - related[:, 1]), known, share)
        return self._from_products(related, known, share)

    def _from_differences(self, gaps: Floats, known: NDArray[np.bool_], share: float) -> Floats:
        usable = ~np.isnan(gaps)
        scale = math.sqrt(np.mean(gaps[usable] ** 2)) or 1.0
        bins = np.searchsorted(_EDGES, np.nan_to_num(gaps) / scale, side="right") - 1
        flips = len(self._flipped) / len(gaps)
        load, assumed = _best_likelihood(bins[usable], share * flips)
        prior = _prior(min(load / flips, 0.5), known, _PAIRED_HEREDITY)

        odds = prior / (1 - prior)
        messages = np.ones(len(self._flipped))
        counts = np.empty((len(gaps), _COUNTS))
        likelihood = assumed
        for sweep in range(_SWEEPS):
            evidence = np.where(usable[:, None], likelihood[bins], 1.0)
            _propagate(self._starts, self._flipped, evidence, odds, messages, counts)
            if sweep >= 1:
                likelihood = _relearn(assumed, bins[usable], (counts * evidence)[usable])
        return odds / (1 + odds)

    def _from_products(self, related: Floats, known: NDArray[np.bool_], share: float) -> Floats:
        """With three or more labs only the product of the results is tied to the probe."""
        products = np.nan_to_num((related / np.nanstd(related)).prod(axis=1))
        centred = (products - products.mean())[self._relation]
        count = len(self._suspects)
        sums = np.bincount(self._flipped, centred, count)
        flips = np.bincount(self._flipped, minlength=count)
        variance = products.var() * flips * (1 - flips / len(products))
        squared = sums**2 / np.maximum(variance, 1e-12)
        # A relevant factor's z-score is taken as Gaussian, with the variance that the excess shows.
        excess = max(float(squared.mean() - 1) / share, 3.0)
        log_ratio = (squared * excess / (1 + excess) - math.log1p(excess)) / 2
        return np.asarray(special.expit(special.logit(_prior(share, known)) + log_ratio))


def _prior(share: float, known: NDArray[np.bool_], heredity: float = _HEREDITY) -> Floats:
    return np.where(known, max(share, heredity), share)


def _best_likelihood(bins: Indices, expected_load: float) -> tuple[float, Floats]:
    """The mean count of relevant flips, and P(bin | count), that best explain the differences."""
    loads, tables, marginals = _likelihood_grid()
    fit = np.log(marginals) @ np.bincount(bins, minlength=marginals.shape[1])
    best = int(np.argmax(fit - 2 * np.log(loads / expected_load) ** 2))
    return float(loads[best]), tables[best]


@cache
def _likelihood_grid() -> tuple[Floats, Floats, Floats]:
    """Models of a difference: Gaussian noise plus a step of random sign per relevant flip."""
    grid = np.meshgrid(np.geomspace(0.02, 5, 14), special.expit(np.linspace(-4, 4, 13)))
    loads, noise_share = (axis.reshape(-1, 1, 1) for axis in grid)
    step = np.sqrt((1 - noise_share) / loads)
    tables = np.empty((len(loads), len(_EDGES) - 1, _COUNTS))
    for count in range(_COUNTS):
        ups = np.arange(count + 1)
        spread = np.sqrt(noise_share + count * (0.25 * step) ** 2)
        below = special.ndtr((_EDGES[:, None] - (2 * ups - count) * step) / spread)
        tables[:, :, count] = 2 * np.diff(below, axis=1) @ (special.comb(count, ups) / 2**count)
    counts = np.arange(_COUNTS)
    poisson = np.exp(-loads) * loads**counts / special.factorial(counts)
    poisson[..., -1] += 1 - poisson.sum(axis=-1)
    marginals = (tables * poisson).sum(axis=-1) + 1e-6
    # No single relation may convict or clear a factor, as real responses fit this model loosely.
    return loads.ravel(), 0.96 * tables + 0.04 * marginals[:, :, None], marginals


def _relearn(assumed: Floats, bins: Indices, posterior: Floats) -> Floats:
    """P(bin | count) as the relations themselves show it: one step of expectation-maximisation."""
    posterior = posterior / posterior.sum(axis=1, keepdims=True)
    seen = np.stack([np.bincount(bins, column, len(assumed)) for column in posterior.T], axis=1)
    blended = seen + _PRIOR_RELATIONS * assumed
    return np.asarray(blended / blended.sum(axis=0))


@compiled(nogil=True, error_model="numpy")
def _propagate(
    starts: Indices,
    flipped: Indices,
    evidence: Floats,
    odds: Floats,
    messages: Floats,
    counts: Floats,
) -> None:
    """Update each relation's messages to its factors, and their `odds`, in place.

    `counts` receives what all other relations say of each relation's count of relevant flips.
    """
    top = _COUNTS - 1
    longest = 0
    for relation in range(len(starts) - 1):
        longest = max(longest, starts[relation + 1] - starts[relation])
    after = np.empty((longest + 1, _COUNTS))  # the evidence, given the count before each factor
    for relation in range(len(starts) - 1):
        start = starts[relation]
        size = starts[relation + 1] - start
        for count in range(_COUNTS):
            after[size, count] = evidence[relation, count]
            counts[relation, count] = 0.0
        counts[relation, 0] = 1.0
        for at in range(size - 1, -1, -1):
            own = odds[flipped[start + at]]
            chance = own / (own + messages[start + at])
            after[at, top] = after[at + 1, top]
            for count in range(top):
                here = after[at + 1, count]
                after[at, count] = here + chance * (after[at + 1, count + 1] - here)
        for at in range(size):
            others = odds[flipped[start + at]] / messages[start + at]
            chance = others / (1 + others)
            if_relevant = if_idle = counts[relation, top] * after[at + 1, top]
            for count in range(top - 1, -1, -1):
                before = counts[relation, count]
                if_relevant += before * after[at + 1, count + 1]
                if_idle += before * after[at + 1, count]
                counts[relation, count + 1] += chance * before
                counts[relation, count] -= chance * before
            message = (if_relevant / if_idle + messages[start + at]) / 2  # damped
            messages[start + at] = message
            odds[flipped[start + at]] = min(max(others * message, 1e-200), 1e200)
