"""The fitted surface: a weighted set of processes that share their training rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_solve, solve_triangular

from chary.core import checks
from chary.core.types import Floats, Singles
from chary.covert.space.factors import Points
from chary.covert.surface.features import Features
from chary.covert.surface.process import Process, indicators

_BLOCK_CELLS = 1 << 18
_GRID = np.linspace(-12, 12, 481)


@dataclass(frozen=True, eq=False)
class Surface:
    features: Features
    rows: Singles = field(repr=False)
    """The feature vectors of the rows that it was fitted to."""
    groups: NDArray[np.int64] = field(repr=False)
    """Each row's lab, and its plate if any."""
    processes: tuple[Process, ...] = field(repr=False)
    weights: Floats = field(repr=False)
    centre: float
    spread: float
    """The processes work on results less `centre`, over `spread`."""
    reach: float
    """How many standard deviations made an interval that held 95% of the held-out results."""

    def __post_init__(self) -> None:
        checks.shaped(self.rows, "rows", None, len(self.features))
        checks.shaped(self.groups, "groups", None, len(self.rows))
        checks.shaped(self.weights, "weights", len(self.processes))
        shapes = {(len(p.targets), len(p.kernel.relevance)) for p in self.processes}
        checks.require(shapes == {self.rows.shape}, "The surface does not match its rows.")
        checks.numbers([self.centre, self.spread, self.reach], "The surface's scale")

    def predict(self, points: Points) -> Floats:
        """The mean result of each row."""
        means = [process.link.mean(*hidden) for process, hidden in self._hidden(points)]
        return self._in_units(means)

    def interval(self, points: Points) -> tuple[Floats, Floats]:
        """Where one new result of each row will lie, 19 times in 20."""
        ends = [process.interval(*hidden, self.reach) for process, hidden in self._hidden(points)]
        low, high = map(self._in_units, zip(*ends, strict=True))
        return low, high

    def doubt(self, points: Points) -> float:
        """How uncertain these rows are, on a scale that is good only for comparing sets of rows."""
        vectors = self.features.of(points) - self._middle
        shares = [each.doubt(vectors, hidden[1]).mean() for each, hidden in self._hidden(points)]
        return float(self.weights @ shares)

    def rough(self, points: Points) -> Floats:
        """A quick score that rises with the prediction, for sifting very many rows."""
        weight, total = self._kind_weights, np.zeros(len(points))
        for kind in sorted(weight, key=weight.__getitem__)[-2:]:
            at = next(at for at, each in enumerate(self.processes) if each.kind == kind)
            process, solved = self.processes[at], self._solved[at][1]
            single = solved.astype(np.float32)
            for block, vectors in self._blocks(points):
                curved, _, linear = process.kernel.parts(vectors, self._centred)
                hidden = (curved @ single + linear @ single).astype(np.float64) + solved.sum()
                total[block] += weight[kind] * (process.link(hidden) + 1e-3 * hidden)
        return total

    def draws(
        self, points: Points, count: int, generator: np.random.Generator, least_weight: float = 0
    ) -> Floats:
        """Draws by rows: mean results that the data leave possible, drawn jointly.

        Kinds of process with under `least_weight` in all give none.
        """
        vectors, by_kind = self.features.of(points) - self._middle, self._kind_weights
        weights = self.weights * [by_kind[each.kind] >= least_weight for each in self.processes]
        ends = np.rint(np.cumsum(weights) / weights.sum() * count).astype(int)
        drawn = []
        for process, (factor, solved), size in zip(
            self.processes, self._solved, np.diff(ends, prepend=0), strict=True
        ):
            across = process.kernel(self._centred, vectors)
            explained = solve_triangular(factor, across, lower=True, check_finite=False)
            own = process.kernel(vectors, vectors)
            jitter = 1e-5 * np.trace(own) / len(own) ** 0.5
            root = np.linalg.cholesky(own - explained.T @ explained + jitter * np.eye(len(own)))
            hidden = solved @ across + generator.standard_normal((size, len(own))) @ root.T
            smoothed = process.link.mean(_GRID, np.full(len(_GRID), process.kernel.nugget))
            drawn.append(np.interp(hidden, _GRID, smoothed))
        return np.asarray(self.centre + self.spread * np.concatenate(drawn))

    @cached_property
    def _kind_weights(self) -> dict[tuple[bool, bool], float]:
        weight = {p.kind: 0.0 for p in self.processes}
        for process, share in zip(self.processes, self.weights, strict=True):
            weight[process.kind] += share
        return weight

    @cached_property
    def _middle(self) -> Singles:
        return np.asarray(self.rows.mean(axis=0))

    @cached_property
    def _centred(self) -> Singles:
        return self.rows - self._middle

    @cached_property
    def _solved(self) -> list[tuple[Floats, Floats]]:
        """For each process, its covariance's Cholesky factor, and the targets solved by it."""
        rows, groups = self._centred, indicators(self.groups)
        factors = [each.cholesky(each.kernel(rows, rows), groups) for each in self.processes]
        return [
            (factor, cho_solve((factor, True), each.targets, check_finite=False))
            for factor, each in zip(factors, self.processes, strict=True)
        ]

    def _blocks(self, points: Points) -> Iterator[tuple[slice, Singles]]:
        step = max(128, _BLOCK_CELLS // max(self.rows.shape))
        for start in range(0, len(points), step):
            block = slice(start, start + step)
            yield block, self.features.of(points[block]) - self._middle

    def _hidden(self, points: Points) -> Iterator[tuple[Process, tuple[Floats, Floats]]]:
        """Each process, with the mean and variance of every row's hidden value."""
        centres, variances = np.empty((2, len(self.processes), len(points)))
        for block, vectors in self._blocks(points):
            for at, (factor, solved) in enumerate(self._solved):
                kernel = self.processes[at].kernel
                across = kernel(vectors, self._centred).T
                centres[at, block] = solved @ across
                explained = solve_triangular(
                    factor, across, lower=True, overwrite_b=True, check_finite=False
                )
                left = kernel.diagonal(vectors) - np.einsum("ij,ij->j", explained, explained)
                variances[at, block] = np.maximum(left, 0) + kernel.nugget
        return zip(self.processes, zip(centres, variances, strict=True), strict=True)

    def _in_units(self, by_process: Sequence[Floats]) -> Floats:
        return np.asarray(self.centre + self.spread * (self.weights @ np.array(by_process)))
