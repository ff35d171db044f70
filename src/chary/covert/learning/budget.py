"""How many rows the learner needs.

The formulas follow the learner's two hurdles, with constants fitted to simulated studies whose
terms have sizes spread over 0.5..1 and degrees spread over 1..max_degree. They are estimates.
"""

import math

from chary.covert.learning.probes import probe_rate
from chary.covert.learning.regression import thresholds

ASSUMED_DEGREE = 4
ASSUMED_TERMS = 20
"""What every budget assumes of a response, where the user does not say."""
SEARCHED_DEGREE = 8
"""How far the search then goes all the same."""
HIGHEST_DEGREE = 12
"""Past this degree the combinations of even the relevant factors are too many to try."""
MOST_WORK = 1e9
"""The word operations that the learner spends on one degree before it gives up."""

_MEAN_SQUARE = 7 / 12  # of a term's size
_MARGIN = 1.4  # over the rows with which four studies in five succeed
_SHORTLIST = 25  # suspects among which the search finds any term


def uniform_affordable(suspects: int, max_degree: int, max_terms: int) -> bool:
    """Whether the learner can try every term, so that relations would add nothing."""
    return _exhaustive_degree(suspects, max_degree, max_terms) == min(max_degree, suspects)


def sparse_probes_suffice(suspects: int, max_degree: int, max_terms: int) -> bool:
    """Whether the search is affordable once the relations have shown which factors matter."""
    for degree in range(1, min(max_degree, suspects) + 1):
        # Terms of lower degree have been found by now, and their factors no longer stand out.
        missing = max_terms * (max_degree - degree + 1) / max_degree
        relevant = min(suspects, math.ceil(missing * (max_degree + degree) / 2))
        if not _affordable(relevant, degree, missing):
            return False
    return True


def rows_needed(
    suspects: int,
    max_degree: int,
    max_terms: int,
    *,
    relation_size: int,
    noise: float = 0.0,
    flip_rate: float = 0.0,
) -> int:
    """Rows over all labs that should find every term in more than nine studies of ten.

    `relation_size` is 1 under the uniform cover. `noise` is a standard deviation, on the scale
    where the smallest term is 0.5.
    """
    degree = min(max_degree, suspects)
    terms = min(max_terms, 2 ** min(suspects, 64) - 1)
    variance = noise**2 + _MEAN_SQUARE * terms * (1 / (1 - 2 * flip_rate) ** 2 - 1)
    # Each term must be significant against the noise and the terms that are not yet found.
    significant = float(thresholds([tuple(range(degree))], suspects)[0]) ** 2
    rows = significant * (1.1 + 0.28 * terms + 4.5 * variance)
    if relation_size == 2:
        rows *= 1.5
    if relation_size > 1 and not uniform_affordable(suspects, degree, terms):
        relations = _relations_to_screen(suspects, degree, terms, relation_size, variance)
        rows = max(rows, relation_size * relations)
    return coarsely(min(_MARGIN * rows, 1e18))


def _relations_to_screen(suspects: int, degree: int, terms: int, size: int, noise: float) -> float:
    """Each relevant factor must be flipped often enough to rank among the first few."""
    rate = probe_rate(suspects, degree, terms, size)
    nats = max(math.log(suspects / _SHORTLIST), 1.0)
    uncancelled = (1 - 2 * rate) ** (degree - 1)  # by flips of the term's other factors
    if size == 2:
        drowned = min(noise, 1e9) * (6.5 + 7.5 * min(noise, 1e9))
        return nats * (2.1 + drowned) / (rate * uncancelled)
    # The product of the results holds a term's size to the power `size`, against as high a power
    # of everything else. That is worst for the first term found, or for the last and smallest.
    hidden = max(terms * (1 - _exhaustive_degree(suspects, degree, terms) / degree), 1.0)
    first = (_MEAN_SQUARE * hidden + noise) / (1 - 0.5 / (hidden + 1)) ** 2
    last = 1 + noise / 0.55**2
    contrast = 4 * rate * (1 - rate) * uncancelled**2
    # Where the search nearly reaches every term, a rough ranking will do.
    shortfall = math.log(math.comb(suspects, degree)) - math.log(_reach(terms))
    evidence = min(3 * nats, 1.5 + 6 * max(shortfall, 0) / degree)
    return evidence * math.exp(min(size * math.log(max(first, last)), 100)) / contrast


def _exhaustive_degree(suspects: int, max_degree: int, terms: int) -> int:
    degrees = range(1, min(max_degree, suspects) + 1)
    return next((d - 1 for d in degrees if not _affordable(suspects, d, terms)), len(degrees))


def _affordable(factors: int, degree: int, terms: float) -> bool:
    return degree <= HIGHEST_DEGREE and math.comb(factors, degree) <= _reach(terms)


def _reach(terms: float) -> float:
    """How many candidates the search can try: the more terms are missing, the longer each takes."""
    return MOST_WORK / max(4, terms / 4)


def coarsely(rows: float) -> int:
    """Round up to 1, 1.5, 2, 3, 4, 6 or 8 times a power of ten.

    The number of rows is public, so a planned budget must say little about the request.
    """
    unit = 10 ** max(1, math.floor(math.log10(rows)))
    return next(int(step * unit) for step in (1, 1.5, 2, 3, 4, 6, 8, 10) if step * unit >= rows)
