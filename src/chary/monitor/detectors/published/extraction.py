"""Extraction Monitor (Kesarwani et al. 2018): how much has this client learned so far?

It fits a proxy tree to the client's queries and answers. Its status is the tree's information gain
on the owner's validation rows, as a share of the model's own, which is the entropy of its answers.
It measures learning, not intent: an honest client who has seen enough is flagged too.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from chary.core.checks import require, shaped
from chary.monitor.detectors.interface import Alarm, Context, Honest, Reading
from chary.monitor.features.parts import Part, part_starts
from chary.monitor.features.queries import Queries, take
from chary.monitor.options import Recipe

DEFAULT_THRESHOLD = 0.5
MAX_ROWS = 5000  # a client's latest, and the validation rows
MAX_VALUES = 4_000_000
FIRST_FIT = 20
GROWTH = 1.25  # the tree is fitted again once the client's queries have grown by this factor
SPLIT_FEATURES = 128
ROWS_PER_LEAF = 20  # of the validation set, since tiny leaves look informative by chance


class ExtractionHistory(Struct, frozen=True, eq=False, tag="extraction"):
    rows: NDArray[np.float32]
    groups: NDArray[np.int16]
    next_fit: int
    evidence: float

    def __post_init__(self) -> None:
        shaped(self.groups, "groups", None)
        require(self.rows.ndim == 2 and len(self.rows) == len(self.groups), "rows do not match")


class ExtractionMonitor(Struct, frozen=True, eq=False, tag="extraction"):
    rows: NDArray[np.float32]
    groups: NDArray[np.int16]
    threshold: float

    @classmethod
    def fit(cls, honest: Honest, recipe: Recipe, rng: np.random.Generator) -> Self:
        validation = take(honest.ranked.queries, slice(_capacity(honest.ranked.queries.rows)))
        require(
            np.ptp(validation.groups) > 0,
            "Extraction Monitor needs honest traffic with at least two common predictions.",
        )
        threshold = recipe.threshold or DEFAULT_THRESHOLD
        return cls(validation.rows.copy(), validation.groups.copy(), threshold)

    def score(self, queries: Queries) -> Queries:
        return queries

    def check(self, parts: tuple[Part, ...], groups: int) -> None:
        features = part_starts(parts)[-1]
        require(0 < self.threshold <= 1, "Extraction Monitor's threshold is a share from 0 to 1.")
        shaped(self.rows, "rows", None, features)
        shaped(self.groups, "groups", len(self.rows))
        require(len(np.unique(self.groups)) > 1, "the validation rows have one class")

    def update(
        self, history: ExtractionHistory | None, queries: Queries, context: Context
    ) -> Reading:
        history = history or ExtractionHistory(self.rows[:0], self.groups[:0], FIRST_FIT, 0.0)
        rows = np.concatenate([history.rows, queries.rows])
        groups = np.concatenate([history.groups, queries.groups])
        capacity, evidence = _capacity(rows), history.evidence
        next_fit = max(history.next_fit, context.earlier + 1)
        while (count := next_fit - context.earlier) <= queries.size:
            end = len(history.groups) + count
            latest = slice(max(0, end - capacity), end)
            evidence = self.learned(rows[latest], groups[latest]) / self.threshold
            if evidence >= 1:
                reason = f"a tree fitted to its answers has learned {evidence * self.threshold:.0%}"
                return Reading(None, evidence, Alarm(count - 1, reason + " of the model"))
            next_fit = int(next_fit * GROWTH) + 1
        history = ExtractionHistory(rows[-capacity:], groups[-capacity:], next_fit, evidence)
        return Reading(history, evidence)

    def pooled(self, histories: Sequence[ExtractionHistory]) -> float:
        """The evidence if these clients shared their answers."""
        rows = np.concatenate([history.rows for history in histories])
        groups = np.concatenate([history.groups for history in histories])
        return self.learned(rows, groups) / self.threshold

    def learned(self, rows: NDArray[np.float32], groups: NDArray[np.int16]) -> float:
        from scipy.stats import entropy
        from sklearn.metrics import mutual_info_score
        from sklearn.tree import DecisionTreeClassifier

        tree = DecisionTreeClassifier(
            criterion="entropy",
            max_features=min(SPLIT_FEATURES, rows.shape[1]),
            max_leaf_nodes=max(4, len(self.rows) // ROWS_PER_LEAF),
            random_state=0,
        ).fit(rows, groups)
        gain = mutual_info_score(self.groups, tree.apply(self.rows))
        return float(gain / entropy(np.unique(self.groups, return_counts=True)[1]))


def _capacity(rows: NDArray[np.float32]) -> int:
    return max(100, min(MAX_ROWS, MAX_VALUES // int(rows.shape[1])))
