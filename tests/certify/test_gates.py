"""ReLUs and trees: approximation may cost a vote, and never adds one."""

from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import pytest

from chary import certify
from chary.certify.compiler import planner
from chary.certify.compiler.calibration import default_box
from chary.certify.compiler.gating import gated_form
from chary.certify.folds.gates import comparison_gate, indicator_gate, relu_gate
from chary.certify.model.trees import Trees
from chary.certify.smoothing.verdict import OUT_OF_RANGE
from chary.core.errors import InputError
from chary.core.randomness import Coins
from tests.certify.graphs import Graph, stumps
from tests.certify.helpers import converse, rehearsed, rows, same_noise


def through(gate, values, random):
    """A gate on complex slots. All noise is at its bound, and each is in a random direction."""

    def noise(size):
        return size * np.exp(2j * np.pi * random.random(values.shape))

    previous = result = entering = values + noise(gate.input_noise)
    for fold in gate.folds:
        centred = result - fold.centre
        # The proof adds the folds' noise in quadrature, so only a share of each may line up.
        result = (centred**2 + fold.carry * previous) / fold.divisor + noise(fold.noise / 3)
        previous = centred
    result = result - gate.zero
    return (result * entering + noise(gate.product_noise) if gate.product_noise else result).real


TINY = np.geomspace(1e-9, 1, 20_000)
POINTS = np.concatenate([np.linspace(-1, 1, 50_001), TINY, -TINY, np.zeros(1000)])


@pytest.mark.parametrize("bits", [8, 13, 17])
def test_a_relu_is_within_its_proven_error(bits):
    relu = relu_gate(2.0**-bits)
    ours = through(relu.gate, POINTS, np.random.default_rng(bits)) / relu.unit - relu.bias
    assert relu.error / 8 < np.abs(ours - np.maximum(POINTS, 0)).max() <= relu.error <= 2.0**-bits


def test_a_relus_guard_explodes_beyond_the_range_and_dies_out_within_it():
    relu = relu_gate(2.0**-13)
    values = np.array([0.0, 0.99, -0.99, 1.0, -1.0, 1.5]) * relu.guard
    with np.errstate(over="ignore"):
        for fold in relu.gate.folds:
            values = (values - fold.idle_centre) ** 2 / fold.divisor
    assert (values[:3] < 1e-9).all()
    assert (values[3:] > 2.0**64).all()


@pytest.mark.parametrize("bits", [7, 15])
def test_a_comparison_errs_only_towards_the_middle(bits):
    each = comparison_gate(2.0**-bits, 0.01)
    z = POINTS * (1 - abs(each.shift))
    bit = through(each.gate, z + each.shift, np.random.default_rng(bits)) / each.unit
    assert bit[z <= 0].max() <= each.most_below < 0.6
    assert bit[z >= 0].min() >= each.least_above > 0.4
    assert np.abs(bit - (z > 0))[np.abs(z) > each.gap].max() <= each.error < 0.02


def test_a_leaf_that_is_not_reached_scores_nothing():
    each, t = indicator_gate((-1, -0.1), (-0.01, 0.01), 1e-3, 1e-4), np.linspace(-1, 0.01, 100_001)
    score = through(each.gate, t, np.random.default_rng(0)) / each.unit
    assert -each.deficit <= score.min() <= score[t <= -0.1].max() <= 0
    assert 0.995 < score[t >= -0.01].min() <= score.max() <= 1


def test_the_most_demanding_gates_exist():
    assert comparison_gate(0, 0.03 / 100).error < 2e-3
    assert indicator_gate((-1, -0.004), (-3e-4, 3e-4), 0, 0).deficit < 1e-4


def relu_network(*shape, seed=0):
    random = np.random.default_rng(seed)
    layers = [
        certify.Affine(random.normal(size=(n, m)) / m**0.5, random.normal(size=n) / 8)
        for m, n in pairwise(shape)
    ]
    return certify.Network(layers, ["relu"] * (len(shape) - 2))


def forest(outputs, count=5, seed=0):
    """Full trees of depth 3 on three inputs, which share twelve thresholds."""
    random = np.random.default_rng(seed)
    one = np.array([[1, 2], [3, 4], [5, 6], [~0, ~1], [~2, ~3], [~4, ~5], [~6, ~7]])
    children = np.vstack([one + np.where(one > 0, 7 * tree, -8 * tree) for tree in range(count)])
    trees = Trees(7 * np.arange(count), random.integers(12, size=7 * count), children)
    comparisons = certify.Affine(np.eye(3)[np.arange(12) % 3], random.uniform(-0.7, 0.7, 12))
    leaves = certify.Affine(random.normal(size=(outputs, 8 * count)), np.zeros(outputs))
    return certify.Network([comparisons, leaves], [trees])


MODELS = {
    "relu": lambda seed: relu_network(3, 8, 1, seed=seed),
    "deep relu": lambda seed: relu_network(3, 8, 6, 6, 3, seed=seed),
    "trees": lambda seed: forest(1, seed=seed),
    "trees of three classes": lambda seed: forest(3, seed=seed),
}


def on_the_edges(network, random, count=3000):
    """Inputs that put a first-layer unit exactly at 0, or at any tiny distance from there."""
    first, x = network.layers[0], random.uniform(-1, 1, (count, network.inputs))
    units = random.integers(first.outputs, size=count)
    wanted = random.choice([-1, 0, 1], count) * 10 ** random.uniform(-9, -2, count)
    normals = first.weights[units] / (first.weights[units] ** 2).sum(axis=1, keepdims=True)
    x += normals * (wanted - first(x)[np.arange(count), units])[:, None]
    return x[np.abs(x).max(axis=1) < 1.2]


def overstated(lowered, network, x, random):
    """By how much each input's leads, less the doubt, exceed the true ones. And that doubt."""
    values = lowered.box.scaled(x)
    for (layer, following), gate in zip(pairwise(lowered.layers), lowered.gates, strict=True):
        values = through(gate, layer(values)[:, : following.inputs], random)
    ours = lowered.layers[-1](values)
    errors = np.pad(ours[:, :-1] - network(x), ((0, 0), (int(network.outputs == 1), 0)))
    return np.ptp(errors, axis=1) - ours[:, -1], ours[:, -1]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", MODELS)
def test_no_lead_is_overstated_at_a_kink_or_on_a_threshold(name, seed):
    network, noise, random = MODELS[name](seed), certify.Gaussian(0.2), np.random.default_rng(seed)
    box = default_box(rows(3), noise, np.zeros(3, bool))
    lowered = gated_form(network, certify.Schema((3,)), box, rows(3), noise, 0.9).lowered
    x = on_the_edges(network, random)
    excess, doubt = overstated(lowered, network, x, random)
    assert excess.max() <= 1e-12
    assert -1e-12 <= doubt.min() <= doubt.max() <= lowered.most_doubt
    assert (excess + doubt).max() > doubt.max() / 100  # so the doubt is needed


@cache
def service_of(name, reveal="counts"):
    return certify.compile(MODELS[name](1), rows(3), 0.2, samples=32, reveal=reveal, agreement=0.98)


@pytest.mark.parametrize(
    ("name", "reveal"),
    [*((name, "counts") for name in MODELS), ("relu", "scores"), ("trees", "scores")],
)
def test_the_circuit_agrees_with_exact_counting_and_never_counts_more(name, reveal):
    comparison = service_of(name, reveal)._compare(rows(3, 50, seed=5), Coins._seeded(0))
    assert comparison.overcounts == 0
    assert comparison.agreement() >= 0.9
    assert sum(verdict.certified for verdict in comparison.rehearsed) > 10


@pytest.mark.parametrize("name", MODELS)
def test_samples_on_an_edge_or_beyond_the_range_add_no_vote(name):
    service, random = service_of(name), np.random.default_rng(0)
    first, x = service.network.layers[0], np.zeros(3)
    edges = on_the_edges(service.network, random)[: 20 * 32].reshape(20, 32, 3)
    far = (
        [] if service.network.trees else [edges[0] * factor for factor in np.geomspace(1, 100, 40)]
    )
    reasons = []
    for shifts in [*edges, *far]:
        tally = rehearsed(service, x, shifts @ service._first_weights.T)
        exact = service._exact_tally(x, shifts @ first.weights.T)
        assert tally.reason or (np.array(tally.counts) <= exact.counts).all()
        reasons.append(tally.reason)
    assert reasons[:20].count(None) >= 15
    assert not far or reasons[-1] == OUT_OF_RANGE


def test_trees_take_any_input_in_the_box():
    service = service_of("trees")
    corners = np.where(np.indices((2, 2, 2)).reshape(3, -1).T, service.card.low, service.card.high)
    comparison = service._compare(corners, Coins._seeded(0))
    assert (comparison.overcounts, comparison.agreement()) == (0, 1)


@pytest.mark.parametrize("name", ["deep relu", "trees of three classes"])
def test_encrypted_counts_equal_rehearsed_ones(name):
    service = service_of(name)
    noise, theirs = same_noise(service)
    x = next(x for x in rows(3) if 22 <= max(service._exact_tally(x, theirs).counts) <= 29)
    exact = np.array(service._exact_tally(x, theirs).counts)
    verdict, _ = converse(service, x, noise)
    assert verdict.counts == rehearsed(service, x, noise).counts
    assert (verdict.counts <= exact).all()


def test_narrow_inputs_save_time_and_count_the_same(monkeypatch):
    def compiled():
        return certify.compile(relu_network(3, 112, 224, 1), rows(3), 0.2, samples=64)

    narrow = compiled()
    monkeypatch.setattr(planner, "_MOST_SOURCES", 0)
    wide = compiled()
    assert narrow.plan.layout.source(1).groups > wide.plan.layout.source(1).groups
    assert narrow.report.seconds < wide.report.seconds
    ours, theirs = (each._compare(rows(3, 8, seed=5), Coins._seeded(0)) for each in (narrow, wide))
    assert [v.counts for v in ours.rehearsed] == [v.counts for v in theirs.rehearsed]
    assert ours.overcounts == 0 < sum(verdict.certified for verdict in ours.rehearsed)


def test_a_unit_beyond_its_range_abstains_under_encryption():
    service = service_of("relu")
    verdict, _ = converse(service, service.card.high, same_noise(service)[0])
    assert verdict.reason == OUT_OF_RANGE


@pytest.mark.parametrize("name", ["relu", "trees"])
def test_a_service_is_stored_whole(name):
    service = service_of(name)
    back = certify.Service.from_bytes(service.to_bytes())
    assert (back.network(rows(3)) == service.network(rows(3))).all()
    assert back.plan.program.gates == service.plan.program.gates


def test_a_relu_network_is_saved_as_onnx(tmp_path):
    network = relu_network(3, 4, 2)
    certify.Model(network, certify.Schema((3,))).save(tmp_path / "m.onnx")
    np.testing.assert_allclose(
        certify.load_model(tmp_path / "m.onnx").network(rows(3)), network(rows(3)), atol=1e-6
    )


def test_thresholds_on_a_columns_own_values_cost_nothing_if_it_must_be_rounded():
    g, x = Graph("N", 2), np.column_stack([np.arange(400) % 9 / 10, rows(1)])
    trees = stumps(g, "x", [0, 0, 1], [0.3, 0.7, 0.0], [-2.0, -2.0, 0.5])
    model = certify.load_model(g.model(trees))
    service = certify.compile(model, x, certify.Gaussian([0, 0.1]), samples=32, threshold=-1)
    answers = [verdict.label for verdict in service.rehearse(x[:9].astype(np.float32))]
    assert answers == [0] * 7 + [1] * 2
    with pytest.raises(InputError, match=r"multiples of 0\.1"):
        service.rehearse([0.6999, 0.0])


def test_a_split_at_zero_in_a_wide_column_costs_nothing():
    g, amounts = Graph("N", 1), np.where(np.arange(400) % 4, 0, 1e5 * rows(1)[:, 0])
    trees = stumps(g, "x", [0, 0, 0], [-1e-35, 1e-35, 5e4], [1.0, 2.0, 4.0], "LEQ")
    service = certify.compile(certify.load_model(g.model(trees)), amounts[:, None])
    verdicts = service.rehearse(np.array([-3e4, -1e-3, 0, 1e-3, 7, 6e4])[:, None])
    assert [each.value for each in verdicts] == pytest.approx([7, 7, 6, 4, 4, 0], abs=0.05)
    with pytest.raises(InputError, match="Give 0"):
        service.rehearse([1e-36])


def test_a_value_is_right_or_withheld():
    network = forest(1)
    service = certify.compile(network, rows(3), regression=True)
    x = np.vstack([rows(3, 20, seed=9), on_the_edges(network, np.random.default_rng(0), 60)])
    values = np.array([verdict.value for verdict in service.rehearse(x)], float)
    assert not np.isnan(values[:20]).any()
    assert np.nanmax(np.abs(values - network(x)[:, 0])) < 0.03


def test_a_network_that_magnifies_errors_is_sent_to_be_distilled():
    first, *middle, last = relu_network(3, 8, 8, 1).layers
    twins = certify.Affine(np.tile(first.weights, (2, 1)), np.tile(first.bias, 2))
    huge = np.hstack([middle[0].weights + 1e6, np.full((8, 8), -1e6)])
    network = certify.Network([twins, replace(middle[0], weights=huge), last], ["relu"] * 2)
    with pytest.raises(certify.NeedsDistilling, match="Its layers magnify"):
        certify.compile(network, rows(3), 0.2)


def on_its_own_values(x, reveal):
    """Stumps with a threshold on every value of a column, as XGBoost puts them."""
    g, values = Graph("N", 2), np.unique(x[:, 0]).tolist()
    trees = stumps(g, "x", [1, *[0] * len(values)], [0, *values], [20, *[0.5] * len(values)])
    decision = {"threshold": 15.2} if reveal == "label" else {}
    return certify.compile(certify.load_model(g.model(trees)), x, reveal=reveal, **decision)


def test_thresholds_on_fine_values_cost_values_but_no_clear_label_and_rounding_mends_them():
    x = np.tile(rows(2, 16).astype(np.float32), (8, 1))
    with pytest.raises(certify.NeedsDistilling, match="rounded to three digits"):
        on_its_own_values(x, "scores")
    labels, values = on_its_own_values(x, "label"), on_its_own_values(x.round(2), "scores")
    assert labels.report.extra_abstentions == values.report.extra_abstentions == 0
    assert [verdict.label for verdict in labels.rehearse(x[:8])] == (x[:8, 1] < 0).tolist()
    assert None not in [verdict.value for verdict in values.rehearse(x[:8].round(2))]


def test_noise_that_seldom_moves_the_trees_brings_no_warning_of_abstentions():
    service = certify.compile(forest(1), rows(3, 300), 1e-3, samples=32, agreement=0.98)
    assert not [each for each in service.report.warnings if "abstentions" in each]


def test_a_model_whose_queries_are_too_large_is_sent_to_be_distilled(monkeypatch):
    monkeypatch.setattr("chary.certify.compiler.compiler.MAX_GATED_QUERY", 10**6)
    with pytest.raises(certify.NeedsDistilling, match="a query would take"):
        certify.compile(relu_network(3, 2, 1), rows(3), reveal="scores")


@pytest.mark.parametrize("children", [[[0, ~0]], [[~0, ~0]], [[~0, ~2]]])
def test_nodes_that_form_no_tree_are_refused(children):
    with pytest.raises(InputError, match="do not form trees"):
        Trees(np.array([0]), np.array([0]), np.array(children))
