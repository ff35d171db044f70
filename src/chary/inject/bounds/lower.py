"""Minimax lower bounds for frequencies, one-parameter families, means and linear regression."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import scipy
from numpy.typing import ArrayLike

from chary.core import checks
from chary.core.types import Floats
from chary.inject.bounds import attacks
from chary.inject.bounds.cells import blend, hellinger, kl, log, on_cells
from chary.inject.bounds.minimax import best_gap, binary_two_point, cube_fano, fano, two_point
from chary.inject.domains import arguments
from chary.inject.domains.arguments import Frozen
from chary.inject.domains.declared import Range
from chary.inject.mechanisms.schemes import Scheme

MAX_FEATURES = 10_000
_FANO_POINTS = 5  # on a line, more points than this cost more information than they add


@dataclass(frozen=True)
class LowerBound:
    """No estimator's worst mean squared error, per category or coefficient, is below `risk`.

    Args:
        le_cam: The bound by Le Cam's method.
        fano: The bound by Fano's.
        assouad: The bound by Assouad's. Zero for a single parameter, where it is Le Cam's again.
        hardest: The two values of the parameter that gave `le_cam`.
        effective_records: Clean records that tell that pair apart as well, by Hellinger distance.
    """

    le_cam: float
    fano: float
    assouad: float
    hardest: tuple[float, float]
    effective_records: float

    @property
    def risk(self) -> float:
        """The best of the three bounds."""
        return max(self.le_cam, self.fano, self.assouad)

    @property
    def rmse(self) -> float:
        """The root of `risk`."""
        return math.sqrt(self.risk)


@dataclass(frozen=True)
class _Hypotheses:
    """Two hypotheses before and after an attack."""

    clean: attacks.Pair
    mixed: attacks.Pair


Hardest = tuple[float, tuple[float, float], float]


def _hardest_pair(
    attacked: Callable[[float, float], _Hypotheses],
    within: tuple[float, float],
    records: int,
    risk: Callable[[float, attacks.Pair], float] | None = None,
    positions: tuple[float, ...] = (0.5,),
) -> Hardest:
    """Le Cam's bound at its best gap and position in the range, that pair, and its worth."""
    low, high = within

    def pair(position: float, gap: float) -> tuple[float, float]:
        first = low + position * (high - low - gap)
        return first, min(first + gap, high)

    def search(position: float) -> tuple[float, tuple[float, float]]:
        def bound(gap: float) -> float:
            first, second = pair(position, gap)
            mixed = attacked(first, second).mixed
            general = two_point(second - first, hellinger(*mixed), records)
            return max(general, risk(second - first, mixed)) if risk else general

        best, gap = best_gap(bound, high - low, records)
        return best, pair(position, gap)

    best, hardest = max(map(search, positions), key=lambda found: found[0])
    seen = attacked(*hardest)
    return best, hardest, records * hellinger(*seen.mixed) / max(hellinger(*seen.clean), 1e-300)


def frequency_bound(
    records: int, genuine: float, categories: int = 2, decoys: ArrayLike | None = "uniform"
) -> LowerBound:
    """The least error in the shares of some categories.

    Args:
        records: The number of records, genuine and planted.
        genuine: The share of them that are genuine, α.
        categories: The number of categories.
        decoys: "uniform", one probability for each category, or None for a blind learner.
    """
    records, genuine = arguments.record_count(records), arguments.share(genuine)
    categories = arguments.category_count(categories)
    # A blind learner does no better than one who is told that the decoys are uniform.
    shares = np.sort(arguments.decoy_shares("uniform" if decoys is None else decoys, categories))
    noisiest = np.array([shares[-1], shares[-2], shares[:-2].sum()])

    def attacked(first: float, second: float) -> _Hypotheses:
        log_p, log_q = log(np.array([[first, 1 - first, 0], [second, 1 - second, 0]]))
        if decoys is None:
            return _Hypotheses((log_p, log_q), attacks.unrestricted(log_p, log_q, genuine))
        return _Hypotheses((log_p, log_q), attacks.informed(log_p, log_q, genuine, log(noisiest)))

    def exactly(gap: float, mixed: attacks.Pair) -> float:
        return binary_two_point(gap, (math.exp(mixed[0][0]), math.exp(mixed[1][0])), records)

    # Where the mixture is nearest to a fair coin, a share is hardest to estimate.
    fairest = 0.5 + (1 - genuine) * (noisiest[1] - noisiest[0]) / (2 * genuine)
    binary = categories == 2 or decoys is None
    le_cam, hardest, worth = _hardest_pair(
        attacked, (0, 1), records, exactly if binary else None, (max(0.0, float(fairest)), 0.0)
    )
    fano_total, assouad_total = _paired_categories(records, genuine, shares)
    return LowerBound(
        2 * le_cam / categories, fano_total / categories, assouad_total / categories, hardest, worth
    )


def _paired_categories(records: int, genuine: float, shares: Floats) -> tuple[float, float]:
    """Fano and Assouad on a cube: each pair of categories holds 1/m, tilted either way."""
    pairs = len(shares) // 2
    if pairs == 1:
        return 0.0, 0.0
    centre = genuine / (2 * pairs) + (1 - genuine) * shares[-2 * pairs :].reshape(pairs, 2)
    centre, repeats = np.unique(centre, axis=0, return_counts=True)

    def corners(gap: float) -> tuple[Floats, Floats]:
        tilt = genuine * gap / 2 * np.array([1, -1])
        return np.maximum(centre + tilt, 0), np.maximum(centre - tilt, 0)

    def by_fano(gap: float) -> float:
        to_centre = [scipy.special.kl_div(side, centre).sum(axis=1) for side in corners(gap)]
        return cube_fano(2 * gap**2, records * float(repeats @ np.max(to_centre, axis=0)), pairs)

    def by_assouad(gap: float) -> float:
        one, other = corners(gap)
        distances = np.square(np.sqrt(one) - np.sqrt(other)).sum(axis=1) / 2
        return float(gap**2 / 2 * repeats @ np.exp(2 * records * np.log1p(-distances)))

    return best_gap(by_fano, 1 / pairs, records)[0], best_gap(by_assouad, 1 / pairs, records)[0]


def scheme_bound(scheme: Scheme, records: int) -> LowerBound:
    """The least error in the shares or the mean, from `records` reports of a scheme.

    Args:
        scheme: The scheme.
        records: The number of reports.
    """
    records, genuine, sets = arguments.record_count(records), scheme.genuine, scheme.sets
    apart = 1 - sets.overlap

    def attacked(first: float, second: float) -> _Hypotheses:
        """Everyone has one of two values. A report fits the first alone, the second, or neither."""
        shares = np.array([[first, 1 - first], [second, 1 - second]])
        alone = apart * (genuine * shares + (1 - genuine) / sets.dilution)
        rest = np.maximum(1 - alone[0].sum(), 0) * np.ones((2, 1))
        (log_p, log_q), (mixed_p, mixed_q) = log(shares), log(np.hstack([alone, rest]))
        return _Hypotheses((log_p, log_q), (mixed_p, mixed_q))

    le_cam, hardest, worth = _hardest_pair(attacked, (0, 1), records, positions=(0.5, 0.0))
    if isinstance(domain := scheme.domain, Range):
        means = domain.low + domain.width * hardest[0], domain.low + domain.width * hardest[1]
        return LowerBound(le_cam * domain.width**2, 0.0, 0.0, means, worth)

    def by_assouad(gap: float) -> float:
        """As many pairs of categories as there is room for, each tilted by `gap` either way."""
        # No report is rarer than the decoys alone make it, which bounds the Hellinger distance.
        distance = apart * (genuine * gap) ** 2 * sets.dilution / (4 * (1 - genuine))
        return 2 * min(domain.size // 2, int(1 / gap)) * two_point(gap, distance, records)

    assouad = best_gap(by_assouad, 1.0, records)[0] if genuine < 1 else 0.0
    return LowerBound(2 * le_cam / domain.size, 0.0, assouad / domain.size, hardest, worth)


def _hardest_members(
    members: Callable[..., Floats],
    within: tuple[float, float],
    records: int,
    genuine: float,
    decoys: Frozen | str | None,
    positions: tuple[float, ...],
) -> Hardest:
    """Le Cam's bound in a family. `members` gives a row per parameter, then any known decoys."""

    def attacked(first: float, second: float) -> _Hypotheses:
        log_p, log_q, *known = members(first, second)
        if known:
            return _Hypotheses((log_p, log_q), attacks.informed(log_p, log_q, genuine, known[0]))
        return _Hypotheses((log_p, log_q), attacks.unrestricted(log_p, log_q, genuine))

    def mimicked(reach: float, first: float, second: float) -> _Hypotheses:
        rivals = (first + second + reach * (second - first) * np.array([1, -1])) / 2
        log_p, log_q, *planted = members(first, second, *rivals.clip(*within).tolist())
        mixed = blend(log_p, planted[0], genuine), blend(log_q, planted[1], genuine)
        return _Hypotheses((log_p, log_q), mixed)

    if not isinstance(decoys, str):
        return _hardest_pair(attacked, within, records, positions=positions)
    # The even blend that hides everything below α = ½ is not in the family. A mimic can swap the
    # two hypotheses, or reach just so far past their midpoint that both mixtures average to it.
    reaches = {1.0, genuine / (1 - genuine) if genuine < 1 else 1.0}
    return max(
        _hardest_pair(partial(mimicked, reach), within, records, positions=positions)
        for reach in reaches
    )


def _known(decoys: Frozen | str | None) -> list[Frozen]:
    if isinstance(decoys, str):
        checks.choice(decoys, "An attack given by name", ["mimic"])
    return [] if decoys is None or isinstance(decoys, str) else [decoys]


def family_bound(
    family: Callable[[float], Frozen],
    within: tuple[float, float],
    records: int,
    genuine: float,
    decoys: Frozen | str | None,
) -> LowerBound:
    """The least error in the parameter of a family of distributions.

    Args:
        family: Gives a `scipy.stats` distribution or a probability vector for each parameter.
        within: The parameter's lowest and highest values.
        records: The number of records, genuine and planted.
        genuine: The share of them that are genuine, α.
        decoys: A distribution that the learner knows; or "mimic", an unknown member of the family;
            or None, anything at all.
    """
    return _family_bound(family, within, records, genuine, decoys, (0.5, 0.0, 1.0))


def _family_bound(
    family: Callable[[float], Frozen],
    within: tuple[float, float],
    records: int,
    genuine: float,
    decoys: Frozen | str | None,
    positions: tuple[float, ...],
) -> LowerBound:
    records, genuine = arguments.record_count(records), arguments.share(genuine)
    low, high = checks.interval(within, "within")
    known, family = _known(decoys), cache(family)

    def members(*parameters: float) -> Floats:
        return on_cells([*map(family, parameters), *known]).log_masses

    le_cam, hardest, worth = _hardest_members(
        members, (low, high), records, genuine, decoys, positions
    )

    def by_fano(span: float) -> float:
        first = min(max(low, sum(hardest) / 2 - span / 2), high - span)
        points = np.linspace(first, first + span, _FANO_POINTS).clip(low, high).tolist()
        log_masses = members(*points)
        clean = log_masses[:_FANO_POINTS]
        # A blind learner's attacker injects the mirror image, which is in the family.
        mixed = blend(clean, log_masses[-1] if known else clean[::-1], genuine)
        log_average = scipy.special.logsumexp(mixed, axis=0, b=1 / _FANO_POINTS)
        information = sum(kl(each, log_average) for each in mixed) / _FANO_POINTS
        return fano(span / (_FANO_POINTS - 1), information, records, _FANO_POINTS)

    widest = min(high - low, 2.5 * (hardest[1] - hardest[0]))
    return LowerBound(le_cam, best_gap(by_fano, widest, records)[0], 0.0, hardest, worth)


def mean_bound(
    records: int,
    genuine: float,
    decoys: Frozen | str | None,
    *,
    within: tuple[float, float],
    noise: float = 1.0,
) -> LowerBound:
    """The least error in a mean. It is for normal records, and so holds for any wider class.

    Args:
        records: The number of records, genuine and planted.
        genuine: The share of them that are genuine, α.
        decoys: A distribution that the learner knows; or "mimic", an unknown member of the family;
            or None, anything at all.
        within: The mean's lowest and highest values.
        noise: The genuine records' standard deviation.
    """
    noise = checks.positive(noise, "noise")
    positions = (0.5, 0.0, 1.0) if _known(decoys) else (0.5,)
    family = partial(scipy.stats.norm, scale=noise)
    return _family_bound(family, within, records, genuine, decoys, positions)


def regression_bound(
    records: int,
    genuine: float,
    decoys: Frozen | str | None,
    *,
    features: int,
    largest: float = 1.0,
    noise: float = 1.0,
) -> LowerBound:
    """The least error in β, for y = x·β + normal noise and standard normal x.

    Args:
        records: The number of records, genuine and planted.
        genuine: The share of them that are genuine, α.
        decoys: The known distribution of a decoy's y, which ignores its x; or "mimic", a second
            linear model; or None, anything at all.
        features: The length of β.
        largest: The greatest size of a coefficient.
        noise: The standard deviation of the noise.
    """
    records, genuine = arguments.record_count(records), arguments.share(genuine)
    features = checks.whole(features, "The number of features", 1, MAX_FEATURES)
    largest = checks.positive(largest, "largest")
    noise = checks.positive(noise, "noise")
    known = _known(decoys)
    nodes, node_weights = np.polynomial.hermite_e.hermegauss(20)
    node_weights = node_weights / node_weights.sum()

    def joint(lines: list[Floats], weights: Floats) -> Floats:
        """Masses of (x, y) for each of `lines`, its heights at nodes of x with these `weights`."""
        spreads = {math.hypot(noise, math.sqrt(weights @ line**2)) for line in lines}
        covering = [scipy.stats.norm(0, spread) for spread in {noise, max(spreads)}]
        cells = on_cells([*covering, *known])
        rows = [
            log(cells.volumes / noise / math.sqrt(math.tau))
            - np.square((cells.points - line[:, None]) / noise) / 2
            for line in lines
        ]
        rows += [np.broadcast_to(cells.log_masses[-1], rows[0].shape)] * len(known)
        return (np.array(rows) + log(weights)[:, None]).reshape(len(rows), -1)

    def members(*slopes: float) -> Floats:
        return joint([slope * nodes for slope in slopes], node_weights)

    # The pair differs in every coefficient at once, along a diagonal of the box.
    reach = largest * math.sqrt(features)
    le_cam, (first, second), worth = _hardest_members(
        members, (-reach, reach), records, genuine, decoys, (0.5,)
    )

    def by_fano(gap: float) -> float:
        line = gap / 2 * math.sqrt(features) * nodes
        log_masses = joint([line, -line, 0 * line], node_weights)
        if known:
            corner, centre = blend(log_masses[[0, 2]], log_masses[-1], genuine)
        else:
            corner, centre = blend(log_masses[0], log_masses[1], genuine), log_masses[2]
        return cube_fano(gap**2, records * kl(corner, centre), features)

    def by_assouad(gap: float) -> float:
        upper = nodes > 0  # the other half only swaps the two hypotheses
        own, rest = (axis.ravel() * gap / 2 for axis in np.meshgrid(nodes[upper], nodes))
        rest = rest * math.sqrt(features - 1)
        weights = np.outer(node_weights, 2 * node_weights[upper]).ravel()
        lines = [rest + own, rest - own] + ([] if known else [-rest - own, -rest + own])
        log_masses = joint(lines, weights)
        mixed = blend(log_masses[:2], log_masses[2:], genuine)
        return features * two_point(gap, hellinger(*mixed), records)

    cube = [0.0, 0.0]
    if features > 1:
        widest = min(2 * largest, 2.5 * (second - first))
        cube = [best_gap(bound, widest, records)[0] / features for bound in (by_fano, by_assouad)]
    hardest = first / math.sqrt(features), second / math.sqrt(features)
    return LowerBound(le_cam / features, cube[0], cube[1], hardest, worth)
