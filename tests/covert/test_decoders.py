from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.linalg import hadamard
from scipy.stats import binom

from chary.core.errors import InputError
from chary.core.randomness import Coins
from chary.covert import decoders, masked
from chary.covert.decoders import Goal, goldreich_levin
from chary.covert.decoders.plain import PlainGoldreichLevin
from chary.covert.decoders.walsh import walsh
from chary.covert.designs.covers import split
from chary.covert.space import bits
from chary.covert.studies.designing import draw_study
from tests.covert.hard_targets import flipped, long_terms, respond, xor_and_majority


class Experiment:
    """A design at the planned budget, below the public API."""

    def __init__(
        self, goal, cover, *, factors=None, suspects=None, width=2, seed=0, security=1, share=1
    ):
        coins = Coins._seeded(seed)
        self.factors = factors or goal.suspects
        self.suspects = np.arange(self.factors) if suspects is None else np.array(suspects)
        if cover == "masked":
            plan = masked.plan(self.factors, goal, security)
            self.probing = plan.probing
            self.rows, self.members = masked.build(coins, plan, self.factors, self.suspects)
        else:
            width = 1 if cover == "uniform" else width
            count = int(share * decoders.relations_needed(goal, cover, width))
            self.probing = decoders.plan_probing(goal, cover, width, count)
            self.rows, self.members = bits.uniform(coins, count * width, self.factors), None
            if cover == "split":
                probes = decoders.draw_probes(coins, self.probing, self.factors, self.suspects)
                self.members = split(self.rows, probes, width)
        self.sheet = bits.unpack(self.rows, self.factors)

    def decode(self, results):
        arguments = (self.rows, results, self.members, self.factors, self.suspects)
        return set(decoders.decode(self.probing, *arguments))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("size", [1, 2, 32, 64, 2048])
def test_walsh_is_the_hadamard_matrix(rng, size):
    values = rng.integers(-3, 4, (3, size)).astype(np.float32)
    assert np.array_equal(walsh(values), values @ hadamard(size))


@pytest.mark.parametrize(
    ("goal", "cover", "decoder"),
    [
        (Goal(500, 50, 1, noise=0), "uniform", "elimination"),
        (Goal(500, 50, 1), "uniform", None),
        (Goal(500, 50, 1, flip_rate=0.01), "uniform", None),
        (Goal(500, 5, 20), "split", None),
        (Goal(500, 5, 20, tau=0.3), "split", "goldreich-levin"),
        (Goal(500, 250, 1), "split", "propagation"),
        (Goal(500, 20, 3), "split", "propagation"),
        (Goal(256, 100, 3), "split", "goldreich-levin"),
        (Goal(500, 3, 2), "masked", "propagation"),
    ],
)
def test_the_choice_of_decoder(goal, cover, decoder):
    assert decoders.choose(goal, cover) == decoder
    assert (decoders.plan_probing(goal, cover, 2, 10**8) is None) == (decoder is None)


@pytest.mark.parametrize("factors", [5, 63, 64, 300])
def test_elimination_finds_an_exact_parity_in_any_two_values(rng, factors):
    experiment = Experiment(Goal(factors, factors, 1, noise=0), "uniform")
    terms = long_terms(rng, factors, 1, factors // 2)
    results = 7 + 3 * respond(terms, experiment.sheet)
    results[:10] = np.nan
    assert experiment.decode(results) == set(terms)
    assert experiment.decode(rng.choice([-1.0, 1.0], len(results))) == set()


def test_elimination_spends_spare_rows_on_a_falsified_result(rng):
    experiment = Experiment(Goal(100, 50, 1, noise=0), "uniform")
    experiment.rows = bits.uniform(Coins._seeded(1), 400, 100)
    terms = long_terms(rng, 100, 1, 50)
    results = respond(terms, bits.unpack(experiment.rows, 100))
    results[3] *= -1
    assert experiment.decode(results) == set(terms)


@pytest.mark.parametrize(
    ("degree", "width", "sign"), [(20, 2, 1), (128, 2, -1), (200, 3, 1), (200, 3, -1)]
)
def test_propagation_finds_a_noisy_parity_of_any_degree(rng, degree, width, sign):
    experiment = Experiment(Goal(256, degree, 1, flip_rate=0.1), "split", width=width)
    terms = dict.fromkeys(long_terms(rng, 256, 1, degree), sign)
    assert experiment.decode(flipped(rng, respond(terms, experiment.sheet), 0.1)) == set(terms)


def test_one_lab_at_128_bits_finds_a_parity_under_gaussian_noise(rng):
    experiment = Experiment(Goal(512, 30, 1, noise=0.2), "masked", security=128)
    terms = long_terms(rng, 512, 1, 30)
    results = 5 + respond(terms, experiment.sheet) + rng.normal(0, 0.4, len(experiment.sheet))
    assert experiment.decode(results) == set(terms)


def test_rival_decoders_tell_equal_terms_apart(rng):
    experiment = Experiment(Goal(600, 24, 3, noise=0.15), "split")
    terms = long_terms(rng, 600, 3, 24)
    results = respond(terms, experiment.sheet) + rng.normal(0, 0.3, len(experiment.sheet))
    assert experiment.decode(results) == set(terms)


@pytest.mark.parametrize(
    ("goal", "cover", "width"),
    [
        (Goal(256, 100, 3), "split", 2),
        (Goal(128, 50, 3), "split", 3),
        (Goal(96, 40, 2), "masked", None),
        (Goal(96, tau=0.3), "split", 2),
    ],
)
def test_goldreich_levin_finds_long_terms(rng, goal, cover, width):
    experiment = Experiment(goal, cover, width=width)
    assert experiment.probing.decoder == "goldreich-levin"
    found = long_terms(rng, goal.suspects, goal.max_terms or 3, goal.max_degree or 40)
    terms = dict(zip(found, (1, -1, -1), strict=False))
    assert experiment.decode(respond(terms, experiment.sheet)) == set(terms)


@pytest.mark.parametrize("cover", ["split", "masked"])
def test_goldreich_levin_keeps_to_the_suspects(rng, cover):
    suspects = rng.choice(500, 30, replace=False)
    experiment = Experiment(Goal(30, tau=0.6), cover, factors=500, suspects=suspects)
    inside = tuple(sorted(suspects[:17].tolist()))
    terms = {inside: 0.6} | dict.fromkeys(long_terms(rng, 500, 1, 200), 0.4)
    assert experiment.decode(respond(terms, experiment.sheet)) == {inside}


def test_the_guarantee_holds_for_terms_of_exactly_tau_and_a_starved_design_misses(rng):
    """Four terms of size 1/2 are the most that results of +-1 can hold."""
    goal, runs = Goal(40, tau=0.5, delta=0.05), 20
    misses = 0
    for seed in range(runs):
        experiment = Experiment(goal, "split", seed=seed)
        terms = xor_and_majority(rng, 40)
        misses += experiment.decode(respond(terms, experiment.sheet)) != set(terms)
    assert misses <= binom.isf(1e-3, runs, 0.05)  # a correct decoder fails once in 1,000 runs
    starved = Experiment(Goal(40, 8, 4, probes="goldreich-levin"), "split", share=0.02)
    assert starved.probing.guarantee == ""
    assert starved.decode(respond(terms, starved.sheet)) != set(terms)


@pytest.mark.parametrize("delta", [0.2, 1e-3, 1e-12])
@pytest.mark.parametrize(("tau", "width"), [(0.9, 2), (0.5, 2), (0.1, 2), (0.5, 5)])
def test_the_smallest_layout_just_meets_the_bound(tau, width, delta):
    goal = Goal(200, tau=tau, delta=delta)
    layout = goldreich_levin.smallest_layout(goal, width, masked=False)
    fewer = replace(layout, points=int(0.9 * layout.points))
    bounds = [goldreich_levin.failure_bound(it, 200, tau, width, False) for it in (layout, fewer)]
    assert bounds[0] <= delta < bounds[1]


def test_a_budget_short_of_the_guarantee_is_refused_with_the_one_that_meets_it():
    goal = Goal(100, tau=0.5)
    needed = decoders.relations_needed(goal, "split", 2)
    assert "0.5" in decoders.plan_probing(goal, "split", 2, needed).guarantee
    with pytest.raises(InputError, match=f"{2 * needed:,} rows"):
        decoders.plan_probing(goal, "split", 2, needed - 1)


DESIGNS = [
    (Goal(200, 40, 1), "split"),
    (Goal(200, 12, 3), "masked"),
    (Goal(100, 40, 2), "split"),
    (Goal(40, tau=0.6), "split"),
]


@pytest.mark.parametrize(("goal", "cover"), DESIGNS)
def test_noise_constants_and_failures_give_no_term(rng, goal, cover):
    experiment = Experiment(goal, cover)
    count = len(experiment.rows)
    lone = np.where(np.arange(count) == 0, 1.0, np.nan)
    for results in (rng.standard_cauchy(count), np.full(count, 0.1), np.full(count, np.nan), lone):
        assert experiment.decode(results) == set()


@pytest.mark.parametrize(("goal", "cover"), DESIGNS)
def test_a_few_huge_or_failed_results_change_nothing(rng, goal, cover):
    experiment = Experiment(goal, cover)
    terms = long_terms(rng, goal.suspects, goal.terms, goal.degree)
    results = respond(terms, experiment.sheet)
    results[rng.choice(len(results), 6, replace=False)] = [1e12, -1e300, 1e6, *[np.nan] * 3]
    assert experiment.decode(results) == set(terms)


@pytest.mark.parametrize(
    "change",
    [{"decoder": "x"}, {"degree": 0}, {"term_size": np.nan}, {"layout": None}, {"count": 1}],
)
def test_a_stored_probing_is_checked(change):
    probing = decoders.plan_probing(Goal(100, 50, 3), "split", 2, 10_000)
    with pytest.raises(ValueError, match=r"range|unknown|layout"):
        replace(probing, **change)


def test_a_layout_longer_than_the_relations_is_refused():
    experiment = Experiment(Goal(40, 20, 2), "split")
    experiment.members = experiment.members[:-1]
    with pytest.raises(InputError, match="damaged"):
        experiment.decode(np.ones(len(experiment.rows)))


def test_plain_goldreich_levin_copies_the_tree_from_near_duplicates(rng):
    attack = PlainGoldreichLevin.draw(Coins._seeded(0), 100, dimension=4, repetitions=3)
    assert ((attack.queries[1:101] ^ attack.queries[0]).sum(axis=1) == 1).all()
    terms = xor_and_majority(rng, 100)
    assert attack.terms(respond(terms, attack.queries)) == pytest.approx(terms)
    assert attack.terms(np.full(len(attack.queries), np.nan)) == {}


@pytest.mark.parametrize(
    ("factors", "budget", "options", "draw"),
    [
        (1024, 1000, {"labs": 2, "max_degree": 8, "max_terms": 4}, xor_and_majority),
        (1024, 20_000, {"security": 20, "max_degree": 8, "max_terms": 4}, xor_and_majority),
        (
            256,
            None,
            {"labs": 2, "max_degree": 100, "max_terms": 3},
            partial(long_terms, count=3, degree=100),
        ),
        (512, None, {"max_degree": 40, "max_terms": 1}, partial(long_terms, count=1, degree=40)),
        (
            512,
            None,
            {"max_degree": 300, "max_terms": 1, "noise": 0},
            partial(long_terms, count=1, degree=300),
        ),
    ],
)
def test_a_whole_study_is_exact(rng, factors, budget, options, draw):
    terms = draw(rng, factors)
    study = draw_study(Coins._seeded(0), factors, budget, **options)
    finding = study.analyze([respond(terms, sheet) for sheet in study.sheets])
    assert finding.terms == pytest.approx({(): 0} | terms, abs=0.01)
