"""The learner of the uniform and split covers: screen, search, refit, and again."""

import itertools
import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from chary.core.types import Floats, Indices
from chary.covert.learning import fitting
from chary.covert.learning.budget import ASSUMED_TERMS, HIGHEST_DEGREE, MOST_WORK, SEARCHED_DEGREE
from chary.covert.learning.observations import Observations
from chary.covert.learning.regression import Regression, prune, regress, thresholds
from chary.covert.space.bits import Term

if TYPE_CHECKING:
    from chary.covert.learning.screening import Screen

_MOST_SCORED = 10**6  # terms times rows; so few are tried without Numba, which is slow to load
_WORK = (MOST_WORK / 1000, MOST_WORK / 100, MOST_WORK / 10, MOST_WORK)  # tried in turn
_TRIAL_RATE = 0.5  # terms are taken on trial at this false-term rate, as each may uncover others
_FEW_ROWS = 500
_UNHINTED_EFFORT = 0.02
_ROUNDS = 60
_ROOM = 200  # for terms, at least
_MOST_CELLS = 10**8  # terms times rows, which bounds the memory


def learn(
    observations: Observations,
    *,
    suspects: Sequence[int] | None = None,
    max_degree: int | None = None,
    max_terms: int | None = None,
    effort: float = 1.0,
) -> fitting.Fit:
    """Find the significant terms among `suspects`, and fit them.

    `max_terms` only guides the search: further terms are reported if they are there. `effort`
    scales the work spent before giving up.
    """
    factors = np.arange(observations.factors) if suspects is None else np.unique(suspects)
    sample = fitting.first_sample(observations)
    if sample is None:
        return fitting.without_data(observations)
    # The search's test needs some 30 rows more than it has terms, however clean the data.
    small = len(sample) < min(32 + len(factors) // 2, 64)
    if small and (classical := fitting.main_effects(sample, factors)):
        return classical
    degree = min(max_degree or SEARCHED_DEGREE, HIGHEST_DEGREE, len(factors))
    # Few rows seldom prove a term of a degree that the user had no reason to expect.
    if max_degree is None and observations.relations is None and len(sample) <= _FEW_ROWS:
        effort = min(effort, _UNHINTED_EFFORT)
    pursuit = _Pursuit(observations, factors, degree, max_terms or ASSUMED_TERMS, effort)
    return fitting.conclude(pursuit.run(regress(sample, [])), factors)


class _Pursuit:
    def __init__(
        self, observations: Observations, suspects: Indices, degree: int, terms: int, effort: float
    ) -> None:
        self._observations = observations
        self._suspects = suspects
        self._degree = degree
        self._terms = terms
        self._effort = effort
        self._tried: set[Term] = set()

    @cached_property
    def _screen(self) -> "Screen":
        from chary.covert.learning.screening import Screen

        return Screen(self._observations, self._suspects)

    def run(self, fit: Regression) -> Regression:
        room = min(max(_ROOM, 2 * self._terms), len(fit.sample) // 3)
        room = min(room, max(_MOST_CELLS // len(fit.sample), self._terms))
        for _ in range(_ROUNDS):
            if fit.is_exact or len(fit.terms) >= room:
                break
            if not (found := self._find(fit)[: room - len(fit.terms)]):
                break
            terms = [*fit.terms, *found]
            before = len(fit.terms)
            fit = prune(fit.sample, terms, len(self._suspects), _TRIAL_RATE)
            if (sample := fitting.revised_sample(fit)) is not fit.sample:
                fit = prune(sample, terms, len(self._suspects), _TRIAL_RATE)
            # A term that failed its trial gets another once the model has grown.
            self._tried = set() if len(fit.terms) > before else self._tried.union(found)
        return fit

    def _find(self, fit: Regression) -> list[Term]:
        """New terms worth a trial, best first, from the least work that finds any."""
        seen, degrees = self._tried.union(fit.terms), range(1, self._degree + 1)
        if (
            sum(math.comb(len(self._suspects), d) for d in degrees) * len(fit.sample)
            <= _MOST_SCORED
        ):
            every = (t for d in degrees for t in itertools.combinations(self._suspects.tolist(), d))
            scored = self._promising(fit, [term for term in every if term not in seen])
            return [term for _, term in sorted(scored, reverse=True)]
        from chary.covert.learning.search import Search

        missing = max(self._terms - len(fit.terms), 2)
        residuals = np.full(len(self._observations.values), np.nan)
        residuals[fit.sample.index] = fit.tamed
        known = np.isin(self._suspects, [factor for term in fit.terms for factor in term])
        chances = self._screen.chances(residuals, known, missing * (self._degree + 1) / 2)
        rows = _independent_rows(fit)
        search = Search(
            self._observations, rows, residuals[rows], self._suspects, chances, self._degree
        )
        share = max(fit.sample.likeness(fit.tamed), 0.5) / missing
        for work in _WORK[: self._levels(fit)]:
            found: list[tuple[float, Term]] = []
            dear = work > _WORK[1]
            if work == _WORK[2] and _additive_share(fit, self._suspects) > 0.5:
                break  # what is left is many small effects, which no search finds
            # With the factors ranked, cheap searches leave mostly terms of high degree.
            for degree in reversed(degrees) if dear and self._screen.sees_likeness else degrees:
                terms = search.candidates(degree, work * self._effort, share)
                fresh = [term for term in dict.fromkeys(terms) if term not in seen]
                seen.update(fresh)
                found += self._promising(fit, fresh)
                if found and dear:
                    break  # the search is easier with these terms gone
            if found:
                return [term for _, term in sorted(found, reverse=True)]
        return []

    def _promising(self, fit: Regression, terms: list[Term]) -> list[tuple[float, Term]]:
        strength: Floats = fit.score(terms) / thresholds(terms, len(self._suspects), _TRIAL_RATE)
        return [(z, term) for z, term in zip(strength.tolist(), terms, strict=True) if z >= 1]

    def _levels(self, fit: Regression) -> int:
        """How far to go in `_WORK`: not far, once there is no sign of anything left."""
        sure = fit.z_scores >= thresholds(fit.terms, len(self._suspects))
        complete = sure.sum() >= self._terms
        if not self._screen.sees_likeness:
            return 2 if complete else len(_WORK)
        likeness_z = fit.sample.likeness(fit.tamed) * math.sqrt(fit.sample.pairs)
        if likeness_z > 3:
            return 3 if complete else len(_WORK)
        return 1 if complete else 2


def _additive_share(fit: Regression, suspects: Indices) -> float:
    """A cautious estimate of the residuals' variance that main effects hold between them."""
    if len(suspects) > fit.sample.units or fit.sample.units > 5000:
        return 0.0
    scores = fit.score([(factor,) for factor in suspects.tolist()])
    return float(scores @ scores - len(suspects) - math.sqrt(2 * len(suspects))) / fit.sample.units


def _independent_rows(fit: Regression) -> Indices:
    """Every row, but of two that are alike only the one with the larger residual."""
    sample = fit.sample
    if sample.likeness(fit.tamed) < 0.2:
        return sample.index
    size = np.abs(fit.tamed)
    leads = size[sample.firsts] >= size[sample.seconds]
    leaders = np.where(leads, sample.index[sample.firsts], sample.index[sample.seconds])
    return np.concatenate([leaders, sample.index[2 * sample.pairs :]])
