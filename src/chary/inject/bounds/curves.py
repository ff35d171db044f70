"""The lower bound beside the simulated error of Chary's own estimators.

The simulations use an ordinary seeded generator: nothing in them is secret.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, ClassVar

import numpy as np
import scipy

from chary.core import checks
from chary.core.errors import InputError
from chary.core.progress import track
from chary.core.randomness import Coins
from chary.core.tables import as_table
from chary.core.types import Floats
from chary.inject.bounds.lower import (
    MAX_FEATURES,
    LowerBound,
    frequency_bound,
    mean_bound,
    regression_bound,
    scheme_bound,
)
from chary.inject.domains.arguments import Frozen
from chary.inject.domains.declared import Range
from chary.inject.estimators.estimates import Estimate
from chary.inject.estimators.frequencies import estimate_frequencies
from chary.inject.estimators.means import estimate_mean
from chary.inject.estimators.regression import estimate_regression
from chary.inject.estimators.shrinkage import onto_simplex
from chary.inject.mechanisms.schemes import Scheme

ATTACKS = ("uniform", "mimic", "unrestricted")
_CELLS_PER_POINT = 4_000_000  # what one truth's simulation may draw; past it, the runs are fewer
_LEAST_RUNS = 20

Trial = Callable[[np.random.Generator], Any]
"""One simulated data set, and the error that the estimator makes on it."""


@dataclass(frozen=True)
class Point:
    """The bound and the simulated error at one setting.

    Args:
        records: The number of records.
        genuine: The share of them that are genuine.
        bound: The error that no estimator can beat.
        simulated: Chary's RMSE at the worst of a few hard truths. None with no estimator, or if
            the records are too many to simulate.
    """

    records: int
    genuine: float
    bound: LowerBound
    simulated: float | None


def _guess(found: Estimate[Any]) -> Any:
    """What a user who must name one value would name. NaN if the interval is unbounded."""
    with np.errstate(invalid="ignore"):
        return (found.low + found.high) / 2 if found.value is None else found.value


@dataclass(frozen=True)
class FrequencyProblem:
    """The shares of some categories. A mimic is unrestricted here, as all shares are possible.

    Args:
        categories: Their number.
        attack: "uniform", "mimic" or "unrestricted".
    """

    categories: int = 2
    attack: str = "uniform"

    @property
    def subject(self) -> str:
        return f"the shares of {self.categories:,} categories"

    def bound(self, records: int, genuine: float) -> LowerBound:
        return frequency_bound(records, genuine, self.categories, self._decoys)

    @property
    def _decoys(self) -> str | None:
        return "uniform" if self.attack == "uniform" else None

    def cost(self, records: int) -> int:
        return 4000 + 20 * self.categories

    def trials(self, records: int, genuine: float, hardest: tuple[float, float]) -> list[Trial]:
        even = np.full(self.categories, 1 / self.categories)
        first = np.eye(1, self.categories)[0]
        lopsided = hardest[0] * first + (1 - hardest[0]) * np.roll(first, 1)

        def trial(truth: Floats, random: np.random.Generator) -> Floats:
            mixed = genuine * truth + (1 - genuine) * (even if self._decoys else first)
            counts = random.multinomial(records, mixed / mixed.sum())
            return onto_simplex(_guess(estimate_frequencies(counts, genuine, self._decoys))) - truth

        return [partial(trial, truth) for truth in (even, lopsided)]


@dataclass(frozen=True)
class MeanProblem:
    """The mean of normal records.

    Args:
        within: The mean's range, which uniform decoys cover.
        noise: The records' standard deviation.
        attack: "uniform", "mimic" or "unrestricted".
    """

    within: tuple[float, float]
    noise: float = 1.0
    attack: str = "uniform"

    @property
    def subject(self) -> str:
        return f"a mean under noise of {self.noise:.4g}"

    def bound(self, records: int, genuine: float) -> LowerBound:
        low, high = checks.interval(self.within, "within")
        decoys = _for_bound(self.attack, low, high)
        return mean_bound(records, genuine, decoys, within=self.within, noise=self.noise)

    def cost(self, records: int) -> int:
        return 160_000 + 10 * records if self.attack == "mimic" else 4000 + records

    def trials(self, records: int, genuine: float, hardest: tuple[float, float]) -> list[Trial]:
        low, high = self.within
        known = (low + high) / 2 if self.attack == "uniform" else None
        family = "normal" if self.attack == "mimic" else None

        def trial(truth: float, rival: float, random: np.random.Generator) -> float:
            real = random.random(records) < genuine
            values = random.normal(np.where(real, truth, rival), self.noise)
            if known is not None:
                values = np.where(real, values, random.uniform(low, high, records))
            found = estimate_mean(values, genuine, known, family=family)
            return float(np.clip(_guess(found), low, high)) - truth

        near_edge = low + (high - low) / 10
        rival = min(high, near_edge + self.noise) if family else high
        return [partial(trial, *hardest), partial(trial, near_edge, rival)]


@dataclass(frozen=True)
class RegressionProblem:
    """Slopes from -1 to 1 on standard normal features, among decoys that alter the response.

    Args:
        features: The number of slopes.
        noise: The standard deviation of the noise.
        attack: "uniform", "mimic" or "unrestricted".
    """

    features: int
    noise: float = 1.0
    attack: str = "uniform"

    @property
    def subject(self) -> str:
        return f"each of {self.features} slopes"

    @property
    def _reach(self) -> float:
        """Uniform responses cover three standard deviations of the steepest line's."""
        return 3 * math.sqrt(self.noise**2 + self.features)

    def bound(self, records: int, genuine: float) -> LowerBound:
        checks.whole(self.features, "The number of features", 1, MAX_FEATURES)
        decoys = _for_bound(self.attack, -self._reach, self._reach)
        return regression_bound(records, genuine, decoys, features=self.features, noise=self.noise)

    def cost(self, records: int) -> int:
        cells = records * (self.features + 1)
        return 160_000 + 10 * cells if self.attack == "mimic" else 8000 + cells

    def trials(self, records: int, genuine: float, hardest: tuple[float, float]) -> list[Trial]:
        def trial(truth: float, rival: float, random: np.random.Generator) -> Floats:
            real = random.random(records) < genuine
            x = random.normal(size=(records, self.features))
            y = random.normal(np.where(real, truth, rival) * x.sum(axis=1), self.noise)
            if self.attack == "mimic":
                found = estimate_regression(x, y, genuine, None, family="linear")
            else:
                y = np.where(real, y, random.uniform(-self._reach, self._reach, records))
                found = estimate_regression(x, y, genuine, 0.0)
            return np.asarray(np.nan_to_num(_guess(found))[1:].clip(-1, 1) - truth)

        if self.attack == "unrestricted":
            return []
        rival = max(-1, 0.8 - self.noise / math.sqrt(self.features))
        return [partial(trial, *hardest), partial(trial, 0.8, rival)]


@dataclass(frozen=True)
class SchemeProblem:
    """The shares or the mean behind the reports of a scheme.

    Args:
        scheme: The scheme. At another genuine share it keeps its sets of reports.
    """

    scheme: Scheme
    attack: ClassVar[str] = "uniform"

    @property
    def subject(self) -> str:
        numeric = isinstance(self.scheme.domain, Range)
        return f"the {'mean' if numeric else 'shares'} of {self.scheme.domain}"

    def _at(self, genuine: float) -> Scheme:
        return Scheme(self.scheme.domain, genuine, self.scheme.spread)

    def bound(self, records: int, genuine: float) -> LowerBound:
        return scheme_bound(self._at(genuine), records)

    def cost(self, records: int) -> int:
        domain = self.scheme.domain
        return 30_000 + 5 * records + (0 if isinstance(domain, Range) else 20 * domain.size)

    def trials(self, records: int, genuine: float, hardest: tuple[float, float]) -> list[Trial]:
        scheme, domain = self._at(genuine), self.scheme.domain

        def trial(truth: Any, random: np.random.Generator) -> Any:
            if isinstance(domain, Range):
                values = np.where(random.random(records) < 0.5, *domain.ends)
            else:
                values = random.choice(domain.size, records, p=truth)
            known = scheme.read_values(as_table({"x": values}), "x") if truth is None else values
            reports = scheme.draw(known, Coins.from_key(random.bytes(32)))
            return scheme.estimate(reports).value - (domain.moments[0] if truth is None else truth)

        if isinstance(domain, Range):
            return [partial(trial, None)]
        # Hardest are as many common categories as the noise can just hide.
        common = int(np.clip(0.5 / (scheme.noise(records) or 1e-9), 2, domain.size))
        return [partial(trial, (np.arange(domain.size) < k) / k) for k in {common, domain.size}]


Problem = FrequencyProblem | MeanProblem | RegressionProblem | SchemeProblem


def _for_bound(attack: str, low: float, high: float) -> Frozen | str | None:
    named = {"uniform": scipy.stats.uniform(low, high - low), "mimic": "mimic"}
    return named.get(attack)


def error_curve(problem: Problem, settings: Iterable[tuple[int, float]]) -> list[Point]:
    """The lower bound beside Chary's simulated error, at several settings.

    Args:
        problem: What is estimated, and among which decoys.
        settings: Pairs of a number of records and a genuine share.
    """
    checks.choice(problem.attack, "attack", ATTACKS)

    @cache
    def point(records: int, genuine: float) -> Point:
        bound = problem.bound(records, genuine)
        return Point(records, genuine, bound, _simulated(problem, records, genuine, bound))

    return [point(*setting) for setting in track(list(settings), "Simulating")]


def _simulated(problem: Problem, records: int, genuine: float, bound: LowerBound) -> float | None:
    runs, random = _CELLS_PER_POINT // problem.cost(records), np.random.default_rng(0)
    if runs * 5 < _LEAST_RUNS:
        return None
    try:
        risks = [
            float(
                np.mean([np.mean(np.square(trial(random))) for _ in range(max(runs, _LEAST_RUNS))])
            )
            for trial in problem.trials(int(records), genuine, bound.hardest)
        ]
    except InputError:  # too few records for this estimator
        return None
    return math.sqrt(max(risks)) if risks else None
