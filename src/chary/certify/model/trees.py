"""Decision trees, as the step between a layer of comparisons and a layer of leaf values."""

import msgspec
import numpy as np

from chary.core.checks import require
from chary.core.types import Flags, Floats, Indices


class Trees(msgspec.Struct, array_like=True, frozen=True, eq=False):
    """From comparisons to a 1 for the leaf that each tree reaches, and a 0 for every other leaf.

    Node i goes on to `children[i, 1]` if comparison `tests[i]` is positive, and otherwise to
    `children[i, 0]`. A child or a root is a later node, or else ~k for leaf k.
    """

    roots: Indices
    tests: Indices
    children: Indices
    #: For each node, whether a missing number goes the way of a positive comparison.
    missing: Flags | None = None

    def __post_init__(self) -> None:
        nodes = len(self.tests)
        require(
            self.roots.ndim == self.tests.ndim == 1
            and self.children.shape == (nodes, 2)
            and (self.missing is None or self.missing.shape == (nodes,))
            and self.tests.min(initial=0) >= 0
            and np.array_equal(
                np.sort(np.append(self.roots, self.children)), np.arange(-self.leaves, nodes)
            )
            and ((self.children < 0) | (self.children > np.arange(nodes)[:, None])).all(),
            "the nodes do not form trees",
        )

    @property
    def leaves(self) -> int:
        return len(self.roots) + len(self.tests)

    def fits(self, inputs: int, outputs: int) -> bool:
        return bool(self.tests.max(initial=0) < inputs) and outputs == self.leaves

    def __call__(self, comparisons: Floats) -> Floats:
        leaves, _ = self.walk(comparisons.reshape(-1, comparisons.shape[-1]))
        reached = np.zeros((len(leaves), self.leaves))
        np.put_along_axis(reached, leaves, 1.0, axis=1)
        return reached.reshape(*comparisons.shape[:-1], -1)

    def walk(self, comparisons: Floats) -> tuple[Indices, Floats]:
        """By row and tree, the leaf reached, and the size of the closest comparison on the way."""
        places = np.tile(self.roots, (len(comparisons), 1))
        closest = np.full(places.shape, np.inf)
        rows, trees = np.nonzero(places >= 0)
        while len(rows):
            nodes = places[rows, trees]
            values = comparisons[rows, self.tests[nodes]]
            places[rows, trees] = nodes = self.children[nodes, (values > 0).astype(np.intp)]
            closest[rows, trees] = np.minimum(closest[rows, trees], np.abs(values))
            rows, trees = rows[nodes >= 0], trees[nodes >= 0]
        return ~places, closest

    def paths(self) -> list[tuple[int, list[tuple[int, bool]]]]:
        """For each leaf, its tree, and each comparison on the way with the outcome it needs."""
        ways: dict[int, tuple[int, list[tuple[int, bool]]]]
        ways = {root: (tree, []) for tree, root in enumerate(self.roots.tolist())}
        for node, test in enumerate(self.tests.tolist()):
            tree, way = ways.pop(node)
            for outcome, child in enumerate(self.children[node].tolist()):
                ways[child] = tree, [*way, (test, bool(outcome))]
        return [ways[~leaf] for leaf in range(self.leaves)]
