"""How far apart two hypotheses remain once decoys are mixed in: exactly, and in closed form."""

import math
from dataclasses import dataclass

import numpy as np

from chary.core import checks
from chary.inject.bounds import attacks
from chary.inject.bounds.cells import Cells, hellinger, jeffreys, on_cells, total_variation
from chary.inject.domains import arguments
from chary.inject.domains.arguments import Frozen

# The finite and mimic forms are attained, so rounding alone could put them below the exact sum.
_ROUNDING = 1 + 1e-10


@dataclass(frozen=True)
class Divergence:
    """J, the sum of the two KL divergences between two hypotheses, per record and in nats.

    Args:
        exact: J after the attack.
        bound: The closed form, which is never below `exact`.
        clean: J without decoys.
        total_variation: T, half the L1 distance, without decoys.
        retained: `exact` over `clean`, at most α. Where `clean` is infinite, that ratio of
            Hellinger distances.
    """

    exact: float
    bound: float
    clean: float
    total_variation: float
    retained: float


def divergence(
    p: Frozen,
    q: Frozen,
    genuine: float,
    attack: str | Frozen = "uniform",
    *,
    support: tuple[float, float] | None = None,
) -> Divergence:
    """How far apart two hypotheses remain once decoys are mixed in.

    Args:
        p: One hypothesis: a probability vector, or a `scipy.stats` distribution.
        q: The other.
        genuine: The share of genuine records, α.
        attack: "uniform", or the decoys' distribution, both known to the learner. Or "mimic" or
            "unrestricted", against a blind learner.
        support: The range of uniform decoys. By default, all possible values.
    """
    genuine = arguments.share(genuine)
    if support is not None:
        support = checks.interval(support, "support")
    if not isinstance(attack, str):
        cells = on_cells([p, q, attack])
        log_p, log_q, log_decoys = cells.log_masses
        mixed = attacks.informed(log_p, log_q, genuine, log_decoys)
        bound = genuine * jeffreys(log_p, log_q)  # J is convex
    elif checks.choice(attack, "attack", ["uniform", "mimic", "unrestricted"]) == "uniform":
        if support is None and arguments.is_frozen(p) and arguments.is_frozen(q):
            support = attacks.uniform_support([p, q])
        cells = on_cells([p, q], support)
        log_p, log_q = cells.log_masses
        mixed = attacks.informed(log_p, log_q, genuine, attacks.uniform_decoys(cells, support))
        bound = _uniform_bound(cells, genuine, support)
    else:
        log_p, log_q = on_cells([p, q]).log_masses
        inject = attacks.mimic if attack == "mimic" else attacks.unrestricted
        mixed = inject(log_p, log_q, genuine)
        bound = _mimic_bound(total_variation(log_p, log_q), genuine)

    exact, clean = jeffreys(*mixed), jeffreys(log_p, log_q)
    after, before = (
        (exact, clean) if clean < math.inf else (hellinger(*mixed), hellinger(log_p, log_q))
    )
    retained = after / before if before else 0.0
    return Divergence(exact, bound * _ROUNDING, clean, total_variation(log_p, log_q), retained)


def effective_sample_size(
    records: int,
    p: Frozen,
    q: Frozen,
    genuine: float,
    attack: str | Frozen = "uniform",
    *,
    support: tuple[float, float] | None = None,
) -> float:
    """How many clean records tell two hypotheses apart as well as the mixed ones do.

    Args:
        records: The number of mixed records.
        p: One hypothesis: a probability vector, or a `scipy.stats` distribution.
        q: The other.
        genuine: The share of genuine records, α.
        attack: "uniform", or the decoys' distribution, both known to the learner. Or "mimic" or
            "unrestricted", against a blind learner.
        support: The range of uniform decoys. By default, all possible values.
    """
    retained = divergence(p, q, genuine, attack, support=support).retained
    return arguments.record_count(records) * retained


def _uniform_bound(cells: Cells, genuine: float, support: tuple[float, float] | None) -> float:
    """2αT·ln(1 + αKT/(1 - α)) on K letters, and α²V‖p - q‖²/(1 - α) on a volume V.

    Values that the decoys do not cover add α times their clean divergence.
    """
    log_p, log_q = cells.log_masses
    if genuine == 1:
        return math.inf if (log_p != log_q).any() else 0.0
    covered = cells.within(support) > 0
    uncovered = genuine * jeffreys(log_p[~covered], log_q[~covered])
    gaps, volumes = (np.exp(log_p) - np.exp(log_q))[covered], cells.volumes[covered]
    odds = genuine / (1 - genuine)
    if cells.continuous:
        return uncovered + genuine * odds * float(volumes.sum() * (gaps**2 / volumes).sum())
    distance = total_variation(log_p, log_q)
    return uncovered + 2 * genuine * distance * math.log1p(odds * len(gaps) * distance)


def _mimic_bound(distance: float, genuine: float) -> float:
    """2T(2α - 1)·ln(α/(1 - α)) above α = ½. An unrestricted attacker can mimic, and do better."""
    if genuine <= 0.5 or distance == 0:
        return 0.0
    if genuine == 1:
        return math.inf
    return 2 * distance * (2 * genuine - 1) * math.log(genuine / (1 - genuine))
