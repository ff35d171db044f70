from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

from chary.core.randomness import Coins
from chary.covert import decoders
from chary.covert.decoders.tree import HIGH, LOW, Tree
from chary.covert.designs.covers import split
from chary.covert.report.trees import draw_tree
from chary.covert.space import bits
from tests.covert.hard_targets import (
    complete_tree,
    flipped,
    long_terms,
    respond,
    xor_and_majority,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def paired_rows(count, factors):
    coins = Coins._seeded(0)
    rows = bits.uniform(coins, count, factors)
    return rows, split(rows, bits.pack(coins.uniform((count // 2, factors)) < 0.06), 2)


def disagreement(tree, other, factors):
    rows = bits.uniform(Coins._seeded(1), 5000, factors)
    return np.mean(tree.is_high(rows) != other.is_high(rows))


def test_a_tree_follows_its_tests_and_equals_its_terms(rng):
    small = Tree(np.array([70, LOW, 2, HIGH, LOW], np.int32), 0.0, 10.0, 0.1, 0.6)
    sheet = rng.integers(0, 2, (200, 80), np.uint8)
    wanted = np.where((sheet[:, 70] == 1) & (sheet[:, 2] == 0), 9.0, 1.0)
    assert np.array_equal(small.predict(bits.pack(sheet)), wanted)
    assert (small.depth, small.leaves) == (2, 3)
    for tree in (small, complete_tree(rng, 80, 5)):
        assert respond(tree.terms(), sheet) == pytest.approx(tree.predict(bits.pack(sheet)))


@pytest.mark.parametrize(
    "nodes", [[], [3], [3, LOW], [LOW, LOW], [LOW, 3, LOW], [-3], [*range(13), *[LOW] * 14]]
)
def test_nodes_that_form_no_small_tree_are_refused(nodes):
    with pytest.raises(ValueError, match="tree"):
        Tree(np.array(nodes, np.int32), -1.0, 1.0, 0.0, 1.0)


def test_a_tree_with_impossible_values_is_refused(rng):
    with pytest.raises(ValueError, match="range"):
        replace(complete_tree(rng, 5, 2), high=np.nan)


def test_pairs_find_a_xor_that_random_rows_miss(rng):
    rows, pairs = paired_rows(12_000, 300)
    terms = long_terms(rng, 300, 1, 4)
    truth = respond(terms, bits.unpack(rows, 300))
    results = flipped(rng, truth, 0.1)
    tree = decoders.learn_tree(rows, results, pairs, 300, np.arange(300))
    assert np.array_equal(tree.is_high(rows), truth > 0)
    assert tree.error == pytest.approx(0.1, abs=0.04)
    assert tree.r_squared == pytest.approx(0.64, abs=0.12)
    assert decoders.learn_tree(rows, results, None, 300, np.arange(300)) is None


def test_a_noisy_tree_is_learned_despite_failed_and_wild_results(rng):
    rows, pairs = paired_rows(10_000, 100)
    truth = complete_tree(rng, 100, 5)
    results = flipped(rng, truth.predict(rows), 0.05)
    results[:200], results[200:205] = np.nan, 1e9
    tree = decoders.learn_tree(rows, results, pairs, 100, np.arange(100))
    assert disagreement(tree, truth, 100) < 0.01


def test_a_tree_tests_only_suspects(rng):
    rows, pairs = paired_rows(4000, 50)
    sheet = bits.unpack(rows, 50)
    results = np.where(sheet[:, [3, 20, 41]].sum(axis=1) >= 2, 1.0, 0.0)
    tree = decoders.learn_tree(rows, results, pairs, 50, np.arange(15, 50))
    assert 3 not in tree.nodes and tree.nodes[0] in (20, 41)
    assert tree.leaves < 10  # the factor left out acts as heavy noise, which must not be fitted


def test_noise_real_values_and_constants_give_no_tree(rng):
    rows, pairs = paired_rows(4000, 100)
    coin_flips = [rng.choice([-1.0, 1.0], 4000) for _ in range(10)]
    for results in (*coin_flips, rng.normal(size=4000), np.ones(4000), np.full(4000, np.nan)):
        assert decoders.learn_tree(rows, results, pairs, 100, np.arange(100)) is None


def test_distilling_gives_back_a_trees_terms_and_no_tree_for_a_long_parity(rng):
    terms = xor_and_majority(rng, 1024)
    assert decoders.distil_tree(terms, -1, 1).terms() == pytest.approx({(): 0} | terms)
    assert decoders.distil_tree(long_terms(rng, 1024, 1, 64), -1, 1) is None
    assert decoders.distil_tree({(): 0.3}, -1, 1) is None


def test_the_drawing_names_tests_and_counts_hidden_leaves(rng):
    tree = Tree(np.array([0, LOW, 1, HIGH, 2, LOW, HIGH], np.int32), 0.0, 1.0, 0.0, 1.0)
    figure = Figure()
    axis = figure.subplots()
    draw_tree(axis, tree, ["$\\bad{$", "B", "C"], [("WT", "mutant")] * 3, depth=2)
    figure.draw_without_rendering()  # a name between dollar signs must not be read as a formula
    texts = {text.get_text() for text in axis.texts}
    assert texts == {"$\\bad{$", "B", "WT", "mutant", "0", "1", "2 more leaves"}
