"""What each attack makes of a pair of hypotheses. All masses are logarithms."""

from typing import Any

import numpy as np
import scipy

from chary.core.errors import InputError
from chary.core.types import Floats
from chary.inject.bounds.cells import Cells, blend, log, total_variation
from chary.inject.domains.arguments import Frozen

Pair = tuple[Floats, Floats]


def uniform_support(distributions: list[Frozen]) -> tuple[float, float]:
    """The least range that holds all of `distributions`, for uniform decoys to cover."""
    ends = np.array([each.support() for each in distributions], dtype=float)
    if np.isinf(ends).any():
        raise InputError(
            "Uniform decoys need a range, and these distributions are unbounded. "
            "Give it as support=(low, high)."
        )
    return float(ends.min()), float(ends.max())


def uniform_decoys(cells: Cells, support: tuple[float, float] | None) -> Floats:
    volumes = cells.within(support)
    if not volumes.any():
        raise InputError(f"The range {support} of the uniform decoys holds no possible value.")
    return log(volumes / volumes.sum())


def informed(log_p: Floats, log_q: Floats, genuine: float, log_decoys: Floats) -> Pair:
    """The same decoys under both hypotheses, as a learner who knows them sees it."""
    return blend(log_p, log_decoys, genuine), blend(log_q, log_decoys, genuine)


def mimic(log_p: Floats, log_q: Floats, genuine: float) -> Pair:
    """Each hypothesis is injected with the other.

    Below α = ½ a plain swap overshoots, and the two differ again. The attacker then injects
    (αQ + (1 - 2α)H)/(1 - α) and its mirror, with H = (P + Q)/2, which leaves H in both cases.
    """
    share = max(genuine, 0.5)
    return blend(log_p, log_q, share), blend(log_q, log_p, share)


def unrestricted(log_p: Floats, log_q: Floats, genuine: float) -> Pair:
    """The closest two mixtures that any decoys can make (Huber's least favourable pair).

    They are equal when T ≤ (1 - α)/α. Otherwise each is topped up where the other hypothesis is
    far likelier, which caps the likelihood ratio, and minimises every f-divergence at once.
    """
    if genuine == 1:
        return log_p, log_q
    p, q = genuine * np.exp(log_p), genuine * np.exp(log_q)
    if genuine * total_variation(log_p, log_q) <= 1 - genuine:
        envelope = np.maximum(p, q)
        same = log(envelope / envelope.sum())
        return same, same
    return _topped_up(p, q, 1 - genuine), _topped_up(q, p, 1 - genuine)


def _topped_up(own: Floats, other: Floats, budget: float) -> Floats:
    def overspent(ratio: float) -> Any:
        return np.maximum(ratio * other - own, 0).sum() - budget

    ratio = scipy.optimize.brentq(overspent, 0, 1, xtol=1e-300) if overspent(1) > 0 else 1
    return log(np.maximum(own, ratio * other))
