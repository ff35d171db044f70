"""The genuine share of each category, and the categories that stand out from the noise."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from chary.core import checks
from chary.core.errors import InputError
from chary.core.types import Floats
from chary.inject.domains import arguments
from chary.inject.estimators.estimates import (
    ANY_DECOYS,
    Estimate,
    effective_records,
    least_genuine_weight,
)
from chary.inject.estimators.misfit import falls_short, rate_limits
from chary.inject.estimators.shrinkage import LEAST_CATEGORIES, onto_simplex, shrunk

MISFIT = (
    "Some category has fewer records than the decoys alone would give it. The genuine share "
    "or the decoy distribution is not as stated, and an estimate from them cannot be trusted."
)
_INSTEAD = "These intervals hold for any decoys, if the genuine share is right."
_UNIDENTIFIED = (
    "Unknown decoys could lie in any category, so no share can be identified. "
    "More records will not close these intervals."
)
MOSTLY_NOISE = "The noise is larger than the average share, so most single shares say little."

Totals = Callable[[Floats | None], Floats]
"""For each category, the summed weight of the records that speak for it. None counts them."""


@dataclass(frozen=True)
class Tally:
    """A category of genuine share f is `observed` at the rate `floor` + `slope`·f."""

    observed: Floats
    records: Floats | float
    """With weights, each category's effective number of records."""
    floor: Floats | float
    slope: float
    slack: float = 0.0
    """What unknown decoys may add to any one rate."""

    @property
    def noise(self) -> float:
        """The standard error of the share of a category that nobody has."""
        return float(np.sqrt(np.mean(self.floor * (1 - self.floor) / self.records))) / self.slope

    def limits(self, miss: float) -> tuple[Floats, Floats]:
        """Clopper-Pearson intervals, each of which misses its share with chance at most `miss`."""
        # A count that falls short of the decoys' by chance must not make a share seem known.
        unlucky = self.floor - np.sqrt(self.floor * (1 - self.floor) / self.records)
        least, most = rate_limits(np.maximum(self.observed, unlucky), self.records, miss / 2)
        low, high = (np.array([least - self.slack, most]) - self.floor) / self.slope
        return low.clip(0, 1), high.clip(0, 1)

    def fixed_count_limits(self, miss: float) -> tuple[Floats, Floats]:
        """Wilson's intervals with continuity correction, for a known number of decoys.

        A count is then the sum of two binomials, and its variance at each share is known exactly.
        """
        genuine, sides = self.slope, np.array([[-1], [1]])
        reach = scipy.special.ndtri(1 - miss / 2) ** 2 / self.records / genuine
        of_decoys = reach * self.floor * (1 - self.floor / (1 - genuine)) / genuine
        share = ((self.observed + sides / 2 / self.records - self.floor) / genuine).clip(0, 1)
        root = np.sqrt(reach * share * (1 - share) + reach**2 / 4 + (1 + reach) * of_decoys)
        low, high = ((share + reach / 2 + sides * root) / (1 + reach)).clip(0, 1)
        return low, high


@dataclass(frozen=True)
class TopItem:
    """A category of a top list. The intervals of all items in a list hold at once.

    Args:
        category: Its name, or its code.
        position: Its place in the arrays of the estimate.
        value: Its estimated share. None if the decoys are unknown.
        low: The least that its share can be.
        high: The most that its share can be.
        worst_rank: It is among this many commonest categories.
    """

    category: Any
    position: int
    value: float | None
    low: float
    high: float
    worst_rank: int


@dataclass(frozen=True, kw_only=True)
class ShareEstimate(Estimate[Floats]):
    """An `Estimate` of the share of each category, which can also name the commonest ones.

    Args:
        value: Each category's share. None if the decoys are unknown or refuted.
        low: The lower end of each share's interval.
        high: The upper end of each share's interval.
        confidence: The level of each interval.
        method: How it was found.
        notes: What to know before relying on it.
        categories: The category that each entry belongs to.
        tally: The observed rates behind the estimate.
    """

    categories: Sequence[Any] = field(repr=False)
    tally: Tally = field(repr=False)

    def top(self, most: int | None = None) -> list[TopItem]:
        """The heavy hitters: categories whose share is surely above the average, commonest first.

        The intervals are widened by Bonferroni's rule. So the chance that any listed category is
        not above the average, or lies outside its interval or rank, is at most 1 - `confidence`.

        Args:
            most: List no more than this many. Fewer may stand out.
        """
        size = len(self.categories)
        most = size if most is None else checks.whole(most, "top", 1)
        low, high = self.tally.limits((1 - self.confidence) / size)
        clear = np.flatnonzero(low > 1 / size)
        chosen = clear[np.argsort(-low[clear], kind="stable")][:most]
        ranks = size - np.sort(high).searchsorted(low[chosen])
        return [
            TopItem(
                self.categories[k], k, None if self.value is None else float(self.value[k]),
                min(float(low[k]), float(self.low[k])), max(float(high[k]), float(self.high[k])),
                rank,
            )
            for k, rank in zip(chosen.tolist(), ranks.tolist(), strict=True)
        ]  # fmt: skip


def estimate_frequencies(
    counts: ArrayLike | Mapping[Any, int],
    genuine: float,
    decoys: ArrayLike | Mapping[Any, float] | None = "uniform",
    *,
    confidence: float = 0.95,
    fixed_count: bool = False,
) -> ShareEstimate:
    """The genuine share of each category, from counts that include decoys.

    Counts that refute the stated decoys get no `value`, and the intervals for unknown decoys.

    Args:
        counts: One count for each category, those never seen included. A mapping names them.
        genuine: The share of the records that are genuine, α.
        decoys: "uniform", or one probability for each category. With None they could be anything,
            and there are only the intervals from (p - (1 - α))/α to p/α, widened for sampling.
        confidence: The level of each interval.
        fixed_count: Exactly that share of the records is genuine, as after appending, and not
            each record by chance. It narrows the intervals.
    """
    if isinstance(decoys, Mapping):
        if not isinstance(counts, Mapping) or not set(decoys) <= set(counts):
            raise InputError("Decoys given by name need counts by name, for each of those names.")
        decoys = [decoys.get(name, 0.0) for name in counts]
    named = isinstance(counts, Mapping)
    totals = arguments.masses(
        list(counts.values()) if isinstance(counts, Mapping) else counts, "The counts"
    )
    if (totals % 1).any():
        raise InputError(
            "The counts must be whole numbers of records. For survey weights, use inject.estimate."
        )
    records = float(totals.sum())
    tally = among_decoys(totals / records, records, arguments.share(genuine), decoys)
    categories = list(counts) if named else range(len(totals))  # type: ignore[arg-type]
    return shares_from(tally, categories, confidence, fixed_count)


def observed_rates(
    totals: Totals, records: int, weights: Floats | None
) -> tuple[Floats, Floats | float]:
    """Each category's rate, and its effective number of records after Korn and Graubard."""
    seen = totals(None)
    if weights is None or weights.min() == weights.max():
        return seen / records, records
    observed, inside = totals(weights).clip(0, 1), totals(weights**2)
    kish = effective_records(weights)
    variance = inside * (1 - observed) ** 2 + (1 / kish - inside) * observed**2
    inverse_size = variance / np.maximum(observed * (1 - observed), 1e-12)
    # One record's worth of the average keeps a category that is rare or absent from seeming exact.
    evidence = np.minimum(seen, records - seen)
    return observed, (evidence + 1) / (evidence * inverse_size + 1 / kish)


def among_decoys(
    observed: Floats, records: Floats | float, genuine: float, decoys: ArrayLike | None
) -> Tally:
    categories = arguments.category_count(len(observed))
    if decoys is None:
        return Tally(observed, records, 0.0, genuine, 1 - genuine)
    return Tally(
        observed, records, (1 - genuine) * arguments.decoy_shares(decoys, categories), genuine
    )


def shares_from(
    tally: Tally,
    categories: Sequence[Any],
    confidence: float,
    fixed_count: bool = False,
    method: str = "informed, debiased",
    weights: Floats | None = None,
) -> ShareEstimate:
    """The intervals come from the unbiased shares, and are only stretched to hold the value."""
    confidence = checks.probability(confidence, "confidence")
    refuted = falls_short(tally.observed, tally.records, tally.floor)
    value, notes = None, [MISFIT, _INSTEAD] if refuted else []
    if refuted or tally.slack:
        least = tally.slope if weights is None else least_genuine_weight(weights, tally.slope)
        tally = among_decoys(tally.observed, tally.records, least, None)
        low, high = tally.limits(1 - confidence)
        method, notes = ANY_DECOYS, notes or [_UNIDENTIFIED]
    else:
        fixed_count = fixed_count and tally.slope < 1
        low, high = (tally.fixed_count_limits if fixed_count else tally.limits)(1 - confidence)
        value = best_shares(tally, shrink=not fixed_count)
        low, high = np.minimum(low, value), np.maximum(high, value)
        if len(value) >= LEAST_CATEGORIES and tally.noise > 1 / len(value):
            notes.append(MOSTLY_NOISE)
    return ShareEstimate(
        value, low, high, confidence, method, tuple(notes), categories=categories, tally=tally
    )


def best_shares(tally: Tally, shrink: bool = True) -> Floats:
    if shrink and np.ptp(tally.floor) == 0:
        records, floor = float(np.median(tally.records)), float(np.max(tally.floor))
        return onto_simplex(shrunk(tally.observed, records, floor, tally.slope))
    return onto_simplex((tally.observed - tally.floor) / tally.slope)
