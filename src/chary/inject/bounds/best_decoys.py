"""The attacker's problem: the decoys that leave a set of hypotheses hardest to tell apart."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from chary.core import checks
from chary.core.errors import InputError
from chary.core.types import Floats
from chary.inject.bounds.cells import blend, jeffreys, on_cells
from chary.inject.domains import arguments
from chary.inject.domains.arguments import Frozen

MAX_HYPOTHESES = 64
_HOPELESS = 1e9  # stands for an infinite divergence, which a simplex search cannot compare


@dataclass(frozen=True)
class Attack:
    """The decoys that `best_attack` found.

    Args:
        decoys: Their distribution. Against a blind learner, a list with one for each hypothesis.
        divergence: KL between the mixtures, summed over all ordered pairs. For two, this is J.
    """

    decoys: Any
    divergence: float


def best_attack(
    hypotheses: Sequence[Frozen],
    genuine: float,
    *,
    learner: str = "informed",
    family: Callable[..., Frozen] | None = None,
    start: Sequence[float] | None = None,
) -> Attack:
    """The decoys that leave the least divergence between hypotheses.

    For probability vectors the search covers every distribution, and its optimum is global. In a
    family of `scipy.stats` distributions the optimum is local.

    Args:
        hypotheses: Probability vectors, or `scipy.stats` distributions.
        genuine: The share of genuine records, α.
        learner: An "informed" one faces the same decoys whatever the truth. A "blind" one faces
            decoys that are chosen for each hypothesis.
        family: For `scipy.stats` hypotheses, the function from parameters to the decoys.
        start: The parameters to search from. A family of location and scale needs none.
    """
    genuine = arguments.share(genuine)
    count = checks.whole(len(hypotheses), "The number of hypotheses", 2, MAX_HYPOTHESES)
    blind = checks.choice(learner, "learner", ["informed", "blind"]) == "blind"
    if (family is not None) != arguments.is_frozen(hypotheses[0]):
        raise InputError(
            "Give either probability vectors and no family, or scipy.stats hypotheses and the "
            "family of the decoys, such as family=scipy.stats.norm."
        )
    if family is None:
        genuine_masses = genuine * np.exp(on_cells(hypotheses).log_masses)
        decoys = list(_best_vectors(genuine_masses, 1 - genuine, count if blind else 1))
    else:
        decoys = _best_members(
            hypotheses, genuine, family, _starts(hypotheses, family, start), blind
        )
    return Attack(decoys if blind else decoys[0], _summed_divergence(hypotheses, decoys, genuine))


def _summed_divergence(hypotheses: Sequence[Frozen], decoys: list[Frozen], genuine: float) -> float:
    log_masses = on_cells([*hypotheses, *decoys]).log_masses
    mixed = blend(log_masses[: len(hypotheses)], log_masses[len(hypotheses) :], genuine)
    return sum(jeffreys(*pair) for pair in itertools.combinations(mixed, 2))


def _best_vectors(genuine_masses: Floats, budget: float, rows: int) -> Floats:
    count, letters = genuine_masses.shape
    envelope = genuine_masses.max(axis=0)
    spare = 1 - envelope.sum()
    if budget == 0:
        return np.full((rows, letters), 1 / letters)
    if rows > 1 and spare >= 0:  # every hypothesis can be filled up to one common mixture
        return np.asarray((envelope + spare / letters - genuine_masses) / budget)

    # Decoys are squares, normalised, so the search is unconstrained and can still reach zero.
    def summed(flat: Floats) -> tuple[float, Floats]:
        roots = flat.reshape(rows, letters)
        norms = np.square(roots).sum(axis=1, keepdims=True)
        decoys = roots**2 / norms
        mixed = genuine_masses + budget * decoys + 1e-300
        excess, log_excess = mixed - mixed.mean(axis=0), np.log(mixed / mixed[0])
        log_excess -= log_excess.mean(axis=0)
        total = float((excess * log_excess).sum()) + 1e-300
        slopes = (log_excess + excess / mixed).reshape(rows, count // rows, letters).sum(axis=1)
        slopes -= (slopes * decoys).sum(axis=1, keepdims=True)
        return float(np.log(total)), (2 * budget * slopes * roots / norms / total).ravel()

    even = np.ones(rows * letters)
    tolerances = {"ftol": 1e-14, "gtol": 1e-10, "maxiter": 2000}
    found = scipy.optimize.minimize(summed, even, jac=True, method="L-BFGS-B", options=tolerances)
    squares = np.square(found.x.reshape(rows, letters))
    return np.asarray(squares / squares.sum(axis=1, keepdims=True))


def _starts(
    hypotheses: Sequence[Frozen], family: Callable[..., Frozen], start: Sequence[float] | None
) -> Floats:
    """Parameters to search from: one row per hypothesis, near it if the family allows."""
    if start is not None:
        return np.tile(checks.numbers(start, "start", 1), (len(hypotheses), 1))
    if not isinstance(family, scipy.stats.rv_continuous) or family.numargs:
        raise InputError("This family needs a first guess at its parameters: give start=(...).")
    quartiles = np.array([each.ppf([0.25, 0.5, 0.75]) for each in hypotheses])
    standard = family.ppf([0.25, 0.5, 0.75])
    scales = np.ptp(quartiles, axis=1) / np.ptp(standard)
    return np.column_stack([quartiles[:, 1] - scales * standard[1], scales])


def _best_members(
    hypotheses: Sequence[Frozen],
    genuine: float,
    family: Callable[..., Frozen],
    starts: Floats,
    blind: bool,
) -> list[Frozen]:
    def members(flat: Floats) -> list[Frozen]:
        return [family(*row) for row in flat.reshape(-1, starts.shape[1])]

    def summed(flat: Floats) -> float:
        decoys = members(flat)
        if any(np.isnan(each.support()).any() for each in decoys):
            return _HOPELESS
        return min(_summed_divergence(hypotheses, decoys, genuine), _HOPELESS)

    central, spread = starts.mean(axis=0), np.ptp(starts, axis=0)
    guesses = [central, central + spread[::-1], *starts]
    if blind:
        guesses = [np.tile(guess, len(starts)) for guess in guesses] + [starts[::-1].ravel()]
    guess = min(guesses, key=summed)
    # SciPy's own first simplex scales with each parameter, and barely moves a location of zero.
    step = 0.3 * np.resize(np.maximum(spread, np.abs(central[-1]) or 1.0), len(guess))
    options = {"initial_simplex": np.vstack([guess, guess + np.diag(step)]), "fatol": 1e-8}
    options["xatol"] = 1e-2 * step.min()
    return members(scipy.optimize.minimize(summed, guess, method="Nelder-Mead", options=options).x)
