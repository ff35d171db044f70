"""The genuine share of each category."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from chary.core import checks
from chary.core.binomial import lower_bounds
from chary.core.errors import InputError
from chary.core.types import Floats, Indices
from chary.inject.domains import arguments
from chary.inject.estimators.estimates import (
    ANY_DECOYS,
    Estimate,
    effective_records,
    fixed_count_factor,
)
from chary.inject.estimators.misfit import falls_short

MISFIT = (
    "Some category has fewer records than the decoys alone would give it. The genuine share "
    "or the decoy distribution is not as stated, and an estimate from them cannot be trusted."
)


def estimate_frequencies(
    counts: ArrayLike | Mapping[Any, int],
    genuine: float,
    decoys: ArrayLike | Mapping[Any, float] | None = "uniform",
    *,
    confidence: float = 0.95,
    fixed_count: bool = False,
) -> Estimate[Floats]:
    """The genuine shares behind `counts`, one per category, those never seen included.

    `decoys` is "uniform" or one probability per category. The estimate is then (p - (1 - α)g)/α,
    projected onto the probability vectors, with Clopper-Pearson intervals. With None the learner
    is blind, and gets only the intervals [(p - (1 - α))/α, p/α], widened for sampling.

    Set `fixed_count` if exactly that share of the records is genuine, as after appending, and not
    each record by chance. It narrows the intervals.
    """
    if isinstance(decoys, Mapping):
        if not isinstance(counts, Mapping) or not set(decoys) <= set(counts):
            raise InputError("Decoys given by name need counts by name, for each of those names.")
        decoys = [decoys.get(name, 0.0) for name in counts]
    tallies = arguments.masses(
        list(counts.values()) if isinstance(counts, Mapping) else counts, "The counts"
    )
    if (tallies % 1).any():
        raise InputError(
            "The counts must be whole numbers of records. For survey weights, use inject.estimate."
        )
    records = float(tallies.sum())
    return _from_shares(tallies / records, records, genuine, decoys, confidence, fixed_count)


def weighted_frequencies(
    codes: Indices,
    categories: int,
    weights: Floats | None,
    genuine: float,
    decoys: ArrayLike | None,
    confidence: float,
    fixed_count: bool,
) -> Estimate[Floats]:
    """As `estimate_frequencies`, with Korn and Graubard's effective size for each category."""
    seen = np.bincount(codes, minlength=categories)
    if weights is None or weights.min() == weights.max():
        return _from_shares(seen / len(codes), len(codes), genuine, decoys, confidence, fixed_count)
    observed = np.bincount(codes, weights, categories).astype(float).clip(0, 1)
    inside = np.bincount(codes, weights**2, categories)
    kish = effective_records(weights)
    variance = inside * (1 - observed) ** 2 + (1 / kish - inside) * observed**2
    inverse_size = variance / np.maximum(observed * (1 - observed), 1e-12)
    # One record's worth of the average keeps a category that is rare or absent from seeming exact.
    evidence = np.minimum(seen, len(codes) - seen)
    records = (evidence + 1) / (evidence * inverse_size + 1 / kish)
    return _from_shares(observed, records, genuine, decoys, confidence, fixed_count)


def _from_shares(
    observed: Floats,
    records: Floats | float,
    genuine: float,
    decoys: ArrayLike | None,
    confidence: float,
    fixed_count: bool,
) -> Estimate[Floats]:
    genuine, confidence = arguments.share(genuine), checks.probability(confidence, "confidence")
    categories = arguments.category_count(len(observed))
    if decoys is None and genuine < 1:
        least, most = _clopper_pearson(observed, records, 1 - confidence)
        low, high = ((least - (1 - genuine)) / genuine).clip(0, 1), (most / genuine).clip(0, 1)
        why = (
            "Unknown decoys could lie in any category, so no share can be identified. "
            "More records will not close these intervals."
        )
        return Estimate(None, low, high, confidence, ANY_DECOYS, (why,))

    shares = arguments.decoy_shares("uniform" if decoys is None else decoys, categories)
    planted = (1 - genuine) * shares
    notes = (MISFIT,) if falls_short(observed, records, planted) else ()
    if fixed_count:
        least, most = _clopper_pearson(observed, records, 1 - confidence)
        gap = (shares.clip(least, most) - shares) / genuine  # the least that the data allow
        records = records / fixed_count_factor(observed * (1 - observed), genuine, gap)
    # A count that falls short of the decoys' by chance must not make a share seem exactly known.
    unlucky = planted - np.sqrt(planted * (1 - planted) / records)
    least, most = _clopper_pearson(np.maximum(observed, unlucky), records, 1 - confidence)
    value = onto_simplex((observed - planted) / genuine)
    low = np.minimum(((least - planted) / genuine).clip(0, 1), value)
    high = np.maximum(((most - planted) / genuine).clip(0, 1), value)
    return Estimate(value, low, high, confidence, "informed, debiased", notes)


def _clopper_pearson(
    observed: Floats, records: Floats | float, miss: float
) -> tuple[Floats, Floats]:
    least, complement = lower_bounds(
        np.array([observed, 1 - observed]) * records, records, miss / 2
    )
    return least, 1 - complement


def onto_simplex(vectors: Floats) -> Floats:
    """The nearest probability vector to each row, which is never further from the truth."""
    descending = -np.sort(-vectors, axis=-1)
    shifts = (descending.cumsum(axis=-1) - 1) / np.arange(1, vectors.shape[-1] + 1)
    return np.asarray((vectors - shifts.max(axis=-1, keepdims=True)).clip(0, 1))
