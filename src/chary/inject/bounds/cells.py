"""Distributions as masses on shared cells, so that every divergence is a sum.

A cell is a letter of a finite alphabet, an integer, or a quadrature node. Masses are kept as
logarithms, since far tails underflow and still count.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from chary.core import checks
from chary.core.errors import InputError
from chary.core.types import Floats
from chary.inject.domains import arguments
from chary.inject.domains.arguments import Frozen

MAX_INTEGER_CELLS = 5_000_000

# Panels end at these quantiles of each distribution, from both sides. They follow its mass
# wherever it lies, and close in geometrically on tails and on poles of the density.
_QUANTILES = np.r_[np.geomspace(1e-15, 0.02, 40), np.linspace(0.04, 0.5, 24)]
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(6)


@dataclass(frozen=True)
class Cells:
    points: Floats
    volumes: Floats
    log_masses: Floats
    """One row per distribution."""
    continuous: bool = False

    def within(self, support: tuple[float, float] | None) -> Floats:
        """The volume of each cell that lies in `support`, and zero for the others."""
        low, high = support or (-np.inf, np.inf)
        return self.volumes * ((low <= self.points) & (self.points <= high))


def log(masses: Floats | float) -> Floats:
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(masses))


def on_cells(distributions: Sequence[Frozen], support: tuple[float, float] | None = None) -> Cells:
    """Probability vectors, or `scipy.stats` distributions, on cells that also cover `support`."""
    frozen = [arguments.is_frozen(each) for each in distributions]
    if not any(frozen):
        size = len(checks.numbers(distributions[0], "The probabilities", 1))
        rows = [arguments.probabilities(each, "The probabilities", size) for each in distributions]
        return Cells(np.arange(size, dtype=float), np.ones(size), log(np.array(rows)))
    if not all(frozen) or len({hasattr(each, "pdf") for each in distributions}) > 1:
        raise InputError(
            "The distributions must be of one kind: all probability vectors, all continuous "
            "scipy.stats distributions, or all discrete ones."
        )
    if any(np.isnan(each.support()).any() for each in distributions):
        raise InputError("A distribution has parameters that its family does not allow.")
    place = _on_nodes if hasattr(distributions[0], "pdf") else _on_integers
    with np.errstate(all="ignore"):
        return place(distributions, support or ())


def _on_nodes(distributions: Sequence[Frozen], extra_edges: Sequence[float]) -> Cells:
    marks = [np.r_[d.ppf(_QUANTILES), d.isf(_QUANTILES), d.support()] for d in distributions]
    edges = np.unique(np.concatenate([*marks, extra_edges]))
    edges = edges[np.isfinite(edges)]
    half_widths = np.diff(edges)[:, None] / 2
    points = (edges[:-1, None] + half_widths * (1 + _NODES)).ravel()
    volumes = (half_widths * _NODE_WEIGHTS).ravel()
    log_masses = np.array([each.logpdf(points) for each in distributions]) + log(volumes)
    # Rounding can put a node on the edge of a support, where the density is off or infinite.
    sound = ~np.isin(points, edges) & (log_masses < np.inf).all(axis=0)
    return Cells(points[sound], volumes[sound], log_masses[:, sound], continuous=True)


def _on_integers(distributions: Sequence[Frozen], extra_edges: Sequence[float]) -> Cells:
    ends = [end for d in distributions for end in d.ppf([1e-14, 1 - 1e-14])] + list(extra_edges)
    if not np.ptp(ends) < MAX_INTEGER_CELLS:
        raise InputError(f"The distributions spread over more than {MAX_INTEGER_CELLS:,} integers.")
    points = np.arange(np.floor(min(ends)), np.ceil(max(ends)) + 1)
    log_masses = np.array([each.logpmf(points) for each in distributions])
    return Cells(points, np.ones(len(points)), log_masses)


def blend(log_first: Floats, log_second: Floats, share: float) -> Floats:
    """The mixture `share` * first + (1 - `share`) * second."""
    return np.logaddexp(log(share) + log_first, log(1 - share) + log_second)


def kl(log_p: Floats, log_q: Floats) -> float:
    if (np.isfinite(log_p) & np.isinf(log_q)).any():
        return np.inf
    present = np.isfinite(log_p)
    return max(0.0, float(np.exp(log_p[present]) @ (log_p[present] - log_q[present])))


def jeffreys(log_p: Floats, log_q: Floats) -> float:
    """J = KL(P, Q) + KL(Q, P), summed from terms that are never negative."""
    differs = log_p != log_q
    larger = np.maximum(log_p, log_q)[differs]
    log_ratio = np.abs(log_p[differs] - log_q[differs])
    if np.isinf(log_ratio).any():
        return np.inf
    return float(np.exp(larger) @ (-np.expm1(-log_ratio) * log_ratio))


def total_variation(log_p: Floats, log_q: Floats) -> float:
    """T, half the L1 distance."""
    return min(1.0, float(np.abs(np.exp(log_p) - np.exp(log_q)).sum() / 2))


def hellinger(log_p: Floats, log_q: Floats) -> float:
    """The squared Hellinger distance, 1 - sum(sqrt(p * q))."""
    return min(1.0, float(np.square(np.exp(log_p / 2) - np.exp(log_q / 2)).sum() / 2))
