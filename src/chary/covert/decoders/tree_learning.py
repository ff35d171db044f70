"""Agnostic decision-tree learning, guided by influence (after Blanc, Lange, Qiao and Tan 2021).

Random rows show a factor's correlation with the response, which is next to nothing near a tree's
root and in any XOR. A pair of rows from two labs shows its influence: how often the response
changes when the factor does. The root is the most influential factor, or nearly so.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from chary.core.types import Indices
from chary.covert.decoders.tree import HIGH, LOW, MOST_DEPTH, Tree
from chary.covert.space import bits
from chary.covert.space.bits import Packed, Term

_HELD_OUT_EVERY = 10
_MOST_FACTORS = 256
_MOST_ROWS = 200_000
_FEWEST_ROWS = 100
_STRAY_SHARE = 0.02  # of results that may take a third value, and are set aside
_MOST_SCORED_NODES = 12_000  # past this, the first choice stands without a look at the others
_DISTIL_PAIRS = 8192
_DISTIL_FACTORS = 64

Path = frozenset[tuple[int, int]]
"""The (factor, level) tests that lead to a node, in any order."""


@dataclass(frozen=True)
class _Subtree:
    cost: float
    """The nats that it takes to state the subtree, and the results given it."""
    nodes: tuple[int, ...]


@dataclass(frozen=True)
class _Node:
    path: Path
    rows: Indices
    pairs: Indices
    """Those whose rows both come here."""


class _Grower:
    """Grows greedily, but tries each likely factor at a node to the bottom before it commits."""

    def __init__(self, levels: NDArray[np.uint8], high: NDArray[np.bool_], pairs: Indices) -> None:
        self._levels, self._high = levels, high
        self._first = pairs[:, 0]
        self._flips = levels[pairs[:, 0]] ^ levels[pairs[:, 1]]
        self._disagree = high[pairs[:, 0]] != high[pairs[:, 1]]
        self._luck = math.sqrt(2 * math.log(levels.shape[1] + 1)) + 0.3
        # More than it takes to name a factor, since the rows of a pair are not independent.
        self._leaf_price = 1.5 * math.log(levels.shape[1]) + 3
        self._choices: dict[Path, list[int]] = {}
        self._greedy: dict[Path, _Subtree] = {}

    def grow(self) -> tuple[int, ...]:
        root = _Node(frozenset(), np.arange(len(self._levels)), np.arange(len(self._flips)))
        return self._carefully(root).nodes

    def _carefully(self, node: _Node) -> _Subtree:
        choices = self._likely(node)
        if not choices or len(self._choices) > _MOST_SCORED_NODES:
            return self._greedily(node)
        factor = min(
            choices,
            key=lambda choice: sum(self._greedily(c).cost for c in self._split(node, choice)),
        )
        return self._join(node, factor, *map(self._carefully, self._split(node, factor)))

    def _greedily(self, node: _Node) -> _Subtree:
        if node.path not in self._greedy:
            if choices := self._likely(node):
                branches = map(self._greedily, self._split(node, choices[0]))
                self._greedy[node.path] = self._join(node, choices[0], *branches)
            else:
                self._greedy[node.path] = self._leaf(node)
        return self._greedy[node.path]

    def _likely(self, node: _Node) -> list[int]:
        """The few factors most worth testing here; none if none stands out from luck."""
        if node.path not in self._choices:
            self._choices[node.path] = []
            if len(node.path) < MOST_DEPTH and self._leaf(node).cost > 2 * self._leaf_price:
                correlation = np.abs(_association(self._levels[node.rows], self._high[node.rows]))
                influence = _association(self._flips[node.pairs], self._disagree[node.pairs])
                standing = np.maximum(influence, correlation) > self._luck
                on_both = np.argsort(-(influence + correlation / 2) * standing)[:3].tolist()
                best = dict.fromkeys([*on_both, int(influence.argmax()), int(correlation.argmax())])
                self._choices[node.path] = [factor for factor in best if standing[factor]]
        return self._choices[node.path]

    def _split(self, node: _Node, factor: int) -> list[_Node]:
        together = node.pairs[self._flips[node.pairs, factor] == 0]
        of_rows, of_pairs = (self._levels[at, factor] for at in (node.rows, self._first[together]))
        return [
            _Node(
                node.path | {(factor, level)},
                node.rows[of_rows == level],
                together[of_pairs == level],
            )
            for level in (0, 1)
        ]

    def _leaf(self, node: _Node) -> _Subtree:
        highs = np.count_nonzero(self._high[node.rows])
        lows = len(node.rows) - highs
        surprise = sum(count * math.log(len(node.rows) / count) for count in (highs, lows) if count)
        return _Subtree(surprise + self._leaf_price, (HIGH if highs > lows else LOW,))

    def _join(self, node: _Node, factor: int, zero: _Subtree, one: _Subtree) -> _Subtree:
        """The test and its branches, or a leaf if they do not pay for themselves."""
        nodes = zero.nodes if zero.nodes == one.nodes else (factor, *zero.nodes, *one.nodes)
        joined = _Subtree(zero.cost + one.cost, nodes)
        return min(self._leaf(node), joined, key=lambda subtree: subtree.cost)


def _association(table: NDArray[np.uint8], marked: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Each column's correlation with `marked`, in standard errors."""
    sums = np.stack([marked, np.ones_like(marked)]).astype(np.float32) @ table.astype(np.float32)
    both, on = sums.astype(np.float64)
    count = max(len(marked), 1)
    rate = np.count_nonzero(marked) / count
    # The added 1/2 keeps a coincidence of two rare events from passing for evidence.
    return np.asarray((both - on * rate) / np.sqrt(on * (1 - on / count) * rate * (1 - rate) + 0.5))


def learn_tree(
    rows: Packed,
    results: NDArray[np.float64],
    members: Indices | None,
    factors: int,
    suspects: Indices,
) -> Tree | None:
    """A small tree of the suspects with few errors, whatever made the results.

    None unless the results take two values and some tree beats guessing on held-out rows. Only
    relations of two rows help. A failed result is NaN.
    """
    values, counts = np.unique(results[~np.isnan(results)], return_counts=True)
    values = np.sort(values[np.argsort(-counts)[:2]])
    measured = np.isin(results, values)
    if len(values) < 2 or measured.sum() < max(_FEWEST_ROWS, (1 - _STRAY_SHARE) * counts.sum()):
        return None
    high = results == values[1]
    pairs = members if members is not None and members.shape[1] == 2 else np.empty((0, 2), int)

    # The rows of a pair are near twins, so they are held out together.
    group = np.arange(len(rows))
    group[pairs[:, 1]] = pairs[:, 0]
    lot = np.random.default_rng(0).random(len(rows))[group]
    held_out = measured & (lot < 1 / _HELD_OUT_EVERY)
    grown_from = measured & ~held_out & (lot < _MOST_ROWS / len(rows))
    pairs = (np.cumsum(grown_from) - 1)[pairs[grown_from[pairs].all(axis=1)]]

    columns = bits.transpose(rows[grown_from], factors)
    kept = _screen(columns, high[grown_from], pairs, suspects)
    levels = bits.unpack(bits.transpose(columns[kept], int(grown_from.sum())), len(kept))
    nodes = np.array(_Grower(levels, high[grown_from], pairs).grow(), np.int32)
    nodes[nodes >= 0] = kept[nodes[nodes >= 0]]
    tree = Tree(nodes, float(values[0]), float(values[1]), 0.0, 0.0)
    return _judged(tree, rows[held_out], high[held_out])


def _screen(columns: Packed, high: NDArray[np.bool_], pairs: Indices, suspects: Indices) -> Indices:
    """The suspects that matter most at the root, when they are too many to carry down the tree."""
    if len(suspects) <= _MOST_FACTORS:
        return suspects
    disagree = high[pairs[:, 0]] != high[pairs[:, 1]]
    scores = []
    for block in np.array_split(suspects, len(suspects) // _MOST_FACTORS + 1):
        levels = bits.unpack(bits.transpose(columns[block], len(high)), len(block))
        influence = _association(levels[pairs[:, 0]] ^ levels[pairs[:, 1]], disagree)
        scores.append(np.maximum(influence, 0) ** 2 + _association(levels, high) ** 2)
    return suspects[np.argsort(-np.concatenate(scores))[:_MOST_FACTORS]]


def _judged(tree: Tree, rows: Packed, high: NDArray[np.bool_]) -> Tree | None:
    """The tree with its held-out figures, unless luck could have done as well."""
    answers = tree.is_high(rows)
    if _association(answers[:, None].astype(np.uint8), high)[0] < 4:
        return None
    tree = replace(tree, error=float(np.mean(answers != high)))
    truth = np.where(high, tree.high, tree.low)
    return replace(
        tree, r_squared=float(1 - np.mean((tree.predict(rows) - truth) ** 2) / truth.var())
    )


def distil_tree(terms: Mapping[Term, float], low: float, high: float) -> Tree | None:
    """A tree that imitates a model of a two-valued response; its error is against that model.

    None if no small tree does, as for a long parity.
    """
    energy: dict[int, float] = {}
    for term, size in terms.items():
        for factor in term:
            energy[factor] = energy.get(factor, 0.0) + size**2
    if not energy:
        return None
    used = np.array(sorted(energy, key=lambda factor: -energy[factor]))
    place = {factor: index for index, factor in enumerate(used.tolist())}

    # These rows never leave the user's machine, so their randomness need not be secret.
    generator = np.random.default_rng(0)
    first = generator.integers(0, 2, (_DISTIL_PAIRS, len(used)), np.uint8)
    flips = generator.random(first.shape, np.float32) < 1 / min(len(used) + 1, 12)
    rows = bits.pack(np.vstack([first, first ^ flips]))
    columns = bits.transpose(rows, len(used))
    response = np.zeros(len(rows))
    for term, size in terms.items():
        response += size * bits.signs(columns, [tuple(place[f] for f in term)], len(rows))[0]

    results = np.where(response > (low + high) / 2, high, low).astype(np.float64)
    pairs = np.arange(len(rows)).reshape(2, -1).T
    tree = learn_tree(rows, results, pairs, len(used), np.arange(min(len(used), _DISTIL_FACTORS)))
    if tree is None:
        return None
    nodes = tree.nodes.copy()
    nodes[nodes >= 0] = used[nodes[nodes >= 0]]
    return replace(tree, nodes=nodes)
