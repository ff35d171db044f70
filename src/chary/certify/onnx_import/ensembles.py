"""Tree ensembles: a layer of distinct comparisons, the trees, and a layer of leaf values."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from chary.certify.model.trees import Trees
from chary.certify.onnx_import.calls import Call
from chary.certify.onnx_import.tensors import Formula, Linear, Unsupported
from chary.core.types import Flags, Floats

MAX_LEAVES, MAX_DEPTH = 16_384, 100
_HALVINGS = 24
_SEARCHED = 1e-5  # of a threshold's size: far more than single precision can move it

# For each mode, whether the true branch is taken below, at and above the threshold.
_MODES = {
    "BRANCH_LEQ": (True, True, False),
    "BRANCH_LT": (True, False, False),
    "BRANCH_GTE": (False, True, True),
    "BRANCH_GT": (False, False, True),
    "BRANCH_EQ": (False, True, False),
    "BRANCH_NEQ": (True, False, True),
}
_EQUALITY = "it tests a number for equality; one-hot encode that column"

#: From rows of raw cells to the ensemble's features, rounded as the graph itself rounds them.
Replay = Callable[[NDArray[Any]], NDArray[Any]]


class _Split(NamedTuple):
    feature: int
    threshold: float
    mode: str
    true_if_missing: bool

    def holds(self, values: NDArray[Any]) -> Flags:
        sides = np.nan_to_num(np.sign(values.astype(np.float64) - self.threshold) + 1, nan=3)
        return np.asarray(np.array([*_MODES[self.mode], self.true_if_missing])[sides.astype(int)])


class _Comparison(NamedTuple):
    """Σ weights·atoms + offset > 0."""

    atoms: tuple[int, ...]
    weights: tuple[float, ...]
    offset: float


#: A comparison, and whether the split is true where that is positive.
_Oriented = tuple[_Comparison, bool]


def is_share(call: Call) -> bool:
    """Whether a classifier's single score is the second class's probability, as in a forest."""
    weights = call.listed("class_weights", "class_weights_as_tensor")
    plain = call.attributes.get("post_transform", b"NONE") == b"NONE"
    return bool(plain and weights and min(weights) >= 0 and _has_one_score(call))


def _has_one_score(call: Call) -> bool:
    labels = call.listed("classlabels_strings", "classlabels_int64s")
    return len(labels) == 2 and len(set(call.listed("class_ids"))) == 1


def tree_ensemble(call: Call, replay: Replay) -> Formula:
    x = call.formula()
    if x.shape[:-1] not in ((), (1,)):
        raise Unsupported("it takes a fixed batch of rows; export it with the first axis free")
    if (count := call.attributes["nodes_modes"].count(b"LEAF")) > MAX_LEAVES:
        raise Unsupported(f"it has {count:,} leaves, and the limit is {MAX_LEAVES:,}")
    roots, splits, children, leaves = _walk(call)
    oriented = _comparisons(list(dict.fromkeys(splits)), x.folded, replay)
    numbers = {each: i for i, each in enumerate(dict.fromkeys(c for c, _ in oriented.values()))}
    if not numbers:
        raise ValueError("its trees have no splits")
    flipped = np.array([not oriented[split][1] for split in splits])
    trees = Trees(
        np.array(roots),
        np.array([numbers[oriented[split][0]] for split in splits]),
        np.where(flipped[:, None], np.fliplr(children), children),
        flipped != [split.true_if_missing for split in splits],
    )
    if max(len(way) for _, way in trees.paths()) > MAX_DEPTH:
        raise Unsupported(f"a tree is deeper than {MAX_DEPTH} splits")
    atoms = x.base.atoms
    matrix = sparse.lil_array((len(numbers), len(atoms)))
    for row, each in enumerate(numbers):
        matrix[row, list(each.atoms)] = each.weights
    offsets = np.array([each.offset for each in numbers])
    reached = Linear.of(atoms, atoms.add_units(matrix.tocsr(), offsets, trees, trees.leaves))
    values, base = _leaf_values(call, leaves, len(roots))
    return Formula.of(reached.transformed(sparse.csr_array(values), (1, len(values)))).plus(base)


def _walk(
    call: Call,
) -> tuple[list[int], list[_Split], list[list[int]], dict[tuple[int, int], int]]:
    """The roots, each node's split and its (false, true) children, and the leaves by their ids."""
    names = "treeids", "nodeids", "featureids", "modes", "falsenodeids", "truenodeids"
    columns = [call.listed(f"nodes_{name}") for name in names]
    thresholds = call.listed("nodes_values", "nodes_values_as_tensor")
    nodes, firsts = {}, dict[int, int]()
    missing = call.listed("nodes_missing_value_tracks_true") or [0] * len(thresholds)
    rows = zip(thresholds, missing, *columns, strict=True)
    for threshold, tracked, tree, node, feature, mode, *branches in rows:
        nodes[tree, node] = _Split(feature, threshold, mode, bool(tracked)), branches
        firsts.setdefault(tree, node)
    pending: list[tuple[int, _Split, list[int]]] = []
    leaves: dict[tuple[int, int], int] = {}

    def number(tree: int, node: int) -> int:
        if (tree, node) not in nodes:
            # LightGBM writes a set of categories as tests for equality that share a branch.
            by_sets = b"BRANCH_EQ" in call.attributes["nodes_modes"]
            raise Unsupported(_EQUALITY if by_sets else "its branches meet again, or lead nowhere")
        split, branches = nodes.pop((tree, node))
        if split.mode == "LEAF":
            return ~leaves.setdefault((tree, node), len(leaves))
        pending.append((tree, split, branches))
        return len(pending) - 1

    roots = [number(*first) for first in firsts.items()]
    # `pending` grows as it is read, so every child comes after its parent.
    children = [[number(tree, child) for child in branches] for tree, _, branches in pending]
    return roots, [split for _, split, _ in pending], children, leaves


def _leaf_values(
    call: Call, leaves: dict[tuple[int, int], int], trees: int
) -> tuple[Floats, Floats]:
    """A row of values for each output, and what is added to their sums."""
    kind = "class" if "class_ids" in call.attributes else "target"
    labels = call.listed("classlabels_strings", "classlabels_int64s")
    single = _has_one_score(call)
    values = np.zeros((1 if single else len(labels) or call.attributes["n_targets"], len(leaves)))
    columns = [call.listed(f"{kind}_{name}") for name in ("treeids", "nodeids", "ids")]
    weights = call.listed(f"{kind}_weights", f"{kind}_weights_as_tensor")
    for weight, tree, node, output in zip(weights, *columns, strict=True):
        if (tree, node) in leaves:
            values[0 if single else output, leaves[tree, node]] += weight
    how = call.attributes.get("aggregate_function", b"SUM")
    base = np.array(call.listed("base_values", "base_values_as_tensor") or [0.0] * len(values))
    if how not in (b"SUM", b"AVERAGE") or len(base) != len(values):
        raise Unsupported("it is no sum or mean of its trees, with a base value for each score")
    return values / (trees if how == b"AVERAGE" else 1), base - 0.5 * is_share(call)


def _comparisons(splits: list[_Split], x: Linear, replay: Replay) -> dict[_Split, _Oriented]:
    """A split on one column goes exactly as the graph decides it, rounding and all."""
    atoms = x.atoms
    usual = np.zeros(atoms.columns, object)
    for column, known in atoms.categories.items():
        usual[column] = next((key for key in known if key is not None), 0)
    by_feature: dict[int, list[_Split]] = {}
    for split in splits:
        by_feature.setdefault(split.feature, []).append(split)
    found: dict[_Split, _Oriented] = {}
    for feature, group in by_feature.items():
        row, offset = x.matrix[[feature]], float(x.offset.flat[feature])
        terms = dict(zip(row.indices.tolist(), row.data.tolist(), strict=True))

        def at(column: int, cells: Any, feature: int = feature) -> NDArray[Any]:
            rows = np.tile(usual, (len(cells), 1))
            rows[:, column] = cells
            return replay(rows)[:, feature]

        column = next((c for c, k in atoms.categories.items() if terms.keys() <= {*k.values()}), -1)
        cell = atoms.cell(next(iter(terms))) if len(terms) == 1 else None
        if column >= 0:
            known = atoms.categories[column]
            values = at(column, [np.nan if key is None else key for key in known])
            found |= {s: _on_categories(s, list(known.values()), values, offset) for s in group}
        elif any(_MODES[split.mode][0] == _MODES[split.mode][2] for split in group):
            raise Unsupported(_EQUALITY)
        elif cell:
            ((atom, slope),) = terms.items()
            ends = _boundaries(group, slope, offset, lambda v, c=cell.column: at(c, v))  # type: ignore[misc]
            for split, end in zip(group, ends.tolist(), strict=True):
                found[split] = (
                    _Comparison((atom,), (1.0,), -end),
                    _MODES[split.mode][2 * (slope > 0)],
                )
        else:
            found |= {split: _on_sum(split, terms, offset) for split in group}
    return found


def _on_categories(
    split: _Split, atoms: list[int], values: NDArray[Any], other: float
) -> _Oriented:
    """½ for the categories that go another way than an unlisted one, and −½ for the rest."""
    usual = bool(split.holds(np.array(other, values.dtype)))
    apart = tuple(np.compress(split.holds(values) != usual, atoms).tolist())
    return _Comparison(apart, (1.0,) * len(apart), -0.5), not usual


def _on_sum(split: _Split, terms: dict[int, float], offset: float) -> _Oriented:
    _, at, above = _MODES[split.mode]
    sign = -1 if at == above else 1  # equality must be the side that is not positive
    weights = tuple(sign * weight for weight in terms.values())
    return _Comparison(tuple(terms), weights, sign * (offset - split.threshold)), not at


def _boundaries(
    splits: list[_Split], slope: float, offset: float, feature: Callable[[Floats], NDArray[Any]]
) -> Floats:
    """For each split, the largest cell that still goes the way of small cells."""
    thresholds = np.array([split.threshold for split in splits])
    outcomes = np.array([_MODES[split.mode] for split in splits])

    def is_small(cells: Floats) -> Flags:
        sides = np.sign(feature(cells).astype(np.float64) - thresholds).astype(np.intp)
        taken = outcomes[np.arange(len(splits)), sides + 1]
        return np.asarray(taken == outcomes[:, 2 * (slope < 0)])

    middle = (thresholds - offset) / slope
    reach = _SEARCHED * (np.abs(middle) + abs(offset / slope)) + 1e-37
    low, high = middle - reach, middle + reach
    if not is_small(low).all() or is_small(high).any():
        raise Unsupported("its thresholds are lost in the rounding of its inputs")
    for _ in range(_HALVINGS):
        small = is_small(middle)
        low, high = np.where(small, middle, low), np.where(small, high, middle)
        middle = (low + high) / 2
    return np.asarray(low)
